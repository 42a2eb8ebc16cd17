"""Whether a kernel agrees: declaring it, calling it, judging it and reporting."""
