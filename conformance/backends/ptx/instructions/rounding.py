"""Rounds an exact result once, to any format and in any direction.

An exact result is held as two float64 numbers: the nearest one, and a rest of the right sign.
"""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from ropespec.conformance.backends.ptx.syntax import Array
from ropespec.oracle.evaluate.arrays import binade

Exact = tuple[Array, Array | None]  # with None, nothing is left over

TO_INTEGER = {"rn": np.rint, "rz": np.trunc, "rm": np.floor, "rp": np.ceil}
MODES = tuple(TO_INTEGER)


@cache
def limits(dtype: np.dtype[Any]) -> tuple[float, float, float]:
    """The smallest normal number, the largest number, and the spacing at 1."""
    info = ml_dtypes.finfo(dtype)
    return float(info.smallest_normal), float(info.max), float(info.eps)


def flushed(values: Array) -> Array:
    """A subnormal number becomes a zero of its sign."""
    small = abs(values) < limits(values.dtype)[0]
    return np.where(small, values * values.dtype.type(0), values) if small.any() else values


def exact_sum(a: Array, b: Array) -> tuple[Array, Array]:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def exact_product(a: Array, b: Array) -> tuple[Array, Array]:
    """Dekker's, which splits each factor into halves whose products are exact."""

    def halves(x: Array) -> tuple[Array, Array]:
        scaled = x * (2.0**27 + 1)
        high = scaled - (scaled - x)
        return high, x - high

    (a_high, a_low), (b_high, b_low), product = halves(a), halves(b), a * b
    rest = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    return product, np.where(np.isfinite(rest), rest, 0)


def to_odd(nearest: Array, rest: Array) -> Array:
    """An inexact result gets an odd last digit, so that to round it again is to round once."""
    inexact = abs(rest) > 0
    if not inexact.any():
        return nearest
    towards_zero = inexact & ((rest < 0) != (nearest < 0))
    return (nearest.view(np.int64) - towards_zero | inexact).view(np.float64)


def rounded(exact: Exact, dtype: np.dtype[Any], mode: str) -> Array:
    values, rest = exact
    if dtype == np.float64:
        if mode == "rn" or rest is None:
            return values
        limit = {"rz": 0.0, "rm": -np.inf, "rp": np.inf}[mode]
        overshot = np.sign(rest) == np.sign(limit - values)
        return np.where(overshot & (rest != 0), np.nextafter(values, limit), values)
    values = values if rest is None else to_odd(values, rest)
    if dtype == np.float32 and mode == "rn":
        return values.astype(dtype)
    smallest, largest, epsilon = limits(dtype)
    spacing = binade(values).clip(smallest, largest) * epsilon
    near = TO_INTEGER[mode](values / spacing) * spacing
    # Only a rounding away from zero overflows to infinity.
    low = -largest if mode in ("rz", "rp") else -np.inf
    high = largest if mode in ("rz", "rm") else np.inf
    near = near if mode == "rn" else np.where(np.isinf(values), values, near.clip(low, high))
    return near.astype(dtype)
