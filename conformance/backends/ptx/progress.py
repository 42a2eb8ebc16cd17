"""`Progress`: tells a batch that hangs from one that is only slow.

Memory is finite, so one that hangs soon does nothing but repeat its accesses, or makes none.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from ropespec.conformance.backends.ptx.areas import Area, MemoryAccess

# In basic blocks. Most batches end within the first of these, and so pay nothing.
_UNWATCHED, _RECORDED_REPEATS = 2**7, 2**9


@dataclass
class Progress:
    clock: Callable[[], int]  # the basic blocks that have been run
    _seen: set[tuple[Area, str, str, int]] = field(default_factory=set)
    _last_new: int = 0

    def note(self, area: Area, access: MemoryAccess) -> bool:
        """Says whether to keep it for the search for races. A hang's would fill the memory."""
        if (now := self.clock()) < _UNWATCHED:
            return True
        key = area, access.lanes.place, access.kind, int(access.indices.sum())
        if key not in self._seen:
            self._seen.add(key)
            self._last_new = now
        return now - self._last_new < _RECORDED_REPEATS

    @property
    def stalled(self) -> bool:
        """Whether the second half of its time has brought no new access."""
        return 2 * self._last_new < self.clock()
