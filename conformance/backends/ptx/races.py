"""Finds two accesses to one place, at least one of them a write, that nothing orders.

That goes by the barriers that each thread had passed, so it needs no unlucky schedule.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ropespec.conformance.backends.ptx.areas import Area, MemoryAccess, Private
from ropespec.conformance.backends.ptx.buffers import zeros
from ropespec.conformance.backends.ptx.lanes import WARP, thread_name
from ropespec.conformance.backends.ptx.suspects import parts_of_a_warp, suspects
from ropespec.conformance.backends.ptx.syntax import Array

_PLACES_AT_ONCE = 2**18  # whose events are held in memory and sorted

_KINDS = {"reads": 0, "writes": 1, "updates": 2}
_READS, _WRITES, _UPDATES = _KINDS.values()
_EVENT = np.dtype(
    [(name, np.int64) for name in ("place", "block", "value")]
    + [(name, np.int32) for name in ("access", "kind", "thread", "warp", "barriers", "meetings")]
    + [(name, np.int16) for name in ("tile", "part")]
)
# Two events are unordered if they agree in the first fields, and differ in the last.
_UNORDERED = (
    (("place",), "block"),
    (("place", "block", "barriers"), "warp"),
)
_IN_A_TILE = ("place", "block", "barriers", "tile", "meetings")


@dataclass(frozen=True)
class Race:
    message: str
    blocks: tuple[int, int]
    in_shared_memory: bool


def find_race(area: Area, lockstep: bool) -> Race | None:
    """Among the accesses since the last search. In lockstep, a warp's own accesses are ordered."""
    accesses, area.accesses = area.accesses, []
    if all(access.kind == "reads" for access in accesses):
        return None
    if _are_plainly_apart(accesses):
        return None
    size = min(access.width for access in accesses)
    places = np.unique(suspects(area, accesses, size, lockstep))
    turns = -(-len(places) // _PLACES_AT_ONCE)
    for turn in range(turns):
        marks = zeros(len(area.content(accesses[0].lanes.batch)) // size, np.uint8)
        marks[places[turn::turns]] = 1
        if race := _race_at(area, accesses, marks, size, lockstep):
            return race
    return None


def _race_at(
    area: Area, accesses: Sequence[MemoryAccess], marks: Array, size: int, lockstep: bool
) -> Race | None:
    grain = min(8, size)
    for level, (tile, part) in enumerate([(WARP, 1)] if lockstep else parts_of_a_warp(accesses)):
        events = np.concatenate(list(_events(accesses, marks, size, grain, level)))
        events["tile"], events["part"] = events["thread"] // tile, events["thread"] // part
        for same, different in [
            *_UNORDERED * (not level),
            *[(_IN_A_TILE, "part")] * (not lockstep),
        ]:
            if pair := _conflict(events, same, different):
                return _described(area, accesses, grain, *pair)
    return None


def _are_plainly_apart(accesses: Sequence[MemoryAccess]) -> bool:
    """Whether each block keeps to a range of its own, and each thread to its own words in it.

    Where a batch's blocks differ only in where they start, one block stands for them all.
    """
    batches: dict[int, list[tuple[MemoryAccess, Array, Array]]] = defaultdict(list)
    for access in accesses:
        if not access.parts or access.width != accesses[0].width:
            return False
        batches[id(access.lanes.batch)].append((access, *access.parts))
    starts, ends = [], []
    for group in batches.values():
        one, column, _ = group[0]
        if len(column) != one.lanes.batch.shape[0] or any(c is not column for _, c, _ in group):
            return False
        owners = [each.lanes.compact(each.lanes.batch.threads) for each, _, _ in group]
        rows = [row + each.base for each, _, row in group]
        owner, words = np.concatenate(owners, None), np.concatenate(rows, None)
        if len(owner) != len(words):  # several threads go to one word
            return False
        order = words.argsort()
        owner, words = owner[order], words[order]
        if np.count_nonzero((words[1:] == words[:-1]) & (owner[1:] != owner[:-1])):
            return False
        starts.append(column + words[0])
        ends.append(column + words[-1])
    start, end = (np.sort(np.concatenate(each, None)) for each in (starts, ends))
    return not np.count_nonzero(start[1:] <= end[:-1])


def _events(
    accesses: Sequence[MemoryAccess], marks: Array, size: int, grain: int, level: int
) -> Iterator[Array]:
    """One for each grain of a marked cell that a thread uses."""
    for number, access in enumerate(accesses):
        lanes, shape = access.lanes, (*access.lanes.batch.shape, access.width // grain)
        places = lanes.spread(access.cells_from_base(grain)) + access.base * shape[-1]
        chosen = (marks.take(places // (size // grain)) != 0) & lanes.mask[..., None]
        where = np.nonzero(np.broadcast_to(chosen, shape))
        events = np.zeros(len(where[0]), _EVENT)
        events["access"], events["kind"] = number, _KINDS[access.kind]
        events["thread"], events["warp"] = where[1], where[1] // WARP
        fields = {
            "place": places,
            "block": lanes.batch.blocks[..., None],
            "barriers": lanes.barriers[..., None],
            "meetings": lanes.warp_meetings.take([level], -1, mode="clip"),
        }
        if access.stored is not None:
            fields["value"] = np.ascontiguousarray(lanes.spread(access.stored)).view(f"i{grain}")
        for name, values in fields.items():
            events[name] = np.broadcast_to(values, shape)[where]
        yield events


def _conflict(events: Array, same: Sequence[str], different: str) -> tuple[Array, Array] | None:
    """Two events that are unordered in this way, the earlier first."""
    events = events[np.lexsort([events[name] for name in reversed(same)])]
    begins = np.any([np.diff(events[name], prepend=-1) != 0 for name in same], 0)
    starts = np.flatnonzero(begins)

    def extremes(field: str, among: Array) -> tuple[Array, Array]:
        limits = np.iinfo(events[field].dtype)
        return (
            np.minimum.reduceat(np.where(among, events[field], limits.max), starts),
            np.maximum.reduceat(np.where(among, events[field], limits.min), starts),
        )

    kinds = events["kind"]
    low, high = zip(*(extremes(different, kinds == kind) for kind in _KINDS.values()), strict=True)
    least, most = extremes("value", kinds == _WRITES)
    clashes = {(_WRITES, _WRITES): (low[_WRITES] < high[_WRITES]) & (least < most)}
    for one, other in ((_WRITES, _READS), (_UPDATES, _READS), (_WRITES, _UPDATES)):
        clashes[one, other] = (low[one] < high[other]) | (low[other] < high[one])
    for (one, other), clash in clashes.items():
        if clash.any():
            group = events[np.cumsum(begins) - 1 == clash.argmax()]
            for event in group[group["kind"] == one]:
                rivals = group[(group["kind"] == other) & (group[different] != event[different])]
                rivals = rivals[rivals["value"] != event["value"]] if one == other else rivals
                if len(rivals):
                    return (event, rivals[0])[
                        :: 1 if event["access"] <= rivals[0]["access"] else -1
                    ]
    return None


def _described(
    area: Area, accesses: Sequence[MemoryAccess], grain: int, earlier: Array, later: Array
) -> Race:
    one, other = accesses[int(later["access"])], accesses[int(earlier["access"])]
    geometry, blocks = one.lanes.batch.geometry, (int(later["block"]), int(earlier["block"]))
    offset = int(later["place"]) * grain
    offset = offset % area.pitch if isinstance(area, Private) else offset
    if blocks[0] == blocks[1]:
        rival, cause = thread_name(geometry, int(earlier["thread"])), "with no barrier between them"
    else:
        rival = thread_name(geometry, int(earlier["thread"]), blocks[1])
        cause = "and blocks run in any order"
    message = (
        f"{one.lanes.place}: {thread_name(geometry, int(later['thread']), blocks[0])} {one.kind} "
        f"{area.location(offset)} in a race: {rival} {other.kind} it ({other.lanes.place}), {cause}"
    )
    return Race(message, blocks, isinstance(area, Private))
