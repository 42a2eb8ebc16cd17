"""Positions with several axes: each pair takes its position from one of them."""

from dataclasses import dataclass
from itertools import accumulate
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
section = integer("section", "the index of the block that holds the pair")
section_start = integer("section_start", "the first pair of that block")
section_pairs = integer("section_pairs", "the number of pairs in that block")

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

MANY_BLOCKS = Clause(
    "axes.many-blocks",
    "Four axes or more take a block of pairs each, in order, as fewer do. A block may be empty.",
    {axis: section},
)

MANY_LADDERS = Clause(
    "axes.many-ladders",
    "Each of those blocks has a whole ladder of its own, as in FLUX.2.",
    {e: (i - section_start) / section_pairs},
)

INTERLEAVED_GGML = Clause(
    "axes.interleaved.ggml",
    "Interleaved M-RoPE on four axes, as in ggml: three take turns for as long as their sections "
    "last, and the fourth takes the rest, even if its own section is 0.",
    {
        axis: Piecewise(
            (0, And(Eq(Mod(i, 3), 0), i < 3 * n_0)),
            (1, And(Eq(Mod(i, 3), 1), i < 3 * n_1)),
            (2, And(Eq(Mod(i, 3), 2), i < 3 * n_2)),
            (3, True),
        )
    },
)

# Up to this many axes, the clauses name each one's size. With more, each pair is told its block.
_NAMED = 3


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
        sizes = self.pairs(rotary_dim)
        if MANY_BLOCKS not in self.clauses:
            return dict(zip((n_0, n_1, n_2), (*sizes, 0), strict=False))
        blocks = zip(range(len(sizes)), accumulate(sizes, initial=0), sizes, strict=False)
        of_pairs = [each for each in blocks for _ in range(each[-1])]
        columns = zip(*of_pairs, strict=True)
        return dict(zip((section, section_start, section_pairs), columns, strict=True))


@dataclass(frozen=True)
class MRope(Axes):
    """One ladder shared by two axes or more. `sections` counts pairs."""

    sections: tuple[int, ...]
    interleaved: bool = False

    def __post_init__(self) -> None:
        settle(self, sections=_per_axis("mrope_section", self.sections))
        flag("mrope_interleaved", self.interleaved)
        if self.interleaved and len(self.sections) not in (3, 4):
            raise InputError("interleaved M-RoPE needs three sections, or ggml's four")

    @property
    def clauses(self) -> tuple[Clause, ...]:
        if len(self.sections) > _NAMED:
            return (INTERLEAVED_GGML if self.interleaved else MANY_BLOCKS,)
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
    """A ladder for each of two axes or more. `widths` counts channels."""

    widths: tuple[int, ...]

    def __post_init__(self) -> None:
        settle(self, widths=_per_axis("axes_dims_rope", self.widths))

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return (MANY_BLOCKS, MANY_LADDERS) if len(self.widths) > _NAMED else (BLOCKED, AXIAL)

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
    given = listed(name, sizes)
    if len(given) < 2:
        raise InputError(f"{name} must list two axes or more, not {len(given)}")
    fewest = 0 if len(given) > _NAMED else 1  # ggml always lists four, and leaves some unused
    return tuple(whole(name, size, fewest, MAX_WIDTH) for size in given)
