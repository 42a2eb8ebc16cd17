"""Context parallelism: the data is one rank's share of each sequence."""

from collections.abc import Iterator
from dataclasses import dataclass

from ropespec.spec.call.parameters import RANKS
from ropespec.spec.call.stages.base import Declaration, Stage


@dataclass(frozen=True)
class ContextParallel(Stage):
    """Positions, tables and boundaries still describe whole sequences."""

    name = "context parallelism"
    parameters = RANKS

    def problems(self, call: Declaration) -> Iterator[str]:
        if self.among(RANKS) != RANKS:
            yield "cp_rank and cp_size come together"

    def words(self) -> Iterator[str]:
        yield "cp"
