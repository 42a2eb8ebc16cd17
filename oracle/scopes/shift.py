"""The shift scope: the kernel moves a cached key from its old position to a new one."""

from collections.abc import Sequence

from ropespec.oracle.cases.conditions import Mode
from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.scopes.base import ScopeRules
from ropespec.spec.call.scopes import SHIFT
from ropespec.spec.call.signature import Signature
from ropespec.spec.rope import Rope


class ShiftRules(ScopeRules):
    scope = SHIFT
    modes = (Mode.TF32,)

    def reach(self, rope: Rope, signature: Signature, probe: Probe) -> int | None:
        """Once the frequencies change, no rotation makes a cached key valid."""
        return rope.scaling.switch_length(rope)

    def switch_probes(self, rope: Rope) -> Sequence[Probe]:
        return ()
