"""Holds a kernel's promises to the compiler against the values that the interpreter computes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import triton.language as tl

from ropespec.conformance.backends.patching import replaced
from ropespec.conformance.backends.triton.language import Language
from ropespec.conformance.backends.triton.values import Array, source_line

_HINTS = (tl.multiple_of, tl.max_contiguous, tl.max_constancy, tl.assume)


@contextmanager
def false_hints() -> Iterator[list[str]]:
    """The list fills as launches run. Hints on pointers are not judged."""
    found: list[str] = []
    call = Language.call

    def watched(language: Language, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if any(function is hint for hint in _HINTS):
            value, *sizes = *arguments, *keywords.values()
            judged = isinstance(value, tl.tensor) and value.handle.pointee is None
            if judged and not _holds(function, value.handle.data, *sizes):
                found.append(f"tl.{function.__name__} is false ({source_line()})")
        return call(language, function, *arguments, **keywords)

    with replaced(Language, "call", watched):
        yield found


def _holds(hint: Any, data: Array, sizes: Any = ()) -> bool:
    """The first axis of `data` is that of the programs."""
    if hint is tl.assume:
        return bool(data.all())
    blocks = data.astype(np.int64) if data.ndim > 1 else data[:, None]
    for axis, size in enumerate([sizes] if isinstance(sizes, int) else sizes, 1):
        lanes = np.moveaxis(blocks, axis, -1)
        if hint is tl.multiple_of:
            # No compiler can take its groups to be longer than they are.
            group = max(2**n for n in range(lanes.shape[-1].bit_length()) if _steps(lanes, 2**n, 1))
            if (lanes[..., ::group] % size).any():
                return False
        elif not _steps(lanes, size, int(hint is tl.max_contiguous)):
            return False
    return True


def _steps(lanes: Array, group: int, step: int) -> bool:
    """Whether each aligned group along the last axis grows by this step."""
    within = np.arange(1, lanes.shape[-1]) % group != 0
    return bool((np.diff(lanes)[..., within] == step).all())
