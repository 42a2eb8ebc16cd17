"""Finds an offset that has wrapped past 2^32, and so still leads to a place inside its tensor.

Each register that an address depends on is given the value that it would have if nothing wrapped.
A wrap alone is no fault: the compiler computes `i - i / n * n` in 32 bits, however large `i` is.
It is one once a number that does not fit is widened or divided, and an address is made of that.
"""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, reduce

import numpy as np

from ropespec.conformance.backends.ptx.flow import BasicBlock, basic_blocks, sources_of
from ropespec.conformance.backends.ptx.instructions import step_for
from ropespec.conformance.backends.ptx.lanes import first, narrowed
from ropespec.conformance.backends.ptx.memory import wrapped
from ropespec.conformance.backends.ptx.module import Entry
from ropespec.conformance.backends.ptx.shortcuts import shortcut
from ropespec.conformance.backends.ptx.syntax import (
    PREDICATE,
    TYPES,
    Address,
    Array,
    Immediate,
    Instruction,
    Operand,
    Register,
    leaves,
)
from ropespec.conformance.backends.ptx.threads import Step, Threads, reader

# Unwrapped values are float64, so that these two pass through arithmetic.
_UNKNOWN, _SPOILED = np.nan, np.inf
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
_PLAIN = {"lo", "wide", "to", "global", *(kind + bits for kind in "bus" for bits in ("32", "64"))}


@lru_cache(maxsize=64)
def watching_for_wraps(entry: Entry) -> list[BasicBlock]:
    """The kernel's code for a sample."""
    pointers = {base.name for each in entry.instructions for base in _pointers(each)}
    blocks, sources = basic_blocks(entry.instructions), sources_of(pointers, entry.instructions)
    for index, block in enumerate(blocks):
        block.steps = [_watched(instruction, sources) for instruction in block.instructions]
        if leap := shortcut(blocks, index):
            block.steps.append(leap)
            block.spent.append([])
    return blocks


def _pointers(instruction: Instruction) -> list[Register]:
    if instruction.opcode not in ("ld", "st", "atom", "red", "cp"):  # a prefetch may go anywhere
        return []
    bases = (each.base for each in instruction.operands if isinstance(each, Address))
    return [base for base in bases if isinstance(base, Register) and base.bits == 64]


def _numbers(instruction: Instruction) -> list[Operand]:
    parts = leaves(tuple(each for each in instruction.operands if not isinstance(each, Address)))
    return [part for part in parts if not (isinstance(part, Register) and part.bits < 16)]


def _watched(instruction: Instruction, sources: set[str]) -> Step:
    step, pointers, numbers = step_for(instruction), _pointers(instruction), _numbers(instruction)
    results = [each for each in instruction.results if each.name in sources]
    if not (pointers or results):
        return step
    guard = reader(instruction.guard or Immediate(1), PREDICATE)

    def watch(threads: Threads) -> None:
        if (mask := narrowed(threads.active, guard(threads))) is None:
            return
        for pointer in pointers:
            if (astray := narrowed(mask, np.isinf(_unwrapped(pointer, threads)))) is not None:
                raise wrapped(threads.lanes(instruction.place).subject(*first(astray)))
        operands = [_unwrapped(each, threads) for each in numbers if results]
        step(threads)
        for result in results:
            value = _result(instruction, operands, _held(result, threads))
            if result.name in threads.kept or instruction.guard:
                value = np.where(mask, value, threads.unwrapped.get(result.name, _UNKNOWN))
            threads.unwrapped[result.name] = value

    return watch


def _held(register: Register, threads: Threads) -> Array:
    """A negative number may be a large unsigned one, and a float64 does not hold a pointer."""
    value = reader(register, TYPES[f"s{register.bits}"])(threads)
    return np.where((value >= 0) & (value < 2.0**50), value, _UNKNOWN).astype(float)


def _unwrapped(operand: Operand, threads: Threads) -> Array:
    if isinstance(operand, Register):
        known = threads.unwrapped.get(operand.name)
        return _held(operand, threads) if known is None else known
    small = isinstance(operand, Immediate) and abs(operand.value) < _MAGIC
    return np.full((1, 1), operand.value if small else _UNKNOWN, float)  # type: ignore[union-attr]


def _result(instruction: Instruction, operands: Sequence[Array], held: Array) -> Array:
    opcode, types = instruction.opcode, instruction.types
    packs = len(instruction.results) > 1 or len(operands) != len(instruction.operands)
    plain = _PLAIN.issuperset(instruction.modifiers) and bool(types) and not packs
    divides = plain and (opcode == "div" or (opcode == "shr" and types[0].bits == 64))
    if not (divides or (plain and opcode in _POLYNOMIALS)):
        # Such as a mask, which may have been cut down to the bits that are kept later.
        fit = reduce(operator.and_, (abs(each) < 2**31 for each in operands), np.True_)
        return np.where(fit, held, _UNKNOWN)
    spoiled = reduce(operator.or_, map(np.isinf, operands))
    widens = instruction.has("wide") or types[0].bits > types[-1].bits
    if not (widens or divides):
        return np.where(spoiled, _SPOILED, _POLYNOMIALS[opcode](*operands))
    if types[-1].bits == 32:
        spoiled = reduce(operator.or_, (each >= 2**32 for each in operands[:2]), spoiled)
    return np.where(spoiled, _SPOILED, held + 0 * sum(operands))  # unknown, if any of them is
