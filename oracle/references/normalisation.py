"""The reference of a norm on queries or keys, before or after their rotation."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sympy import Expr

from ropespec.oracle.evaluate.arrays import Arrays, Floats, Integers
from ropespec.oracle.references import Bounds, Reference
from ropespec.oracle.references.chain import (
    AllHeads,
    Chained,
    Given,
    RotatedAfter,
    inherited,
    joined,
    parted,
    with_budgets,
)
from ropespec.oracle.references.rotation import Rotated
from ropespec.spec.budget.qk_norm import NORM_BUDGET, NORM_BUDGETS, eps_weight, eta_weight
from ropespec.spec.budget.rounding import LOAD, UNINFORMATIVE, budget
from ropespec.spec.budget.steps import z_inherited
from ropespec.spec.clause import Clause
from ropespec.spec.precision import Format, Precision
from ropespec.spec.qk_norm import OFFSET, QkNorm, norm_bias, norm_eps, norm_weight, normed, z
from ropespec.spec.rotation import d
from ropespec.spec.storage.layout import H


@dataclass(frozen=True)
class Weights:
    """A norm's parameters, as [head_dim]. A norm over all heads may have [heads, head_dim]."""

    weight: Floats | None
    eps: float
    bias: Floats | None = None
    format: Format | None = None  # of both, and of their gradients, where it is not the data's


def with_norm(rotated: Rotated, norm: QkNorm, weights: Weights) -> Reference:
    """The result of a kernel that normalises as well as rotating."""
    if norm.order == "after":
        return Normalised(rotated, norm, weights, rotated.format)
    data = Given(rotated.data, rotated.format)
    return RotatedAfter(Normalised(data, norm, weights, rotated.format), rotated)


@dataclass(frozen=True)
class Normalised(Chained):
    norm: QkNorm
    weights: Weights
    format: Format

    @property
    def own_clauses(self) -> tuple[Clause, ...]:
        return with_budgets(self.norm.clauses, NORM_BUDGETS)

    @property
    def rule(self) -> Clause:
        return NORM_BUDGET

    def together(self, array: Any) -> Any:
        """With the channels that are normalised together along the last axis."""
        return joined(array, self.norm.all_heads)

    @cached_property
    def exact(self) -> dict[Expr, Any]:
        """Every exact quantity of the norm, laid out by `together`."""
        _, heads, _, width = self.shape
        weight, bias = self.weights.weight, self.weights.bias
        if weight is not None and self.norm.all_heads:
            weight = np.resize(weight, heads * width)
        known = {
            z: self.together(self.source.value),
            norm_weight: int(OFFSET not in self.norm.clauses) if weight is None else weight,
            norm_bias: 0 if bias is None else bias,
            norm_eps: self.weights.eps,
            d: width,
            H: heads,
        }
        arrays = Arrays(self.own_clauses, known)
        arrays(normed)
        return arrays.known

    @cached_property
    def value(self) -> Floats:
        return parted(self.exact[normed], self.shape)

    def with_errors(self, precision: Precision) -> dict[Expr, Any]:
        """`exact`, with a profile's constants and the error that the data arrives with."""
        computing = replace(precision, arithmetic=precision.arithmetic or self.format)
        of_weights = computing.values(self.weights.format or self.format)
        return {
            **self.exact,
            **precision.values(self.format),
            eps_weight: of_weights[LOAD.eps],
            eta_weight: of_weights[LOAD.eta],
            z_inherited: self.together(inherited(self.source, precision)[0]),
        }

    def bounds(self, precision: Precision) -> Bounds:
        arrays = Arrays((*self.own_clauses, *precision.clauses), self.with_errors(precision))
        return bounds_by_row(self.value, parted(arrays(budget), self.shape))

    def select(self, rows: Integers) -> Reference:
        if not self.norm.all_heads:
            return replace(self, source=self.source.select(rows))
        tokens = AllHeads(rows, self.shape[1])
        return tokens.pick(replace(self, source=tokens.gather(self.source)))


def bounds_by_row(value: Floats, budget: Floats) -> Bounds:
    """A budget says little if it is wide beside the largest value of its head."""
    largest = np.abs(value).max(-1, keepdims=True)
    return Bounds(budget, (budget > UNINFORMATIVE * largest) & (largest > 0))
