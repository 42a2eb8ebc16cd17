"""The tensors of one launch. Every access is checked against the tensor of its pointer."""

import ctypes
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ropespec.conformance.backends.triton.values import Array, Value, source_line
from ropespec.conformance.finding import Unsupported, Violation
from ropespec.spec.storage.memory import BOUNDS, OVERFLOW

# Each argument gets addresses of its own, so far from the next that a stray pointer still tells
# which one it came from, even after tl.where or a cast to an integer.
_REGION_BITS = 52


class BadAccess(BaseException):
    """Ends a launch."""

    def __init__(self, violation: Violation) -> None:
        self.violation = violation


@dataclass(frozen=True)
class Allocation:
    name: str
    tensor: torch.Tensor

    @cached_property
    def _axes(self) -> list[tuple[int, int]]:
        """(stride in bytes, size), widest first, with axes that leave no gap merged."""
        merged = [(1, self.tensor.element_size())]
        for stride, size in sorted(zip(self.tensor.stride(), self.tensor.shape, strict=True)):
            stride *= self.tensor.element_size()
            inner_stride, inner_size = merged[-1]
            if stride == inner_stride * inner_size:
                merged[-1] = (inner_stride, inner_size * size)
            elif stride and size > 1:
                merged.append((stride, size))
        return merged[::-1]

    @cached_property
    def span(self) -> int:
        last = sum(stride * (size - 1) for stride, size in self._axes)
        return last + 1 if self.tensor.numel() else 0

    def surely_holds(self, offsets: Array, width: int) -> bool:
        """A quick way to see that a tensor with no gaps holds every access."""
        if len(self._axes) > 1 or offsets.max() + width > self.span:
            return False
        bits = np.bitwise_or.reduce(offsets)
        return bool(bits >= 0 and bits % width == 0)

    def holds(self, offsets: Array, width: int) -> Array:
        """Whether the `width` bytes from each offset are the tensor's own."""
        inside: Array = (offsets >= 0) & (offsets & width - 1 == 0)
        *outer, (_, run) = self._axes if self.span else [(1, 0)]
        for stride, size in outer:
            offsets = offsets - np.minimum(offsets // stride, size - 1) * stride
        inside &= offsets + width <= run
        return inside

    def elements(self, dtype: np.dtype[Any]) -> Array:
        raw = (ctypes.c_char * self.span).from_address(self.tensor.data_ptr())
        return np.frombuffer(memoryview(raw), dtype, self.span // dtype.itemsize)

    def describe(self, offset: int) -> str:
        element = offset // self.tensor.element_size()
        return f"offset {element:,} of {self.name}"


@dataclass(frozen=True)
class LaneAccess:
    region: Allocation
    offsets: Array  # in bytes, of the lanes that took part
    lanes: Array  # which those were, by program
    programs: Array
    line: str
    overwritten: Array | None = None  # for a store
    written: Array | None = None

    @property
    def addresses(self) -> Array:
        return self.offsets + self.region.tensor.data_ptr()

    @property
    def owners(self) -> Array:
        return np.repeat(self.programs, self.lanes.reshape(len(self.programs), -1).sum(1))


class AddressSpace:
    def __init__(self, grid: tuple[int, int, int]) -> None:
        self._grid = grid
        self._regions: list[Allocation] = []
        self.accesses: list[LaneAccess] = []

    def pointer_to(self, name: str, tensor: torch.Tensor, pointee: np.dtype[Any]) -> Value:
        if tensor.untyped_storage().device.type == "cuda":  # its address means nothing here
            raise Unsupported(f"{name} is on a GPU, where the interpreter cannot read it")
        self._regions.append(Allocation(name, tensor))
        return Value(np.array([len(self._regions) << _REGION_BITS]), pointee)

    def load(self, programs: Array, pointer: Value, mask: Value, other: Value | None) -> Value:
        dtype = np.dtype(pointer.pointee)
        result = np.zeros((len(programs), *pointer.data.shape[1:]), dtype)
        if other is not None:
            result[...] = other.data
        line = source_line()
        for region, offsets, lanes in self._resolve(programs, pointer, mask, "reads"):
            result[lanes] = region.elements(dtype)[offsets >> _log2(dtype.itemsize)]
            self.accesses.append(LaneAccess(region, offsets, lanes, programs, line))
        return Value(result)

    def store(self, programs: Array, pointer: Value, mask: Value, value: Value) -> None:
        dtype, line = value.data.dtype, source_line()
        for region, offsets, lanes in self._resolve(programs, pointer, mask, "writes"):
            elements, indices = region.elements(dtype), offsets >> _log2(dtype.itemsize)
            old, new = elements[indices], np.broadcast_to(value.data, lanes.shape)[lanes]
            self.accesses.append(LaneAccess(region, offsets, lanes, programs, line, old, new))
            elements[indices] = new

    def undo(self, kept: int) -> None:
        """Takes back every access but the first `kept`."""
        while len(self.accesses) > kept:
            access = self.accesses.pop()
            if (old := access.overwritten) is not None:
                access.region.elements(old.dtype)[access.offsets // old.itemsize] = old

    def _resolve(
        self, programs: Array, pointer: Value, mask: Value, verb: str
    ) -> list[tuple[Allocation, Array, Array]]:
        shape = (len(programs), *pointer.data.shape[1:])
        addresses, active = np.broadcast_to(pointer.data, shape), np.broadcast_to(mask.data, shape)
        if pointer.exact is not None or mask.exact is not None:
            self._check_wrap(pointer, mask, shape)
        chosen = addresses[active]
        if not chosen.size:
            return []
        lowest, highest = _region_number(chosen.min()), _region_number(chosen.max())
        numbers = None if lowest == highest else _region_number(addresses)
        parts = []
        for number in [lowest] if numbers is None else np.unique(numbers[active]):
            if not 0 < number <= len(self._regions):
                raise Unsupported("the interpreter cannot follow a pointer made from an integer")
            region = self._regions[number - 1]
            lanes = active if numbers is None else active & (numbers == number)
            offsets = (chosen if numbers is None else addresses[lanes]) - (number << _REGION_BITS)
            width = np.dtype(pointer.pointee).itemsize
            inside = None if region.surely_holds(offsets, width) else region.holds(offsets, width)
            if inside is not None and not inside.all():
                first = int(inside.argmin())
                program = self.name(programs[np.argwhere(lanes)[first, 0]])
                raise BadAccess(_stray(region, int(offsets[first]), f"{program} {verb}"))
            parts.append((region, offsets, lanes))
        return parts

    def _check_wrap(self, pointer: Value, mask: Value, shape: tuple[int, ...]) -> None:
        """A wrap does no harm in a lane that is masked off, or if a second one undoes it."""
        wrong = ((pointer.data != pointer.meant) & mask.data) | (mask.data != mask.meant)
        if not wrong.any():
            return
        meant = int(np.broadcast_to(pointer.meant, shape)[np.broadcast_to(wrong, shape)][0])
        number = _region_number(meant)
        place = self._regions[number - 1].describe(meant - (number << _REGION_BITS))
        raise BadAccess(
            Violation(
                OVERFLOW.id,
                f"an int32 wraps ({pointer.wrapped_at or mask.wrapped_at}), so the access to "
                f"{place} goes astray ({source_line()})",
            )
        )

    def name(self, program: int) -> str:
        return f"program {tuple(map(int, np.unravel_index(program, self._grid)))}"


def _log2(width: int) -> int:
    return width.bit_length() - 1


def _region_number(address: Any) -> Any:
    return (address + (1 << (_REGION_BITS - 1))) >> _REGION_BITS


def _stray(region: Allocation, offset: int, act: str) -> Violation:
    tensor = region.tensor
    strides = "" if tensor.is_contiguous() else f" and strides {tensor.stride()}"
    return Violation(
        BOUNDS.id,
        f"{act} {region.describe(offset)} ({source_line()}), which is no element of that tensor "
        f"of shape {tuple(tensor.shape)}{strides}",
    )
