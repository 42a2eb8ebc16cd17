"""What each PTX instruction does. An instruction is turned into a function once, and then run."""

from collections.abc import Callable

import numpy as np

from ropespec.conformance.backends.ptx.faults import UnknownForm
from ropespec.conformance.backends.ptx.instructions import (
    bits,
    conversions,
    floats,
    integers,
    moves,
    warps,
)
from ropespec.conformance.backends.ptx.instructions.indexing import quickened
from ropespec.conformance.backends.ptx.instructions.operation import Table
from ropespec.conformance.backends.ptx.lanes import EVERY, narrowed
from ropespec.conformance.backends.ptx.syntax import PREDICATE, Instruction
from ropespec.conformance.backends.ptx.threads import Step, Threads, reader
from ropespec.conformance.finding import Unavailable

_ANY_TYPE: Table = bits.TABLE | conversions.TABLE | moves.TABLE | warps.TABLE


def step_for(instruction: Instruction) -> Step:
    """One that is not understood is refused only when a thread executes it."""
    try:
        step = quickened(instruction, _maker(instruction)(instruction))
    except (UnknownForm, LookupError):  # such as a type or a modifier that no table has
        step = _refusal(instruction)
    return _guarded(instruction, step) if instruction.guard else step


def general_step(instruction: Instruction) -> Step:
    """With no guard and no shortcut, so it takes and gives arrays."""
    try:
        return _maker(instruction)(instruction)
    except (UnknownForm, LookupError):
        return _refusal(instruction)


def _maker(instruction: Instruction) -> Callable[[Instruction], Step]:
    if instruction.opcode in _ANY_TYPE:
        return _ANY_TYPE[instruction.opcode]
    return (floats if instruction.type.is_float else integers).TABLE[instruction.opcode]


def _refusal(instruction: Instruction) -> Step:
    def refuse(threads: Threads) -> None:
        raise Unavailable(f"{instruction.place}: the PTX instruction {instruction} is not emulated")

    return refuse


def _guarded(instruction: Instruction, step: Step) -> Step:
    assert instruction.guard
    guard = reader(instruction.guard, PREDICATE)
    written = {register.name for register in instruction.results}

    def run(threads: Threads) -> None:
        holds = guard(threads)
        if holds is EVERY or np.count_nonzero(holds) == holds.size:
            step(threads)
        elif (mask := narrowed(threads.active, holds)) is not None:
            outer = threads.active, threads.kept
            threads.active, threads.kept = mask, written
            step(threads)
            threads.active, threads.kept = outer

    return run
