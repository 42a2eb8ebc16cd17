"""Integer instructions on what comes of a token's slot. The executor runs them for every slot."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ropespec.conformance.backends.ptx.instructions import bits, general_step, integers
from ropespec.conformance.backends.ptx.syntax import (
    Array,
    DataType,
    Instruction,
    Register,
    leaves,
    unsigned,
)
from ropespec.conformance.backends.ptx.threads import Step, Threads, reader
from ropespec.proofs.kernels.cuda.words import Lost, SlotTable, Word, tabulated_words, tokens_in
from ropespec.proofs.kernels.slots import Mappings

Shadow = dict[int, Word]  # by thread

_ELEMENT_WISE = frozenset({*integers.TABLE, *bits.TABLE, "mov", "cvt", "cvta"})


def step_over_slots(instruction: Instruction) -> Step | None:
    """It runs in every thread that it is given. None unless it only computes with integers."""
    if instruction.opcode not in _ELEMENT_WISE or any(t.is_float for t in instruction.types):
        return None
    return general_step(instruction)


def _bits_of(register: Register, threads: Threads) -> Array:
    return reader(replace(register, negated=False), DataType(unsigned(register.bits)))(threads)


def table_of(
    register: Register, threads: Threads, shadow: Shadow, among: Sequence[int], count: int
) -> Array:
    """Its value in each mapping, which is the first axis, and in each of these threads."""
    first = _bits_of(register, threads)
    table = np.tile(np.broadcast_to(first, threads.batch.shape).ravel()[among], (count, 1))
    by_byte = table.view(np.uint8).reshape(count, len(among), -1)
    for column, thread in enumerate(among):
        for at, byte in enumerate(shadow.get(thread, ())):
            if isinstance(byte, tuple) and isinstance(byte[0], SlotTable):
                by_byte[:, column, at] = byte[0].table[:, byte[1]]
    return table


def over_slots(
    step: Step,
    instruction: Instruction,
    threads: Threads,
    shadows: Mapping[str, Shadow],
    among: Sequence[int],
    mappings: Mappings,
) -> tuple[set[int], dict[str, Shadow]]:
    """Those of these threads whose operands depend on nothing but slots, and their results."""
    operands = {part for part in leaves(instruction.operands) if isinstance(part, Register)}
    held = [shadows[each.name] for each in operands if shadows.get(each.name)]
    found = ((n, tokens_in([each[n] for each in held if n in each])) for n in among)
    if not (tokens := {thread: own for thread, own in found if own}):
        return set(), {}
    chosen, count = list(tokens), mappings.count
    tables = {
        each.name: table_of(each, threads, shadows.get(each.name, {}), chosen, count)
        for each in operands
    }
    every = Threads(threads.batch, threads.memory, dict(tables))
    divides = instruction.opcode in ("div", "rem")
    if divides and not reader(instruction.operands[1], instruction.type)(every).all():
        return set(), {}
    step(every)
    lost = Lost(f"the slots of two tokens ({instruction.place})")
    results: dict[str, Shadow] = {}
    for result in (each for each in instruction.results if each.bits):
        table = np.broadcast_to(_bits_of(result, every), (count, len(chosen)))
        if result.bits == 1:
            mappings.note(table != table[0])
        words = tabulated_words(table, [min(own) for own in tokens.values()])
        results[result.name] = {
            thread: word if len(own) == 1 else (lost,) * len(word)
            for (thread, own), word in zip(tokens.items(), words, strict=True)
        }
    return set(chosen), results
