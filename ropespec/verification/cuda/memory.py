"""`ShadowMemory`: a launch's memory, and beside it what each byte is for all inputs."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from ropespec.conformance.backends.ptx.areas import Area, Global, MemoryAccess, Private
from ropespec.conformance.backends.ptx.instructions.warps import is_barrier
from ropespec.conformance.backends.ptx.lanes import WARP, ActiveThreads, Batch
from ropespec.conformance.backends.ptx.memory import LaunchMemory
from ropespec.conformance.backends.ptx.module import Entry
from ropespec.conformance.backends.ptx.syntax import Array, Variable, leaves
from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.cuda.device import DeviceMemory, DeviceStorage
from ropespec.proofs.kernels.cuda.footprints import GroupAccess
from ropespec.proofs.kernels.cuda.words import (
    FLOAT_SIZES,
    UNWRITTEN,
    Byte,
    Content,
    Lost,
    SlotTable,
    Word,
)
from ropespec.proofs.kernels.polynomial import Poly, poly, unknown

Place = tuple[Area, int]  # and the index of a byte in its content

_ROW = re.compile(r"\[(\d+), ")
_CONSTANTS = Lost("what a position looks up in a table that is not an argument")


def numbers_of(batch: Batch, mask: Any) -> list[int]:
    """The threads of a mask, each by its number in the batch."""
    numbers: list[int] = np.flatnonzero(np.broadcast_to(mask, batch.shape)).tolist()
    return numbers


def _starts(access: MemoryAccess) -> tuple[Array, Array]:
    """Its threads, and the index of each one's first byte."""
    lanes = access.lanes
    threads = np.flatnonzero(np.broadcast_to(lanes.mask, lanes.batch.shape))
    indices = np.broadcast_to(lanes.spread(access.indices), lanes.batch.shape)
    return threads, indices.ravel()[threads] * access.width


@lru_cache(maxsize=64)
def _group_size(entry: Entry) -> int:
    """The most threads that can meet, but through global memory."""
    parts = (part for each in entry.instructions for part in leaves(each.operands))
    shares = any(isinstance(part, Variable) and part.space == "shared" for part in parts)
    if shares or any(map(is_barrier, entry.instructions)):
        return entry.max_threads
    return WARP if any(block.meeting for block in entry.blocks) else 1


class ShadowMemory(LaunchMemory):
    def __init__(self, device: DeviceMemory, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.device = device
        self.batch: Batch | None = None
        self.registers: dict[str, dict[int, Word]] = {}  # by thread, for those that are not plain
        self.pending: list[tuple[Area, MemoryAccess]] = []  # what the shadow has yet to follow
        self._contents: dict[Area, tuple[list[Byte] | None, int]] = {}
        # Of each byte that this launch has written, how often it has since been changed.
        self._changes: dict[Area, dict[int, int]] = {}
        self._global_accesses: dict[Area, list[MemoryAccess]] = {}
        self._steered = Counter[Area]()  # the threads' stores whose address comes of a slot

    def begin(self, batch: Batch) -> None:
        self.batch, self.registers = batch, {}
        for area in self.areas:
            if isinstance(area, Private):
                self._contents.pop(area, None)
                self._changes.pop(area, None)

    def _record(self, area: Area, access: MemoryAccess) -> None:
        self.pending.append((area, access))

    def followed(self, words: Mapping[int, Word] | None = None) -> dict[int, Place]:
        """Where each thread went in the accesses since the last time. A store has its `words`."""
        places: dict[int, Place] = {}
        pending, self.pending = self.pending, []
        for area, access in pending:
            lanes, (threads, starts) = access.lanes, (each.tolist() for each in _starts(access))
            places.update((thread, (area, at)) for thread, at in zip(threads, starts, strict=True))
            if words is None:
                self._keep(area, access)
            else:
                stored = [words[thread] for thread in threads]
                self._keep(area, replace(access, stored=self._store(area, lanes, starts, stored)))
        return places

    def reached(self) -> list[tuple[Area, list[int]]]:
        """As `followed`, but only which threads read from which area."""
        pending, self.pending = self.pending, []
        for area, access in pending:
            self._keep(area, access)
        return [(area, numbers_of(each.lanes.batch, each.lanes.mask)) for area, each in pending]

    def _keep(self, area: Area, access: MemoryAccess) -> None:
        if isinstance(area, Global) or (isinstance(area, Private) and not area.per_thread):
            area.accesses.append(access)
        if isinstance(area, Global):
            self._global_accesses.setdefault(area, []).append(access)

    def _storage(self, area: Area) -> DeviceStorage | None:
        return self.device.at(area.origin + area.low) if isinstance(area, Global) else None

    def _content(self, area: Area) -> tuple[list[Byte] | None, int]:
        """None if it is all plain. The number is where that list starts in the area's content."""
        if area not in self._contents:
            assert self.batch
            self._contents[area] = None, 0
            if isinstance(area, Private):
                self._contents[area] = [UNWRITTEN] * len(area.content(self.batch)), 0
            elif isinstance(area, Global) and (own := self._storage(area)):
                self._contents[area] = own.content, own.address - area.origin
        return self._contents[area]

    def word_at(self, place: Place, size: int) -> Word | None:
        content, start = self._content(place[0])
        return (
            None if content is None else tuple(content[place[1] - start : place[1] - start + size])
        )

    def was_written(self, place: Place, size: int) -> bool:
        """By this launch."""
        written = self._changes.get(place[0])
        return bool(written and not written.keys().isdisjoint(range(place[1], place[1] + size)))

    def _store(
        self, area: Area, lanes: ActiveThreads, starts: Sequence[int], words: Sequence[Word]
    ) -> Any:
        """Gives bytes that are alike only where what is stored is, for the search for races.

        Threads may store the same value in one place, but on zeros all values look the same.
        """
        content, origin = self._content(area)
        if content is None:
            raise NotUnderstood(
                f"the kernel writes to {area.location(starts[0])}, which is neither an argument "
                f"nor made by torch for this call's floats ({lanes.place})"
            )
        own = self._storage(area)
        changes, size = self._changes.setdefault(area, {}), len(words[0])
        versions = np.zeros((*lanes.batch.shape, size), np.uint8)
        rows = versions.reshape(-1, size)
        for thread, at, word in zip(
            numbers_of(lanes.batch, lanes.mask), starts, words, strict=True
        ):
            for index, byte in enumerate(word, at):
                if index not in changes:
                    changes[index] = 0
                    continue
                changes[index] += _sense(byte) != _sense(content[index - origin])
                if changes[index] > 0xFF:
                    raise NotUnderstood(f"one place is changed too often to follow ({lanes.place})")
                rows[thread, index - at] = changes[index]
            if own:
                own.write(at - origin, word, lanes.place)
            else:
                content[at : at + size] = word
        return np.stack([lanes.compact(versions[..., n]) for n in range(size)], -1)

    def steer(self, places: Sequence[Place], size: int, tokens: Array, shifts: Array) -> None:
        """Notes some threads' stores. `shifts` says how far each mapping moves each of them."""
        for area in {area for area, _ in places}:
            if not (own := self._storage(area)):
                raise NotUnderstood("a slot says where to write in something that is not a cache")
            chosen = [number for number, place in enumerate(places) if place[0] is area]
            starts = np.array([places[number][1] for number in chosen]) - self._content(area)[1]
            itemsize, moved = own.dtype.itemsize, shifts[:, chosen]
            if (misaligned := moved % max(size, itemsize) != 0).any():
                self.device.mappings.note(misaligned)
                raise NotUnderstood("a store is misaligned for some slot")
            for part in range(0, size, itemsize):
                cells = (starts + moved + part) // itemsize
                self.device.mappings.steer(own.memory, tokens[chosen], cells)
            self._steered[area] += len(chosen)
            self.device.footprint.steered.add(own.number)

    def footprint(self, entry: Entry, launch: int) -> Iterator[GroupAccess]:
        """Once the launch is over. A cache must have had no access but those that slots steer."""
        size = _group_size(entry)
        for area, accesses in self._global_accesses.items():
            if not (own := self._storage(area)):
                continue
            count, itemsize, origin = 0, own.dtype.itemsize, self._content(area)[1]
            for access in accesses:
                batch, (threads, starts) = access.lanes.batch, _starts(access)
                rows, thread = np.divmod(threads, batch.shape[1])
                groups = batch.blocks[rows, 0] * batch.shape[1] + thread // size
                parts = np.arange(0, access.width, itemsize)
                elements = ((starts - origin)[:, None] + parts).ravel() // itemsize
                writes, count = access.kind != "reads", count + len(threads)
                yield GroupAccess(launch, own.number, writes, groups.repeat(len(parts)), elements)
            if count != self._steered[area]:
                self.device.mappings.require_unsteered(own.memory)

    def looked_up(self, place: Place, size: int, step: int) -> Callable[[str], Word]:
        """What is read at a place that moves on by `step` bytes with a position, given its name."""
        (area, first), count = place, self.device.positions.largest + 1
        rows = [self.word_at((area, first + step * row), size) for row in range(count)]
        columns = zip(*(row or (_CONSTANTS,) * size for row in rows), strict=True)
        parts = list(map(_through_rows, columns))
        elements = {rows: _formula(rows) for rows in {p[0] for p in parts if isinstance(p, tuple)}}

        @cache
        def word(position: str) -> Word:
            found = {rows: formula(position) for rows, formula in elements.items()}
            return tuple(p if isinstance(p, Lost) else found[p[0]].word[p[1]] for p in parts)

        return word


def _through_rows(column: Sequence[Byte]) -> tuple[tuple[Content, ...], int] | Lost:
    """One byte of every row, as each row's real number and which of its bytes that is."""
    parts = [byte for byte in column if isinstance(byte, tuple)]
    forms = {(content.kind, number) for content, number in parts}
    if len(parts) < len(column) or len(forms) > 1 or parts[0][0].kind not in FLOAT_SIZES:
        return UNWRITTEN if UNWRITTEN in column else _CONSTANTS
    return tuple(content for content, _ in parts), parts[0][1]


def _sense(byte: Byte) -> object:
    if isinstance(byte, tuple) and isinstance(byte[0], SlotTable):
        return byte[0].token, byte[0].table[:, byte[1]].tobytes()
    if isinstance(byte, tuple):
        return byte[0].term, byte[0].kind, byte[1]
    return object() if isinstance(byte, Lost) else byte  # which is like no other


def _formula(rows: Sequence[Content]) -> Callable[[str], Content]:
    terms, kind, size = tuple(row.term for row in rows), rows[0].kind, len(rows[0].word)
    if _are_consecutive(terms):
        return lambda position: Content(_moved(terms[0], unknown(position)), kind, size)
    # A function of the position, for which the specification has no name.
    listed = ", ".join(map(str, terms))
    return lambda position: Content(unknown(f"({listed})[{position}]"), kind, size)


@lru_cache(maxsize=2**12)
def _are_consecutive(rows: tuple[Poly, ...]) -> bool:
    return all(_moved(rows[0], poly(number)) == row for number, row in enumerate(rows))


@lru_cache(maxsize=2**16)
def _moved(term: Poly, rows: Poly) -> Poly:
    """The same formula, in the entries that are so many rows further on."""

    def renamed(name: str) -> Poly:
        return unknown(_ROW.sub(lambda row: f"[{rows + int(row[1])}, ", name))

    return term.replace(renamed)
