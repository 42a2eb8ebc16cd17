"""The two ways in which a launch runs on the CPU, and the switch between them."""

from collections.abc import Iterator
from contextlib import contextmanager

INTERPRETED, COMPILED = "triton-interpreter", "triton-ptx"

# Not a context variable: autograd may run a backward pass on another thread.
_compiling: list[None] = []


@contextmanager
def compiling() -> Iterator[None]:
    """Launches on the CPU are compiled for an H100, and run from their PTX."""
    _compiling.append(None)
    try:
        yield
    finally:
        _compiling.pop()


def is_compiling() -> bool:
    return bool(_compiling)
