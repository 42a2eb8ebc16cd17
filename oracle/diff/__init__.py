"""Whether two models have the same RoPE, for `ropespec diff`. Start at `compare.py`."""
