"""Proofs about a user's own kernel. Whatever is not understood ends a proof as unknown."""
