"""The gradients of a result that was normalised and rotated, in either order."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from numpy.typing import NDArray
from sympy import Expr, Symbol

from ropespec.oracle.evaluate.arrays import Arrays, Floats, Integers
from ropespec.oracle.references import Bounds, Reference
from ropespec.oracle.references.chain import (
    AllHeads,
    Chained,
    Given,
    RotatedAfter,
    inherited,
    parted,
    with_budgets,
)
from ropespec.oracle.references.normalisation import Normalised, bounds_by_row
from ropespec.oracle.references.rotation import Gradient, Rotated
from ropespec.spec.budget.qk_norm import (
    NORM_BUDGETS,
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

_BUDGET_OF = {d_z: d_z_err, d_norm_weight: d_norm_weight_err, d_norm_bias: d_norm_bias_err}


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
            bias = stage.weights.bias
            found = Gradients(
                NormGradient(sent, stage),
                WeightGradient(sent, stage, d_norm_weight),
                None if bias is None else WeightGradient(sent, stage, d_norm_bias),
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
    of: Symbol = d_z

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

    @cached_property
    def _exact(self) -> dict[Expr, Any]:
        batch, heads, tokens, _ = self.forward.shape
        known = {
            **self.forward.exact,
            d_normed: self.forward.together(self.source.value),
            n_rows: batch * heads * tokens,
        }
        arrays = Arrays(self.own_clauses, known)
        arrays(self.of)
        return arrays.known

    def _shaped(self, array: Floats) -> Floats:
        return parted(array, self.shape)

    @cached_property
    def value(self) -> Floats:
        return self._shaped(self._exact[self.of])

    def bounds(self, precision: Precision) -> Bounds:
        if FLOAT32.holds(self.format):  # as GRADIENT_BUDGET says
            precision = replace(precision, table=None, arithmetic=None)
        known = {
            **self.forward.with_errors(precision),
            **self._exact,
            d_normed_inherited: self.forward.together(inherited(self.source, precision)[0]),
        }
        arrays = Arrays((*self.own_clauses, *precision.clauses), known)
        return bounds_by_row(self.value, self._shaped(arrays(_BUDGET_OF[self.of])))

    def select(self, rows: Integers) -> Reference:
        forward = self.forward
        if not forward.norm.all_heads:
            chosen = replace(forward, source=forward.source.select(rows))
            return NormGradient(self.source.select(rows), chosen)
        tokens = AllHeads(rows, self.shape[1])
        gathered = replace(forward, source=tokens.gather(forward.source))
        return tokens.pick(NormGradient(tokens.gather(self.source), gathered))


class WeightGradient(NormGradient):
    """The gradient of the weight or of the bias. It is small, and so is always judged whole."""

    @property
    def shape(self) -> tuple[int, ...]:
        width = self.forward.shape[-1]
        return (1, self.forward.weights.weight.size // width, 1, width)

    def _shaped(self, array: Floats) -> Floats:
        # Heads that are normalised as one may still share one weight.
        _, heads, _, width = self.shape
        return Arrays.rules["sum_rows"](array.reshape(-1, heads * width)).reshape(self.shape)  # type: ignore[no-any-return]

    def rows_to_judge(self, got: NDArray[Any], precision: Precision) -> None:
        return None

    def select(self, rows: Integers) -> Reference:
        return AllHeads(rows, self.shape[1]).pick(self)
