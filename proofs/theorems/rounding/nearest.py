"""The bound that tells rounding to nearest from truncation."""

from collections.abc import Iterator

from sympy import Expr, Rational
from sympy.logic.boolalg import Boolean

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import reals, within
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.inequalities import product, product_bound
from ropespec.proofs.theorems.rounding.channel import reference
from ropespec.spec.budget.angle import D, phase, y
from ropespec.spec.budget.nearest import NEAREST, cos_gap, product_gap, result_gap, sum_gap
from ropespec.spec.budget.rounding import (
    COMPUTE,
    STORE,
    TABULATE,
    E,
    E_oracle,
    RoundingPoint,
    budget,
    cos_eval,
    n_amp,
    sin_term,
    x,
    x_err,
)
from ropespec.spec.notation import size
from ropespec.spec.rotation import N, t_cos


def _to_nearest(stage: RoundingPoint, value: Expr, rounded: Expr, held: Expr) -> Boolean:
    """`held` is a number of the format, so the nearest one is no further away."""
    return within(rounded - value, size(value - held) + stage.eta)


@theorem("budget-nearest", NEAREST, lemmas=(product_bound,))
def budget_nearest(spec: Spec) -> Iterator[Claim]:
    """If the table, the product with the cosine, the sum and the store each round to nearest, in
    formats that hold 1 and x, then the stored channel is within result_gap of x. Assumed: the
    evaluated cosine is within N D + cos_eval of the exact one, and the other product is bounded as
    in `budget-arithmetic`. A channel that meets both this bound and the usual one is within the
    tighter `budget` of the reference."""
    evaluated, entry, loading, first, second, added, stored = reals(
        "cos_evaluated cos_entry x_loading cos_product sin_product rounded_sum stored_result"
    )
    yield Claim(
        "channel",
        within(stored - x, result_gap),
        twin=within(stored - x, sum_gap),
        given=(
            within(evaluated - t_cos, D * N + cos_eval),
            _to_nearest(TABULATE, evaluated, entry, 1),
            within(loading, x_err),
            _to_nearest(COMPUTE, (x + loading) * entry, first, x),
            within(second, sin_term + COMPUTE.error(sin_term)),
            _to_nearest(COMPUTE, first + second, added, x),
            _to_nearest(STORE, added, stored, x),
        ),
        where=spec.definitions(cos_gap, product_gap, sum_gap, result_gap),
        by=(product(x, size(x), entry - 1, cos_gap), product(loading, x_err, entry, 1 + cos_gap)),
        near={
            x: 1,
            x_err: 0,
            loading: 0,
            t_cos: Rational(1023, 1024),
            D: 0,
            N: 1,
            cos_eval: 0,
            COMPUTE.eps: 0,
        }
        | dict.fromkeys((TABULATE.eta, COMPUTE.eta, STORE.eta, sin_term), 0),
    )
    yield Claim(
        "budget",
        within(stored - reference, budget),
        twin=within(stored - reference, result_gap),
        given=(
            within(reference - y, E_oracle),
            within(stored - x, result_gap),
            within(stored - reference, phase + E),
        ),
        where=spec.definitions(budget),
        near={x: 0, y: 1, reference: 1, stored: 0, result_gap: 0, phase: 1, E: 1, E_oracle: 0}
        | {n_amp: 0},
    )
