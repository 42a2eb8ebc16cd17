"""The apply scope: the kernel is handed its table, and is judged against that very table."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ropespec.oracle.angles import Angles, per_pair
from ropespec.oracle.arguments import Inputs
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.data import small_integers
from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.scopes.base import ScopeRules
from ropespec.oracle.whole_table import Table, entries, whole_table
from ropespec.spec.call.scopes import APPLY
from ropespec.spec.call.signature import Signature
from ropespec.spec.rope import Rope

# A whole cache has a row for every position. We cap its entries, so wider heads reach less far.
_CACHE_ENTRIES = 2**18
_LARGE_CACHE_ENTRIES = 2**22 + 2**10


class ApplyRules(ScopeRules):
    scope = APPLY

    def switch_probes(self, rope: Rope) -> Sequence[Probe]:
        return ()

    def admits(self, probe: Probe, signature: Signature) -> bool:
        return probe.data != "integers" or not signature.takes("angles")

    def reach(self, rope: Rope, signature: Signature, probe: Probe) -> int | None:
        if not signature.whole_cache:
            return None
        entries = _LARGE_CACHE_ENTRIES if probe.large or probe.large_cache else _CACHE_ENTRIES
        return entries // (rope.rotary_dim // 2)

    def draw(self, case: Case) -> Inputs:
        inputs = super().draw(case)
        table = _table(case, inputs)
        if case.signature.full_table:  # a second channel turns back by the pair before's angle
            table += np.roll(table[0], 1, -1), -np.roll(table[1], 1, -1)
        return replace(inputs, table=table)

    def untested(self) -> Iterable[str]:
        return ["frequencies and angles (the kernel is handed its table)"]


def _table(case: Case, inputs: Inputs) -> Table:
    signature, rope, positions = case.signature, case.rope, inputs.positions["positions"]
    format, as_angles = signature.table_format(case.dtype), signature.takes("angles")
    if case.probe.data == "integers":
        rows = per_pair(rope, positions).shape[:-1]
        shape = (case.probe.reach,) if signature.whole_cache else rows
        return tuple(small_integers(f"{case.id}/table", (2, *shape, rope.rotary_dim // 2)))
    if signature.whole_cache:
        return whole_table(rope, case.probe.reach, format, as_angles)
    return entries(Angles.at(rope, positions), format, as_angles)
