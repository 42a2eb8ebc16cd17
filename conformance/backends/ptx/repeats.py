"""Spares the work of a launch that repeats a recent one, as a case's second call mostly does.

The executor is deterministic: the same code, arguments and bytes of memory give the same bytes.
A launcher that remembers anything of the last call changes one of those, and so is run again.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ropespec.conformance.backends.ptx.areas import Global
from ropespec.conformance.backends.ptx.geometry import Geometry
from ropespec.conformance.backends.ptx.memory import LaunchMemory
from ropespec.conformance.backends.ptx.module import Entry
from ropespec.conformance.finding import Violation

_MOST_BYTES = 2**22  # of a launch that is remembered
_ALIGNMENT = 64  # what torch's allocator gives, and more than any access needs


@dataclass(frozen=True)
class Start:
    """All that a launch can depend on, apart from the bytes in its allocations."""

    entry: Entry
    geometry: Geometry
    lockstep: bool
    parameters: tuple[object, ...]
    layouts: tuple[object, ...]


@dataclass(frozen=True)
class _Remembered:
    start: Start
    before: list[bytes]  # of each allocation
    after: dict[int, bytes]  # of those that it wrote


_recent: deque[_Remembered] = deque(maxlen=8)


def run_once(
    entry: Entry,
    geometry: Geometry,
    lockstep: bool,
    memory: LaunchMemory,
    run: Callable[[], list[Violation]],
) -> list[Violation]:
    """Leaves memory as the same launch did before, if there was one. Otherwise it runs."""
    parameters = tuple(map(memory.relative, entry.parameters))
    areas = [area for area in memory.areas if isinstance(area, Global)]
    if sum(area.high - area.low for area in areas) > _MOST_BYTES:
        return run()
    start = Start(entry, geometry, lockstep, parameters, tuple(map(_layout, areas)))
    for earlier in _recent:
        if earlier.start == start and all(map(_holds, areas, earlier.before)):
            for number, content in earlier.after.items():
                areas[number].span[...] = np.frombuffer(content, np.uint8)
            return []
    before = [area.span.tobytes() for area in areas]
    violations = run()
    if not (violations or memory.follows_pointers):
        after = {n: area.span.tobytes() for n, area in enumerate(areas) if area in memory.written}
        _recent.append(_Remembered(start, before, after))
    return violations


def _holds(area: Global, content: bytes) -> bool:
    """Of the same size. This compares them where they are, and `==` would need a copy."""
    return content.startswith(area.span.data)


def _layout(area: Global) -> object:
    first = area.origin + area.low
    views = {(b.address - first, b.itemsize, b.shape, b.strides) for b in area.buffers}
    return first % _ALIGNMENT, views
