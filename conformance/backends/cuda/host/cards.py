"""The cards that a launcher is told of. It may choose its kernel and its grid by them."""

from dataclasses import dataclass, replace

from ropespec.conformance.backends.base import Trace
from ropespec.conformance.backends.stand_ins import H100, CudaProperties
from ropespec.oracle.cases.case import Case

# A few tokens fill it, so small cases take the paths and the grid-stride loops of large inputs.
SMALL = replace(H100, multi_processor_count=4, max_blocks_per_multi_processor=2)


@dataclass
class Rota:
    """A case is called twice: on the small card, and then on an H100.

    In that order, since a launcher may keep its first answer. The suite's sizes lie on both sides
    of what fills the small card, and nearly all on one side of what fills an H100.
    """

    _case: Case | None = None
    _card: CudaProperties = H100

    def card_for(self, trace: Trace) -> CudaProperties:
        """Is asked once in each call."""
        again = trace.case is self._case and self._card is SMALL
        self._case = trace.case
        self._card = H100 if again or trace.case.called_once else SMALL
        return self._card
