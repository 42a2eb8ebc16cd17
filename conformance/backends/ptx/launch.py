"""Runs one launch, and says what it did that it must not."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from math import prod

import numpy as np

from ropespec.conformance.backends.launch_sample import LaunchSample
from ropespec.conformance.backends.ptx import repeats
from ropespec.conformance.backends.ptx.areas import Area, Global, Private
from ropespec.conformance.backends.ptx.buffers import TensorView
from ropespec.conformance.backends.ptx.faults import BrokenRule, LaunchError
from ropespec.conformance.backends.ptx.flow import BasicBlock
from ropespec.conformance.backends.ptx.geometry import Geometry
from ropespec.conformance.backends.ptx.lanes import EVERY, WARP, Batch
from ropespec.conformance.backends.ptx.memory import LaunchMemory
from ropespec.conformance.backends.ptx.module import Entry, PtxModule
from ropespec.conformance.backends.ptx.progress import Progress
from ropespec.conformance.backends.ptx.races import Race, find_race
from ropespec.conformance.backends.ptx.scheduler import OutOfSteps, Scheduler
from ropespec.conformance.backends.ptx.syntax import Array
from ropespec.conformance.backends.ptx.threads import Threads
from ropespec.conformance.backends.ptx.wraps import watching_for_wraps
from ropespec.conformance.finding import Unavailable, Unsupported, Violation
from ropespec.spec.storage.memory import GRID, RACE

# Threads in a batch: enough to hide Python's share of an instruction, and few enough for the cache.
_BATCH_THREADS = 2**15
_STEPS = 2**16  # the basic blocks that a batch may run
_SAMPLED_STEPS = 2**11
# To show a race between blocks, the grid is run in this many parts, one after another.
_PARTS = 16


@dataclass(frozen=True)
class Instrument:
    """A proof runs a launch with a memory and steps of its own, which wrap the usual ones."""

    memory: Callable[..., LaunchMemory]
    code: Callable[[Entry], Sequence[BasicBlock]]


def execute(
    module: PtxModule,
    name: str,
    geometry: Geometry,
    parameters: Sequence[bytes],
    buffers: Sequence[TensorView],
    sample: LaunchSample | None = None,
    lockstep: bool = False,
    instrument: Instrument | None = None,
) -> list[Violation]:
    """Stops at the first fault. Raises for a launch that cannot finish, or cannot be judged.

    A sample runs some blocks for a while, and looks for no race.

    `lockstep` is for Triton's code, which has a warp's threads move together, and has threads load
    values that they never use. A race then counts only if another order changes the result.
    """
    entry = module.kernel(name)
    if refusal := geometry.violation() or geometry.shared_violation(entry.static_shared_bytes):
        return [refusal]
    if (threads := prod(geometry.block)) > entry.max_threads:
        bounds = f"the kernel's launch bounds allow {entry.max_threads:,}"
        return [Violation(GRID.id, f"a block has {threads:,} threads; {bounds}")]
    values = dict(zip(entry.parameters, parameters, strict=True))
    new_memory = instrument.memory if instrument else LaunchMemory
    memory = new_memory(module, values, buffers, geometry.shared_bytes, sample)
    code = watching_for_wraps(entry) if sample and not sample.close else entry.blocks
    launch = _Launch(
        entry, instrument.code(entry) if instrument else code, geometry, memory, lockstep
    )
    with np.errstate(all="ignore"):  # idle threads compute too
        try:
            if sample:
                return launch.sampled(sample)
            if instrument:
                return launch.checked()
            return repeats.run_once(entry, geometry, lockstep, memory, launch.checked)
        except BrokenRule as broken:
            return [broken.violation]


@dataclass
class _Launch:
    entry: Entry
    code: Sequence[BasicBlock]
    geometry: Geometry
    memory: LaunchMemory
    lockstep: bool
    _race: Race | None = None
    _progress: Progress = field(init=False)  # of the latest batch
    _before: dict[Global, Array] = field(default_factory=dict)  # of the areas that are written

    def sampled(self, sample: LaunchSample) -> list[Violation]:
        grid = self.geometry.grid
        blocks = np.array([i + grid[0] * (j + grid[1] * k) for i, j, k in sample.programs(grid)])
        try:
            if sample.close:
                self._run(blocks[batch] for batch in self._batches(0, len(blocks)))
            else:
                self._run([blocks], steps=_SAMPLED_STEPS)
        except OutOfSteps:
            sample.cut_short = True
        return []

    def checked(self) -> list[Violation]:
        if self.lockstep:
            self.memory.before_store = self._keep
        try:
            self._run(self._batches(0, prod(self.geometry.grid)))
        except (BrokenRule, LaunchError, OutOfSteps) as fault:
            self._search_shared()
            if not self._race:  # which would explain whatever else went wrong
                raise self._explained(fault) if isinstance(fault, OutOfSteps) else fault from None
        for area in self.memory.areas:
            self._race = self._race or find_race(area, self.lockstep)
        if not self._race or (self.lockstep and not self._shows(self._race)):
            return []
        opcodes = {instruction.opcode for instruction in self.entry.instructions}
        if opcodes & {"atom", "red"} and opcodes & {"membar", "fence"}:
            raise _waiting(self._race.message.partition(": ")[0])
        return [Violation(RACE.id, self._race.message)]

    def _batches(self, start: int, stop: int) -> Iterator[Array]:
        size = _BATCH_THREADS // prod(self.geometry.block)
        return (np.arange(at, min(at + size, stop)) for at in range(start, stop, size))

    def _run(
        self, batches: Iterable[Array], turns: Sequence[Array] = (EVERY,), steps: int | None = None
    ) -> None:
        for blocks in batches:
            self._run_batch(blocks, turns, steps or _STEPS * len(turns))
            self._search_shared()

    def _run_batch(self, blocks: Array, turns: Sequence[Array], steps: int) -> None:
        threads = Threads(Batch(self.geometry, blocks[:, None]), self.memory)
        scheduler = Scheduler(self.code, threads, steps, self._search_shared)
        self._progress = Progress(lambda: steps - scheduler.steps)
        self.memory.is_kept = self._progress.note
        scheduler.run(turns)

    def _search_shared(self) -> None:
        """Triton's compiler alone uses shared memory there, and is trusted with it."""
        for area in self.memory.areas:
            if area.accesses and isinstance(area, Private):
                if not (self._race or self.lockstep):
                    self._race = find_race(area, False)
                area.accesses.clear()

    def _explained(self, fault: OutOfSteps) -> Exception:
        if not self._progress.stalled:
            return Unsupported("too slow to emulate: its threads take too many steps at this size")
        if fault.polls:
            return _waiting(fault.subject)
        deed = "is still running long after its last new access: it seems to hang"
        return LaunchError(f"{fault.subject} {deed}")

    def _keep(self, area: Area) -> None:
        if isinstance(area, Global) and area not in self._before:
            if area.high > 2**30:
                raise Unsupported("too slow to emulate: its data is spread over gigabytes")
            self._before[area] = area.span.copy()

    def _shows(self, race: Race) -> bool:
        """Whether the result is another when warps, or blocks, take turns."""
        results = {area: area.span.copy() for area in self._before}
        for parts, turns in self._orders(race):
            for area, before in self._before.items():
                area.span[...] = before
            self._run((batch for part in parts for batch in self._batches(*part)), turns)
            for area, before in self._before.items():
                if not np.array_equal(area.span, results.get(area, before)):
                    return True
            for each in self.memory.areas:
                each.accesses.clear()
        return False

    def _orders(self, race: Race) -> Iterator[tuple[list[tuple[int, int]], list[Array]]]:
        count, warp = prod(self.geometry.grid), np.arange(prod(self.geometry.block))[None] // WARP
        warps = [warp == each for each in range(warp.max() + 1)]
        cuts = {count * part // _PARTS for part in range(_PARTS + 1)} | {max(race.blocks)}
        for direction in (1, -1):
            yield [(0, count)], warps[::direction]
            if race.blocks[0] != race.blocks[1]:
                yield list(pairwise(sorted(cuts)))[::direction], [EVERY]


def _waiting(subject: str) -> Unavailable:
    return Unavailable(
        f"{subject}: threads that wait for each other through flags or atomics cannot be emulated"
    )
