"""What rounding to nearest adds to the budget, where a rotation barely moves a channel.

The usual budget allows several roundings half an ulp each, which leaves room for a store that
truncates. But a value that is a hair from its input must round back to that input.
"""

from sympy import Eq, Expr

from ropespec.spec.budget.angle import D, phase, y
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
from ropespec.spec.clause import Clause
from ropespec.spec.notation import either, least, real, size
from ropespec.spec.rotation import N, t_cos

cos_gap = real("cos_gap", "the most by which the stored cosine differs from 1")
product_gap = real("product_gap", "the most by which its rounded product with x differs from x")
sum_gap = real("sum_gap", "the most by which the rounded sum differs from x")
result_gap = real("result_gap", "the most by which the stored result differs from x")


def _rounded(stage: RoundingPoint, gap: Expr) -> Expr:
    return 2 * gap + stage.eta


NEAREST = Clause(
    "budget.nearest",
    "Rounding is to nearest, so it moves a value no further than the nearest number of the format, "
    "unless it flushes to zero. With no amplitude, and data that every format on the way holds, 1 "
    "and x are such numbers. So each rounding at most doubles a value's distance from them.",
    {
        cos_gap: _rounded(TABULATE, size(t_cos - 1) + D * N + cos_eval),
        product_gap: _rounded(COMPUTE, size(x) * cos_gap + x_err * (1 + cos_gap)),
        sum_gap: _rounded(COMPUTE, product_gap + sin_term + COMPUTE.error(sin_term)),
        result_gap: _rounded(STORE, sum_gap),
        budget: either(
            Eq(n_amp, 0), least(phase + E, size(y - x) + result_gap + 2 * E_oracle), phase + E
        ),
    },
)
