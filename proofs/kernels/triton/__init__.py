"""Triton: the compiled IR and the wrapper's launch arithmetic, for all batch sizes and lengths."""
