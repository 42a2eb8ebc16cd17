"""Shows that each token is served alone, so that two runs speak for every choice of padding.

One run has no padding, and the other nothing else. Threads that can meet, at a barrier, in a
shuffle or in shared memory, are one group. A token reaches each group that reads its slot in either
run, and each that uses what such a group writes. If no group is reached by two tokens, each does in
any mixture what it did in the run that had its own token as the mixture has it.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from ropespec.proofs.kernels.slots import Integers

# Storages and launches are numbered in their order, which is the same in both runs.
Cell = tuple[int, int]  # a storage, and an element of it
Group = tuple[int, int]  # a launch, and some of its threads


@dataclass(frozen=True)
class GroupAccess:
    """Which group of threads uses which element of one storage."""

    launch: int
    storage: int
    writes: bool
    groups: Integers
    elements: Integers

    def pairs(self) -> Iterator[tuple[Group, Cell]]:
        for group, element in zip(self.groups.tolist(), self.elements.tolist(), strict=True):
            yield (self.launch, group), (self.storage, element)


@dataclass
class RunFootprint:
    """What one run does with memory, from the first launch that reads a slot."""

    slots: dict[Cell, int] = field(default_factory=dict)  # and the token of each
    results: dict[Cell, int] = field(default_factory=dict)  # the same
    accesses: list[GroupAccess] = field(default_factory=list)
    steered: set[int] = field(default_factory=set)  # storages that are written where slots say
    by_host: set[int] = field(default_factory=set)  # storages that torch or the runtime works on

    def holds_slots(self, storage: int) -> bool:
        return any(storage == each for each, _ in self.slots)

    def add_launch(self, accesses: list[GroupAccess]) -> None:
        if self.accesses or any(map(self.holds_slots, {each.storage for each in accesses})):
            self.accesses += accesses


def entanglement(live: RunFootprint, padded: RunFootprint) -> str:
    """How one token's padding may bear on another token, if it may."""
    if live.steered & (padded.by_host | {each.storage for each in padded.accesses}):
        return "a cache is used for a token that is padding"
    accesses = [*live.accesses, *padded.accesses]
    changing = {each.storage for each in accesses if each.writes} | {s for s, _ in live.slots}
    users, written = defaultdict[Cell, set[Group]](set), defaultdict[Group, set[Cell]](set)
    for access in accesses:
        for group, cell in access.pairs() if access.storage in changing else ():
            users[cell].add(group)
            if access.writes:
                written[group].add(cell)

    by_host, token_of, waiting = live.by_host | padded.by_host, {}, list(live.slots.items())
    while waiting:
        cell, token = waiting.pop()
        if cell[0] in by_host:
            return "torch or the runtime works on what depends on the slots"
        if live.results.get(cell, token) != token:
            return "threads that read one token's slot write another's result"
        for group in users[cell]:
            if group not in token_of:
                token_of[group] = token
                waiting += ((each, token) for each in written[group])
            elif token_of[group] != token:
                return "threads that work together depend on the slots of two tokens"
    return ""
