"""Makes one run of a cache write speak for every slot mapping that has the same padding.

The kernel runs with one mapping. Beside each integer that comes of a token's slot goes its value
for every other slot of the cache. It may not meet another token's slot, or the data, and it may
steer a branch only if all its values agree. It may be the address of a store, if that then stays
at one place within whichever slot the token has. Another mapping so gives the same run, with the
cache's slots permuted.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.evidence import Evidence
from ropespec.proofs.kernels.stages import Slots, Values
from ropespec.proofs.kernels.wording import MOST_PADDED
from ropespec.spec.call.invocation import Invocation
from ropespec.spec.call.stages.cache import CacheWrite

Integers = NDArray[np.int64]

NO_TOKEN = -1
_MOST_LEADS = 3


@dataclass(frozen=True)
class BySlot:
    """An element that depends on one token's slot alone. It has a value for each of `Mappings`."""

    token: int
    values: tuple[int, ...]


@dataclass
class _Steered:
    """A storage that is written where slots say. Nothing else may use it from then on."""

    memory: object  # which keeps its id from being used again
    before: Values | None
    # Each store's tokens, and for each mapping the cells that they write.
    stores: list[tuple[Integers, Integers]] = field(default_factory=list)


@dataclass(eq=False)
class Mappings:
    """Those of one run, which is made with `slots`. Each other one is a slot further on."""

    slots: Slots = ()
    count: int = 1  # of the cache's slots, or 1 if the run speaks for no other mapping
    leads: list[Slots] = field(default_factory=list)  # that the kernel may treat differently
    padding_is_known: bool = False  # to the host, as from `slots >= 0` as a mask
    steered: dict[int, _Steered] = field(default_factory=dict)  # by the id of each `Memory`

    @property
    def vary(self) -> bool:
        return self.count > 1

    @cached_property
    def table(self) -> Integers:
        """A row for each mapping. So each token that is not padding has every slot once."""
        slots, steps = np.array(self.slots), np.arange(self.count)[:, None]
        return np.where(slots < 0, -1, (slots + steps) % self.count)

    def elements(self) -> Values:
        return np.array([BySlot(t, tuple(own)) for t, own in enumerate(self.table.T.tolist())])

    def note(self, unusual: NDArray[np.bool_]) -> None:
        """Takes the first mapping for which anything in its row is true as a lead."""
        for row in self.table[unusual.reshape(self.count, -1).any(1)][:1].tolist():
            self.leads.append(tuple(row))

    def steer(self, memory: Any, tokens: Integers, cells: Integers) -> None:
        """Before the store is made. Each token goes with a column of `cells`."""
        if id(memory) not in self.steered:
            before = None if memory.cells is None else memory.cells.copy()
            self.steered[id(memory)] = _Steered(memory, before)
        self.steered[id(memory)].stores.append((tokens, cells))

    def require_unsteered(self, memory: object) -> None:
        if id(memory) in self.steered:
            self.refuse_fixed_access()

    def refuse_fixed_access(self) -> NoReturn:
        raise NotUnderstood("a cache is also read, or is written at a place that no slot gives")

    def check_stores(self, caches: Mapping[str, tuple[Any, Integers, Values]]) -> None:
        """Each cache has its `Memory`, and for each slot its cells and what they held at first."""
        if max(self.slots) < 0:
            return
        if sorted(self.steered) != sorted(id(memory) for memory, _, _ in caches.values()):
            raise NotUnderstood("what is written where slots say is not just the caches")
        for name, (memory, by_slot, held) in caches.items():
            steered = self.steered[id(memory)]
            if steered.before is None or (steered.before[by_slot] != held).any():
                self.refuse_fixed_access()
            within = np.full(len(steered.before), -1)
            within[by_slot] = np.arange(by_slot.shape[1])
            for tokens, cells in steered.stores:
                slots, place = self.table[:, tokens], within[cells[0]]
                astray = cells != by_slot[slots, place]
                if (astray := astray | (slots < 0) | (tokens == NO_TOKEN)).any():
                    self.note(astray)
                    raise NotUnderstood(f"a store to {name} does not keep to its token's slot")


def over_mappings(
    invocation: Invocation[int],
    evidence: Evidence,
    prove: Callable[[Mappings], set[str]],
    entangled: Callable[[Mappings, Mappings], str],
) -> set[str]:
    """What `prove` discharges for all mappings, or else for those that `wording.slots` lists.

    `entangled` takes the run with no padding and that with nothing else. It says why they do not
    speak for every mixture, if they do not.
    """
    if not (write := invocation.signature.stage(CacheWrite)):
        return prove(Mappings())
    sizes, tokens = invocation.sizes, range(math.prod(invocation.extents.tokens))
    count, runs = sizes.blocks * sizes.block_size, list[Mappings]()
    apart = tuple(count - 1 - t * (count // len(tokens)) for t in tokens)
    thirds = tuple(write.padding and t % 3 == 0 for t in tokens)
    known, doubts = len(evidence.suspects), dict(evidence.doubts)

    def run(padding: tuple[bool, ...]) -> set[str]:
        runs.append(Mappings(_padded(apart, padding), count))
        shown = prove(runs[-1])
        if evidence.suspects[known:] or evidence.doubts != doubts:
            raise NotUnderstood("the kernel behaves otherwise when its slots are traced")
        return shown

    def paddings() -> Iterator[tuple[bool, ...]]:
        yield (False,) * len(tokens)
        if not write.padding:
            return
        yield (True,) * len(tokens)
        if len(tokens) > 1 and (reason := entangled(*runs)):
            if len(tokens) <= MOST_PADDED:
                yield from list(product((False, True), repeat=len(tokens)))[1:-1]
            else:
                evidence.only_listed_padding = evidence.only_listed_padding or reason
                yield thirds

    further: list[Slots] = []
    if not evidence.only_listed_slots:
        try:
            return set.intersection(*map(run, paddings()))
        except NotUnderstood as error:
            if evidence.keeps_state:  # so that a later run would not show it
                raise
            evidence.only_listed_slots = str(error)
        # Only what a run with plain slots finds is held against the kernel.
        evidence.suspects[known:], evidence.doubts = [], doubts
        rising = tuple(t + 1 for t in tokens)
        leads = list(dict.fromkeys(runs[-1].leads))[-_MOST_LEADS:]
        further = [runs[-1].slots, *leads, rising, rising[::-1]]
    ends = tuple(t // 2 if t % 2 else count - 1 - t // 2 for t in tokens)
    crossing = _padded(tuple(2 * sizes.block_size - 2 + t for t in tokens), thirds)
    listed = dict.fromkeys([ends, crossing, *further])
    return set.intersection(*(prove(Mappings(slots)) for slots in listed))


def _padded(slots: Slots, padding: tuple[bool, ...]) -> Slots:
    return tuple(-1 if is_padding else s for s, is_padding in zip(slots, padding, strict=True))
