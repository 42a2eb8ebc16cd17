"""The shift scope: the kernel moves a cached key from its old position to a new one."""

from collections.abc import Sequence
from dataclasses import replace

from ropespec.oracle.cases.conditions import Mode
from ropespec.oracle.cases.probes import SMALL, Depth, Probe
from ropespec.oracle.scopes.base import ScopeRules
from ropespec.spec.call.scopes import SHIFT
from ropespec.spec.call.signature import Signature
from ropespec.spec.rope import Rope

# The moves that engines make. Others hide a shortcut that looks at only some of them.
_MOVES = tuple(
    replace(SMALL, name=f"moves-{moves}", purpose=purpose, moves=moves, one_dtype=True)
    for moves, purpose in (
        ("uniform", "a fast path for one move that all tokens share"),
        ("tail", "the first token's move taken for all, as when a context is shifted"),
        ("rolled", "moves that add up to nothing taken for no move"),
    )
)


class ShiftRules(ScopeRules):
    scope = SHIFT
    modes = (Mode.TF32,)

    def probes(self, depth: Depth) -> Sequence[Probe]:
        return (*super().probes(depth), *(_MOVES if depth == "full" else ()))

    def reach(self, rope: Rope, signature: Signature, probe: Probe) -> int | None:
        """Once the frequencies change, no rotation makes a cached key valid."""
        return rope.scaling.switch_length(rope)

    def switch_probes(self, rope: Rope) -> Sequence[Probe]:
        return ()
