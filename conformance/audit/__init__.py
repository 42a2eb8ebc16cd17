"""Holds a loaded transformers model to its config.

Each series of calls is made twice. The *baseline* has every position at 0, and cos = 1 and sin = 0
in place of the model's table, so it shows each layer's queries and keys unrotated. The *actual*
run must show the same ones, rotated as the config says.
"""
