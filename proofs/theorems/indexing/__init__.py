"""Channels, shapes and addresses, for all sizes."""
