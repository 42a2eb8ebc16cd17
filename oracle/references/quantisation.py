"""The references of 8-bit codes, and of a scale that the kernel computes for them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sympy import Expr

from ropespec.oracle.evaluate.arrays import Arrays, Floats, Integers, binade
from ropespec.oracle.references import Bounds, Reference
from ropespec.oracle.references.chain import AllHeads, Chained, inherited, joined, with_budgets
from ropespec.spec.budget.quantisation import (
    ANY_FLOOR,
    CODE_BUDGET,
    QUANTISING_BUDGETS,
    code_high,
    code_low,
    eps_code,
    eta_code,
    scale_high,
    scale_low,
)
from ropespec.spec.budget.rounding import UNINFORMATIVE
from ropespec.spec.budget.steps import z_inherited
from ropespec.spec.clause import Clause
from ropespec.spec.precision import FLOAT32, Format, Precision
from ropespec.spec.qk_norm import z
from ropespec.spec.quantisation import (
    QUANTISED,
    DynamicScale,
    amax_floor,
    code_limit,
    code_scale,
    saturated,
)
from ropespec.spec.validation import InputError

# Gives a scale a value to report where no floor is declared. It plays no part in the verdict.
_SOME_FLOOR = 2.0**-100
# Stands for a scale of 0, which a group of zeros may have. Their codes must still be numbers.
_LEAST_SCALE = 2.0**-149


@dataclass(frozen=True, kw_only=True)
class Interval(Bounds):
    """Bounds with a budget for each side of the value. `budget` is the larger of the two."""

    value: Floats
    below: Floats
    above: Floats
    powers_of_two: bool = False  # nothing else between the ends will do

    @classmethod
    def between(
        cls, low: Floats, value: Floats, high: Floats, uninformative: NDArray[np.bool_]
    ) -> "Interval":
        below, above = value - low, high - value
        unsure = np.broadcast_to(uninformative, value.shape)
        return cls(np.maximum(below, above), unsure, value=value, below=below, above=above)

    def budget_for(self, got: Floats) -> Floats:
        budget = np.where(got < self.value, self.below, self.above)
        return budget * (binade(got) == got) if self.powers_of_two else budget


@dataclass(frozen=True)
class ComputedScale(Chained):
    """The scales for `source`, as [batch, heads or 1, token, groups of a head]."""

    scaling: DynamicScale
    codes: Format
    limit: float | None = None  # the largest code, where it is not the format's

    format = FLOAT32

    def __post_init__(self) -> None:
        group, width = self.scaling.group, self.source.shape[-1]
        if isinstance(group, int) and width % group:
            raise InputError(f"a head of {width} channels has no whole scale groups of {group}")

    @property
    def _per_token(self) -> bool:
        return self.scaling.group == "token"

    @property
    def shape(self) -> tuple[int, ...]:
        (batch, heads, tokens, width), group = self.source.shape, self.scaling.group
        groups = width // group if isinstance(group, int) else 1
        return batch, 1 if self._per_token else heads, tokens, groups

    @property
    def pair_of_channel(self) -> Integers:
        return np.full(self.shape[-1], -1)

    @property
    def own_clauses(self) -> tuple[Clause, ...]:
        clauses = with_budgets(self.scaling.clauses, QUANTISING_BUDGETS)
        return clauses if self.scaling.floor else (*clauses, ANY_FLOOR)

    @property
    def rule(self) -> Clause:
        return QUANTISING_BUDGETS[self.scaling.clauses[-1]][-1]

    def _grouped(self, array: Floats) -> Floats:
        array = joined(array, self._per_token)
        return (
            array.reshape(*self.shape, array.shape[-1] // self.shape[-1]) if array.ndim else array
        )

    @cached_property
    def _exact(self) -> dict[Expr, Any]:
        known = {
            z: self._grouped(self.source.value),
            amax_floor: self.scaling.floor or _SOME_FLOOR,
            code_limit: self.limit or self.codes.largest,
        }
        arrays = Arrays(self.own_clauses, known)
        arrays(code_scale)
        return arrays.known

    @property
    def value(self) -> Floats:
        return np.asarray(self._exact[code_scale][..., 0])

    def bounds(self, precision: Precision) -> Interval:
        error = self._grouped(inherited(self.source, precision)[0])
        known = {**self._exact, **precision.values(self.source.format), z_inherited: error}
        arrays = Arrays((*self.own_clauses, *precision.clauses), known)
        low, high = arrays(scale_low)[..., 0], arrays(scale_high)[..., 0]
        interval = Interval.between(low, self.value, high, high - low > 2 * UNINFORMATIVE * low)
        return replace(interval, powers_of_two=self.scaling.power_of_two)

    def select(self, rows: Integers) -> Reference:
        if not self._per_token:
            return replace(self, source=self.source.select(rows))
        tokens = AllHeads(rows, self.source.shape[1])
        return tokens.pick(replace(self, source=tokens.gather(self.source)))


@dataclass(frozen=True)
class Quantised(Chained):
    """The codes for `source`. The value is saturated, but not rounded.

    `scale` has four axes, each of which is 1 or the source's, or counts the groups of a head.
    A reference there is a computed scale that is not at hand: any correct one may have been used.
    """

    scale: Floats | Reference
    format: Format
    limit: float | None = None  # the largest code, where it is not the format's

    @classmethod
    def static(
        cls, source: Reference, scale: float, format: Format, limit: float | None = None
    ) -> "Quantised":
        return cls(source, np.full((1, 1, 1, 1), scale, np.float64), format, limit)

    def with_scale(self, stored: NDArray[Any]) -> "Quantised":
        """Judged by the scale that the kernel stored, which has to be judged too."""
        return replace(self, scale=np.where(stored == 0, _LEAST_SCALE, stored.astype(np.float64)))

    @property
    def own_clauses(self) -> tuple[Clause, ...]:
        return with_budgets([QUANTISED], QUANTISING_BUDGETS)

    @property
    def rule(self) -> Clause:
        return CODE_BUDGET

    def _spread(self, scales: NDArray[Any]) -> NDArray[Any]:
        groups = scales.shape[-1]
        return scales.repeat(self.shape[-1] // groups, -1) if groups > 1 else scales

    @cached_property
    @np.errstate(all="ignore")  # a stored scale may be infinite or a NaN
    def _exact(self) -> dict[Expr, Any]:
        scale = self.scale.value if isinstance(self.scale, Reference) else self.scale
        known = {
            z: self.source.value,
            code_scale: self._spread(scale),
            code_limit: self.limit or self.format.largest,
            eps_code: self.format.roundoff,
            eta_code: self.format.roundoff * self.format.smallest_normal,
        }
        arrays = Arrays(self.own_clauses, known)
        arrays(saturated)
        return arrays.known

    @property
    def value(self) -> Floats:
        return np.asarray(self._exact[saturated])

    @np.errstate(all="ignore")
    def bounds(self, precision: Precision) -> Interval:
        error, unsure = inherited(self.source, precision)
        known = {**self._exact, **precision.values(self.source.format), z_inherited: error}
        if isinstance(self.scale, Reference):
            scales = self.scale.bounds(precision)
            assert isinstance(scales, Interval)
            known[scale_low] = self._spread(np.maximum(scales.value - scales.below, _LEAST_SCALE))
            known[scale_high] = self._spread(scales.value + scales.above)
            unsure = unsure | self._spread(scales.uninformative)
        arrays = Arrays((*self.own_clauses, *precision.clauses), known)
        return Interval.between(arrays(code_low), self.value, arrays(code_high), unsure)

    def select(self, rows: Integers) -> "Quantised":
        scale, shared = self.scale, rows % self.scale.shape[:3]
        if isinstance(scale, Reference):
            scale = scale.select(shared)
        elif scale.size > 1:
            scale = scale[tuple(shared.T)][None, None]
        return replace(self, source=self.source.select(rows), scale=scale)
