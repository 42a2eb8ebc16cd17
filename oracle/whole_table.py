"""A correctly rounded table with a row for every position, as a kernel with a cache is handed.

It may have millions of entries, so most rows come by a shortcut. Any row whose rounding that leaves
in doubt is computed in the usual way, and the bits are the same.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.oracle.angles import CHUNK, Angles
from ropespec.oracle.evaluate.arrays import Integers
from ropespec.oracle.rounding import doubly_rounded, numpy_dtype
from ropespec.spec.clause import merge, unfold
from ropespec.spec.precision import FLOAT32, Format
from ropespec.spec.rope import Rope
from ropespec.spec.rotation import N, omega, p, theta

Table = tuple[NDArray[Any], ...]

# Of the amplitude. Each factor's parts are within E_oracle, 8 roundoffs. With the amplitude's own 8
# and a division's, a product's and a sum's roundings, a part errs by under 40 roundoffs of 2^-53.
_PRODUCT_ERROR = 64 * 2.0**-53


def entries(angles: Angles, format: Format, as_angles: bool) -> Table:
    return (angles.radians().astype(np.float32),) if as_angles else angles.table(format)


@lru_cache(maxsize=12)
def whole_table(rope: Rope, rows: int, format: Format, as_angles: bool) -> Table:
    """Row p holds every pair's entries for position p."""
    if not as_angles and format.digits < FLOAT32.digits:
        table, doubtful = _narrowed(whole_table(rope, rows, FLOAT32, False), format)
    elif not as_angles and format == FLOAT32 and rows > _run(rope) and _composes(rope):
        table, doubtful = _composed(rope, rows)
    else:
        return entries_at(rope, np.arange(rows), rows, format, as_angles)
    for part, exact in zip(table, entries_at(rope, doubtful, rows, format), strict=True):
        part[doubtful] = exact
    return table


def entries_at(
    rope: Rope, rows: Integers, length: int, format: Format, as_angles: bool = False
) -> Table:
    return tuple(part[0, 0] for part in entries(_angles(rope, rows, length), format, as_angles))


def _angles(rope: Rope, rows: Integers, length: int) -> Angles:
    positions = rows.astype(np.float64)[None]
    if rope.axes:
        axes = len(rope.axes.pairs(rope.rotary_dim))
        positions = np.broadcast_to(positions, (axes, *positions.shape))
    return Angles.at(rope, positions, length)


def _narrowed(wide: Table, format: Format) -> tuple[Table, Integers]:
    """To round float32 again is right in every row that has no tie."""
    table = tuple(part.astype(numpy_dtype(format.name)) for part in wide)
    ties = np.concatenate([doubly_rounded(*both, format) for both in zip(wide, table, strict=True)])
    return table, np.unique(ties // wide[0].shape[1])


def _run(rope: Rope) -> int:
    """The rows that are computed at once. A complex number is as large as two elements."""
    return max(1, CHUNK // (2 * rope.rotary_dim))


def _composes(rope: Rope) -> bool:
    """Whether the turn at p + q is that at p and then that at q, with one amplitude for all."""
    definitions = merge(rope.clauses())
    rate, amplitude = unfold(theta, definitions, keep=[omega]) / p, unfold(N, definitions)
    return not (rate.has(p) or amplitude.has(p))


def _composed(rope: Rope, rows: int) -> tuple[Table, Integers]:
    """In float32. Each run of rows is the first run, turned on to where it starts."""

    def turns(positions: Integers) -> NDArray[np.complex128]:
        cos, sin = _angles(rope, positions, rows).table()
        return np.asarray(cos[0, 0] + 1j * sin[0, 0])

    run = _run(rope)
    first, starts = turns(np.arange(run)), np.arange(0, rows, run)
    amplitude = first[0, 0].real
    error = abs(amplitude) * _PRODUCT_ERROR
    cos, sin = np.empty((2, rows, first.shape[1]), np.float32)
    doubtful = np.zeros(rows, bool)
    for start, turn in zip(starts, turns(starts) / amplitude, strict=True):
        here, parts = slice(start, start + run), (first[: rows - start] * turn).view(np.float64)
        below, above = (parts - error).astype(np.float32), (parts + error).astype(np.float32)
        cos[here], sin[here] = below[:, 0::2], below[:, 1::2]
        doubtful[start + np.flatnonzero(below != above) // parts.shape[1]] = True
    return (cos, sin), np.flatnonzero(doubtful)
