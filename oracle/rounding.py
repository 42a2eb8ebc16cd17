"""Rounding to a narrower format, once and correctly.

torch's cast from float64 to 16 bits goes through float32 and so rounds twice, as do older
releases of ml_dtypes. We round in float64 first, which leaves a cast nothing to do.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ropespec.oracle.evaluate.arrays import Floats, Integers, binade
from ropespec.oracle.evaluate.balls import Ball, ends, high_precision
from ropespec.spec.precision import FLOAT8, FLOAT32, FLOAT64, Format

Index = tuple[int, ...]


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, name, name))


def stored(values: Floats, format: Format) -> NDArray[Any]:
    """The values, rounded to nearest with ties to even, as an array of that format."""
    if format.name in FLOAT8:  # which saturates
        values = np.clip(values, -format.largest, format.largest)
    with np.errstate(over="ignore"):  # infinity is the correctly rounded result there
        return round_to(values, format).astype(numpy_dtype(format.name))


def round_to(values: Floats, format: Format) -> Floats:
    """The nearest values with the format's digits. Overflow is left to `stored`."""
    return _nearest(values, format).astype(np.float64, copy=False)


def spacing(values: Floats, format: Format) -> Floats:
    """The gap between the format's numbers near each value."""
    return np.maximum(binade(values), format.smallest_normal) * (2 * format.roundoff)


def doubly_rounded(wide: NDArray[np.float32], narrow: NDArray[Any], format: Format) -> Integers:
    """The flat indices at which rounding twice, to this format, may differ from rounding once.

    That is halfway between two of its numbers, where every later digit is 0, and where a value
    underflows to a zero that has a sign.
    """
    later_digits = np.uint32(2 ** (FLOAT32.digits - format.digits - 1) - 1)
    short = np.flatnonzero(wide.view(np.uint32) & later_digits == 0)
    inexact = wide.take(short) != narrow.take(short).astype(np.float32)
    sign_alone = narrow.view(f"u{narrow.itemsize}") == 1 << (8 * narrow.itemsize - 1)
    return np.concatenate([short[inexact], np.flatnonzero(sign_alone)])


def round_certified(
    values: Floats, error: Floats, format: Format, enclose: Callable[[Index], Ball]
) -> Floats:
    """The true values, correctly rounded, given that they are within `error` of `values`.

    Where the two ends of that interval round apart, `enclose` is asked for a narrow ball.
    """
    below = _nearest(values - error, format)
    doubtful = np.flatnonzero(below != _nearest(values + error, format))
    below += 0.0  # no negative zero, whose sign the interval cannot tell
    rounded: Floats = below.astype(np.float64, copy=False)
    with high_precision():
        for index in map(tuple, np.transpose(np.unravel_index(doubtful, rounded.shape)).tolist()):
            low, high = (_round_exactly(end, format) for end in ends(enclose(index)))
            if low != high:
                raise ArithmeticError(f"cannot round the value at {index} to {format.name}")
            rounded[index] = low + 0.0
    return rounded


def _nearest(values: Floats, format: Format) -> NDArray[Any]:
    """The processor rounds to float32 itself, in one pass."""
    if format == FLOAT32:
        with np.errstate(over="ignore"):
            narrow = values.astype(np.float32)
        if not np.isinf(narrow).any():
            return narrow
    if format == FLOAT64:
        return values
    step = spacing(values, format)
    rounded: Floats = np.rint(values / step)
    rounded *= step
    return rounded


def _round_exactly(value: Fraction, format: Format) -> float:
    nearest = float(value)  # correctly rounded, and at worst at the foot of the next binade
    if format == FLOAT64:
        return nearest
    exponent = max(math.frexp(nearest)[1] - 1, format.min_exponent)
    step = Fraction(2) ** (exponent + 1 - format.digits)
    return float(round(value / step) * step)
