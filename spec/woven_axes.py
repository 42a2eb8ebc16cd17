"""Two axes that take turns pair by pair, as in Kimi's vision tower."""

from dataclasses import dataclass
from typing import Any

from sympy import Mod, floor

from ropespec.spec.axes import AlternatingAxes, axis
from ropespec.spec.clause import Clause
from ropespec.spec.rotation import e, i, r

WOVEN = Clause(
    "axes.woven",
    "As in Kimi's vision tower: even pairs take the second axis (the column), and odd pairs the "
    "first. Each axis has a whole ladder of its own.",
    {axis: 1 - Mod(i, 2), e: 4 * floor(i / 2) / r},
)


@dataclass(frozen=True)
class WovenAxes(AlternatingAxes):
    """Two axes that take alternate pairs. Each two neighbouring pairs share a frequency."""

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return (WOVEN,)

    def to_config(self) -> dict[str, Any]:
        return {"axes_woven": True}
