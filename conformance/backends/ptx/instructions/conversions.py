"""`cvt`, between any two of the integer and floating-point formats."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ropespec.conformance.backends.ptx.faults import UnknownForm
from ropespec.conformance.backends.ptx.instructions.floats import clamped
from ropespec.conformance.backends.ptx.instructions.operation import (
    Table,
    operation,
    packed,
    unpacked,
)
from ropespec.conformance.backends.ptx.instructions.rounding import (
    MODES,
    TO_INTEGER,
    exact_sum,
    flushed,
    limits,
    rounded,
)
from ropespec.conformance.backends.ptx.syntax import Array, Instruction
from ropespec.conformance.backends.ptx.threads import Step

_INTEGER_MODES = tuple(f"{mode}i" for mode in MODES)


def _saturated(values: Array, dtype: np.dtype[Any]) -> Array:
    """Whole numbers, of any dtype, as integers of this one. A NaN becomes 0."""
    target = np.iinfo(dtype)
    if values.dtype.kind in "iu":
        source = np.iinfo(values.dtype)
        return values.clip(max(target.min, source.min), min(target.max, source.max)).astype(dtype)
    inside = np.where(np.isnan(values), 0, np.maximum(values, target.min)).astype(dtype)
    return np.where(values >= float(target.max), dtype.type(target.max), inside)


def _to_tf32(instruction: Instruction) -> Callable[[Array], Array]:
    dropped, mode = 2**13, instruction.choice("rna", "rn", "rz") or ""

    def convert(values: Array) -> Array:
        bits = values.view(np.uint32)
        stays_at_a_tie = (mode == "rn") & (bits // dropped % 2 == 0)
        nudge = (np.uint32(dropped // 2) - stays_at_a_tie) * (mode != "rz")
        near = ((bits + nudge) // dropped * dropped).view(np.float32)
        return np.where(np.isnan(values), values, near)

    if not mode or instruction.has("satfinite"):
        raise UnknownForm
    return convert


def _of_one_element(instruction: Instruction) -> Callable[[Array], Array]:
    target, source = instruction.types
    dtype, mode = target.dtype, instruction.choice(*MODES) or "rn"
    if instruction.has("tf32"):
        return _to_tf32(instruction)
    if not (source.is_float or target.is_float):
        return (
            (lambda a: _saturated(a, dtype))
            if instruction.has("sat")
            else lambda a: a.astype(dtype)
        )
    if not source.is_float:  # by halves, since a float64 does not hold 64 digits
        if source.bits < 64:
            return lambda a: rounded((a.astype(float), None), dtype, mode)
        return lambda a: rounded(exact_sum((a >> 32) * 2.0**32, (a % 2**32) * 1.0), dtype, mode)
    if whole := instruction.choice(*_INTEGER_MODES):
        to_integer = TO_INTEGER[whole[:2]]
        if target.is_float:
            return lambda a: to_integer(a.astype(float)).astype(dtype)
        return lambda a: _saturated(to_integer(a.astype(float)), dtype)
    if not target.is_float:
        raise UnknownForm
    if instruction.has("satfinite"):
        largest = limits(dtype)[1]
        return lambda a: rounded((a.astype(float).clip(-largest, largest), None), dtype, mode)
    if mode == "rn" and source.dtype.itemsize <= 4:  # NumPy rounds these once
        return lambda a: a.astype(np.float32, copy=False).astype(dtype, copy=False)
    return lambda a: rounded((a.astype(float), None), dtype, mode)


def _convert(instruction: Instruction) -> Step:
    if len(instruction.types) != 2:
        raise UnknownForm
    (target, source), convert = instruction.types, _of_one_element(instruction)
    clamps = target.is_float and instruction.has("sat", "relu")
    flushes = instruction.has("ftz")

    def modified(element: Array) -> Array:
        result = convert(flushed(element) if flushes and source.dtype == np.float32 else element)
        result = flushed(result) if flushes and target.dtype == np.float32 else result
        return clamped(result, instruction) if clamps else result

    def pair(*operands: Array) -> Array:
        """Of two operands, the first goes to the upper half."""
        elements = unpacked(operands[0], source) if source.count > 1 else operands[::-1]
        return packed(list(map(modified, elements)))

    function = pair if target.count > 1 else modified if clamps or flushes else convert
    modifiers = " ".join([*MODES, *_INTEGER_MODES, "rna ftz sat satfinite relu"])
    return operation(instruction, function, [source] * len(instruction.operands), modifiers)


TABLE: Table = {"cvt": _convert}
