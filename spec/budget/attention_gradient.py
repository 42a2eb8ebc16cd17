"""The budget for attention's gradients: the forward budget, carried through the backward pass."""

from sympy import Eq, Expr, Rational, exp, log

from ropespec.spec.attention import (
    d_mean,
    d_score,
    d_weight,
    key,
    peak,
    query,
    scale,
    score,
    upstream,
    value,
    visible,
    weight,
)
from ropespec.spec.budget.angle import compound, k_div, k_log, k_pow
from ropespec.spec.budget.attention import (
    bias_max,
    dot_max,
    eps_sum,
    key_err,
    mass_err,
    mass_least,
    n_keys,
    query_err,
    score_err,
)
from ropespec.spec.budget.rounding import COMPUTE, LOAD
from ropespec.spec.clause import Clause
from ropespec.spec.notation import (
    either,
    greatest,
    integer,
    max_keys,
    real,
    size,
    sum_channels,
    sum_keys,
    sum_queries,
)
from ropespec.spec.rotation import d

n_sharing = integer("n_sharing", "the number of query heads that add to one key's gradient")

eps_back = real("eps_back", "the unit roundoff of an accumulator, with the reference's own")
eta_back = real("eta_back", "the largest underflow error of one step of the backward pass")
worst_err = real("worst_err", "the largest error of the query's visible scores")
total_err = real("total_err", "the error that normalising adds to the logarithm of a weight")
weight_err = real("weight_err", "the error of the weight, whether it is kept or computed again")
weight_max = real("weight_max", "a bound on the computed weight")
d_weight_terms = real("d_weight_terms", "the sum of the magnitudes of d_weight's products")
d_weight_err = real("d_weight_err", "the error of d_weight")
d_mean_round = real("d_mean_round", "the error of d_mean that is not due to the weights")
d_mean_err = real("d_mean_err", "the error of d_mean")
d_score_round = real("d_score_round", "the error of rounding d_score and its terms")
d_score_err = real("d_score_err", "the error of d_score")
may_peak = integer("may_peak", "1 if the key's computed score may be the peak, else 0")
d_peak = real("d_peak", "a bound on the computed gradient of the peak, which is exactly 0")
n_queries = real("n_queries", "the number of queries that see the key")
rel_query = real("rel_query", "the relative error of each term of d_query")
rel_key = real("rel_key", "the relative error of each term of d_key")
rel_value = real("rel_value", "the relative error of each term of d_value")
d_query_err = real("d_query_err", "the budget of d_query")
d_key_err = real("d_key_err", "the budget of d_key")
d_value_err = real("d_value_err", "the budget of d_value")

WEIGHT_BUDGET = Clause(
    "budget.weights",
    "The backward pass keeps the weights, or computes them again from the scores and a float32 "
    "logsumexp. A mass may then err one way while the total errs the other. The total, its "
    "reciprocal and the weight may be rounded (3). The logsumexp is a logarithm and a sum, and "
    "may change base twice before it is subtracted (6). Small numbers may be flushed in float32.",
    {
        eps_back: eps_sum + Rational(1, 2**53),
        eta_back: LOAD.eta + COMPUTE.eta + Rational(1, 2**126),
        worst_err: max_keys(either(Eq(visible, 1), score_err, 0)),
        total_err: compound(3 * COMPUTE.eps + (2 * n_keys + k_div) * eps_back)
        + compound((k_log + 6) * eps_back) * (size(peak) + worst_err + log(n_keys))
        + (d + 8) * (1 + max_keys(visible * (dot_max + bias_max))) / 2**51,
        weight_err: weight
        * greatest(
            exp(mass_err) * exp(total_err) / mass_least - 1,
            1 - exp(-mass_err) / (exp(total_err) * sum_keys(weight * exp(mass_err))),
        )
        + 2 * eta_back * visible,
        weight_max: weight + weight_err,
    },
)

_d_weight_max = size(d_weight) + d_weight_err

SOFTMAX_GRADIENT_BUDGET = Clause(
    "budget.softmax-gradient",
    "In d_weight, the upstream gradient may be divided by the total, and each product and the sum "
    "may be rounded (3). d_mean may instead be the upstream gradient's dot product with the stored "
    "output, so it also has the output's roundings (5), against the products' magnitudes. d_score "
    "may be a difference of two products, which is then cast (4). Where the peak is not detached, "
    "autograd gives its key what rounding leaves of the sum of d_score.",
    {
        d_weight_terms: sum_channels(size(upstream) * size(value)),
        d_weight_err: compound(2 * LOAD.eps + 3 * COMPUTE.eps + d * eps_back) * d_weight_terms
        + eta_back * n_keys * (1 + d + sum_channels(size(upstream)) + sum_channels(size(value))),
        d_mean_round: sum_keys(
            weight_max * d_weight_err
            + compound(5 * COMPUTE.eps + (4 * n_keys + k_div) * eps_back)
            * weight_max
            * (d_weight_terms + d_weight_err)
            + eta_back * n_keys * visible * _d_weight_max
        ),
        d_mean_err: sum_keys(weight_err * size(d_weight)) + d_mean_round,
        d_score_round: compound(4 * COMPUTE.eps + 4 * eps_back)
        * weight_max
        * (_d_weight_max + size(d_mean) + d_mean_err)
        + 2 * eta_back * visible * (1 + 1 / scale),
        d_score_err: weight_err * size(d_weight - d_mean)
        + weight_max * (d_weight_err + d_mean_err)
        + d_score_round,
        may_peak: either(peak - score <= 2 * worst_err, visible, 0),
        d_peak: 2 * d_mean_round + sum_keys(d_score_round),
    },
)


def _term_error(factor_err: Expr, relative: Expr, operand: Expr, operand_err: Expr) -> Expr:
    """Of d_score times a channel, where d_score is off by `factor_err`."""
    computed = factor_err + relative * (size(d_score) + factor_err)
    return computed * (size(operand) + operand_err) + size(d_score) * operand_err


# The scale may be applied to the operand, whose underflow d_score then multiplies.
_underflow = eta_back * visible * (1 + scale) * (3 + size(d_score) + d_score_err)
_last_steps = LOAD.eps + k_pow * eps_back

DATA_GRADIENT_BUDGET = Clause(
    "budget.attention-gradient",
    "As for a rotation's gradient, the arithmetic is always allowed the data's format, so "
    "storing adds nothing. The scale may be rounded and applied twice (4), and the peak's share, "
    "each product and the sum may be rounded (3). d_value has a division in place of the first "
    "five. Sums over keys and queries accumulate in float32, but heads that share a key head may "
    "be added in the data's format, and each may first be rotated back on its own (5). The "
    "transposed rotation then inherits the budgets of d_query and d_key.",
    {
        n_queries: sum_queries(visible),
        rel_query: compound(7 * COMPUTE.eps + n_keys * eps_back + _last_steps),
        rel_key: compound(
            (7 + either(n_sharing > 1, n_sharing + 4, 0)) * COMPUTE.eps
            + n_queries * eps_back
            + _last_steps
        ),
        rel_value: compound((2 + n_sharing) * COMPUTE.eps + n_queries * eps_back + _last_steps),
        d_query_err: scale * sum_keys(_term_error(d_score_err, rel_query, key, key_err))
        + scale * (1 + rel_query) * d_peak * max_keys(may_peak * (size(key) + key_err))
        + sum_keys(_underflow),
        d_key_err: scale
        * sum_queries(_term_error(d_score_err + may_peak * d_peak, rel_key, query, query_err))
        + sum_queries(_underflow)
        + 5 * n_sharing * eta_back,
        d_value_err: sum_queries((weight_err + rel_value * weight_max) * size(upstream))
        + 3 * eta_back * n_queries,
    },
)

BACKWARD_BUDGET = (WEIGHT_BUDGET, SOFTMAX_GRADIENT_BUDGET, DATA_GRADIENT_BUDGET)
