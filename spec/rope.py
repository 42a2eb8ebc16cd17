"""`Rope`: one member of the family, as parameters, and the clauses that it follows."""

import math
import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, asdict, dataclass, field
from typing import Any, cast

from ropespec.spec import rotation
from ropespec.spec.attention import ALIBI, GIVEN_SCALE, NONCAUSAL, scale_given
from ropespec.spec.axes import Axes, MRope
from ropespec.spec.budget.attention import ALIBI_BUDGET
from ropespec.spec.budget.rounding import BUDGET
from ropespec.spec.channels import OUTPUTS, PAIRINGS, WINDOWS
from ropespec.spec.clause import Clause, Values
from ropespec.spec.scalings import SCALINGS
from ropespec.spec.scalings.base import DIALECTS, Scaling, Unscaled
from ropespec.spec.validation import MAX_WIDTH, InputError, flag, number, one_of, settle, whole
from ropespec.spec.xpos import XPos

# The named conventions, each with its choices. The first choice is the default.
CONVENTIONS = {
    "pairing": tuple(PAIRINGS),
    "window": tuple(WINDOWS),
    "direction": tuple(rotation.DIRECTIONS),
    "output": tuple(OUTPUTS),
    "dialect": tuple(DIALECTS),
}


@dataclass(frozen=True)
class Rope:
    """The parameters of a rotary embedding. `rotary_dim` defaults to `head_dim`."""

    head_dim: int
    base: float = 10000.0
    pairing: str = "half"
    _: KW_ONLY
    rotary_dim: int = cast("int", None)
    max_position_embeddings: int | None = None
    scaling: Scaling = field(default_factory=Unscaled)
    dialect: str = "transformers"
    window: str = "leading"
    direction: str = "forward"
    output: str = "same"
    axes: Axes | None = None
    xpos: XPos | None = None
    alibi: bool = False
    # These two bear on attention alone.
    causal: bool = True
    softmax_scale: float | None = None  # in place of 1 / sqrt(head_dim)

    def __post_init__(self) -> None:
        head_dim = whole("head_dim", self.head_dim, 2, MAX_WIDTH)
        width = head_dim if self.rotary_dim is None else self.rotary_dim
        rotary_dim = whole("rotary_dim", width, 2, head_dim)
        if rotary_dim % 2:
            name = "head_dim" if rotary_dim == head_dim else "rotary_dim"
            raise InputError(f"{name} must be even, as channels turn in pairs: {rotary_dim} is odd")
        base = number("base", self.base)
        if base <= 1:
            raise InputError(f"base must be above 1, not {base:g}")
        settle(self, head_dim=head_dim, rotary_dim=rotary_dim, base=base)
        if self.max_position_embeddings is not None:
            context = whole("max_position_embeddings", self.max_position_embeddings)
            settle(self, max_position_embeddings=context)
        for name, choices in CONVENTIONS.items():
            one_of(name, getattr(self, name), choices)
        flag("causal", self.causal)
        if self.softmax_scale is not None:
            settle(self, softmax_scale=number("softmax_scale", self.softmax_scale))
        self._check_variants()
        self.values()  # each variant checks there that it fits these widths

    def _check_variants(self) -> None:
        if not isinstance(self.scaling, Scaling):
            names = ", ".join(scaling.__name__ for scaling in SCALINGS.values())
            raise InputError(f"scaling must be one of {names}; Rope.from_config reads a dict")
        if not isinstance(self.axes, Axes | None):
            raise InputError("axes must be an MRope, an Axial or an AlternatingAxes")
        if not isinstance(self.xpos, XPos | None):
            raise InputError("xpos must be an XPos")
        scaled = self.scaling != Unscaled()
        if scaled and self.axes and not isinstance(self.axes, MRope):
            raise InputError("no scaling is defined over axial ladders")
        if self.xpos and (scaled or self.axes):
            raise InputError("xPos is defined without a scaling, and on one axis")
        if flag("alibi", self.alibi) and (scaled or self.axes or self.xpos):
            raise InputError("ALiBi rotates nothing, so it takes no scaling, axes or xPos")
        if self.output == "deinterleaved" and self.pairing != "interleaved":
            raise InputError("a deinterleaved output needs the interleaved pairing")

    @classmethod
    def from_config(
        cls, config: Mapping[str, Any] | str | os.PathLike[str], layer_type: str | None = None
    ) -> "Rope":
        """Read a dict, a model's file or folder, a preset or a Hugging Face id."""
        from ropespec.spec.config.model import PARTS
        from ropespec.spec.config.reader import read_model  # which builds Ropes

        if layer_type in PARTS:
            return read_model(config, layer_type).layer().rope
        return read_model(config).layer(layer_type).rope

    def to_config(self) -> dict[str, Any]:
        """The same parameters in config.json's spelling. `from_config` reads them back."""
        block = self.scaling.to_config(self) | (self.axes.to_config() if self.axes else {})
        config = {
            "head_dim": self.head_dim,
            "rotary_dim": self.rotary_dim,
            "partial_rotary_factor": block.get("partial_rotary_factor", self._rotated_fraction),
            "rope_theta": self.base,
            "max_position_embeddings": self.max_position_embeddings,
            "rope_scaling": None if block == Unscaled().to_config(self) else block,
            "rope_interleave": self.pairing == "interleaved",
        }
        # config.json has no spelling for the rest, so they appear only where they are in use.
        for name, choices in CONVENTIONS.items():
            if name != "pairing" and getattr(self, name) != choices[0]:
                config[f"rope_{name}"] = getattr(self, name)
        if self.xpos:
            config["rope_xpos"] = asdict(self.xpos)
        if self.alibi:
            config["alibi"] = True
        if not self.causal:
            config["rope_causal"] = False
        if self.softmax_scale is not None:
            config["softmax_scale"] = self.softmax_scale
        return config

    @property
    def _rotated_fraction(self) -> float:
        # Engines take int(head_dim * fraction), which must not fall one short.
        fraction = self.rotary_dim / self.head_dim
        enough = int(self.head_dim * fraction) == self.rotary_dim
        return fraction if enough else math.nextafter(fraction, 1)

    def context(self, needed_by: str) -> int:
        if self.max_position_embeddings is None:
            raise InputError(f"{needed_by} needs max_position_embeddings")
        return self.max_position_embeddings

    def clauses(self) -> tuple[Clause, ...]:
        """The plain clauses and their budget, then those that this variant lays over them."""
        return (
            rotation.LADDER,
            rotation.ANGLE,
            rotation.TABLE,
            rotation.ROTATION,
            WINDOWS[self.window],
            PAIRINGS[self.pairing],
            OUTPUTS[self.output],
            *BUDGET,
            *rotation.DIRECTIONS[self.direction],
            *self.scaling.clauses,
            *self.scaling.dialects.get(self.dialect, ()),
            *(self.axes.clauses if self.axes else ()),
            *(self.xpos.clauses if self.xpos else ()),
            *((ALIBI, ALIBI_BUDGET) if self.alibi else ()),
            *(() if self.causal else (NONCAUSAL,)),
            *((GIVEN_SCALE,) if self.softmax_scale else ()),
        )

    def values(self) -> Values:
        """What the clauses' parameters stand for."""
        return {
            rotation.d: self.head_dim,
            rotation.r: self.rotary_dim,
            rotation.b: self.base,
            **self.scaling.values(self),
            **(self.axes.values(self.rotary_dim) if self.axes else {}),
            **(self.xpos.values if self.xpos else {}),
            **({scale_given: self.softmax_scale} if self.softmax_scale else {}),
        }
