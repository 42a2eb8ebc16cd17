"""One module for each scope: its probes, its limits, its inputs and its results."""

from ropespec.oracle.scopes.apply import ApplyRules
from ropespec.oracle.scopes.attention import AttentionRules
from ropespec.oracle.scopes.base import ScopeRules
from ropespec.oracle.scopes.permute import PermuteRules
from ropespec.oracle.scopes.rotate import RotateRules
from ropespec.oracle.scopes.shift import ShiftRules
from ropespec.oracle.scopes.table import TableRules
from ropespec.spec.call.signature import Signature

_KINDS = ApplyRules, RotateRules, TableRules, ShiftRules, AttentionRules, PermuteRules
RULES = {kind.scope: kind() for kind in _KINDS}


def rules_for(signature: Signature) -> ScopeRules:
    return RULES[signature.scope]
