"""Interpreters for the spec's expressions: exactly or in Arb's balls, and over NumPy arrays."""
