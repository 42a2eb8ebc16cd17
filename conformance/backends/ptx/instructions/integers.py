"""Integer arithmetic. It wraps, as NumPy's does."""

import operator
from collections.abc import Callable

import numpy as np

from ropespec.conformance.backends.ptx.faults import UnknownForm
from ropespec.conformance.backends.ptx.instructions.operation import Table, operation
from ropespec.conformance.backends.ptx.syntax import PREDICATE, Array, DataType, Instruction
from ropespec.conformance.backends.ptx.threads import Step


def _unsigned(a: Array) -> Array:
    return a.view(f"u{a.itemsize}")


def _widened(a: Array) -> Array:
    return a.astype(f"{a.dtype.kind}{2 * a.itemsize}")


def _wide_product(a: Array, b: Array) -> Array:
    return _widened(a) * _widened(b)


def _high_product(a: Array, b: Array) -> Array:
    if a.itemsize < 8:
        return (_wide_product(a, b) >> 8 * a.itemsize).astype(a.dtype)
    (a_high, a_low), (b_high, b_low) = (np.divmod(_unsigned(each), 2**32) for each in (a, b))
    middle = a_high * b_low + (a_low * b_low >> 32)
    high = a_high * b_high + (middle >> 32) + (a_low * b_high + middle % 2**32 >> 32)
    # A negative factor, read as unsigned, is too large by 2^64.
    return high.view(a.dtype) - (a < 0) * b - (b < 0) * a


def _product(instruction: Instruction) -> Callable[[Array, Array], Array]:
    if instruction.opcode.endswith("24"):
        shift = 16 * instruction.has("hi")
        return lambda a, b: (_wide_product(a << 8 >> 8, b << 8 >> 8) >> shift).astype(a.dtype)
    products = {"lo": operator.mul, "hi": _high_product, "wide": _wide_product}
    return products[instruction.choice(*products) or ""]


def _multiply(instruction: Instruction) -> Step:
    return operation(instruction, _product(instruction), modifiers="lo hi wide")


def _sum(instruction: Instruction, first: Callable[..., Array], types: list[DataType]) -> Step:
    """Of what `first` makes of the operands before the last, and that last; with any carries."""
    subtracts, carries_in = instruction.opcode.startswith("sub"), instruction.opcode.endswith("c")
    combine = operator.sub if subtracts else operator.add

    def plain(*operands: Array) -> Array:
        return combine(first(*operands[:-1]), operands[-1])

    def carrying(*operands: Array) -> Array | tuple[Array, Array]:
        *others, last = operands[:-1] if carries_in else operands
        a, b = _unsigned(first(*others)), _unsigned(last)
        partial = combine(a, b)
        total = combine(partial, operands[-1]) if carries_in else partial
        if not instruction.has("cc"):
            return total
        if subtracts:
            return total, (a < b) | (total > partial)
        return total, (partial < a) | (total < partial)

    function = carrying if carries_in or instruction.has("cc") else plain
    return operation(instruction, function, types + [PREDICATE] * carries_in, "lo hi wide cc")


def _add(instruction: Instruction) -> Step:
    combine = operator.sub if instruction.opcode == "sub" else operator.add
    if instruction.has("sat"):
        limits = np.iinfo(np.int32)

        def saturating(a: Array, b: Array) -> Array:
            total: Array = combine(_widened(a), _widened(b))
            return total.clip(limits.min, limits.max).astype(np.int32)

        return operation(instruction, saturating, modifiers="sat")
    if instruction.opcode in ("add", "sub") and not instruction.has("cc"):
        return operation(instruction, combine)
    return _sum(instruction, lambda a: a, [instruction.type] * 2)


def _multiply_add(instruction: Instruction) -> Step:
    type = addend = instruction.type
    if instruction.has("wide"):
        addend = DataType(np.dtype(f"{type.dtype.kind}{2 * type.dtype.itemsize}"))
    return _sum(instruction, _product(instruction), [type, type, addend])


def _quotient(a: Array, b: Array) -> Array:
    """Towards zero. The ISA leaves a division by zero open, and here it sets every bit."""
    if b.min() > 0 and (a.dtype.kind == "u" or a.min() >= 0):
        return (_unsigned(a) // _unsigned(b)).view(a.dtype)
    size = (_unsigned(abs(a)) // _unsigned(abs(b))).view(a.dtype)
    return np.where(b == 0, ~np.zeros_like(a), np.where((a < 0) != (b < 0), -size, size))


def _remainder(a: Array, b: Array) -> Array:
    return a - _quotient(a, b) * b


def _dot_product(instruction: Instruction) -> Step:
    if len(instruction.types) != 2:
        raise UnknownForm

    def dot(a: Array, b: Array, c: Array) -> Array:
        for shift in (0, 8, 16, 24):
            c = c + _unsigned(a << shift >> 24) * _unsigned(b << shift >> 24)
        return c

    return operation(instruction, dot, [*instruction.types, DataType(np.dtype(np.uint32))])


_PLAIN: dict[str, Callable[..., Array]] = {
    "div": _quotient,
    "rem": _remainder,
    "abs": np.abs,
    "neg": np.negative,
    "min": np.minimum,
    "max": np.maximum,
    "sad": lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c,
}
TABLE: Table = {
    **dict.fromkeys(_PLAIN, lambda instruction: operation(instruction, _PLAIN[instruction.opcode])),
    **dict.fromkeys(("add", "sub", "addc", "subc"), _add),
    **dict.fromkeys(("mul", "mul24"), _multiply),
    **dict.fromkeys(("mad", "madc", "mad24"), _multiply_add),
    "dp4a": _dot_product,
}
