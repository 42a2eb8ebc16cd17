"""The rotate scope: the kernel goes from parameters and positions to rotated data."""

from ropespec.oracle.cases.conditions import Mode
from ropespec.oracle.scopes.base import ScopeRules
from ropespec.spec.call.scopes import ROTATE


class RotateRules(ScopeRules):
    scope = ROTATE
    modes = (Mode.TF32,)
