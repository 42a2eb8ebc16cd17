"""The gradients of a result that was normalised and rotated, in either order."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sympy import Symbol

from ropespec.oracle.evaluate.arrays import Arrays, Floats, Integers
from ropespec.oracle.references import Bounds, Reference
from ropespec.oracle.references.chain import (
    AllHeads,
    Chained,
    Given,
    Rearranged,
    RotatedAfter,
    inherited,
    parted,
    whole_tokens,
    with_budgets,
)
from ropespec.oracle.references.normalisation import Normalised, bounds_by_row
from ropespec.oracle.references.rotation import Gradient, Rotated
from ropespec.spec.budget.qk_norm import (
    NORM_BUDGETS,
    NORM_GRADIENT_BUDGET,
    d_norm_bias_err,
    d_norm_weight_err,
    d_normed_inherited,
    d_z_err,
    n_rows,
)
from ropespec.spec.budget.rounding import GRADIENT_BUDGET
from ropespec.spec.clause import Clause
from ropespec.spec.precision import FLOAT32, Format, Precision
from ropespec.spec.qk_norm import d_norm_bias, d_norm_weight, d_normed, d_z

_BUDGET_OF = {d_norm_weight: d_norm_weight_err, d_norm_bias: d_norm_bias_err}


@dataclass(frozen=True)
class Gradients:
    """The weight's and the bias's are [1, heads or 1, 1, head_dim], as the weight has heads."""

    data: Reference
    weight: Reference | None = None
    bias: Reference | None = None


def backward(result: Reference, upstream: Floats) -> Gradients:
    """Sends `upstream` back through each stage of the result, from the last to the first."""
    found = Gradients(Given(upstream, result.format))
    stage: Reference | None = result
    while isinstance(stage, Rotated | RotatedAfter | Normalised):
        sent = found.data
        if isinstance(stage, Normalised):
            through, weights = NormGradient(sent, stage), stage.weights
            found = Gradients(
                through,
                None if weights.weight is None else WeightGradient(through, weights.weight.size),
                None
                if weights.bias is None
                else WeightGradient(through, weights.bias.size, d_norm_bias),
            )
        else:
            turn = Gradient.of(stage if isinstance(stage, Rotated) else stage.turn, upstream)
            found = replace(found, data=turn if stage is result else RotatedAfter(sent, turn))
        stage = stage.source
    return found


@dataclass(frozen=True)
class NormGradient(Chained):
    """`source` is the gradient of the norm's result, and the value is that of its data."""

    forward: Normalised

    @property
    def format(self) -> Format:  # type: ignore[override]
        return self.forward.format

    @property
    def own_clauses(self) -> tuple[Clause, ...]:
        gradient = with_budgets(self.forward.norm.gradient_clauses, NORM_BUDGETS)
        return (*self.forward.own_clauses, *gradient, GRADIENT_BUDGET)

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return tuple(dict.fromkeys((*self.forward.clauses, *super().clauses)))

    @property
    def rule(self) -> Clause:
        return NORM_GRADIENT_BUDGET

    @cached_property
    def exact(self) -> Arrays:
        known = {**self.forward.exact, d_normed: self.forward.together(self.source.value)}
        return Arrays(self.own_clauses, known)

    @cached_property
    def value(self) -> Floats:
        return parted(self.exact(d_z), self.shape)

    def with_errors(self, precision: Precision, rows: int = 0) -> Arrays:
        """`rows` counts those of the whole call, for the gradient of a weight."""
        if FLOAT32.holds(self.format):  # as GRADIENT_BUDGET says
            precision = replace(precision, table=None, arithmetic=None)
        error = self.forward.together(inherited(self.source, precision)[0])
        known = {**self.forward.with_errors(precision), **self.exact.known, n_rows: rows}
        return Arrays((*self.own_clauses, *precision.clauses), {**known, d_normed_inherited: error})

    def bounds(self, precision: Precision) -> Bounds:
        return bounds_by_row(self.value, parted(self.with_errors(precision)(d_z_err), self.shape))

    def of_tokens(self, tokens: AllHeads) -> "NormGradient":
        forward = replace(self.forward, source=tokens.gather(self.forward.source))
        return NormGradient(tokens.gather(self.source), forward)

    def select(self, rows: Integers) -> Reference:
        if self.forward.norm.all_heads:
            tokens = AllHeads(rows, self.shape[1])
            return tokens.pick(self.of_tokens(tokens))
        forward = replace(self.forward, source=self.forward.source.select(rows))
        return NormGradient(self.source.select(rows), forward)


@dataclass(frozen=True)
class WeightGradient(Chained):
    """The gradient of a norm's weight or bias. A large call's is summed some tokens at a time."""

    source: NormGradient
    entries: int
    of: Symbol = d_norm_weight

    @property
    def format(self) -> Format:  # type: ignore[override]
        return self.source.forward.weights.format or self.source.format

    @property
    def shape(self) -> tuple[int, ...]:
        width = self.source.shape[-1]
        return 1, self.entries // width, 1, width

    @property
    def rule(self) -> Clause:
        return self.source.rule

    def _total(self, of_part: Callable[[NormGradient], Floats]) -> Floats:
        whole = self.source
        groups = whole_tokens(whole.shape, whole.shape[-1])
        parts = (whole.of_tokens(AllHeads(rows, whole.shape[1])) for rows in groups or ())
        # Heads that are normalised as one may still share one weight.
        sums = np.concatenate([of_part(part) for part in (parts if groups else [whole])], None)
        return np.asarray(reduce(np.add, sums.reshape(-1, *self.shape)))

    @cached_property
    def value(self) -> Floats:
        return self._total(lambda part: part.exact(self.of))

    def bounds(self, precision: Precision) -> Bounds:
        rows = prod(self.source.shape[:3])
        budget = self._total(lambda part: part.with_errors(precision, rows)(_BUDGET_OF[self.of]))
        return bounds_by_row(self.value, budget)

    def rows_to_judge(self, got: NDArray[Any], precision: Precision) -> None:
        return None

    def select(self, rows: Integers) -> Reference:
        return Rearranged(self, lambda array: array[tuple(rows.T)][None, None])
