"""Eager PyTorch: every element as an exact polynomial in the inputs, at fixed shapes."""
