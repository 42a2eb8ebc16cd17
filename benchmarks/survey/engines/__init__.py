"""Adapters: each declares some kernels of one release, and calls them as that engine does."""
