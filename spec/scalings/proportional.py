"""Proportional RoPE, as in Gemma 4: pairs span the whole head, and the slow ones stand still."""

from dataclasses import dataclass
from types import MappingProxyType

from ropespec.spec.clause import Clause, Values
from ropespec.spec.notation import either, integer
from ropespec.spec.rotation import i, omega, w
from ropespec.spec.scalings.base import RopeParameters, Scaling, s
from ropespec.spec.scalings.linear import DIVISOR_BUDGET
from ropespec.spec.validation import InputError, number, settle

live = integer("live", "the pairs that turn: floor(partial_rotary_factor d / 2), in float64")

PROPORTIONAL = Clause(
    "scaling.proportional",
    "The ladder and the pairing span the whole head, so r is d. Only the first pairs turn.",
    {omega: either(i < live, w / s, 0)},
)

PROPORTIONAL_UNSCALED = Clause(
    "scaling.proportional.no-factor",
    "SGLang does not read the factor. Nor did vLLM before 0.36.",
    {omega: either(i < live, w, 0)},
)


@dataclass(frozen=True)
class Proportional(Scaling):
    partial_rotary_factor: float = 1.0
    factor: float = 1.0

    rope_type = "proportional"
    clauses = (PROPORTIONAL, DIVISOR_BUDGET)
    dialects = MappingProxyType({"sglang": (PROPORTIONAL_UNSCALED,)})

    def __post_init__(self) -> None:
        fraction = number("partial_rotary_factor", self.partial_rotary_factor, low=0, high=1)
        settle(self, partial_rotary_factor=fraction, factor=number("factor", self.factor))

    def values(self, rope: RopeParameters) -> Values:
        if rope.rotary_dim != rope.head_dim:
            raise InputError("proportional RoPE spans the whole head: rotary_dim must be head_dim")
        return {s: self.factor, live: int(self.partial_rotary_factor * rope.head_dim // 2)}
