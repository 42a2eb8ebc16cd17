"""Finds the parameters of a stored table of cosines and sines."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ropespec.spec.checkpoints.tensor import StoredTensor
from ropespec.spec.fit import static_ropes, with_divisors
from ropespec.spec.frequencies import Floats, Frequencies, float32_error, frequencies
from ropespec.spec.precision import BFLOAT16, FLOAT16, FLOAT32, Format
from ropespec.spec.rope import Rope
from ropespec.spec.validation import MAX_PARAMETER, InputError

# Rows are sampled in runs of this many. bfloat16 holds all the positions of the first run.
_RUN = 256


@dataclass(frozen=True)
class _Rows:
    positions: Floats  # a column
    turns: NDArray[np.complex128]  # cos + i sin
    format: Format

    def measured(self) -> Frequencies:
        """Each run refines the frequencies, and those before it say how many turns were made."""
        omega, end = np.zeros(self.turns.shape[1]), 1
        while end < len(self.turns):
            rows = slice(end, end := end + min(end, _RUN))
            positions = self.positions[rows]
            rest = np.angle(self.turns[rows] * np.exp(-1j * omega * positions))
            omega += (rest * positions).sum(0) / np.square(positions).sum()
        return Frequencies(omega, float(np.abs(self.turns).mean()))

    def follow(self, rope: Rope) -> bool:
        """With float32 angles, and entries that are rounded before and after the amplitude."""
        exact = frequencies(rope)
        angles = exact.omega * self.positions
        entries = np.exp(1j * angles) * exact.amplitude
        rounding = 2 * self.format.roundoff + 8 * FLOAT32.roundoff
        allowed = (angles * float32_error(rope) + rounding) * exact.amplitude
        return bool((np.abs(entries - self.turns) <= allowed).all())


def table_format(cos: StoredTensor, sin: StoredTensor) -> Format:
    """The narrowest that holds the first rows: a table may have been widened to be stored."""
    entries = np.stack([tensor.read(range(min(_RUN, tensor.rows))) for tensor in (cos, sin)])
    with np.errstate(over="ignore"):
        holding = (f for f in (BFLOAT16, FLOAT16) if (entries.astype(f.name) == entries).all())
        return next(holding, FLOAT32)


def _sample(cos: StoredTensor, sin: StoredTensor) -> tuple[_Rows, str]:
    """A run from each power of two, made to turn forward, and the direction that they had."""
    starts = [0, *(2**k for k in range(_RUN.bit_length() - 1, (cos.rows - 1).bit_length()))]
    runs = [range(start, min(start + _RUN, cos.rows)) for start in starts]
    cosines, sines = (np.concatenate([tensor.read(run) for run in runs]) for tensor in (cos, sin))
    norms = np.hypot(cosines, sines)
    if not ((norms > 1 / MAX_PARAMETER) & (norms < MAX_PARAMETER)).all():
        raise InputError(f"damaged: {cos.name} and {sin.name} hold entries that are not rotations")
    sign, direction = (-1, "reverse") if sines[1].sum() < 0 else (1, "forward")
    positions = np.concatenate([np.array(run, np.float64) for run in runs])[:, None]
    return _Rows(positions, cosines + 1j * sign * sines, table_format(cos, sin)), direction


def follows_its_table(rope: Rope, cos: StoredTensor, sin: StoredTensor) -> bool:
    return _sample(cos, sin)[0].follow(rope)


def rope_of_table(geometry: Rope, cos: StoredTensor, sin: StoredTensor) -> tuple[Rope, str | None]:
    """The simplest rope that the sampled rows follow, or the nearest, with what is wrong."""
    rows, direction = _sample(cos, sin)
    geometry = replace(geometry, direction=direction)
    if rope := _named(geometry, rows):
        return rope, None
    unnamed = _unnamed(geometry, rows)
    if rows.follow(unnamed):
        return unnamed, "fits no named scaling, and is given as LongRoPE's lists."
    first = replace(rows, positions=rows.positions[:_RUN], turns=rows.turns[:_RUN])
    nearest = _named(geometry, first) or _unnamed(geometry, first)
    return nearest, "is not the table of any RoPE. The nearest to its first rows was taken."


def _named(geometry: Rope, rows: _Rows) -> Rope | None:
    return next(filter(rows.follow, static_ropes(geometry, rows.measured())), None)


def _unnamed(geometry: Rope, rows: _Rows) -> Rope:
    measured = rows.measured()
    with np.errstate(divide="ignore"):
        divisors = frequencies(geometry).omega / np.abs(measured.omega)
    return with_divisors(geometry, divisors, measured.amplitude)
