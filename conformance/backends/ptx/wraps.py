"""Finds an offset that has wrapped past 2^32, and so still leads to a place inside its tensor.

Each register that an address depends on is given the value that it would have if nothing wrapped.
A wrap alone is no fault: the compiler computes `i - i / n * n` in 32 bits, however large `i` is.
It is one if an address falls short of its unwrapped value, or is made of a quotient of what did.
It is one too if a count that all threads share has wrapped, and so changes a comparison.

`Threads.unwrapped` has only the registers whose unwrapped value may not be the one that they hold.
Mostly the ranges of an instruction's operands show that it cannot wrap, and it then just runs.
"""

import operator
from collections.abc import Callable
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np

from ropespec.conformance.backends.ptx.affine import extremes
from ropespec.conformance.backends.ptx.faults import BrokenRule
from ropespec.conformance.backends.ptx.flow import BasicBlock, basic_blocks, sources_of
from ropespec.conformance.backends.ptx.instructions import step_for
from ropespec.conformance.backends.ptx.lanes import first, narrowed
from ropespec.conformance.backends.ptx.memory import GENERIC, wrapped
from ropespec.conformance.backends.ptx.module import Entry
from ropespec.conformance.backends.ptx.shortcuts import Shortcut, shortcut
from ropespec.conformance.backends.ptx.syntax import (
    PREDICATE,
    TYPES,
    Address,
    Array,
    DataType,
    Immediate,
    Instruction,
    Operand,
    Register,
    leaves,
)
from ropespec.conformance.backends.ptx.threads import Step, Threads, affine_reader, reader
from ropespec.spec.storage.memory import OVERFLOW

# Unwrapped values are float64, so that these two pass through arithmetic.
_UNKNOWN, _SPOILED = np.nan, np.inf
_EXACT = 2**50
_MAGIC = 2**24  # a larger constant is a hash's or a reciprocal, whose products are meant to wrap

# What gives the same low bits, whether or not its operands have wrapped.
_POLYNOMIALS: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(("mov", "cvt", "cvta"), operator.pos),
    "neg": operator.neg,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "mad": lambda a, b, c: a * b + c,
    "shl": lambda a, count: a * 2**count,
    "or": lambda a, b: np.where(a.astype(np.int64) & b.astype(np.int64), _UNKNOWN, a + b),
}
_ORDERS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")}
_PLAIN = {"lo", "wide", "to", "global", *(kind + bits for kind in "bus" for bits in ("32", "64"))}

_Range = Callable[[Threads], tuple[int, int]]
_ANY_RANGE = -(2**64), 2**64

_reader = lru_cache(maxsize=4096)(reader)


@lru_cache(maxsize=64)
def watching_for_wraps(entry: Entry) -> list[BasicBlock]:
    """The kernel's code for a sample."""
    used = {r.name for each in entry.instructions for r in (*_pointers(each), *_compared(each))}
    blocks, sources = basic_blocks(entry.instructions), sources_of(used, entry.instructions)
    for index, block in enumerate(blocks):
        block.steps = [_watched(instruction, sources) for instruction in block.instructions]
        if leap := shortcut(blocks, index):
            block.steps.append(partial(_leap, leap))
            block.spent.append([])
    return blocks


def _leap(leap: Shortcut, threads: Threads) -> None:
    """A counter may wrap on the way."""
    registers = [counter.register for counter in leap.counters]
    threads.unwrapped |= {each.name: _unwrapped(each, threads) for each in registers}
    leap(threads)
    for each in registers:
        _note(each, threads.unwrapped[each.name], threads)


def _note(register: Register, value: Array, threads: Threads) -> None:
    held = _held(register, TYPES[f"s{register.bits}"], threads)
    if np.count_nonzero((value != held) | (held < 0)):
        threads.unwrapped[register.name] = value
    else:
        threads.unwrapped.pop(register.name, None)


def _pointers(instruction: Instruction) -> list[Register]:
    if instruction.opcode not in ("ld", "st", "atom", "red", "cp"):  # a prefetch may go anywhere
        return []
    bases = (each.base for each in instruction.operands if isinstance(each, Address))
    return [base for base in bases if isinstance(base, Register) and base.bits == 64]


def _compared(instruction: Instruction) -> list[Register]:
    """The two registers that an instruction puts in order, as integers."""
    orders = instruction.opcode == "setp" and instruction.choice(*_ORDERS)
    registers = [each for each in instruction.operands[:2] if isinstance(each, Register)]
    integers = instruction.has("s32", "u32", "s64", "u64")
    return registers if orders and integers and len(registers) == 2 else []


def _misled(instruction: Instruction, threads: Threads) -> Array:
    """The threads whose comparison comes out otherwise, because a shared count has wrapped."""
    registers, type = _compared(instruction), instruction.type
    order = _ORDERS[instruction.modifiers[0]]
    held = [_held(each, type, threads) for each in registers]
    true = [_unwrapped(each, threads) for each in registers]
    lost = [
        t.size == 1 and 2**32 <= (t - h).max() < _EXACT for t, h in zip(true, held, strict=True)
    ]
    return (order(*true) != order(*held)) & np.isfinite(true[0] + true[1]) & any(lost)


def _numbers(instruction: Instruction) -> list[Operand]:
    parts = leaves(tuple(each for each in instruction.operands if not isinstance(each, Address)))
    return [part for part in parts if not (isinstance(part, Register) and part.bits < 16)]


def _watched(instruction: Instruction, sources: set[str]) -> Step:
    step, pointers = step_for(instruction), _pointers(instruction)
    results = [each for each in instruction.results if each.name in sources]
    compares = bool(_compared(instruction))
    if not (pointers or results or compares):
        return step
    guard = reader(instruction.guard or Immediate(1), PREDICATE)
    rule = _rule(instruction) if results else None
    cannot_wrap = _cannot_wrap(instruction) if results else None
    names = instruction.reads | {each.name for each in results}

    def watch(threads: Threads) -> None:
        if threads.unwrapped.keys().isdisjoint(names) and (not cannot_wrap or cannot_wrap(threads)):
            step(threads)
        else:
            follow(threads)

    def follow(threads: Threads) -> None:
        if (mask := narrowed(threads.active, guard(threads))) is None:
            return
        for pointer in pointers:
            lost = _lost(pointer, TYPES["s64"], threads)
            if (astray := narrowed(mask, lost >= 2**32)) is not None:
                raise wrapped(threads.lanes(instruction.place).subject(*first(astray)))
        if compares and (astray := narrowed(mask, _misled(instruction, threads))) is not None:
            subject = threads.lanes(instruction.place).subject(*first(astray))
            raise BrokenRule(
                OVERFLOW, f"{subject} uses a count that has wrapped: compute it in 64 bits"
            )
        unwrapped = rule and rule(threads)
        partly = (each for each in results if each.name in threads.kept or instruction.guard)
        before = {each: _unwrapped(each, threads) for each in partly}
        step(threads)
        for result in results:
            assert unwrapped
            value = unwrapped(result)
            value = np.where(mask, value, before[result]) if result in before else value
            _note(result, value, threads)

    return watch


def _cannot_wrap(instruction: Instruction) -> Callable[[Threads], bool]:
    """Says, from the ranges of operands that have not wrapped, that the result does not either."""
    opcode, ranges = instruction.opcode, list(map(_range_reader, _numbers(instruction)))
    if not (_is_plain(instruction) and opcode in _POLYNOMIALS):
        return _stays_below(2**31, ranges, lambda *highs: max(highs, default=0))
    bits = min(each.bits for each in instruction.types) * (2 if instruction.has("wide") else 1)
    limit, last = min(2 ** (bits - 1), _EXACT), instruction.operands[-1]
    constant = last.value if isinstance(last, Immediate) else None

    def difference_fits(threads: Threads) -> bool:
        (low, high), (least, most) = (read(threads) for read in ranges)
        least, most = (least, most) if opcode == "sub" else (-most, -least)
        return least >= 0 and low >= most and high < limit

    if opcode == "sub" or (opcode == "add" and constant is not None and constant < 0):
        return difference_fits
    is_shift = opcode == "shl" and constant is not None and constant < bits
    if is_shift or opcode in ("mov", "cvt", "cvta", "add", "mul", "mad"):
        return _stays_below(limit, ranges, _POLYNOMIALS[opcode])
    return lambda threads: False


def _stays_below(
    limit: int, ranges: list[_Range], function: Callable[..., Any]
) -> Callable[[Threads], bool]:
    """For a function that grows with each operand, while none is negative."""

    def fits(threads: Threads) -> bool:
        highs = []
        for read in ranges:
            low, high = read(threads)
            if low < 0:
                return False
            highs.append(high)
        return bool(function(*highs) < limit)

    return fits


def _range_reader(operand: Operand) -> _Range:
    """Of what `_held` gives, in idle threads too."""
    if not isinstance(operand, Register):
        value = operand.value if isinstance(operand, Immediate) else None
        known = (value, value) if isinstance(value, int) and abs(value) < _MAGIC else _ANY_RANGE
        return lambda threads: known
    type = TYPES[f"s{operand.bits}"]
    affine, general = affine_reader(operand, type), reader(operand, type)

    def read(threads: Threads) -> tuple[int, int]:
        value = affine(threads)
        low, high = (value and value.range_as(type)) or extremes(general(threads))
        window = low >> GENERIC << GENERIC if low > 0 else 0
        return (low - window, high - window) if high - window < _EXACT else _ANY_RANGE

    return read


def _held(register: Operand, type: DataType, threads: Threads) -> Array:
    """A pointer's is its place in its window, which a float64 can hold."""
    value = _reader(register, type)(threads)
    if type.bits == 64:
        value = value.astype(np.int64, copy=False) << 64 - GENERIC >> 64 - GENERIC
    return value.astype(float)


def _as_it_is(register: Register, threads: Threads) -> Array:
    """A negative number may be a large unsigned one."""
    value = _held(register, TYPES[f"s{register.bits}"], threads)
    return np.where(value >= 0, value, _UNKNOWN)


def _unwrapped(operand: Operand, threads: Threads) -> Array:
    if isinstance(operand, Register):
        known = threads.unwrapped.get(operand.name)
        return _as_it_is(operand, threads) if known is None else known
    value = operand.value if isinstance(operand, Immediate) else _UNKNOWN
    return np.array([[value if -_MAGIC < value < _MAGIC else _UNKNOWN]], float)


def _lost(operand: Operand, type: DataType, threads: Threads) -> Array:
    return _unwrapped(operand, threads) - _held(operand, type, threads)


def _is_plain(instruction: Instruction) -> bool:
    packs = len(instruction.results) > 1 or len(_numbers(instruction)) != len(instruction.operands)
    return _PLAIN.issuperset(instruction.modifiers) and bool(instruction.types) and not packs


def _rule(instruction: Instruction) -> Callable[[Threads], Callable[[Register], Array]]:
    """It reads the operands before the step. After that, it gives a result's unwrapped value."""
    opcode, types, numbers = instruction.opcode, instruction.types, _numbers(instruction)
    plain = _is_plain(instruction)

    def polynomial(threads: Threads) -> Callable[[Register], Array]:
        operands = [_unwrapped(each, threads) for each in numbers]
        value = _POLYNOMIALS[opcode](*operands)
        if not abs(value).max() < _EXACT:  # or an operand is not finite
            spoiled = reduce(operator.or_, map(np.isinf, operands))
            value = np.where(spoiled, _SPOILED, np.where(abs(value) < _EXACT, value, _UNKNOWN))
        return lambda result: value

    def quotient(threads: Threads) -> Callable[[Register], Array]:
        lost = _lost(numbers[0], types[0], threads)
        return lambda result: np.where(
            lost >= 2**32, _SPOILED, np.where(lost == 0, _as_it_is(result, threads), _UNKNOWN)
        )

    def other(threads: Threads) -> Callable[[Register], Array]:
        """Such as a mask, which may have been cut down to the bits that are kept later."""
        fits = (abs(_unwrapped(each, threads)) < 2**31 for each in numbers)
        fit = reduce(operator.and_, fits, np.True_)
        return lambda result: np.where(fit, _as_it_is(result, threads), _UNKNOWN)

    if plain and opcode in _POLYNOMIALS:
        return polynomial
    if plain and (opcode == "div" or (opcode == "shr" and types[0].bits == 64)):
        return quotient
    return other
