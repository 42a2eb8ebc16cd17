"""Proofs about a user's own kernel. Whatever is not understood ends a proof as unknown."""


class NotUnderstood(Exception):
    """Ends an attempt at a proof. The message names what stopped it."""
