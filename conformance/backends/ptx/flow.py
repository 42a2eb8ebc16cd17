"""Cuts a kernel into basic blocks, and finds the registers that each still needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ropespec.conformance.backends.ptx.parsing import LABEL, skipping
from ropespec.conformance.backends.ptx.syntax import (
    Address,
    Identifier,
    Instruction,
    Register,
    leaves,
)

BRANCHES = ("bra", "brx")
ENDINGS = ("exit", "trap")
_MEETINGS = ("bar", "barrier", "shfl", "vote", "redux", "match", "ldmatrix", "stmatrix", "elect")


@dataclass
class BasicBlock:
    instructions: list[Instruction] = field(default_factory=list)  # but for the last
    last: Instruction | None = None  # a branch or an ending; with none, the next block follows
    targets: list[int] = field(default_factory=list)  # of its branch
    live_in: frozenset[str] = frozenset()
    # For each instruction, the registers that no later one reads.
    spent: list[list[str]] = field(default_factory=list)
    steps: Any = None  # its instructions as functions, once it has been run
    taken: Any = None  # likewise, the reader of its branch's guard

    @cached_property
    def meeting(self) -> Instruction | None:
        """Its first instruction, if threads wait there for others."""
        first = self.instructions[0] if self.instructions else None
        return first if first and first.opcode in _MEETINGS else None


def basic_blocks(instructions: Sequence[Instruction]) -> list[BasicBlock]:
    """In the order of the text. The last is an exit."""
    listing = [*_unguarded(instructions), Instruction("exit")]
    wanted = {label for each in listing for label in _labels(each)}
    blocks, starts = [BasicBlock()], {}
    for instruction in listing:
        is_label = instruction.opcode == LABEL
        if is_label and instruction.operands[0] not in wanted:
            continue
        begins = is_label or instruction.opcode in _MEETINGS
        if blocks[-1].last or (begins and blocks[-1].instructions):
            blocks.append(BasicBlock())
        if is_label:
            starts[instruction.operands[0]] = len(blocks) - 1
        elif instruction.opcode in (*BRANCHES, *ENDINGS):
            blocks[-1].last = instruction
        else:
            blocks[-1].instructions.append(instruction)
    for block in blocks:
        block.targets = [starts[label] for label in _labels(block.last)]
    _find_live_registers(blocks)
    return blocks


def successors(blocks: Sequence[BasicBlock], index: int) -> list[int]:
    block = blocks[index]
    falls_through = not block.last or block.last.guard
    return [*block.targets, *([index + 1] if falls_through else [])]


def sources_of(names: set[str], instructions: Sequence[Instruction]) -> set[str]:
    """These registers, and all that they are computed from, as far back as loads."""
    found, count = set(names), 0
    while count < (count := len(found)):
        for each in reversed(instructions):
            if any(result.name in found for result in each.results):
                parts = leaves(tuple(p for p in each.operands if not isinstance(p, Address)))
                found |= {p.name for p in parts if isinstance(p, Register) and p.bits > 1}
    return found


def _labels(instruction: Instruction | None) -> list[Identifier]:
    if instruction is None or instruction.opcode not in BRANCHES:
        return []
    return [each for each in leaves(instruction.operands) if isinstance(each, Identifier)]


def _unguarded(instructions: Sequence[Instruction]) -> Iterator[Instruction]:
    """A guard on anything that steers threads becomes a branch round it."""
    for number, instruction in enumerate(instructions):
        if instruction.guard and instruction.opcode in (*_MEETINGS, *ENDINGS, "brx"):
            after = Identifier(f"after {number}")
            yield skipping(instruction, after)
            yield replace(instruction, guard=None)
            yield Instruction(LABEL, operands=(after,))
        else:
            yield instruction


def _find_live_registers(blocks: Sequence[BasicBlock]) -> None:
    changed = True
    while changed:
        changed = False
        for index, block in reversed(list(enumerate(blocks))):
            live = set[str]().union(*(blocks[each].live_in for each in successors(blocks, index)))
            live |= block.last.reads if block.last else set()
            block.spent = []
            for instruction in reversed(block.instructions):
                written = {register.name for register in instruction.results}
                block.spent.append(list((instruction.reads | written) - live))
                # A guarded instruction leaves the old value in some threads.
                live -= set() if instruction.guard else written
                live |= instruction.reads
            block.spent.reverse()
            changed |= live != block.live_in
            block.live_in = frozenset(live)
