"""Positions with several axes: each pair takes its position from one of them."""

from dataclasses import dataclass
from typing import Any

from sympy import And, Eq, Mod, Piecewise

from ropespec.spec.clause import Clause, Values
from ropespec.spec.notation import either, integer
from ropespec.spec.rotation import e, i, r
from ropespec.spec.validation import MAX_WIDTH, InputError, flag, listed, settle, whole

axis = integer("axis", "the axis whose position the pair takes")
n_0 = integer("n_0", "the number of pairs on the first axis")
n_1 = integer("n_1", "the number of pairs on the second axis")
n_2 = integer("n_2", "the number of pairs on the third axis, or 0")

BLOCKED = Clause(
    "axes.blocked",
    "M-RoPE as in Qwen2-VL: one ladder is cut into a block of pairs for each axis.",
    {axis: Piecewise((0, i < n_0), (1, i < n_0 + n_1), (2, True))},
)

INTERLEAVED = Clause(
    "axes.interleaved",
    "M-RoPE as in Qwen3-VL: the axes take turns along one ladder, and the first keeps the rest.",
    {
        axis: Piecewise(
            (1, And(Eq(Mod(i, 3), 1), i < 3 * n_1)),
            (2, And(Eq(Mod(i, 3), 2), i < 3 * n_2)),
            (0, True),
        )
    },
)

AXIAL = Clause(
    "axes.axial",
    "Each block of pairs has a whole ladder of its own, as in FLUX and Qwen's vision towers.",
    {
        e: Piecewise(
            (i / n_0, Eq(axis, 0)),
            ((i - n_0) / n_1, Eq(axis, 1)),
            ((i - n_0 - n_1) / n_2, True),
        )
    },
)

ALTERNATING = Clause(
    "axes.alternating",
    "As in Pixtral: the first block takes the even rungs of one ladder, and the second the odd.",
    {e: 2 * either(Eq(axis, 0), 2 * i, 2 * (i - n_0) + 1) / r},
)


class Axes:
    """How the pairs are shared among the axes."""

    @property
    def clauses(self) -> tuple[Clause, ...]:
        raise NotImplementedError

    def pairs(self, rotary_dim: int) -> tuple[int, ...]:
        """The number of pairs on each axis. Raises if they do not fill the width."""
        raise NotImplementedError

    def to_config(self) -> dict[str, Any]:
        """The keys that state these axes in a rope block."""
        raise NotImplementedError

    def values(self, rotary_dim: int) -> Values:
        return dict(zip((n_0, n_1, n_2), (*self.pairs(rotary_dim), 0), strict=False))


@dataclass(frozen=True)
class MRope(Axes):
    """One ladder shared by two or three axes. `sections` counts pairs."""

    sections: tuple[int, ...]
    interleaved: bool = False

    def __post_init__(self) -> None:
        settle(self, sections=_per_axis("mrope_section", self.sections))
        flag("mrope_interleaved", self.interleaved)
        if self.interleaved and len(self.sections) != 3:
            raise InputError("interleaved M-RoPE needs three sections")

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return (INTERLEAVED if self.interleaved else BLOCKED,)

    def pairs(self, rotary_dim: int) -> tuple[int, ...]:
        if 2 * sum(self.sections) != rotary_dim:
            raise InputError(
                f"mrope_section {list(self.sections)} must add up to {rotary_dim // 2}, "
                "half the rotated width"
            )
        return self.sections

    def to_config(self) -> dict[str, Any]:
        return {"mrope_section": list(self.sections), "mrope_interleaved": self.interleaved}


@dataclass(frozen=True)
class Axial(Axes):
    """A ladder for each of two or three axes. `widths` counts channels."""

    widths: tuple[int, ...]

    def __post_init__(self) -> None:
        settle(self, widths=_per_axis("axes_dims_rope", self.widths))

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return (BLOCKED, AXIAL)

    def pairs(self, rotary_dim: int) -> tuple[int, ...]:
        if sum(self.widths) != rotary_dim or any(width % 2 for width in self.widths):
            raise InputError(
                f"the axial widths {list(self.widths)} must be even and add up to {rotary_dim}"
            )
        return tuple(width // 2 for width in self.widths)

    def to_config(self) -> dict[str, Any]:
        return {"axes_dims_rope": list(self.widths)}


@dataclass(frozen=True)
class AlternatingAxes(Axes):
    """Two axes that take alternate frequencies of one ladder."""

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return (BLOCKED, ALTERNATING)

    def pairs(self, rotary_dim: int) -> tuple[int, ...]:
        if rotary_dim % 4:
            raise InputError(f"alternating axes need a width divisible by 4, not {rotary_dim}")
        return (rotary_dim // 4, rotary_dim // 4)

    def to_config(self) -> dict[str, Any]:
        return {"axes_alternating": True}


def _per_axis(name: str, sizes: object) -> tuple[int, ...]:
    checked = tuple(whole(name, size, high=MAX_WIDTH) for size in listed(name, sizes))
    if len(checked) not in (2, 3):
        raise InputError(f"{name} must list two or three axes, not {len(checked)}")
    return checked
