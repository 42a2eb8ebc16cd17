"""A kernel's arguments as they lie in memory, between guards that show a stray write.

These are NumPy images. A framework copies each to its own memory, and reads it back after a call.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import gcd, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.conformance.finding import ChangedArgument, Violation
from ropespec.oracle.rounding import numpy_dtype
from ropespec.spec.call.parameters import DATA
from ropespec.spec.call.strides import Operand
from ropespec.spec.rotation import INPUTS

# Elements on each side of a block. A multiple of 64 keeps the alignment that vector loads need.
GUARD = 1024
_QUICKLY_COPIED = 2**16  # bytes: in less time than NumPy takes to start comparing them


@dataclass(frozen=True)
class StridedView:
    """A tensor in flat memory. The offset and the strides count elements."""

    memory: NDArray[Any]
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def array(self) -> NDArray[Any]:
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        if all(self.shape) and self.offset + last >= len(self.memory):
            raise IndexError("the view ends past its memory")
        size = self.memory.itemsize
        in_bytes = [step * size for step in self.strides]
        return np.ndarray(self.shape, self.memory.dtype, self.memory, self.offset * size, in_bytes)


@dataclass(frozen=True)
class GuardedBuffer:
    """The block of one argument, or of several that are views of one projection."""

    operands: Mapping[str, Operand[int]]
    # One row holds the block and its guards. A sparse block has a guarded row for each slice.
    image: NDArray[Any]
    pitch: int  # from one row to the next in real memory, where the gaps are never touched

    @property
    def size(self) -> int:
        """Of the real memory."""
        rows, width = self.image.shape
        return int((rows - 1) * self.pitch + width)

    def view(self, name: str, image: NDArray[Any] | None = None) -> StridedView:
        """An argument within the image, or within another array of the image's shape."""
        operand = self.operands[name]
        strides = list(operand.strides)
        if operand.sparse:
            strides[strides.index(self.pitch)] = self.image.shape[1]
        flat = (self.image if image is None else image).reshape(-1)
        return StridedView(flat, GUARD + operand.offset, operand.shape, tuple(strides))

    def damage(self, now: NDArray[Any], writable: Collection[str]) -> Violation | None:
        """What is wrong, if a call has left the image as `now`."""
        if same_bits(now, self.image):
            return None
        changed = _bits(now) != _bits(self.image)
        for name in self.operands:
            own = self.view(name, changed).array
            if name not in writable and own.any():
                undeclared = name in DATA and set(DATA).isdisjoint(writable)
                advice = "; declare inplace=True if that is meant" * undeclared
                message = f"the kernel changed its argument {name}{advice}"
                return Violation(INPUTS.id, message, detail=ChangedArgument(name))
            own[...] = False
        if changed.any():
            return Violation(INPUTS.id, f"the kernel wrote outside {' and '.join(self.operands)}")
        return None


def fill(
    operands: Mapping[str, Operand[int]], values: Mapping[str, NDArray[Any]]
) -> list[GuardedBuffer]:
    """The buffers of these operands. The data's come last."""
    names = sorted(operands, key=lambda name: name in DATA)
    blocks = [{name: operands[name]} for name in names if not operands[name].shared]
    if shared := {name: operand for name, operand in operands.items() if operand.shared}:
        blocks.append(shared)
    buffers = list(map(_guarded, blocks))
    for buffer in buffers:
        for name in buffer.operands:
            buffer.view(name).array[...] = values[name]
    return buffers


def _guarded(operands: Mapping[str, Operand[int]]) -> GuardedBuffer:
    """A stray read of floats gives NaN."""
    first = next(iter(operands.values()))
    rows, used = 1, first.block_size
    if first.sparse:
        rows = first.block[0].extent
        used = prod(first.shape) // rows
    dtype, width = numpy_dtype(first.dtype), used + 2 * GUARD
    image, poison = np.empty((rows, width), dtype), 0 if dtype.kind == "i" else np.nan
    if len(operands) == 1 and first.is_contiguous and prod(first.shape) == used:  # no gaps
        image[:, :GUARD] = image[:, -GUARD:] = poison
    else:
        image[...] = poison
    return GuardedBuffer(operands, image, first.block[1].extent if first.sparse else width)


def same_bits(one: NDArray[Any], other: NDArray[Any]) -> bool:
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        return False
    if one.nbytes <= _QUICKLY_COPIED:
        return one.tobytes() == other.tobytes()
    return not np.count_nonzero(_words(one) != _words(other))


def _words(memory: NDArray[Any]) -> NDArray[Any]:
    """The same bits, in the widest integers that they fill, which are the quickest to compare."""
    return memory.ravel().view(f"i{gcd(8, memory.nbytes)}")


def _bits(memory: NDArray[Any]) -> NDArray[Any]:
    """As integers, so that a NaN equals itself."""
    return memory.view(f"i{memory.itemsize}")
