"""`Served`: the calls that a kernel accepts, for choosing those that a proof covers."""

from dataclasses import dataclass
from itertools import product

from ropespec.conformance.harness.caller import Caller
from ropespec.conformance.harness.case import run_vector
from ropespec.conformance.kernel import Kernel
from ropespec.conformance.runner.declines import shown_limits
from ropespec.oracle.cases.limits import Limits
from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.suite.selection import cases_for, custom_case
from ropespec.oracle.vector import vector_of
from ropespec.spec.config import Model
from ropespec.spec.rope import Rope

Heads = tuple[int, int]  # of queries, and of keys

_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 40, 48, 64, 96)
_GROUPS = (1, 2, 4, 8)


@dataclass(frozen=True)
class Served:
    kernel: Kernel
    limits: Limits
    declines: bool = False  # so that head counts must be found by trying them

    @staticmethod
    def as_declared(kernel: Kernel) -> "Served":
        return Served(kernel, kernel.capabilities.limits(kernel.signature))

    @staticmethod
    def as_shown(kernel: Kernel, model: Model | None) -> "Served":
        """Small real calls find the limits, just as they do for `check`."""
        planned = cases_for(kernel.signature, kernel.capabilities, model)
        return Served(kernel, shown_limits(kernel, model, planned), declines=True)

    def sizes(self, batch: int, tokens: int, rows: int) -> dict[str, int]:
        """The nearest that the limits allow. A cache has room for a sequence."""
        batch, tokens = self.limits.largest_call(batch, tokens)
        rows = max(rows, tokens)
        return {"B": batch, "S": tokens, "P": min(rows, self.limits.max_position or rows)}

    def heads(self, rope: Rope, wanted: Heads) -> list[Heads]:
        """In place of counts that are declined: the nearest, and two that may not fill a block."""
        if not self.declines or self._accepts(rope, wanted):
            return [wanted]
        groups = _GROUPS if self.kernel.signature.takes("k") else (1,)
        counts = [(n, n // group) for n, group in product(_COUNTS, groups) if n % group == 0]
        accepted = [heads for heads in counts if self._accepts(rope, heads)]

        def distance(heads: Heads) -> list[int]:
            return [abs(count - other) for count, other in zip(heads, wanted, strict=True)]

        def regularity(heads: Heads) -> list[bool]:
            return [*(count.bit_count() == 1 for count in heads), heads[0] == heads[1]]

        return [min(accepted, key=key) for key in (distance, sum, regularity) if accepted]

    def _accepts(self, rope: Rope, heads: Heads) -> bool:
        kernel, tokens = self.kernel, self.sizes(1, 1, 1)["S"]
        probe = Probe("", "", 1, tokens, *heads, "prefill", tokens)
        case = custom_case(kernel.signature, rope, probe, kernel.capabilities.dtypes[0])
        return not case or run_vector(Caller(kernel), vector_of(case)).status != "unsupported"
