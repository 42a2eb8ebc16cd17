"""What a PTX instruction makes of words that depend on the inputs. Any other one loses them.

The executor has computed the result for zeros already, so a result that is the same for all inputs
need not be computed again.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from ropespec.conformance.backends.ptx.syntax import (
    PREDICATE,
    TYPES,
    U32,
    DataType,
    Instruction,
    leaves,
)
from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.cuda.words import (
    FLOAT_SIZES,
    Byte,
    Lost,
    NoPolynomial,
    Positions,
    Word,
    from_integer,
    from_real,
    is_integer,
    is_plain,
    lost_in,
    number_in,
    real_in,
    residue_in,
)
from ropespec.proofs.kernels.functions import clamp, reciprocal, root
from ropespec.proofs.kernels.polynomial import Poly, wave
from ropespec.spec.precision import FLOAT8

# These only change the precision, which is the identity.
_PRECISION = ("rn", "rz", "rm", "rp", "ftz")


@dataclass(frozen=True)
class Meaning:
    """The function takes the `Positions`, and then a word for each operand.

    It gives the results' bytes in one word, or None if they are the same for all inputs.
    """

    function: Callable[..., Word | None]
    types: Sequence[DataType]  # of the operands
    signed: bool = False  # how a result is extended into a wider register


def meaning_of(instruction: Instruction) -> Meaning | None:
    types = instruction.types
    if not types or instruction.has("tf32"):
        return None
    of_kind = _FLOATS if types[-1].is_float else _INTEGERS
    make = _ANY_TYPE.get(instruction.opcode) or of_kind.get(instruction.opcode)
    return make(instruction) if make else None


def resized(positions: Positions, word: Word, size: int, signed: bool) -> Word:
    """Cut short, or extended."""
    if size <= len(word):
        return word[:size]
    if is_integer(word):
        try:
            return from_integer(positions.integer_in(word, signed), size)
        except NoPolynomial:
            return word + (Lost("a position that may wrap"),) * (size - len(word))
    return word + (_sign(word[-1]) if signed else 0,) * (size - len(word))


def _sign(byte: Byte) -> Byte:
    if isinstance(byte, int):
        return 0xFF * (byte >> 7)
    return byte if isinstance(byte, Lost) else Lost("the sign bit of data")


def _is_signed(type: DataType) -> bool:
    return type.dtype.kind == "i"


def _only(instruction: Instruction, *modifiers: str) -> bool:
    """Whether it has no other modifier, any of which might change the result."""
    return set(instruction.modifiers) <= {*TYPES, *modifiers}


def _uniform(instruction: Instruction) -> list[DataType]:
    return [instruction.types[-1]] * len(list(leaves(instruction.operands)))


def _split(word: Word, count: int) -> list[Word]:
    size = len(word) // count
    return [word[at : at + size] for at in range(0, len(word), size)]


# Moving bytes


def _move(instruction: Instruction) -> Meaning | None:
    if not _only(instruction, "to", "global", "local", "const"):  # other spaces' addresses differ
        return None
    count = len(list(leaves(instruction.operands)))
    types = [TYPES[f"b{instruction.type.bits // count}"]] * count if count > 1 else None
    return Meaning(lambda _, *parts: sum(parts, ()), types or [instruction.type])


def _select(instruction: Instruction) -> Meaning:
    types = [instruction.type, instruction.type, PREDICATE]
    return Meaning(lambda _, a, b, chosen: a if number_in(chosen) else b, types)


def _permute(instruction: Instruction) -> Meaning | None:
    def permute(_: Positions, a: Word, b: Word, selectors: Word) -> Word:
        picks = [number_in(selectors) >> shift for shift in (0, 4, 8, 12)]
        return tuple(_sign((a + b)[n & 7]) if n & 8 else (a + b)[n & 7] for n in picks)

    return Meaning(permute, [U32] * 3) if _only(instruction) else None


def _whole_bytes(count: Word, most: int) -> int:
    """A count of bits, in bytes."""
    if (bits := number_in(count)) % 8 or bits > 8 * most:
        raise NoPolynomial
    return bits // 8


def _shift(instruction: Instruction) -> Meaning:
    signed, left = _is_signed(instruction.type), instruction.opcode == "shl"

    def shift(positions: Positions, a: Word, count: Word) -> Word:
        if is_integer(a):
            factor = 2 ** min(number_in(count), 8 * len(a))
            if left:
                return from_integer(residue_in(a) * factor, len(a))
            return from_integer(
                _floored(positions, positions.integer_in(a, signed), factor), len(a)
            )
        by = _whole_bytes(count, len(a))
        if left:
            return (0,) * by + a[: len(a) - by]
        return a[by:] + (_sign(a[-1]) if signed else 0,) * by

    return Meaning(shift, [instruction.type, U32])


def _floored(positions: Positions, term: Poly, divisor: int) -> Poly:
    low, high = (end // divisor for end in positions.span(term))
    if low == high:
        return Poly({(): low})
    if any(factor % divisor for names, factor in term.terms.items() if names):
        raise NoPolynomial
    return Poly({names: factor // divisor for names, factor in term.terms.items()})


def _funnel(instruction: Instruction) -> Meaning:
    def shift(_: Positions, low: Word, high: Word, count: Word) -> Word:
        by = _whole_bytes(count, 3)
        return (low + high)[4 - by if instruction.has("l") else by :][:4]

    return Meaning(shift, [U32] * 3)


def _extract(instruction: Instruction) -> Meaning:
    def extract(positions: Positions, a: Word, start: Word, length: Word) -> Word:
        at = _whole_bytes(start, len(a))
        if not (count := _whole_bytes(length, len(a) - at)):
            raise NoPolynomial
        return resized(positions, a[at : at + count], len(a), _is_signed(instruction.type))

    return Meaning(extract, [instruction.type, U32, U32])


def _insert(instruction: Instruction) -> Meaning:
    def insert(_: Positions, field: Word, into: Word, start: Word, length: Word) -> Word:
        at = _whole_bytes(start, len(into))
        count = _whole_bytes(length, len(into) - at)
        return into[:at] + field[:count] + into[at + count :]

    return Meaning(insert, [instruction.type, instruction.type, U32, U32])


def _logic(instruction: Instruction) -> Meaning:
    combine = getattr(operator, f"__{instruction.opcode}__")
    ones = 1 if instruction.type == PREDICATE else 0xFF
    lost = Lost(f"what {instruction} makes of the inputs' bits ({instruction.place})")

    def of_bytes(a: Byte, b: Byte) -> Byte:
        mask, other = (a, b) if isinstance(a, int) else (b, a)
        if isinstance(other, int):
            return int(combine(a, b))
        if isinstance(mask, int):
            if (ends := (combine(0, mask), combine(ones, mask))) == (0, ones):
                return other
            if ends[0] == ends[1]:
                return int(ends[0])
        return lost_in((a, b)) or lost

    def logic(positions: Positions, a: Word, b: Word) -> Word | None:
        mask, other = (a, b) if is_plain(a) else (b, a)
        if not is_integer(other):
            return tuple(map(of_bytes, a, b))
        term, bits = positions.integer_in(other, False), number_in(mask)
        low, high = positions.span(term)
        step = min(int(f) & -int(f) for names, f in term.terms.items() if names)
        varying = (2 ** (low ^ high).bit_length() - 1) & -step  # no other bit ever changes
        ends = combine(0, bits) & varying, combine(varying, bits) & varying
        if ends[0] == ends[1]:
            return None
        if ends != (0, varying):
            raise NoPolynomial
        return from_integer(term + (combine(low, bits) - low), len(a))

    return Meaning(logic, _uniform(instruction))


# Integers that depend on the positions

_RING: dict[str, Callable[..., Poly]] = {
    "add": operator.add,
    "sub": operator.sub,
    "neg": operator.neg,
    "not": lambda a: -1 - a,
    "mul": operator.mul,
    "mad": lambda a, b, c: a * b + c,
}


def _ring(instruction: Instruction) -> Meaning | None:
    type, combine, types = instruction.type, _RING[instruction.opcode], _uniform(instruction)
    if not _only(instruction, "lo", "wide") or type == PREDICATE:
        return None
    size, signed = type.bits // 8, _is_signed(type)
    if not instruction.has("wide"):
        return Meaning(lambda _, *a: from_integer(combine(*map(residue_in, a)), size), types)

    def wide(positions: Positions, a: Word, b: Word, *addend: Word) -> Word:
        factors = (positions.integer_in(each, signed) for each in (a, b))
        return from_integer(combine(*factors, *map(residue_in, addend)), 2 * size)

    return Meaning(wide, [type, type, TYPES[f"b{2 * type.bits}"]][: len(types)])


def _divide(instruction: Instruction) -> Meaning:
    signed = _is_signed(instruction.type)

    def divide(positions: Positions, a: Word, b: Word) -> Word:
        term, divisor = positions.integer_in(a, signed), number_in(b, signed)
        if divisor <= 0 or positions.span(term)[0] < 0:
            raise NoPolynomial
        quotient = _floored(positions, term, divisor)
        is_remainder = instruction.opcode == "rem"
        return from_integer(term - quotient * divisor if is_remainder else quotient, len(a))

    return Meaning(divide, _uniform(instruction))


def _difference(positions: Positions, type: DataType, a: Word, b: Word) -> tuple[int, int]:
    signed = _is_signed(type)
    return positions.span(positions.integer_in(a, signed) - positions.integer_in(b, signed))


def _compare(instruction: Instruction) -> Meaning | None:
    """Only a comparison that all positions answer alike, as an assertion's is."""
    names = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
    holds = getattr(operator, names.get(instruction.modifiers[0], instruction.modifiers[0]))
    type = instruction.type
    if instruction.modifiers[0] in names and _is_signed(type):
        return None

    def compare(positions: Positions, a: Word, b: Word, *other: Word) -> None:
        low, high = _difference(positions, type, a, b)
        answers = {holds(each, 0) for each in (low, high, min(max(0, low), high))}
        if len(answers) > 1 or not all(map(is_plain, other)):
            raise NoPolynomial

    return Meaning(compare, [type, type, PREDICATE][: len(instruction.operands)])


def _extreme(instruction: Instruction) -> Meaning | None:
    def choose(positions: Positions, a: Word, b: Word) -> Word:
        low, high = _difference(positions, instruction.type, a, b)
        if low < 0 < high:
            raise NoPolynomial
        return a if (high <= 0) == (instruction.opcode == "min") else b

    return Meaning(choose, _uniform(instruction)) if _only(instruction) else None


# Reals


def _bounded(end: str, a: Poly, b: Poly) -> Any:
    """The lesser or the greater of a value and a constant."""
    value, bound = (b, a) if b.constant is None else (a, b)
    if bound.constant is None:
        raise NoPolynomial
    return clamp(value, **{end: float(bound.constant)})


_REAL: dict[str, Callable[..., Any]] = {
    **{name: _RING[name] for name in ("add", "sub", "neg", "mul", "mad")},
    "fma": _RING["mad"],
    "div": lambda a, b: a * reciprocal(b),
    "rcp": reciprocal,
    "sqrt": root,
    "rsqrt": lambda a: reciprocal(root(a)),
    "min": partial(_bounded, "high"),
    "max": partial(_bounded, "low"),
    "sin": partial(wave, "sin"),
    "cos": partial(wave, "cos"),
}


@lru_cache(maxsize=2**16)
def _result(function: Callable[..., Any], *terms: Poly) -> Any:
    """After a reduction every thread works on the same long sum, and later runs repeat the work."""
    return function(*terms)


def _arithmetic(instruction: Instruction) -> Meaning | None:
    type, function = instruction.type, _REAL[instruction.opcode]
    kind, single = type.dtype.name, len(instruction.types) == 1
    if not (single and kind in FLOAT_SIZES and _only(instruction, *_PRECISION, "approx", "full")):
        return None

    if instruction.opcode in ("min", "max") and len(instruction.operands) != 2:
        return None

    def one(_: Positions, *operands: Word) -> Word:
        try:
            return from_real(_result(function, *[real_in(a, kind) for a in operands]), kind)
        except NotUnderstood:  # it may be undefined, which is harmless until it is used
            raise NoPolynomial from None

    def both(positions: Positions, *operands: Word) -> Word:
        halves = zip(*(_split(each, 2) for each in operands), strict=True)
        return sum((_or_lost(instruction, one, positions, *half) for half in halves), ())

    return Meaning(one if type.count == 1 else both, _uniform(instruction))


def _or_lost(
    instruction: Instruction, function: Callable[..., Word], positions: Positions, *operands: Word
) -> Word:
    """For one half of a pair, since the other may be of use though this one is not."""
    try:
        return function(positions, *operands)
    except NoPolynomial:
        return (lost_by(instruction, operands),) * (instruction.types[0].bits // 16)


def lost_by(instruction: Instruction, operands: Sequence[Word]) -> Lost:
    origin = f"what {instruction} makes of the inputs ({instruction.place})"
    return lost_in(sum(operands, ())) or Lost(origin)


def _convert(instruction: Instruction) -> Meaning | None:
    if len(instruction.types) != 2:
        return None
    # A conversion to fp8 always saturates, and so is a clamp.
    codes = FLOAT8.get(instruction.types[0].dtype.name)
    if not _only(instruction, *(("rn", "satfinite") if codes else _PRECISION)):
        return None
    (target, source), types = instruction.types, _uniform(instruction)
    to, of, signed = target.dtype.name, source.dtype.name, _is_signed(source)
    if not (target.is_float or source.is_float):
        size = target.bits // 8
        return Meaning(lambda p, a: resized(p, a, size, signed), types, _is_signed(target))
    if to not in FLOAT_SIZES or (source.is_float and of not in FLOAT_SIZES):
        return None
    if source.count > 1 and not codes:
        return None

    def one(positions: Positions, a: Word) -> Word:
        value = real_in(a, of) if source.is_float else positions.integer_in(a, signed)
        return from_real(clamp(value, -codes.largest, codes.largest) if codes else value, to)

    def both(positions: Positions, upper: Word, lower: Word) -> Word:
        return sum((_or_lost(instruction, one, positions, each) for each in (lower, upper)), ())

    if source.count > 1:
        return Meaning(lambda p, pair: both(p, *_split(pair, 2)[::-1]), types)
    return Meaning(one if target.count == 1 else both, types)


_Makers = dict[str, Callable[[Instruction], Meaning | None]]

_ANY_TYPE: _Makers = {"mov": _move, "cvta": _move, "selp": _select, "cvt": _convert}
_FLOATS: _Makers = dict.fromkeys(_REAL, _arithmetic)
_INTEGERS: _Makers = {
    **dict.fromkeys(_RING, _ring),
    **dict.fromkeys(("and", "or", "xor"), _logic),
    **dict.fromkeys(("shl", "shr"), _shift),
    **dict.fromkeys(("min", "max"), _extreme),
    **dict.fromkeys(("div", "rem"), _divide),
    "setp": _compare,
    "bfe": _extract,
    "prmt": _permute,
    "shf": _funnel,
    "bfi": _insert,
}
