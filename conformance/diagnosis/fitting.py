"""Finds a mistake's free parameter from one call. It is a guess until other calls confirm it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

from ropespec.conformance.diagnosis.mistake import Clues, Family, Mistake

# A real parameter is looked for within e^(2 _REACH) of the right value.
_REACH = 6
_NEWTON_STEPS = 6
_DIGITS = 7  # as many as a float32 shows


def members(family: Family, clues: Clues, by_distance: bool) -> Iterator[Mistake]:
    """The members that may have given this call's results, the roundest value first.

    Least squares needs a distance with one valley, which only small positions give.
    """
    if callable(family.fit):
        values = list(family.fit(clues))
    elif not by_distance or not family.member(family.example).occurs_in(clues.context):
        values = []
    else:
        start = family.start(clues.context)
        search = _integer if family.fit == "integer" else _real
        values = [
            v for v in search(lambda v: clues.distance(family.member(v)), start) if v != start
        ]
    return (replace(family.member(value), general=True) for value in values)


def _real(distance: Callable[[float], float], start: float) -> list[float]:
    """A coarse scan of the logarithm, a descent, and then parabolas through three points."""

    @cache
    def at(shift: float) -> float:
        return distance(start * math.exp(shift))

    best = min(
        (2.0 * step for step in range(-_REACH // 2 - 1, _REACH // 2 + 2)),
        key=lambda s: (at(s), abs(s)),
    )
    for step in (1, 1 / 2, 1 / 4, 1 / 8, 1 / 16):
        best = min((best, best - step, best + step), key=at)
    step = 1 / 16
    for _ in range(_NEWTON_STEPS):
        below, here, above = at(best - step), at(best), at(best + step)
        curvature = below - 2 * here + above
        if not 0 < curvature < math.inf:
            break
        move = max(-1.0, min(1.0, step * (below - above) / (2 * curvature)))
        best, step = min((best, best + move), key=at), max(min(abs(move), step / 4), 1e-7)
        if abs(move) < 1e-8:
            break
    if not at(best) < at(0) / 2:
        return []
    value = start * math.exp(best)
    return list(dict.fromkeys(float(f"{value:.{digits}e}") for digits in range(_DIGITS + 1)))


def _integer(distance: Callable[[float], float], start: float) -> list[float]:
    """Slow pairs say roughly how far off a position is, and faster ones say it more finely."""
    at = cache(distance)
    steps = [sign * 2**k for k in range(14) for sign in (1, -1)]
    best = min((int(start) + step for step in (0, *steps)), key=at)
    for _ in range(3):
        near = [step for step in (*steps, 3, -3) if abs(step) <= abs(best - start)]
        moved = min((best + step for step in (0, *near)), key=at)
        if moved == best:
            break
        best = moved
    return [best]
