"""Logic, shifts and bit fields; comparisons, and choices between values."""

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from ropespec.conformance.backends.ptx.instructions.operation import (
    Maker,
    Table,
    operation,
    packed,
    unpacked,
)
from ropespec.conformance.backends.ptx.instructions.rounding import flushed
from ropespec.conformance.backends.ptx.syntax import (
    PREDICATE,
    U32,
    Array,
    Immediate,
    Instruction,
    unsigned,
)
from ropespec.conformance.backends.ptx.threads import Step

_LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_ORDERS = {name: getattr(operator, name) for name in ("eq", "lt", "le", "gt", "ge")}
_ORDERS["ne"] = lambda a, b: (a < b) | (a > b) if a.dtype.kind == "f" else a != b
_ORDERS |= {"lo": operator.lt, "ls": operator.le, "hi": operator.gt, "hs": operator.ge}


def _unordered(a: Array, b: Array) -> Array:
    return np.isnan(a) | np.isnan(b)


_COMPARISONS: dict[str, Callable[[Array, Array], Array]] = {
    **_ORDERS,
    **{
        f"{name}u": lambda a, b, order=_ORDERS[name]: order(a, b) | _unordered(a, b)
        for name in ("eq", "ne", "lt", "le", "gt", "ge")
    },
    "nan": _unordered,
    "num": lambda a, b: ~_unordered(a, b),
}


def _compare(instruction: Instruction) -> Step:
    """`setp` gives predicates, and `set` gives 1.0 or all ones in its first type."""
    type, result = instruction.type, instruction.types[0]
    comparison = _COMPARISONS[instruction.modifiers[0]]
    logic, flushes = instruction.choice(*_LOGIC), instruction.has("ftz")

    def elements(word: Array) -> list[Array]:
        parts = unpacked(word, type) if type.count > 1 else [word]
        parts = list(map(flushed, parts)) if flushes else parts
        return [p.astype(np.float32) for p in parts] if type.is_float and type.bits < 64 else parts

    def compare(a: Array, b: Array, *other: Array) -> Array | list[Array]:
        holds = list(map(comparison, elements(a), elements(b)))
        if len(instruction.results) > len(holds):
            holds.append(~holds[0])
        holds = [_LOGIC[logic](each, *other) for each in holds] if logic else holds
        if instruction.opcode == "setp":
            return holds if len(holds) > 1 else holds[0]
        plain = unsigned(result.bits // len(holds))
        values = [h.astype(result.dtype) if result.is_float else -h.astype(plain) for h in holds]
        return packed(values)

    types = [type, type, *[PREDICATE] * bool(logic)]
    is_plain = instruction.opcode == "setp" and len(instruction.results) == 1 and not logic
    function = comparison if is_plain and not type.is_float else compare
    return operation(instruction, function, types, f"ftz {instruction.modifiers[0]} {logic}")


def _amount(amount: Array, like: Array) -> Array:
    """NumPy too lets a shift by the whole width clear every bit, or fill it with the sign."""
    return np.minimum(amount, 8 * like.itemsize).astype(like.dtype)


def _ones(length: Array, like: Array) -> Array:
    return ~(~np.zeros((1, 1), like.dtype) << _amount(length, like))


def _each_bit(a: Array) -> Array:
    """Along a last axis, from the lowest."""
    return np.unpackbits(a[..., None].copy().view(np.uint8), -1, bitorder="little")


def _length(a: Array) -> Array:
    """Up to its highest bit that is set."""
    places = np.arange(1, 8 * a.itemsize + 1, dtype=np.uint8)
    return (_each_bit(a) * places).max(-1).astype(np.uint32)


def _find(instruction: Instruction) -> Step:
    def find(a: Array) -> Array:
        length = _length(np.where(a < 0, ~a, a))
        place = 8 * a.itemsize - length if instruction.has("shiftamt") else length - 1
        return np.where(length == 0, ~np.uint32(0), place)

    return operation(instruction, find, modifiers="shiftamt")


def _extract(a: Array, position: Array, length: Array) -> Array:
    position, length = position & 0xFF, length & 0xFF
    field = a >> _amount(position, a) & _ones(length, a)
    sign = (a >> _amount(position + length - 1, a) & 1 != 0) & (length > 0) & (a.dtype.kind == "i")
    return np.where(sign, field | ~_ones(length, a), field)


def _insert(a: Array, b: Array, position: Array, length: Array) -> Array:
    shift = _amount(position & 0xFF, a)
    field = _ones(length & 0xFF, a) << shift
    return b & ~field | a << shift & field


def _funnel(instruction: Instruction) -> Step:
    def shift(low: Array, high: Array, amount: Array) -> Array:
        amount = np.minimum(amount, 32) if instruction.has("clamp") else amount & 31
        both = packed([low, high]) >> (32 - amount if instruction.has("l") else amount)
        return both.astype(np.uint32)

    return operation(instruction, shift, modifiers="l r clamp wrap")


def _permute(a: Array, b: Array, selectors: Array) -> Array:
    both, chosen = packed([a, b]), []
    for shift in (0, 4, 8, 12):
        byte = (both >> 8 * (selectors >> shift & 7)).astype(np.int8)
        chosen.append(np.where(selectors >> shift & 8, byte >> 7, byte))
    return packed(chosen)


def _any_logic(a: Array, b: Array, c: Array, table: Array) -> Array:
    rows = (
        (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        for row in range(8)
        if table.item() >> row & 1
    )
    return reduce(operator.or_, rows, np.zeros_like(a))


def _with_counts(function: Callable[..., Array], counts: int = 0) -> Maker:
    """For an instruction whose last operands are 32-bit counts."""

    def make(instruction: Instruction) -> Step:
        types = [instruction.type] * (len(instruction.operands) - counts) + [U32] * counts
        return operation(instruction, function, types)

    return make


def _shift(instruction: Instruction) -> Step:
    type, amount = instruction.type, instruction.operands[1]
    shift = operator.lshift if instruction.opcode == "shl" else operator.rshift
    if isinstance(amount, Immediate) and 0 <= amount.value < type.bits:  # as it nearly always is
        return operation(instruction, shift)
    return operation(instruction, lambda a, count: shift(a, _amount(count, a)), [type, U32])


def _select(instruction: Instruction) -> Step:
    type = instruction.types[0]
    if instruction.opcode == "selp":
        return operation(instruction, lambda a, b, c: np.where(c, a, b), [type, type, PREDICATE])
    types = [type, type, instruction.type]
    return operation(instruction, lambda a, b, c: np.where(c >= 0, a, b), types)


TABLE: Table = {
    **{name: _with_counts(function) for name, function in _LOGIC.items()},
    "not": _with_counts(operator.invert),
    "cnot": _with_counts(lambda a: (a == 0).astype(a.dtype)),
    "lop3": _with_counts(_any_logic),
    **dict.fromkeys(("shl", "shr"), _shift),
    "shf": _funnel,
    "prmt": _with_counts(_permute),
    "popc": _with_counts(lambda a: _each_bit(a).sum(-1, np.uint32)),
    "clz": _with_counts(lambda a: 8 * a.itemsize - _length(a)),
    "brev": _with_counts(
        lambda a: np.packbits(_each_bit(a)[..., ::-1], -1, "little").view(a.dtype)[..., 0]
    ),
    "bfind": _find,
    "bfe": _with_counts(_extract, 2),
    "bfi": _with_counts(_insert, 2),
    **dict.fromkeys(("setp", "set"), _compare),
    **dict.fromkeys(("selp", "slct"), _select),
}
