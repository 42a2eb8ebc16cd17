"""Stands where Triton's IR builder does, and computes what that would emit.

Triton's own front end still decides every type, promotion and broadcast.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from triton.runtime.interpreter import InterpreterOptions

from ropespec.conformance.backends.triton import operations
from ropespec.conformance.backends.triton.memory import AddressSpace
from ropespec.conformance.backends.triton.operations import TYPES, Operation, unsigned
from ropespec.conformance.backends.triton.values import (
    Array,
    Diverged,
    NotInterpreted,
    Value,
    combined,
    narrowed,
)
from ropespec.oracle.rounding import stored
from ropespec.spec.precision import FLOAT8

# Programs run together until one block of them all has this many elements.
_LANES = 2**20
_EVERY_LANE = Value(np.array([True]))
_ADDRESS = TYPES["int64"]
_TF32_BITS = np.uint32(0xFFFFE000)


@dataclass(frozen=True)
class Type:
    dtype: np.dtype[Any]
    pointee: np.dtype[Any] | None = None
    shape: tuple[int, ...] = ()


@dataclass(frozen=True)
class Descriptor:
    base: Value
    shape: Sequence[Value]
    strides: Sequence[Value]
    block: Sequence[int]
    padding: float = 0
    corner: Sequence[Value] = ()  # a block pointer carries its own


class Builder:
    options = InterpreterOptions(sanitize_overflow=False)

    def __init__(self, grid: tuple[int, int, int], programs: Array, memory: AddressSpace) -> None:
        self.codegen_fns = {"min_dot_size": lambda *_: (1, 1, 1)}
        self._grid, self._programs, self._memory = grid, programs, memory

    def __getattr__(self, method: str) -> Any:
        verb, _, name = method.partition("_")
        scalar = TYPES.get(name.removesuffix("_ty").replace("uint", "int"))
        if verb == "get" and scalar is not None:
            return partial(Type, scalar) if name.endswith("_ty") else partial(_constant, scalar)
        if name in operations.WRAPPING:
            return partial(_wrapping, operations.WRAPPING[name])
        if name in operations.SIGNED:
            return partial(combined, operations.SIGNED[name])
        if name in operations.PLAIN:
            return partial(_plain, operations.PLAIN[name])
        raise NotInterpreted(f"the interpreter cannot run Triton's {name.removesuffix('_ty')}")

    def use(self, value: Value) -> None:
        """Is told of each value that decides a branch or a loop."""

    # Types and constants

    def get_ptr_ty(self, element: Type, *_: object) -> Type:
        return Type(_ADDRESS, element.dtype)

    def get_block_ty(self, element: Type, shape: Sequence[int]) -> Type:
        return Type(element.dtype, element.pointee, _sizes(shape))

    def get_null_value(self, type: Type) -> Value:
        return _constant(type.dtype, 0)

    def get_all_ones_value(self, type: Type) -> Value:
        return _constant(type.dtype, -1)

    def create_get_program_id(self, axis: int) -> Value:
        return Value(np.unravel_index(self._programs, self._grid)[axis].astype(np.int32))

    def create_get_num_programs(self, axis: int) -> Value:
        return _constant(TYPES["int32"], self._grid[axis])

    def create_make_range(self, _: Type, start: int, stop: int) -> Value:
        return Value(np.arange(start, stop, dtype=np.int32)[None])

    def _nothing(self, *_: object) -> None:
        """Hints and prints, and barriers: a program's lanes all take each step together."""

    get_cache_policy = create_barrier = create_assume = create_print = _nothing
    create_grid_dependency_wait = create_grid_dependency_launch_dependents = _nothing

    # Casts

    def create_fp_ext(self, value: Value, type: Type) -> Value:
        return Value(value.data.astype(type.dtype))

    create_fp_trunc = create_si_to_fp = create_fp_to_si = create_fp_ext

    def create_ui_to_fp(self, value: Value, type: Type) -> Value:
        return Value(unsigned(value.data).astype(type.dtype))

    def create_fp_to_ui(self, value: Value, type: Type) -> Value:
        return Value(value.data.astype(f"u{type.dtype}").view(type.dtype))

    def create_fp_to_fp(self, value: Value, type: Type, rounding: Any) -> Value:
        source = value.data.astype(np.float64)
        truncates = rounding is not None and rounding.name == "RTZ"
        if format := FLOAT8.get(type.dtype.name):
            if truncates:
                raise NotInterpreted("the interpreter cannot round to fp8 towards zero")
            return Value(stored(source, format))  # which saturates, as the compiled cast does
        nearest = source.astype(type.dtype)
        if truncates:
            unsigned(nearest)[np.abs(nearest.astype(np.float64)) > np.abs(source)] -= 1
        return Value(nearest)

    def create_int_cast(self, value: Value, type: Type, signed: bool) -> Value:
        if not signed:
            return Value(unsigned(value.data).astype(type.dtype))
        return narrowed(value, type.dtype)

    def create_bitcast(self, value: Value, type: Type) -> Value:
        if value.data.dtype == type.dtype:
            return replace(value, pointee=type.pointee)
        return Value(value.data.view(type.dtype))

    create_ptr_to_int = create_bitcast

    def create_int_to_ptr(self, value: Value, type: Type) -> Value:
        return replace(narrowed(value, _ADDRESS), pointee=type.pointee)

    # Shapes

    def create_broadcast(self, value: Value, shape: Sequence[int]) -> Value:
        sizes = _sizes(shape)
        together = max(1, _LANES // math.prod(sizes))
        if len(self._programs) > together:
            raise Diverged(np.arange(len(self._programs)) // together)
        return value.moved(lambda data: np.broadcast_to(data, (len(data), *sizes)))

    def create_splat(self, type: Type, value: Value) -> Value:
        return self.create_broadcast(self.create_reshape(value, [1] * len(type.shape)), type.shape)

    def create_unsplat(self, value: Value) -> Value:
        return self.create_reshape(value, ())

    def create_reshape(self, value: Value, shape: Sequence[int], *_: object) -> Value:
        return value.moved(lambda data: data.reshape(len(data), *_sizes(shape)))

    def create_expand_dims(self, value: Value, axis: int) -> Value:
        return value.moved(lambda data: data[(slice(None),) * (axis + 1) + (None,)])

    def create_trans(self, value: Value, order: Sequence[int]) -> Value:
        return value.moved(lambda data: data.transpose(0, *(axis + 1 for axis in _sizes(order))))

    def create_split(self, value: Value) -> tuple[Value, Value]:
        return value.moved(lambda data: data[..., 0]), value.moved(lambda data: data[..., 1])

    def create_join(self, a: Value, b: Value) -> Value:
        joined = combined(lambda *both: np.stack(np.broadcast_arrays(*both), -1), a, b)
        return replace(joined, pointee=a.pointee)

    def create_cat(self, a: Value, b: Value) -> Value:
        joined = combined(lambda *both: np.concatenate(np.broadcast_arrays(*both), 1), a, b)
        return replace(joined, pointee=a.pointee)

    def create_gather(self, source: Value, indices: Value, axis: int) -> Value:
        return source.moved(lambda data: np.take_along_axis(data, indices.data, axis + 1))

    # Arithmetic that the tables of operations do not cover

    def create_select(self, condition: Value, a: Value, b: Value) -> Value:
        if a.data.dtype.kind not in "ib":
            return _plain(np.where, condition, a, b)
        return replace(combined(np.where, condition, a, b), pointee=a.pointee)

    def create_clampf(self, value: Value, low: Value, high: Value, nan: Any) -> Value:
        kept = (np.fmax, np.fmin) if nan.name == "NONE" else (np.maximum, np.minimum)
        return _plain(kept[1], _plain(kept[0], value, low), high)

    def create_dot(self, a: Value, b: Value, sum: Value, precision: Any, *_: object) -> Value:
        factors = [a.data, b.data]
        if a.data.dtype == np.float32 and precision.name == "TF32":
            factors = [(unsigned(data) & _TF32_BITS).view(np.float32) for data in factors]
        wide = np.promote_types(sum.data.dtype, "f4") if sum.data.dtype.kind == "f" else np.int32
        product = np.matmul(*(data.astype(wide) for data in factors))
        return Value((product + sum.data).astype(sum.data.dtype))

    def create_extern_elementwise(
        self, library: str, path: str, symbol: str, operands: list[Value], type: Type, *_: object
    ) -> Value:
        if symbol not in operations.LIBDEVICE:
            raise NotInterpreted(f"the interpreter cannot run {symbol}")
        return self.create_fp_ext(_plain(operations.LIBDEVICE[symbol], *operands), type)

    # Memory

    def create_addptr(self, pointer: Value, offset: Value) -> Value:
        width = np.dtype(pointer.pointee).itemsize
        moved = combined(lambda at, step: at + step.astype(np.int64) * width, pointer, offset)
        moved.pointee = pointer.pointee
        return moved

    def create_load(self, pointer: Value, *_: object) -> Value:
        return self.create_masked_load(pointer, _EVERY_LANE, None)

    def create_masked_load(
        self, pointer: Value, mask: Value, other: Value | None, *_: object
    ) -> Value:
        return self._memory.load(self._programs, pointer, mask, other)

    def create_store(self, pointer: Value, value: Value, *_: object) -> None:
        self.create_masked_store(pointer, value, _EVERY_LANE)

    def create_masked_store(self, pointer: Value, value: Value, mask: Value, *_: object) -> None:
        self._memory.store(self._programs, pointer, mask, value)

    def create_make_tensor_descriptor(
        self, base: Value, shape: Any, strides: Any, block: Any, signed: bool, padding: Any
    ) -> Descriptor:
        return Descriptor(base, shape, strides, _sizes(block), _fill(padding))

    def create_descriptor_load(self, tiles: Descriptor, corner: list[Value], *_: object) -> Value:
        padding = _constant(np.dtype(tiles.base.pointee), tiles.padding)
        return self.create_masked_load(*self._tile(tiles, corner), padding)

    def create_descriptor_store(self, tiles: Descriptor, value: Value, corner: list[Value]) -> None:
        pointer, mask = self._tile(tiles, corner)
        self.create_masked_store(pointer, value, mask)

    # Block pointers, which later versions of Triton replace with descriptors

    def create_make_block_ptr(
        self, base: Value, shape: Any, strides: Any, corner: Any, block: Any, order: Any
    ) -> Descriptor:
        return Descriptor(base, shape, strides, _sizes(block), corner=corner)

    def create_advance(self, tiles: Descriptor, steps: list[Value]) -> Descriptor:
        return replace(tiles, corner=list(map(self.create_add, tiles.corner, steps)))

    def create_tensor_pointer_load(
        self, tiles: Descriptor, checked: Sequence[int], padding: Any, *_: object
    ) -> Value:
        other = _constant(np.dtype(tiles.base.pointee), _fill(padding))
        return self.create_masked_load(*self._tile(tiles, tiles.corner, checked), other)

    def create_tensor_pointer_store(
        self, tiles: Descriptor, value: Value, checked: Sequence[int], *_: object
    ) -> None:
        pointer, mask = self._tile(tiles, tiles.corner, checked)
        self.create_masked_store(pointer, value, mask)

    def _tile(
        self, tiles: Descriptor, corner: Sequence[Value], checked: Sequence[int] | None = None
    ) -> tuple[Value, Value]:
        def splat(scalar: Value) -> Value:
            return self.create_splat(Type(_ADDRESS, shape=tuple(tiles.block)), scalar)

        pointer, inside = splat(tiles.base), _EVERY_LANE.data
        for axis, steps in enumerate(np.indices(tiles.block, sparse=True)):
            index = splat(corner[axis]).data + steps
            pointer = self.create_addptr(pointer, Value(index * splat(tiles.strides[axis]).data))
            if checked is None or axis in checked:
                inside = inside & (index >= 0) & (index < splat(tiles.shape[axis]).data)
        return pointer, Value(inside)


def _fill(padding: Any) -> float:
    return math.nan if padding is not None and padding.name == "PAD_NAN" else 0


def _sizes(shape: Sequence[Any]) -> tuple[int, ...]:
    return tuple(getattr(size, "value", size) for size in shape)


def _constant(dtype: np.dtype[Any], number: float) -> Value:
    return Value(np.array([number]).astype(dtype))


def _plain(operation: Operation, *operands: Value) -> Value:
    return Value(operation(*(operand.data for operand in operands)))


def _wrapping(operation: Operation, a: Value, b: Value) -> Value:
    if a.data.dtype == np.bool_:  # one-bit integers, which NumPy would take for truth values
        return Value(operation(a.data, b.data, dtype=np.int8) & 1 == 1)
    wide = combined(partial(operation, dtype=np.int64), a, b)
    return wide if a.data.dtype == np.int64 else narrowed(wide, a.data.dtype)
