"""Position interpolation (Chen et al., 2023)."""

from dataclasses import dataclass

from ropespec.spec.budget.angle import k_div, kappa_s
from ropespec.spec.clause import Clause, Values
from ropespec.spec.rotation import omega, w
from ropespec.spec.scalings.base import RopeParameters, Scaling, s
from ropespec.spec.validation import number, settle

LINEAR = Clause("scaling.linear", "Every frequency is divided by the factor.", {omega: w / s})

DIVISOR_BUDGET = Clause(
    "budget.divisor",
    "A divisor is rounded, and perhaps inverted and multiplied by.",
    {kappa_s: 2 + k_div},
)


@dataclass(frozen=True)
class Linear(Scaling):
    factor: float

    rope_type = "linear"
    clauses = (LINEAR, DIVISOR_BUDGET)

    def __post_init__(self) -> None:
        settle(self, factor=number("factor", self.factor))

    def values(self, rope: RopeParameters) -> Values:
        return {s: self.factor}
