"""The positions of the tokens of grids, by the spec's formula."""

import numpy as np

from ropespec.oracle.evaluate.arrays import Arrays, Floats, Integers
from ropespec.spec import grid
from ropespec.spec.rotation import p


def grid_positions(grids: Integers, merge: int, packed: bool) -> Floats:
    """From [grid, axis] to [axis, row, token]. Packed grids lie end to end in one row."""
    counts, axes = grids.prod(1), grids.shape[1]
    sides = np.array([*[1] * (axes - 2), merge, merge])[:, None]
    extents = grids.repeat(counts, 0).T
    known = {
        grid.patch: np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts),
        grid.extent: extents,
        grid.side: sides,
        grid.tile: merge**2,
        grid.later_tiles: _later_product(extents // sides),
        grid.later_sides: _later_product(sides),
    }
    positions = np.asarray(Arrays([grid.GRID], known)(p), np.float64)
    return positions.reshape(axes, 1 if packed else len(grids), -1)


def _later_product(sizes: Integers) -> Integers:
    return np.asarray(sizes.prod(0) // sizes.cumprod(0))
