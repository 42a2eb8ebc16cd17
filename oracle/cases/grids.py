"""Chooses the grids of a case, for a kernel that works its positions out from them."""

from math import prod

import numpy as np

from ropespec.oracle.cases import draws
from ropespec.oracle.cases.case import Case
from ropespec.oracle.evaluate.arrays import Integers


def grids_of(case: Case, rows: int) -> Integers:
    """[row, axis]. Each has at most the probe's tokens, unless one tile has more.

    The sizes are as unlike as they can be, since a square hides every confusion of the axes.
    Each row has them in another order.
    """
    probe, rope, merge = case.probe, case.rope, case.signature.merge
    assert rope.axes is not None
    axes, tiles = len(rope.axes.pairs(rope.rotary_dim)), max(probe.tokens // merge**2, 1)
    if probe.long_axis is None:
        sizes = draws.shuffled(f"{case.id}/grid", np.array(_uneven(tiles, axes)))
    else:
        sizes = np.ones(axes, np.int64)
        sizes[probe.long_axis - 1] = min(2, tiles)
        sizes[probe.long_axis] = max(tiles // 2, 1)
    grids = sizes[(np.arange(rows)[:, None] + np.arange(axes)) % axes]
    if case.signature.packed:  # where the counts may differ too
        grids[1::2, sizes.argmax() - 1] = np.maximum(grids[1::2, sizes.argmax() - 1] - 1, 1)
    grids[:, -2:] *= merge
    return np.asarray(grids, np.int64)


def _uneven(most: int, axes: int) -> list[int]:
    """Sizes whose product is at most `most`, and if possible 2 or more and all different."""
    sizes: list[int] = []
    for left in range(axes, 1, -1):
        room = most // prod(sizes)
        size = max(int(room ** (1 / left)) - 1, 2)
        size += size in sizes and (size + 1) * (size + 2) ** (left - 1) <= room
        sizes.append(size if room >= 2 * size else 1)
    return [*sizes, most // prod(sizes)]
