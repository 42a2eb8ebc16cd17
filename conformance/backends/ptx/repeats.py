"""Spares the work of a launch that repeats a recent one, as a case's second call mostly does.

The executor is deterministic: the same code, arguments and bytes of memory give the same bytes.
A launcher that remembers anything of the last call changes one of those, and so is run again.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from ropespec.conformance.backends.ptx.areas import Global
from ropespec.conformance.backends.ptx.geometry import Geometry
from ropespec.conformance.backends.ptx.memory import LaunchMemory
from ropespec.conformance.backends.ptx.module import Entry

_MOST_BYTES = 2**22  # of a launch that is remembered
_ALIGNMENT = 64  # what torch's allocator gives, and more than any access needs


@dataclass(frozen=True)
class Start:
    """All that a launch can depend on, apart from where its allocations happen to lie."""

    entry: Entry
    geometry: Geometry
    lockstep: bool
    parameters: tuple[object, ...]
    layouts: tuple[object, ...]
    contents: tuple[bytes, ...]


_recent: deque[tuple[Start, tuple[bytes, ...]]] = deque(maxlen=8)


def start_of(
    entry: Entry, geometry: Geometry, lockstep: bool, memory: LaunchMemory
) -> Start | None:
    """None for a launch that is too large."""
    parameters = tuple(map(memory.relative, entry.parameters))
    areas = _allocations(memory)
    if sum(area.high - area.low for area in areas) > _MOST_BYTES:
        return None
    layouts = tuple(map(_layout, areas))
    return Start(entry, geometry, lockstep, parameters, layouts, _contents(areas))


def repeat(start: Start, memory: LaunchMemory) -> bool:
    """Leaves memory as the same launch did before, if there was one."""
    contents = next((after for before, after in _recent if before == start), None)
    if contents is None:
        return False
    for area, before, after in zip(_allocations(memory), start.contents, contents, strict=True):
        if after != before:
            area.span[...] = np.frombuffer(after, np.uint8)
    return True


def remember(start: Start, memory: LaunchMemory) -> None:
    """Of a launch that broke no rule, and reached only the memory that its parameters point to."""
    areas = _allocations(memory)
    if not memory.follows_pointers:
        _recent.append((start, _contents(areas)))


def _allocations(memory: LaunchMemory) -> list[Global]:
    return [area for area in memory.areas if isinstance(area, Global)]


def _contents(areas: list[Global]) -> tuple[bytes, ...]:
    return tuple(area.span.tobytes() for area in areas)


def _layout(area: Global) -> object:
    first = area.origin + area.low
    views = {(b.address - first, b.itemsize, b.shape, b.strides) for b in area.buffers}
    return first % _ALIGNMENT, views
