"""`ActiveThreads`: the threads that execute an instruction together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod

import numpy as np

from ropespec.conformance.backends.ptx.geometry import Geometry
from ropespec.conformance.backends.ptx.syntax import Array

WARP = 32
TILES = (32, 16, 8, 4, 2)  # the sizes of the aligned parts of a warp that may meet alone
# The mask of every thread. It is known by its identity, which saves looking at it.
EVERY = np.ones((1, 1), bool)


def narrowed(mask: Array, condition: Array) -> Array | None:
    """The threads of the mask in which the condition holds, if there are any."""
    both = condition if mask is EVERY else mask & condition
    count = np.count_nonzero(both)
    return None if not count else EVERY if count == both.size else both


def joined(one: Array, other: Array) -> Array:
    either: Array = one | other
    return EVERY if np.count_nonzero(either) == either.size else either


def at(array: Array, row: int, thread: int) -> Array:
    """One thread's value."""
    rows, threads = array.shape[:2]
    return array[row if rows > 1 else 0, thread if threads > 1 else 0]


def first(mask: Array) -> tuple[int, int]:
    return divmod(int(mask.argmax()), mask.shape[1])


@dataclass(frozen=True)
class Batch:
    """Blocks that are run together."""

    geometry: Geometry
    blocks: Array  # their numbers in the grid, as a column

    @cached_property
    def shape(self) -> tuple[int, int]:
        return len(self.blocks), prod(self.geometry.block)

    @cached_property
    def is_large(self) -> bool:
        """Whether its registers would not all fit in the CPU's cache."""
        return prod(self.shape) > 2**12

    @cached_property
    def threads(self) -> Array:
        return np.arange(self.shape[1])[None]

    def name(self, row: int, thread: int) -> str:
        return thread_name(self.geometry, thread, int(self.blocks[row, 0]))


@dataclass(slots=True)  # there is one for each access, and a frozen one is slow to make
class ActiveThreads:
    batch: Batch
    mask: Array
    place: str
    # How many barriers each thread's block has passed, and how often its warp has met. The second
    # has a last axis for `TILES`, of size 1 while only whole warps have met.
    barriers: Array
    warp_meetings: Array

    def compact(self, values: Array) -> Array:
        """Only active threads' values, so that idle ones need no care.

        Threads that are idle in every block are left out. Any other gets an active one's value.
        """
        if self.mask is EVERY or values.size == 1:
            return values
        if len(self.mask) > 1:
            return np.where(self.mask, values, at(values, *first(self.mask)))
        return values if values.shape[1] == 1 else values.take(_columns(self.mask.tobytes()), 1)

    def spread(self, values: Array) -> Array:
        """Undoes `compact`, for the active threads."""
        if self.mask is EVERY or len(self.mask) > 1 or values.shape[1] == 1:
            return values
        return values.take(_sources(self.mask.tobytes()), 1)

    def find(self, condition: Array, values: Array) -> tuple[str, int]:
        """The first thread for which a compact condition holds, and its compact value."""
        row, thread = first(self.mask & self.spread(condition))
        return self.subject(row, thread), int(at(self.spread(values), row, thread))

    def subject(self, row: int, thread: int) -> str:
        return f"{self.place}: {self.batch.name(row, thread)}"


@lru_cache(maxsize=256)
def _columns(mask: bytes) -> Array:
    return np.frombuffer(mask, bool).nonzero()[0]


@lru_cache(maxsize=256)
def _sources(mask: bytes) -> Array:
    return np.maximum(np.frombuffer(mask, bool).cumsum() - 1, 0)


def thread_name(geometry: Geometry, thread: int, block: int | None = None) -> str:
    of_block = "" if block is None else f" of block {_coordinates(block, geometry.grid)}"
    return f"thread {_coordinates(thread, geometry.block)}{of_block}"


def _coordinates(index: int, sizes: Sequence[int]) -> str:
    x, y, z = sizes
    if y == z == 1:
        return str(index)
    return str((index % x, index // x % y, index // x // y)[: 2 + (z > 1)])
