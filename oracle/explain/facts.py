"""A rope's spectrum, the reach of each precision, and where the dialects differ."""

import math
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from ropespec.oracle.angles import Angles, Spectrum, spectrum
from ropespec.oracle.evaluate.arrays import Arrays, Floats
from ropespec.oracle.geometry import pairs_of
from ropespec.oracle.references.rotation import Rotated
from ropespec.spec.budget.angle import D
from ropespec.spec.budget.rounding import UNINFORMATIVE
from ropespec.spec.precision import FLOAT64, Format, Precision
from ropespec.spec.rope import Rope
from ropespec.spec.scalings.base import DIALECTS, Unscaled

# Taken for a model that does not state its context.
_USUAL_CONTEXT = 2**17
# Frequencies are certified far beyond this, so anything less is float64's own rounding.
_SAME = 1e-13


def context_of(rope: Rope) -> int:
    return rope.scaling.served_length(rope) or _USUAL_CONTEXT


def longest_spectrum(rope: Rope) -> Spectrum:
    """For a call of the whole context."""
    return spectrum(rope, context_of(rope))


def unscaled(rope: Rope) -> Rope:
    return replace(rope, scaling=Unscaled())


@dataclass(frozen=True)
class Band:
    """Neighbouring pairs that the scaling treats alike."""

    first: int
    last: int
    axis: str
    treatment: str
    wavelengths: tuple[float, float]  # the shortest and the longest, in positions


def bands(rope: Rope) -> list[Band]:
    omega, plain = longest_spectrum(rope).omega, longest_spectrum(unscaled(rope)).omega
    with np.errstate(divide="ignore"):
        slowed, wavelengths = plain / omega, 2 * math.pi / omega
    factor = getattr(rope.scaling, "factor", 1.0)
    axes = pairs_of(rope).axis
    blocked = axes is not None and bool((np.diff(axes) >= 0).all())

    def kind(pair: int) -> tuple[int, float | None]:
        levels = (level for level in (1.0, factor, math.inf) if math.isclose(slowed[pair], level))
        return int(axes[pair]) if axes is not None and blocked else 0, next(levels, None)

    found = []
    for (_, level), members in groupby(range(len(omega)), kind):
        pairs = list(members)
        least, most = (f"{extreme(slowed[pairs]):.4g}" for extreme in (np.min, np.max))
        between = f"slowed {least} times" if least == most else f"slowed {least} to {most} times"
        treatment = {1.0: "unscaled", math.inf: "do not turn"}.get(level or 0, between)
        on = "" if axes is None else ", ".join(map(str, np.unique(axes[pairs])))
        ends = float(wavelengths[pairs].min()), float(wavelengths[pairs].max())
        found.append(Band(pairs[0], pairs[-1], on, treatment, ends))
    return found


def _along_every_axis(rope: Rope, positions: Floats) -> Angles:
    axes = [len(rope.axes.pairs(rope.rotary_dim))] if rope.axes else []
    rows = np.broadcast_to(positions, (*axes, 1, len(positions)))
    return Angles.at(rope, rows, context_of(rope))


def phase_lost_at(rope: Rope, format: Format) -> tuple[int, int | None]:
    """For angles held in a format: the first position that it rounds, and the position from which
    rounding the fastest pair's angle can move that pair by a tenth of its norm."""
    fastest = longest_spectrum(rope).omega.max()
    # Half an ulp is the roundoff times the binade, so it passes the limit at a power of two.
    angle = 2.0 ** math.ceil(math.log2(UNINFORMATIVE / format.roundoff))
    return 2**format.digits + 1, math.ceil(angle / fastest) if fastest else None


def budget_vague_at(rope: Rope, precision: Precision) -> int | None:
    """The position from which some pair's allowed angle error passes a tenth of a radian."""
    angles = _along_every_axis(rope, np.ones(1))
    known = {**angles.known, **precision.values(FLOAT64)}
    per_position = Arrays((*angles.clauses, *precision.clauses), known)(D).max()
    return math.ceil(UNINFORMATIVE / per_position) if per_position else None


def _ones(rope: Rope, positions: Floats, format: Format) -> Rotated:
    """Every pair has norm 1."""
    data = np.full((1, 1, len(positions), rope.head_dim), math.sqrt(0.5))
    return Rotated(_along_every_axis(rope, positions), data, format)


def budget_curve(rope: Rope, positions: Floats, precision: Precision, format: Format) -> Floats:
    """The largest budget at each position, for pairs of norm 1."""
    largest: Floats = _ones(rope, positions, format).bounds(precision).budget[0, 0].max(-1)
    return largest


def score_curve(rope: Rope, distances: Floats) -> Floats:
    """The score of equal q and k with all channels alike, over that at distance 0."""
    rotated = _ones(rope, np.concatenate([[0], distances]), FLOAT64).value[0, 0]
    scores: Floats = rotated[1:] @ rotated[0] / (rotated[0] @ rotated[0])
    return scores


def dialect_differences(rope: Rope) -> dict[str, list[str]]:
    """For each other dialect, how it would differ for this model: nothing, if it agrees."""
    switch, context = rope.scaling.switch_length(rope), context_of(rope)
    lengths = sorted({switch, min(switch + 1, context), context}) if switch else [context]
    differences: dict[str, list[str]] = {}
    for dialect in (name for name in DIALECTS if name != rope.dialect):
        other = replace(rope, dialect=dialect)
        found = differences[dialect] = []
        for length in lengths:
            ours, theirs = spectrum(rope, length), spectrum(other, length)
            if gap := _frequency_gap(ours.omega, theirs.omega):
                found.append(gap + (f" in a call of {length:,} tokens" if switch else ""))
        if not math.isclose(ours.amplitude, theirs.amplitude, rel_tol=_SAME):
            found.append(f"amplitude {theirs.amplitude:.6g}, not {ours.amplitude:.6g}")
    return differences


def _frequency_gap(ours: Floats, theirs: Floats) -> str | None:
    apart = ~np.isclose(ours, theirs, rtol=_SAME, atol=0)
    if not apart.any():
        return None
    ratios = np.maximum(ours[apart] / theirs[apart], theirs[apart] / ours[apart])
    return f"{apart.sum()} of {len(ours)} frequencies, by up to {ratios.max():.4g} times"
