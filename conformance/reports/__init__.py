"""A report in each form: for the terminal, as JSON, as Markdown and as a page."""
