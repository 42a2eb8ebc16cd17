"""What a worker tells its parent before a case has its finding.

This module imports nothing heavy, since the worker's parent needs it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ropespec.conformance.finding import Violation


class Unfinished:
    """An answer that leaves work to the process that asked. A worker goes on meanwhile."""


@dataclass(frozen=True)
class Interim:
    """A fault that is told at once, before work that only refines it and that may never end.

    It is the case's finding if the process is lost before the case is over.
    """

    violation: Violation


# A worker adds one, which tells its parent.
listeners: list[Callable[[Interim], None]] = []


def announce(violation: Violation) -> None:
    for listener in listeners:
        listener(Interim(violation))
