"""Rotations and scores, for every even width and any frequencies."""
