"""Finds the places at which there may be a race, in a few passes over the accesses.

It misses none, and names few others. So `races`, which sorts and is far slower, seldom has work.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ropespec.conformance.backends.ptx.affine import extremes
from ropespec.conformance.backends.ptx.areas import Area, MemoryAccess, Private
from ropespec.conformance.backends.ptx.buffers import zeros
from ropespec.conformance.backends.ptx.lanes import TILES, WARP, ActiveThreads
from ropespec.conformance.backends.ptx.syntax import Array

_BLOCK = 1024  # the most threads in one
_NOBODY, _SEVERAL = 0, -1
_RIVALS = {"writes": ("reads", "updates"), "updates": ("reads",)}


class _Share(NamedTuple):
    """Of an access: that of all its threads, or of those that a compact mask picks."""

    access: MemoryAccess
    chosen: Array | None = None

    def picked(self, *values: Array) -> Sequence[Array]:
        if self.chosen is None:
            return values
        chosen, *whole = np.broadcast_arrays(self.chosen[..., None], *values)
        return [each[chosen] for each in whole]


def parts_of_a_warp(accesses: Sequence[MemoryAccess]) -> list[tuple[int, int]]:
    """The size of each tile whose meetings are counted, and that of the parts which they order.

    Lanes are compared in the smallest tile that holds both, if any tile has met alone.
    """
    tiled = any(access.lanes.warp_meetings.shape[2] > 1 for access in accesses)
    return [(size, size // 2) for size in TILES] if tiled else [(WARP, 1)]


def suspects(area: Area, accesses: Sequence[MemoryAccess], size: int, lockstep: bool) -> Array:
    """The cells of this size, with repeats, at which units of threads clash between meetings."""
    owners = _Owners(len(area.content(accesses[0].lanes.batch)) // size, size)
    found, whole = [np.zeros(0, np.int64)], list(map(_Share, accesses))
    if next(owners.clashes(whole, WARP if lockstep else 1), None) is None:  # as in most kernels
        return found[0]
    if not isinstance(area, Private):
        found += owners.clashes(whole, _BLOCK)
    between_barriers = defaultdict(list)
    for access in accesses:
        between_barriers[id(access.lanes.batch), access.lanes.barriers.item()].append(access)
    parts = [] if lockstep else parts_of_a_warp(accesses)
    for group in between_barriers.values():
        found += owners.clashes(list(map(_Share, group)), WARP)
        for level, (_, part) in enumerate(parts):
            for shares in _between_meetings(group, level):
                found += owners.clashes(shares, part)
    return np.concatenate(found)


def _between_meetings(accesses: Sequence[MemoryAccess], level: int) -> Iterator[list[_Share]]:
    """Grouped by how often the threads' tiles had met."""
    groups: dict[int, list[_Share]] = defaultdict(list)
    for access in accesses:
        meetings = access.lanes.compact(access.lanes.warp_meetings.take(level, -1, mode="clip"))
        least, most = extremes(meetings)
        if least == most:
            groups[least].append(_Share(access))
        else:
            for count in np.unique(meetings).tolist():
                groups[count].append(_Share(access, meetings == count))
    return iter(groups.values())


class _Owners:
    """For each cell of an area, the unit of threads that changes it: a lane, a warp or a block."""

    def __init__(self, cells: int, size: int) -> None:
        self._owners, self._size = zeros(cells, np.int32), size
        self._owning: Sequence[_Share] = ()
        self._numbers: dict[tuple[int, int | bytes, int], Array] = {}

    @cached_property
    def _values(self) -> Array:
        return zeros(len(self._owners) * self._size, np.uint8).view(f"V{self._size}")

    def clashes(self, shares: Sequence[_Share], unit: int) -> Iterator[Array]:
        """The cells at which two units of this size would race, if nothing ordered them."""
        for kind, rivals in _RIVALS.items():
            if not (owning := [share for share in shares if share.access.kind == kind]):
                continue
            if self._own(owning, unit) and kind == "writes":
                yield from self._disagreements(owning)
            for share in shares:
                if share.access.kind in rivals:
                    base, (cells, units) = self._cells(share, self._units(share.access.lanes, unit))
                    owners = self._owners[base:].take(cells)
                    if np.count_nonzero(differs := owners != units):
                        yield from _where(differs & (owners != _NOBODY), base, cells)

    def _own(self, shares: Sequence[_Share], unit: int) -> bool:
        """In place of the owners so far. Says whether any cell has several."""
        for share in self._owning:
            base, (cells,) = self._cells(share)
            self._owners[base:][cells] = _NOBODY
        self._owning, several = shares, False
        for share in shares:
            base, (cells, units) = self._cells(share, self._units(share.access.lanes, unit))
            if cells.shape != units.shape:
                cells, units = np.broadcast_arrays(cells, units)
            self._owners[base:][cells] = units
        for share in shares:
            base, (cells, units) = self._cells(share, self._units(share.access.lanes, unit))
            for lost in _where(self._owners[base:].take(cells) != units, base, cells):
                self._owners[lost], several = _SEVERAL, True
        return several

    def _disagreements(self, writes: Sequence[_Share]) -> Iterator[Array]:
        """Several may write to one cell, if all store the same bits."""
        for share in writes:
            base, written = self._cells(share, self._stored(share))
            cells, values = np.broadcast_arrays(*written)
            self._values[base:][cells] = values
        for share in writes:
            base, (cells, values) = self._cells(share, self._stored(share))
            is_shared = self._owners[base:].take(cells) == _SEVERAL
            yield from _where(is_shared & (self._values[base:].take(cells) != values), base, cells)

    def _stored(self, share: _Share) -> Array:
        return np.ascontiguousarray(share.access.stored).view(self._values.dtype)

    def _cells(self, share: _Share, *values: Array) -> tuple[int, Sequence[Array]]:
        """A base, the cells that are used from there on, and the threads' values for them."""
        base = share.access.base * (share.access.width // self._size)
        return base, share.picked(share.access.cells_from_base(self._size), *values)

    def _units(self, lanes: ActiveThreads, unit: int) -> Array:
        """The threads of one batch that are active together are numbered once."""
        mask = lanes.mask.tobytes() if len(lanes.mask) == 1 else id(lanes.mask)
        if (key := (id(lanes.batch), mask, unit)) not in self._numbers:
            units = lanes.batch.blocks * _BLOCK + 1 + lanes.batch.threads // unit
            self._numbers[key] = lanes.compact(units.astype(np.int32))[..., None]
        return self._numbers[key]


def _where(condition: Array, base: int, cells: Array) -> Iterator[Array]:
    """Gives nothing in place of an empty array."""
    if np.count_nonzero(condition):
        yield np.broadcast_to(cells, condition.shape)[condition] + base
