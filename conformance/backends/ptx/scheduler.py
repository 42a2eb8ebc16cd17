"""Runs a batch of blocks to its end.

Threads that a branch parts wait at their basic blocks under masks. The earliest block runs first,
so they join again where their paths do. At a barrier or a warp's operation they are parked until
nothing else can run.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, reduce

import numpy as np

from ropespec.conformance.backends.ptx.faults import BrokenRule, LaunchError
from ropespec.conformance.backends.ptx.flow import BasicBlock
from ropespec.conformance.backends.ptx.instructions import step_for
from ropespec.conformance.backends.ptx.instructions.warps import (
    are_one_barrier,
    is_barrier,
    is_counted,
    members_of,
)
from ropespec.conformance.backends.ptx.lanes import (
    EVERY,
    at,
    first,
    joined,
    narrowed,
    thread_name,
)
from ropespec.conformance.backends.ptx.syntax import PREDICATE, U32, Array, Instruction
from ropespec.conformance.backends.ptx.threads import Threads, reader
from ropespec.conformance.finding import Unavailable
from ropespec.spec.storage.memory import RACE


class OutOfSteps(Exception):
    """Names a thread that is still running, and says whether it may be waiting for another."""

    def __init__(self, subject: str, polls: bool) -> None:
        self.subject, self.polls = subject, polls


@dataclass
class Scheduler:
    code: Sequence[BasicBlock]
    threads: Threads
    steps: int  # the most basic blocks that may still be run
    after_barrier: Callable[[], None]  # is called when no thread has been left behind
    # The masks of threads, by the basic block that they are at.
    _runnable: dict[int, Array] = field(default_factory=dict)
    _parked: dict[int, Array] = field(default_factory=dict)

    def run(self, turns: Sequence[Array] = (EVERY,)) -> None:
        """The threads of each turn get as far as they can before those of the next start."""
        self._send(0, EVERY)
        while self._runnable or self._parked:
            for turn in turns:
                while self._advance(turn) or self._release_warps():
                    pass
            if self._parked and not self._runnable:
                self._release_barriers()

    def _send(self, index: int, mask: Array | None) -> None:
        if mask is not None:
            _add(self._parked if self.code[index].meeting else self._runnable, index, mask)

    def _advance(self, turn: Array) -> bool:
        for index in sorted(self._runnable):
            mask: Array | None = self._runnable[index]
            if turn is EVERY or (mask := narrowed(self._runnable[index], turn)) is not None:
                assert mask is not None
                _remove(self._runnable, index, mask)
                self._execute(index, mask)
                return True
        return False

    def _execute(self, index: int, mask: Array) -> None:
        block, threads = self.code[index], self.threads
        self.steps -= 1
        if self.steps < 0 and block.targets and block.targets[0] <= index:
            raise self._out_of_steps(self.code[block.targets[0] : index + 1], mask)
        kept = _union(*[self.code[each].live_in for each in (*self._runnable, *self._parked)])
        threads.active, threads.kept, registers = mask, kept, threads.registers
        block.steps = block.steps or list(map(step_for, block.instructions))
        if not threads.batch.is_large:
            for step in block.steps:
                step(threads)
        else:
            for step, spent in zip(block.steps, block.spent, strict=True):
                step(threads)
                for name in spent:  # so that the next result can have memory that is in the cache
                    if name not in kept:
                        registers.pop(name, None)
        self._leave(index, mask)

    def _leave(self, index: int, mask: Array) -> None:
        block, threads = self.code[index], self.threads
        if (last := block.last) is None:
            self._send(index + 1, mask)
        elif last.opcode == "trap":
            subject = threads.lanes(last.place).subject(*first(mask))
            raise LaunchError(f"{subject} fails an assertion, or traps")
        elif last.opcode == "brx":
            chosen = reader(last.operands[0], U32)(threads)
            for number, target in enumerate(block.targets):
                self._send(target, narrowed(mask, chosen == number))
        elif last.guard:
            block.taken = block.taken or reader(last.guard, PREDICATE)
            taken = block.taken(threads)
            if taken.size == 1:
                self._send(block.targets[0] if taken.item() else index + 1, mask)
            else:
                self._send(block.targets[0], narrowed(mask, taken))
                self._send(index + 1, narrowed(mask, ~taken))
        elif block.targets:
            self._send(block.targets[0], mask)

    def _out_of_steps(self, loop: Sequence[BasicBlock], mask: Array) -> OutOfSteps:
        assert loop[-1].last
        body = [instruction for block in loop for instruction in block.instructions]
        polls = any(each.opcode == "atom" or each.has("volatile", "acquire") for each in body)
        places = [each.place for each in (loop[-1].last, *body) if each.place]
        subject = self.threads.lanes(next(iter(places), "an unknown line")).subject(*first(mask))
        return OutOfSteps(subject, polls)

    def _meeting(self, index: int) -> Instruction:
        meeting = self.code[index].meeting
        assert meeting
        return meeting

    def _release_warps(self) -> bool:
        """Lets threads go on whose warp's other members have come, or have exited."""
        waiting = [index for index in self._parked if not is_barrier(self._meeting(index))]
        ready = {index: mask for index in waiting if (mask := self._ready(index)) is not None}
        for index, mask in ready.items():
            _remove(self._parked, index, mask)
            _add(self._runnable, index, mask)
            self.threads.count_meeting(mask, members_of(self._meeting(index))(self.threads))
        return bool(ready)

    def _ready(self, index: int) -> Array | None:
        threads, meeting, mask = self.threads, self._meeting(index), self._parked[index]
        members = members_of(meeting)(threads)
        if (stranger := narrowed(mask, ~((members >> threads.lane) & 1).astype(bool))) is not None:
            subject = threads.lanes(meeting.place).subject(*first(stranger))
            wanted = f"the mask {int(at(members, *first(stranger))):#010x}"
            raise BrokenRule(RACE, f"{subject} is not in {wanted} of its own warp operation")
        absent = [threads.ballot(each) for each in self._runnable.values()]
        absent += [self._apart(index, other, members) for other in self._parked if other != index]
        return narrowed(mask, members & reduce(np.bitwise_or, absent) == 0) if absent else mask

    def _apart(self, index: int, other: int, members: Array) -> Array:
        """The lanes that wait at another meeting. Two of `__syncwarp` with one mask are one."""
        threads, mask, rival = self.threads, self._parked[other], self._meeting(other)
        lanes = threads.ballot(mask)
        if self._meeting(index).has("warp") and rival.has("warp"):
            theirs = members_of(rival)(threads)
            for each in np.unique(theirs * mask):
                lanes = np.where(members == each, threads.ballot(mask & (theirs != each)), lanes)
        return lanes

    def _release_barriers(self) -> None:
        """Nothing else can run, so in each block all that have not exited must be at one."""
        present = {index: mask.max(1, keepdims=True) for index, mask in self._parked.items()}
        for index in sorted(self._parked, key=lambda each: is_barrier(self._meeting(each))):
            for other in self._parked.keys() - {index}:
                if are_one_barrier(self._meeting(index), self._meeting(other)):
                    continue
                if (stuck := narrowed(self._parked[index], present[other])) is not None:
                    raise self._stuck(index, other, stuck)
        self._runnable, self._parked = self._parked, {}
        self.threads.barriers = self.threads.barriers + 1
        self.after_barrier()

    def _stuck(self, index: int, other: int, mask: Array) -> Exception:
        meeting, rival, (row, thread) = self._meeting(index), self._meeting(other), first(mask)
        subject = self.threads.lanes(meeting.place).subject(row, thread)
        there = np.broadcast_to(self._parked[other], self.threads.batch.shape)[row]
        name = thread_name(self.threads.batch.geometry, int(there.argmax()))
        if is_barrier(meeting):
            if is_counted(meeting) or is_counted(rival):
                return Unavailable(f"{subject}: a barrier for part of a block is not emulated")
            deed = "waits at a divergent barrier"
        elif str(meeting) == str(rival) and not meeting.has("warp"):
            return Unavailable(f"{subject}: lanes that meet at two {meeting} cannot be emulated")
        else:
            members = int(at(members_of(meeting)(self.threads), row, thread))
            deed = f"waits for ever for the lanes of the mask {members:#010x}"
        return BrokenRule(RACE, f"{subject} {deed}: {name} waits at {rival.place}")


@lru_cache(maxsize=256)
def _union(*names: frozenset[str]) -> frozenset[str]:
    return frozenset[str]().union(*names)


def _add(masks: dict[int, Array], index: int, mask: Array) -> None:
    masks[index] = joined(masks[index], mask) if index in masks else mask


def _remove(masks: dict[int, Array], index: int, mask: Array) -> None:
    whole = masks.pop(index)
    if whole is not mask and (rest := narrowed(whole, ~mask)) is not None:
        masks[index] = rest
