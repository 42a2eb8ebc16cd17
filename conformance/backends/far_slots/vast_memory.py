"""`VastMemory`: zeros for caches of gigabytes, which cost only the pages that a kernel touches.

The system says which those are. So a copy can leave out the others, and a trial on smaller caches
can show whether code that nothing follows, such as NumPy's, would stay as cheap on vast ones.
"""

import ctypes
import math
import mmap
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.conformance.backends.far_slots.rations import Rations
from ropespec.conformance.frameworks.base import unreserved

# Of each cache in a trial: enough that the tokens' own pages are a small share of it.
TRIAL_ELEMENTS = 2**24
_MOST_COPIED_BYTES = 2**23


class VastMemory:
    def __init__(self) -> None:
        self._mappings: list[NDArray[np.uint8]] = []
        self.rations = Rations()

    def bytes(self, size: int) -> NDArray[np.uint8]:
        self.rations.exempt(size)
        self._mappings.append(np.frombuffer(unreserved(size), np.uint8))
        return self._mappings[-1]

    def zeros(self, shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
        return self.adopted(
            self.bytes(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)
        )

    def adopted(self, array: NDArray[Any]) -> NDArray[Any]:
        """A view whose `copy` is cheap, if the array lies in this memory."""
        view = array.view(_VastArray)
        view.memory = self
        return view

    def span(self, address: int, size: int) -> NDArray[np.uint8] | None:
        """Those bytes, if they are some of its own."""
        for mapping in self._mappings:
            if 0 <= (start := address - mapping.ctypes.data) < len(mapping):
                return mapping[start : start + size]
        return None

    def holds(self, address: int) -> bool:
        return self.span(address, 0) is not None

    def copy(self, to: int, source: int, size: int) -> bool:
        """False unless both lie wholly in this memory, and it is cheap."""
        target, origin = self.span(to, size), self.span(source, size)
        if target is None or origin is None or not len(target) == len(origin) == size:
            return False
        starts = np.union1d(_touched(target), _touched(origin))  # all other pages are zeros
        if len(starts) * mmap.PAGESIZE > _MOST_COPIED_BYTES:
            return False
        for start in starts.tolist():
            page = slice(max(start, 0), start + mmap.PAGESIZE)
            target[page] = origin[page]
        return True

    @property
    def was_spared(self) -> bool:
        """Whether a trial left most of each cache untouched."""
        caches = (each for each in self._mappings if len(each) >= TRIAL_ELEMENTS)
        return all(len(_touched(each)) * mmap.PAGESIZE < len(each) // 3 for each in caches)


def _touched(span: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Where each page starts that has been read or written. The first may start before the span."""
    before = span.ctypes.data % mmap.PAGESIZE
    resident = np.ones(-(-(before + len(span)) // mmap.PAGESIZE), np.uint8)
    first, size = ctypes.c_void_p(span.ctypes.data - before), ctypes.c_size_t(before + len(span))
    ctypes.CDLL(None).mincore(first, size, ctypes.c_void_p(resident.ctypes.data))
    return np.flatnonzero(resident & 1 != 0) * mmap.PAGESIZE - before


class _VastArray(np.ndarray[Any, Any]):
    memory: VastMemory | None

    def __array_finalize__(self, origin: Any) -> None:
        self.memory = getattr(origin, "memory", None)

    def copy(self, order: Any = "C") -> Any:
        is_dense = self.size and self.flags.c_contiguous and order != "F"
        if is_dense and self.memory and self.memory.holds(self.ctypes.data):
            to = self.memory.bytes(self.nbytes)
            if self.memory.copy(to.ctypes.data, self.ctypes.data, self.nbytes):
                return self.memory.adopted(to.view(self.dtype).reshape(self.shape))
        return super().copy(order)
