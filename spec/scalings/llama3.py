"""Llama 3.1's scaling."""

from dataclasses import dataclass

from ropespec.spec.clause import Values
from ropespec.spec.scalings.base import L, RopeParameters, Scaling, s
from ropespec.spec.scalings.blend import (
    BLEND,
    BLEND_BUDGET,
    TURNS_RAMP,
    TURNS_RAMP_BUDGET,
    high,
    low,
)
from ropespec.spec.validation import number, settle, whole


@dataclass(frozen=True)
class Llama3(Scaling):
    factor: float
    original_max_position_embeddings: int
    low_freq_factor: float
    high_freq_factor: float

    rope_type = "llama3"
    clauses = (BLEND, TURNS_RAMP, BLEND_BUDGET, TURNS_RAMP_BUDGET)

    def __post_init__(self) -> None:
        slow_end = number("low_freq_factor", self.low_freq_factor)
        settle(
            self,
            factor=number("factor", self.factor),
            original_max_position_embeddings=whole(
                "original_max_position_embeddings", self.original_max_position_embeddings
            ),
            low_freq_factor=slow_end,
            high_freq_factor=number("high_freq_factor", self.high_freq_factor, low=slow_end),
        )

    def values(self, rope: RopeParameters) -> Values:
        return {
            s: self.factor,
            L: self.original_max_position_embeddings,
            low: self.low_freq_factor,
            high: self.high_freq_factor,
        }
