"""Number formats, and the soundness of the error budget."""
