"""`LaunchSample`: how much of the launches on vast memory is run, and what that showed."""

import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from ropespec.conformance.finding import Violation

# A smaller tensor is a workspace or a table, and not the call's data.
_DATA_BYTES = 2**20
# What a close sample runs whole: enough for a call of a few tokens.
_CLOSE_PROGRAMS, _CLOSE_STEPS, _CLOSE_BYTES = 2**13, 2**9, 2**20


@dataclass
class LaunchSample:
    """Of one call. A launch is only sampled if it is handed an address that `covers` accepts."""

    covers: Callable[[int], bool] = lambda address: False
    # Copies to an address, from one, so many bytes, if it can do that cheaply.
    copy: Callable[[int, int, int], bool] = lambda to, source, size: False
    close: bool = False  # it leaves out only what is too large to run
    # The addresses of the tensors that were written somewhere past their middle. A count that has
    # wrapped is less than half of the true one, or negative.
    reached: set[int] = field(default_factory=set)
    cut_short: bool = False  # it ran out of steps, or a close one left something out
    empty_grid: bool = False

    @property
    def most_conditions(self) -> int:
        """That Triton's programs may test, since a `while` loop cannot be cut short."""
        return 2**13 if self.close else 1000

    def programs(self, grid: Sequence[int]) -> list[tuple[int, ...]]:
        """Unless it is all of them, those at the ends and the middle of each axis."""
        if self._takes_whole(math.prod(grid), _CLOSE_PROGRAMS):
            return list(itertools.product(*map(range, grid)))
        return list(itertools.product(*(sorted({0, n // 2, max(n - 2, 0), n - 1}) for n in grid)))

    def steps(self, loop: Sequence[int]) -> Sequence[int]:
        whole = self._takes_whole(len(loop), _CLOSE_STEPS)
        return loop if whole else sorted({*loop[:2], *loop[-2:]})

    def skips_copy(self, size: int, *addresses: int) -> bool:
        return any(map(self.covers, addresses)) and not self._takes_whole(size, _CLOSE_BYTES)

    def note_store(self, address: int, size: int, offset: int) -> None:
        """At this offset into a tensor."""
        if size >= _DATA_BYTES and 2 * offset >= size:
            self.reached.add(address)

    def _takes_whole(self, count: int, most: int) -> bool:
        self.cut_short |= self.close and count > most
        return self.close and count <= most


# Has a backend run launches under a sample, and gives the list that their violations are put in.
Sampling = Callable[[LaunchSample], AbstractContextManager[list[Violation]]]
