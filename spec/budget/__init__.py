"""How far a correct kernel may be from the exact result. Every constant counts roundings."""
