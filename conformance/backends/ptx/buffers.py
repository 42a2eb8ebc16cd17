"""`TensorView`: memory that a kernel may touch."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.conformance.frameworks.base import unreserved


@dataclass(frozen=True)
class TensorView:
    """A tensor's own elements, and not the gaps between them. Strides count elements."""

    name: str
    address: int
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    allocation: int  # the same for views of one storage, between which a pointer may move

    @classmethod
    def of(cls, name: str, tensor: Any) -> "TensorView":
        layout = tensor.element_size(), tuple(tensor.shape), tensor.stride()
        return cls(name, tensor.data_ptr(), *layout, tensor.untyped_storage().data_ptr())

    @classmethod
    def dense(cls, name: str, address: int, size: int) -> "TensorView":
        return cls(name, address, 1, (size,), (1,), address)

    @cached_property
    def end(self) -> int:
        return self.address + _span(self.shape, self.strides) * self.itemsize

    @property
    def has_gaps(self) -> bool:
        return _has_gaps(self.shape, self.strides)

    def distance(self, address: int) -> int:
        """In bytes, and 0 anywhere between its first and its last."""
        return max(self.address - address, address - self.end + 1, 0)


@lru_cache(maxsize=256)
def _span(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    last = sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
    return (last + 1) * bool(prod(shape))


@lru_cache(maxsize=256)
def _has_gaps(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    covered = 1
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride > covered:
            return True
        covered += (size - 1) * stride
    return False


@dataclass(frozen=True)
class _Memory:
    __array_interface__: dict[str, object]


def bytes_at(address: int, size: int) -> NDArray[np.uint8]:
    interface = {"data": (address, False), "shape": (size,), "typestr": "|u1", "version": 3}
    return np.asarray(_Memory(interface))


def zeros(count: int, dtype: type[np.integer[Any]]) -> NDArray[Any]:
    """Beside a tensor that is spread over gigabytes, it takes memory only where it is written."""
    size = count * np.dtype(dtype).itemsize
    return np.zeros(count, dtype) if size < 2**28 else np.frombuffer(unreserved(size), dtype)
