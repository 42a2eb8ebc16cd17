"""Takes a sample to the last turn of a grid-stride loop, where its offsets are largest.

That is done only where the turns between can change nothing but counters, each by a fixed stride.
So the turn that is run is one that the thread would really take.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ropespec.conformance.backends.ptx.flow import BasicBlock, sources_of, successors
from ropespec.conformance.backends.ptx.lanes import narrowed
from ropespec.conformance.backends.ptx.syntax import (
    PREDICATE,
    TYPES,
    Array,
    Immediate,
    Instruction,
    Operand,
    Register,
)
from ropespec.conformance.backends.ptx.threads import Threads, reader, writer

_INTEGERS = {kind + bits for kind in "bus" for bits in ("32", "64")}
_ORDERS: dict[tuple[str, ...], int] = {("lt",): 1, ("gt",): -1}  # of a counter and its bound


@dataclass(frozen=True)
class Counter:
    register: Register
    terms: tuple[Operand, ...]  # their sum is its stride
    bits: int  # in which that is added

    def stride(self, threads: Threads) -> Array:
        return np.asarray(sum(_number(term, self.bits, threads) for term in self.terms))

    def value(self, threads: Threads) -> Array:
        return _number(self.register, self.register.bits, threads)


@dataclass(frozen=True)
class Shortcut:
    """A step for the end of a loop, which goes on while `tested` is below `bound`."""

    counters: tuple[Counter, ...]
    tested: Counter
    bound: Operand
    test: Instruction

    def __call__(self, threads: Threads) -> None:
        going = narrowed(threads.active, reader(self.test.results[0], PREDICATE)(threads))
        if going is None:
            return
        bound = _number(self.bound, self.test.type.bits, threads)
        # What is tested or widened is taken no further than to where it wraps.
        widened = [each for each in self.counters if each.bits < each.register.bits]
        ends = [(each, 2 ** (each.bits - 1) - 1) for each in (self.tested, *widened)]
        turns = []
        for counter, end in [(self.tested, bound - 1), *ends]:
            value, stride = counter.value(threads), counter.stride(threads)
            left = np.where((value >= 0) & (stride > 0), (end - value) // stride, 0)
            turns.append(int(threads.lanes("", going).compact(left).min()))
        if min(turns) <= 0:
            return
        for counter in self.counters:
            register, leap = counter.register, going * min(turns) * counter.stride(threads)
            writer(register)(threads, counter.value(threads) + leap)
            threads.unwrapped[register.name] = threads.unwrapped[register.name] + leap


def _number(operand: Operand, bits: int, threads: Threads) -> Array:
    return reader(operand, TYPES[f"s{bits}"])(threads).astype(np.int64)


def shortcut(blocks: Sequence[BasicBlock], index: int) -> Shortcut | None:
    """For the loop whose last basic block this is, if it is of that kind."""
    last = blocks[index].last
    if not (last and last.guard and (body := _loop(blocks, index))):
        return None
    writes: dict[str, list[Instruction]] = defaultdict(list)
    for instruction in (each for block in body for each in blocks[block].instructions):
        for result in instruction.results:
            writes[result.name].append(instruction)
    carried = blocks[blocks[index].targets[0]].live_in & writes.keys()
    counters: dict[Operand, Counter] = {}
    tested = None
    for each in blocks[index].instructions:
        if len(each.results) != 1 or each.guard or len(writes[each.results[0].name]) > 1:
            continue
        (result,) = each.results
        if each.opcode == "cvt" and _INTEGERS.issuperset(each.modifiers):
            source = counters.get(each.operands[0])
            if source and source.bits == each.type.bits < result.bits:
                copy = replace(source, register=result)
                counters[result] = copy if result.name in carried else source
        elif result.name in carried and (terms := _terms(result, writes, carried)):
            counters[result] = Counter(result, terms, result.bits)
        elif result == last.guard and each.opcode == "setp" and each.modifiers[:-1] in _ORDERS:
            left, bound = each.operands[:: _ORDERS[each.modifiers[:-1]]]
            if left in counters and _is_fixed(bound, writes):
                tested = counters[left], bound, each
    own = {counter.register.name: counter for counter in counters.values()}
    if tested is None or own.keys() != carried:
        return None
    strides = {term.name for term in tested[0].terms if isinstance(term, Register)}
    sources = sources_of(strides, [each for block in blocks for each in block.instructions])
    of_the_grid = any(name.startswith("%nctaid") for name in sources)
    return Shortcut(tuple(own.values()), *tested) if of_the_grid else None


def _loop(blocks: Sequence[BasicBlock], index: int) -> set[int]:
    """The basic blocks of the loop that this one closes, if it has no other way out."""
    head = blocks[index].targets[0]
    if head > index:
        return set()
    before = defaultdict(list)
    for each in range(len(blocks)):
        for after in successors(blocks, each):
            before[after].append(each)
    body, waiting = {head}, [index]
    while waiting:
        if (each := waiting.pop()) not in body:
            body.add(each)
            waiting += before[each]
    exits = {after for each in body - {index} for after in successors(blocks, each)} - body
    traps = all((last := blocks[each].last) and last.opcode == "trap" for each in exits)
    return body if traps and 0 not in body else set()


def _is_fixed(operand: Operand, writes: dict[str, list[Instruction]]) -> bool:
    return isinstance(operand, Immediate) or (
        isinstance(operand, Register) and operand.name not in writes
    )


def _terms(
    counter: Register, writes: dict[str, list[Instruction]], carried: frozenset[str]
) -> tuple[Operand, ...]:
    """What a turn adds to it, in several steps if the loop is unrolled. Empty if it does more."""
    terms: list[Operand] = []
    register = counter
    for _ in writes:
        each, *others = writes[register.name]
        plain = each.opcode in ("add", "mov") and _INTEGERS.issuperset(each.modifiers)
        changing = [part for part in each.operands if not _is_fixed(part, writes)]
        if others or each.guard or not plain or len(each.results) != 1 or len(changing) != 1:
            break
        if not isinstance(changing[0], Register):
            break
        register = changing[0]
        terms += [part for part in each.operands if part != register]
        if register.name in carried:
            return tuple(terms) if register == counter else ()
    return ()
