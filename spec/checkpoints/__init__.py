"""Indexes of the files that hold weights. Only headers are read, until a tensor is asked for.

Nothing here knows of RoPE, and nothing in a file is run: pickles are never opened.
"""
