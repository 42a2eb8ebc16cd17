"""`Area`: one allocation or variable, as a launch sees it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from ropespec.conformance.backends.ptx.affine import Affine, Term
from ropespec.conformance.backends.ptx.buffers import TensorView, bytes_at, zeros
from ropespec.conformance.backends.ptx.lanes import ActiveThreads, Batch
from ropespec.conformance.backends.ptx.syntax import Array

_WIDEST_ACCESS = 32
_PAGE = 4096  # a pointer keeps its alignment up to this


@dataclass(slots=True)
class MemoryAccess:
    """It goes to the words `base + pattern`, of its width. Many accesses may share one pattern."""

    lanes: ActiveThreads
    kind: str  # reads, writes, or updates for an atomic
    base: int
    pattern: Array  # compact, and never negative
    width: int
    stored: Array | None = None  # with a last axis for the elements of a vector
    parts: tuple[Array, Array] | None = None  # a column and a row whose sum the pattern is

    @property
    def indices(self) -> Array:
        return self.pattern + self.base

    def cells_from_base(self, size: int) -> Array:
        """Its pattern in smaller cells. Those that each thread covers are along a last axis."""
        count, pattern = self.width // size, self.pattern[..., None]
        return pattern if count == 1 else pattern * count + np.arange(count)

    def words(self, content: NDArray[np.uint8], dtype: np.dtype[Any]) -> NDArray[Any]:
        """What its pattern indexes: a row for each word, from its base on."""
        shape = len(content) // self.width - self.base, self.width // dtype.itemsize
        return np.ndarray(shape, dtype, content, self.base * self.width)


@dataclass(eq=False)
class Area:
    """Offsets from `low` up to `high` are inside it."""

    low: int
    high: int
    accesses: list[MemoryAccess] = field(default_factory=list, init=False)
    start: int = field(default=0, init=False)  # where offset 0 lies in its window

    def content(self, batch: Batch) -> NDArray[np.uint8]:
        raise NotImplementedError

    def copies(self, batch: Batch) -> Affine | None:
        """Where each thread's copy starts in its content, unless there is only one."""
        return None

    def gaps(self, access: MemoryAccess) -> Array | None:
        """Which threads of an access, between its ends, touch what is not its own."""
        return None

    def location(self, offset: int) -> str:
        raise NotImplementedError

    def extent(self, offset: int) -> str:
        return f"{self.high:,} bytes"


@dataclass(eq=False)
class Private(Area):
    """Each block, or each thread, has its own. It reads as NaN until it is written."""

    name: str
    per_thread: bool
    _held: tuple[Batch, NDArray[np.uint8]] | None = None

    @cached_property
    def pitch(self) -> int:
        return _rounded_up(self.high)

    def content(self, batch: Batch) -> NDArray[np.uint8]:
        if self._held is None or self._held[0] is not batch:
            blocks, threads = batch.shape
            copies = blocks * threads if self.per_thread else blocks
            self._held = batch, np.full(copies * self.pitch, 0xFF, np.uint8)
        return self._held[1]

    def copies(self, batch: Batch) -> Affine:
        return _copies(batch.shape, self.pitch, self.per_thread)

    def location(self, offset: int) -> str:
        return f"byte {offset:,} of {self.name}"


class Parameter(Area):
    def __init__(self, name: str, value: bytes) -> None:
        super().__init__(0, len(value))
        self._name = name
        self._content = np.frombuffer(value.ljust(_rounded_up(len(value))), np.uint8).copy()

    def content(self, batch: Batch) -> NDArray[np.uint8]:
        return self._content

    def location(self, offset: int) -> str:
        return f"byte {offset:,} of {self._name}"


class Global(Area):
    """The buffers that lie in one allocation. A sample's are too vast to have their gaps mapped."""

    def __init__(self, buffers: Sequence[TensorView], sample: bool) -> None:
        begin, end = min(b.address for b in buffers), max(b.end for b in buffers)
        self.origin = begin - begin % _PAGE  # the real address of offset 0
        super().__init__(begin - self.origin, end - self.origin)
        # An int and the padding after it can look like a pointer. So moving one to its window
        # leaves its low half as it is.
        self.start = self.origin % 2**32
        self.buffers = buffers
        self._content = bytes_at(self.origin, _rounded_up(self.high))
        covers = any((b.address, b.end, b.has_gaps) == (begin, end, False) for b in buffers)
        self._whole = covers or sample

    def content(self, batch: Batch) -> NDArray[np.uint8]:
        return self._content

    @property
    def span(self) -> NDArray[np.uint8]:
        return self._content[self.low : self.high]

    @cached_property
    def _owned(self) -> NDArray[np.uint8]:
        """0xFF for each byte of an element."""
        owned = zeros(len(self._content), np.uint8)
        for buffer in self.buffers:
            size = min(buffer.itemsize, 8)
            strides = [stride * buffer.itemsize for stride in buffer.strides]
            words = owned[buffer.address - self.origin : buffer.end - self.origin].view(f"i{size}")
            as_strided(words, (*buffer.shape, buffer.itemsize // size), (*strides, size))[...] = -1
        return owned

    def gaps(self, access: MemoryAccess) -> Array | None:
        if self._whole:
            return None
        words = access.words(self._owned, np.dtype(f"i{min(access.width, 8)}"))
        foreign = words.take(access.pattern, 0) != -1
        return np.asarray(foreign.any(-1)) if np.count_nonzero(foreign) else None

    def nearest(self, offset: int) -> TensorView:
        return min(self.buffers, key=lambda buffer: buffer.distance(self.origin + offset))

    def location(self, offset: int) -> str:
        buffer = self.nearest(offset)
        element = (self.origin + offset - buffer.address) // buffer.itemsize
        return f"offset {element:,} of {buffer.name}"

    def extent(self, offset: int) -> str:
        buffer = self.nearest(offset)
        return f"shape {list(buffer.shape)} and strides {list(buffer.strides)}"

    def may_have_wrapped(self, offset: int) -> bool:
        """A signed offset that wraps leads before the start of a tensor that is large enough."""
        return offset < self.low and self.high - self.low > 2**31


@lru_cache(maxsize=64)
def _copies(shape: tuple[int, int], pitch: int, per_thread: bool) -> Affine:
    rows, threads = (Term(each * pitch) for each in np.indices(shape, sparse=True))
    if per_thread:
        return Affine(0, Term(rows.values * shape[1]), threads)
    return Affine(0, rows)


def _rounded_up(size: int) -> int:
    return size + -size % _WIDEST_ACCESS
