"""The spec's index formulas as index arrays, and tensors moved between layouts.

Inside the oracle every tensor has the axes batch, head, token, channel.
"""

from dataclasses import dataclass
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.oracle.evaluate.arrays import Floats, Integers
from ropespec.oracle.evaluate.balls import Ball, Balls, ends
from ropespec.spec import channels
from ropespec.spec.axes import Axes, axis
from ropespec.spec.rope import Rope
from ropespec.spec.rotation import r

_CANONICAL = "bhsd"


@dataclass(frozen=True)
class Pairs:
    """Each pair's channels, as arrays of shape [2, pairs]: the first channels, then the second."""

    read: Integers
    written: Integers
    axis: Integers | None  # the axis that each pair takes its position from


def exact_integer(ball: Ball) -> int:
    low, high = ends(ball)
    if low != high or low.denominator != 1:
        raise ArithmeticError(f"{ball} is not an integer")
    return int(low)


_geometry = attrgetter("head_dim", "rotary_dim", "pairing", "window", "output", "axes")


def pairs_of(rope: Rope) -> Pairs:
    return _pairs_of(*_geometry(rope))


@lru_cache(maxsize=256)
def _pairs_of(
    head_dim: int, width: int, pairing: str, window: str, output: str, axes: Axes | None
) -> Pairs:
    rope = Rope(
        head_dim, pairing=pairing, rotary_dim=width, window=window, output=output, axes=axes
    )
    sides = channels.first, channels.second, channels.first_out, channels.second_out
    wanted = (*sides, axis) if axes else sides
    balls = Balls.of_pairs(rope.clauses(), rope.values(), width // 2, *wanted)
    indices = np.array([list(map(exact_integer, each)) for each in balls], np.int64)
    return Pairs(indices[:2], indices[2:4], indices[4] if axes else None)


def as_run(channels: Integers) -> slice | Integers:
    """Evenly spaced channels as a slice, through which NumPy copies several times as fast."""
    return _as_slice(channels.astype(np.int64, copy=False).tobytes()) or channels


@lru_cache(maxsize=1024)
def _as_slice(channels: bytes) -> slice | None:
    listed = np.frombuffer(channels, np.int64).tolist()
    start, step = listed[0], listed[1] - listed[0] if len(listed) > 1 else 1
    even = step > 0 and listed == list(range(start, listed[-1] + 1, step))
    return slice(start, listed[-1] + 1, step) if even else None


def sides_of(tensor: NDArray[Any], pairs: Integers) -> Floats:
    """Both channels of every pair, along a new leading axis."""
    sides = np.empty((2, *tensor.shape[:-1], pairs.shape[1]))
    sides[0], sides[1] = tensor[..., as_run(pairs[0])], tensor[..., as_run(pairs[1])]
    return sides


@np.errstate(all="ignore")
def pair_norms(sides: Floats) -> Floats:
    first, second = np.square(sides)
    norms: Floats = np.sqrt(first + second)
    return norms


@lru_cache(maxsize=256)
def table_columns(form: str, rotary_dim: int) -> Integers:
    """The pair that each column of a table in this form serves."""

    def at(column: int) -> Balls:
        return Balls([channels.TABLE_FORMS[form]], {r: rotary_dim, channels.column: column})

    width = exact_integer(at(0)(channels.columns))
    return np.array([exact_integer(at(j)(channels.served)) for j in range(width)], np.int64)


def first_columns(form: str, rotary_dim: int) -> Integers:
    """For each pair, the first column that serves it."""
    return np.unique(table_columns(form, rotary_dim), return_index=True)[1]


def to_canonical(tensor: NDArray[Any], axes: str) -> NDArray[Any]:
    """A view. `axes` is a layout or a table's axes; the ones that it lacks get size 1."""
    named = _complete(axes)
    padded = tensor.reshape((1,) * (4 - len(axes)) + tensor.shape)
    return padded.transpose(list(map(named.index, _CANONICAL)))


def from_canonical(tensor: NDArray[Any], axes: str) -> NDArray[Any]:
    moved = tensor.transpose(list(map(_CANONICAL.index, _complete(axes))))
    return moved.reshape(moved.shape[4 - len(axes) :])


def index_in(axes: str, canonical: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(canonical[_CANONICAL.index(letter)] for letter in axes.replace("t", "s"))


@cache
def _complete(axes: str) -> str:
    present = axes.replace("t", "s")
    return "".join(letter for letter in _CANONICAL if letter not in present) + present
