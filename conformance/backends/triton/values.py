"""Values of many programs at once. Axis 0 counts the programs, or is 1 where they all agree."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import torch
import triton
from numpy.typing import NDArray

from ropespec.conformance.finding import Unsupported

Array = NDArray[Any]

_MOST_TURNS = 10_000
_MACHINERY = (f"{torch.__path__[0]}/", f"{triton.__path__[0]}/", f"{Path(__file__).parents[1]}/")


@dataclass(slots=True)
class Value:
    """As in Triton's IR, an integer has no sign of its own, and a pointer is an int64."""

    data: Array
    pointee: np.dtype[Any] | None = None
    # Once an integer has wrapped: what it would be in int64, and the line where that happened.
    exact: Array | None = None
    wrapped_at: str = ""
    # While loads that race are tracked: for each lane that depends on one, its address, else 0.
    stale: Array | None = None

    @property
    def meant(self) -> Array:
        return self.data if self.exact is None else self.exact

    def moved(self, move: Callable[[Array], Array]) -> "Value":
        exact = None if self.exact is None else move(self.exact)
        stale = None if self.stale is None else move(self.stale)
        return Value(move(self.data), self.pointee, exact, self.wrapped_at, stale)


def combined(operation: Callable[..., Array], *operands: Value) -> Value:
    """The operation, and beside it the same on what any wrapped operand was meant to be."""
    result = Value(operation(*(operand.data for operand in operands)))
    for operand in operands:
        if operand.exact is not None:
            exact = operation(*(each.meant for each in operands))
            return replace(result, exact=exact, wrapped_at=operand.wrapped_at)
    return result


def narrowed(wide: Value, dtype: np.dtype[Any]) -> Value:
    data = wide.data.astype(dtype)
    if wide.exact is None and (data == wide.data).all():
        return Value(data)
    return Value(data, None, wide.meant, wide.wrapped_at or source_line())


class NotInterpreted(Unsupported):
    """The interpreter lacks an operation, so the launch is compiled instead."""


class Diverged(BaseException):
    """The programs cannot go on together. Those with the same key can."""

    def __init__(self, keys: Array) -> None:
        self.keys = keys


def agreed(values: Array) -> Any:
    """The one value that decides a branch or a loop for every program that is running."""
    values = values.reshape(len(values))
    if (values != values[0]).any():
        raise Diverged(values)
    return values[0].item()


@dataclass
class SerialSteps:
    """Counts what a launch does one after another: loop steps, branches and restarts."""

    limited: bool
    taken: int = 0

    def take(self, count: int = 1) -> None:
        """Declines a large case that would take minutes, which would be mistaken for a hang."""
        self.taken += count
        if self.limited and self.taken > _MOST_TURNS:
            raise Unsupported(
                f"too slow to interpret: more than {_MOST_TURNS:,} loop steps and branches, "
                "one after another"
            )


def source_line() -> str:
    """Where the user's code is, above the frames of torch, of Triton and of our backends."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_MACHINERY):
        frame = frame.f_back
    return f"{frame.f_code.co_filename.rpartition('/')[2]}, line {frame.f_lineno}"
