"""Attention's backward pass, and the steps of its budget that are proved."""

from collections.abc import Iterator

from sympy import And, diff

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import equal, one_term, reals, substitute, within
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.inequalities import product, product_bound
from ropespec.spec.attention import (
    BACKWARD,
    SCORE,
    SOFTMAX,
    attended,
    d_key,
    d_mean,
    d_query,
    d_score,
    d_value,
    d_weight,
    key,
    mass,
    query,
    score,
    upstream,
    value,
    weight,
)
from ropespec.spec.budget.attention_gradient import (
    DATA_GRADIENT_BUDGET,
    SOFTMAX_GRADIENT_BUDGET,
    WEIGHT_BUDGET,
    d_mean_err,
    d_score_err,
    d_score_round,
    d_value_err,
    d_weight_err,
    eta_back,
    rel_value,
    weight_err,
    weight_max,
)
from ropespec.spec.notation import size, sum_channels, sum_keys, sum_queries


@theorem("attention-gradient", SCORE, SOFTMAX, BACKWARD)
def attention_gradient(spec: Spec) -> Iterator[Claim]:
    """For any number of keys, d_score is the loss's derivative in one key's score. Each term of the
    other gradients is the chain rule's. A mass is an exponential, so it is its own derivative."""
    rest, of_rest = reals("other_masses other_products")
    share = substitute(spec.definition(weight), {sum_keys(mass): mass + rest})
    own = substitute(one_term(spec.definition(d_mean), sum_keys), {weight: share})
    loss = own + of_rest / (mass + rest)
    claimed = substitute(spec.definition(d_score), {weight: share, d_mean: loss})
    yield Claim(
        "softmax",
        equal(claimed, mass * diff(loss, mass)),
        twin=equal(claimed, share * d_weight),
        given=(mass > 0, rest >= 0),
    )
    of_channel = upstream * one_term(spec.definition(attended), sum_keys)
    of_score = d_score * one_term(spec.definition(score), sum_channels)
    of_query = one_term(spec.definition(d_query), sum_keys)
    yield Claim(
        "products",
        And(
            equal(one_term(spec.definition(d_value), sum_queries), diff(of_channel, value)),
            equal(one_term(spec.definition(d_weight), sum_channels), diff(of_channel, weight)),
            equal(of_query, diff(of_score, query)),
            equal(one_term(spec.definition(d_key), sum_queries), diff(of_score, key)),
        ),
        twin=equal(of_query, diff(of_score, key)),
    )


@theorem(
    "budget-attention-backward",
    BACKWARD,
    WEIGHT_BUDGET,
    SOFTMAX_GRADIENT_BUDGET,
    DATA_GRADIENT_BUDGET,
    lemmas=(product_bound,),
)
def budget_attention_backward(spec: Spec) -> Iterator[Claim]:
    """d_score_err covers the errors of d_score's factors, and a term of d_value_err covers one term
    of d_value. Assumed: the errors of the weight, d_weight and d_mean, and every count of
    roundings. `budget-data-gradients` covers d_query and d_key."""
    off, off_gap, rounding = reals("weight_off gap_off rounding")
    gap, gap_err = d_weight - d_mean, d_weight_err + d_mean_err
    error = (weight + off) * (gap + off_gap) + rounding - spec.definition(d_score)
    a_weight = (weight >= 0, within(off, weight_err))
    yield Claim(
        "score",
        within(error, d_score_err),
        twin=within(error, d_score_err - weight_max * d_mean_err),
        given=(*a_weight, within(off_gap, gap_err), within(rounding, d_score_round)),
        where=spec.definitions(weight_max, d_score_err),
        by=(
            product(off, weight_err, gap, size(gap)),
            product(weight + off, weight_max, off_gap, gap_err),
        ),
    )
    factor_off = off + rounding * (weight + off)
    allowed = substitute(one_term(spec.definition(d_value_err), sum_queries), {eta_back: 0})
    yield Claim(
        "value",
        within(factor_off * upstream, allowed),
        twin=within(factor_off * upstream, weight_err * size(upstream)),
        given=(*a_weight, within(rounding, rel_value)),
        where=spec.definitions(weight_max),
        by=(
            product(rounding, rel_value, weight + off, weight_max),
            product(factor_off, weight_err + rel_value * weight_max, upstream, size(upstream)),
        ),
    )
