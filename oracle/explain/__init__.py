"""Facts about one model's RoPE, for `ropespec explain`: in words, and as a picture."""
