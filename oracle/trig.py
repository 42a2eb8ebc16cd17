"""The cosine and sine of a count times a rate, without ever forming the large angle.

The rate, in turns, is held in fixed point. An integer product that wraps is then an exact
reduction modulo one turn. Its top bits choose a knot whose cosine and sine Arb has rounded, and
a short series covers the rest. The knot and the last addition each err by at most 2^-54, and
all else by less than 2^-58. A fractional count adds two roundoffs of the rate.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from flint import arb, fmpq
from numpy.typing import NDArray

from ropespec.oracle.evaluate.arrays import Floats
from ropespec.oracle.evaluate.balls import Ball, high_precision, scaled_ends

_KNOT_BITS = 12
_TICKS = 2**64  # in one turn
_RADIANS_PER_TICK = 2 * math.pi / _TICKS
_REST_BITS = np.uint64(64 - _KNOT_BITS)
_KNOT_SHIFT = np.uint64(_KNOT_BITS)
_HALF_KNOT = np.uint64(1 << (63 - _KNOT_BITS))
_CERTIFIED_TO = 2.0**-128


@dataclass(frozen=True)
class Rates:
    """One rate for each pair, in turns per unit of the count."""

    ticks: NDArray[np.uint64]  # the first 64 bits after the point
    remainder: Floats  # what those leave out, in radians
    turns: Floats

    @classmethod
    def of(cls, radians: Sequence[Ball]) -> "Rates":
        with high_precision():
            turn = 2 * arb.pi()
            balls = [rate / turn for rate in radians]
        if not all(ball.rad() <= _CERTIFIED_TO / 2 for ball in balls):
            raise ArithmeticError("cannot certify the frequencies for these parameters")
        lows = [(low, scale) for low, _, scale in map(scaled_ends, balls)]
        return cls(
            np.array([top * _TICKS // bottom % _TICKS for top, bottom in lows], np.uint64),
            np.array([top * _TICKS % bottom / bottom for top, bottom in lows]) * _RADIANS_PER_TICK,
            np.array([top / bottom for top, bottom in lows]),
        )


def cos_sin(count: Floats, rates: Rates) -> tuple[Floats, Floats]:
    """`count` broadcasts against the pairs on its last axis, and is at most 2^32 in size."""
    whole = np.rint(count)
    phase = whole.astype(np.int64).view(np.uint64) * rates.ticks
    if (whole != count).any():
        turns = (count - whole) * rates.turns
        half_ticks = np.rint((turns - np.rint(turns)) * (_TICKS / 2))
        phase += half_ticks.astype(np.int64).view(np.uint64) << np.uint64(1)

    # From here on arrays are reused, so that the few of them stay in the processor's cache.
    knot = phase + _HALF_KNOT
    knot >>= _REST_BITS
    phase <<= _KNOT_SHIFT  # what is past the nearest knot, as a signed number
    rest = phase.view(np.int64).astype(np.float64)
    rest *= _RADIANS_PER_TICK / 2**_KNOT_BITS
    term = np.multiply(whole, rates.remainder, out=phase.view(np.float64))
    rest += term

    square = np.square(rest)
    np.multiply(rest, square, out=term)
    term *= 1 / 6
    sine = np.subtract(rest, term, out=rest)
    np.multiply(square, -1 / 24, out=term)
    term += 1 / 2
    versine = np.multiply(square, term, out=square)

    cos, sin = (values.take(knot.view(np.int64), mode="clip") for values in _knots())
    cos_falls = np.multiply(cos, versine, out=knot.view(np.float64))
    cos_falls += np.multiply(sin, sine, out=term)
    sin_falls = np.multiply(sin, versine, out=versine)
    sin_falls -= np.multiply(cos, sine, out=sine)
    cos -= cos_falls
    sin -= sin_falls
    return cos, sin


@cache
def _knots() -> tuple[Floats, Floats]:
    count = 2**_KNOT_BITS
    with high_precision():
        quarter = [float(arb(fmpq(2 * k, count)).sin_pi()) for k in range(count // 4 + 1)]
    half = np.array(quarter + quarter[-2:0:-1])
    sines = np.concatenate([half, -half]) + 0.0
    return np.roll(sines, -count // 4), sines
