"""The rotate scope: the kernel goes from parameters and positions to rotated data."""

from ropespec.oracle.cases.conditions import Mode
from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.scopes.base import ScopeRules
from ropespec.spec.call.scopes import ROTATE
from ropespec.spec.call.signature import Signature


class RotateRules(ScopeRules):
    scope = ROTATE
    modes = (Mode.TF32,)

    def admits(self, probe: Probe, signature: Signature) -> bool:
        return probe.data != "integers"  # which needs a table of integers
