"""Finds the elements whose value depends on the order in which a launch's programs run.

Two programs may leave the same bits in one place. One may also load what another changes, as a
lane past the end that wraps round does, so long as nothing comes of the value: see `tracking`.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ropespec.conformance.backends.triton.memory import AddressSpace, LaneAccess
from ropespec.conformance.backends.triton.operations import unsigned
from ropespec.conformance.backends.triton.values import Array
from ropespec.conformance.finding import Violation
from ropespec.spec.storage.memory import RACE

_NONE = -1


class Races:
    """Of a launch that is over. A *write* is one lane of a store, numbered in the sorted order."""

    def __init__(self, memory: AddressSpace) -> None:
        self._name = memory.name
        self._loads = [access for access in memory.accesses if access.written is None]
        self._stores = [access for access in memory.accesses if access.written is not None]
        self._addresses = np.sort(self._of_stores("addresses"), kind="stable")  # mostly in order

    def _of_stores(self, field: str) -> Array:
        parts = (getattr(store, field) for store in self._stores)
        return np.concatenate([np.empty(0, np.int64), *parts])

    @cached_property
    def _order(self) -> Array:
        """By address and then by program. The writes of one program keep their order."""
        return np.lexsort((self._of_stores("owners"), self._of_stores("addresses")))

    @cached_property
    def _writers(self) -> Array:
        return self._of_stores("owners")[self._order]

    def between_stores(self) -> Violation | None:
        """Two programs whose last writes to one element differ."""
        same_place = self._addresses[1:] == self._addresses[:-1]
        if not same_place.any():
            return None
        handover = np.diff(self._writers) != 0
        if not (same_place & handover).any():
            return None
        last = np.flatnonzero(np.append(~same_place | handover, True))
        written = self._bits([store.written for store in self._stores])[last]
        clashes = (np.diff(self._addresses[last]) == 0) & (np.diff(written) != 0)
        if not clashes.any():
            return None
        first, second = last[clashes.argmax() :][:2]
        deed = "also writes it ({}), with other bits"
        return self._told(first, self._store_of(second), self._writers[second], deed)

    def has_stale_loads(self) -> bool:
        return any(self.stale(load).any() for load in self._loads)

    def stale(self, load: LaneAccess) -> Array:
        """For each of its lanes, whether another program may have changed the element."""
        start = load.region.tensor.data_ptr()
        low, high = self._addresses.searchsorted([start, start + load.region.span])
        if low == high:  # nothing was written to this tensor
            return np.zeros(load.offsets.shape, bool)
        rivals = self._rivals(load.addresses, load.owners)
        stale: Array = rivals != _NONE
        return stale & self._changed[rivals] if stale.any() else stale

    def of_load(self, program: int, address: int) -> Violation:
        """The race of a stale load whose value was used."""
        load = next(
            each
            for each in self._loads
            if ((each.addresses == address) & (each.owners == program)).any()
        )
        rival = self._rivals(np.array([address]), np.array([program]))[0]
        return self._told(rival, load, program, "reads it ({})")

    def _rivals(self, addresses: Array, programs: Array) -> Array:
        """A write to each address by another program. If there is any, one is at an end."""
        first = self._addresses.searchsorted(addresses).clip(max=len(self._addresses) - 1)
        last = self._addresses.searchsorted(addresses, "right") - 1
        rivals = np.where(self._writers[first] != programs, first, last)
        found = (self._addresses[rivals] == addresses) & (self._writers[rivals] != programs)
        return np.where(found, rivals, _NONE)

    @cached_property
    def _changed(self) -> Array:
        """For each write, whether its element ever held other bits than it began with."""
        before = self._bits([store.overwritten for store in self._stores])
        after = self._bits([store.written for store in self._stores])
        return np.isin(self._addresses, self._addresses[before != after])

    def _bits(self, values: Sequence[Array | None]) -> Array:
        parts = [unsigned(part).astype(np.uint64) for part in values if part is not None]
        return np.concatenate(parts)[self._order]

    def _store_of(self, write: int) -> LaneAccess:
        ends = np.cumsum([store.offsets.size for store in self._stores])
        return self._stores[int(ends.searchsorted(self._order[write], "right"))]

    def _told(self, write: int, other: LaneAccess, program: int, deed: str) -> Violation:
        element = other.region.describe(self._addresses[write] - other.region.tensor.data_ptr())
        return Violation(
            RACE.id,
            f"{self._name(self._writers[write])} writes {element} ({self._store_of(write).line}), "
            f"and {self._name(program)} {deed.format(other.line)}",
        )
