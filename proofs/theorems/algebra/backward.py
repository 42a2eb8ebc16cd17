"""Attention's backward pass, and the steps of its budget that are proved."""

from collections.abc import Iterator

from sympy import diff

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import equal, one_term, reals, substitute, within
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.algebra.attention import key_mass, key_weight
from ropespec.proofs.theorems.inequalities import product, product_bound
from ropespec.proofs.theorems.reductions import summing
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
    scale,
    score,
    upstream,
    value,
    visible,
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
    """For any number of keys, d_score is the loss's derivative in one visible key's score, with the
    peak held fixed. Each other gradient is a sum of the chain rule's terms: d_value and d_key over
    the queries, d_weight over the channels, and d_query over the keys. sympy takes the
    derivatives."""
    rest, of_rest, others = reals("other_masses other_products other_terms")
    own = key_mass(spec, {visible: 1})
    yield Claim("mass", equal(diff(own, score), own), twin=equal(diff(own, score), -own))
    share = key_weight(spec, mass, mass + rest)
    # The loss is linear in the weights, and d_weight is its derivative in each.
    loss = share * d_weight + of_rest / (mass + rest)
    mean = summing(
        spec(d_mean, {weight: share}, keep=[d_weight]), sum_keys, of_rest / (mass + rest)
    )
    claimed = spec(d_score, {weight: share, d_mean: mean}, keep=[d_weight])
    yield Claim(
        "softmax",
        equal(claimed, mass * diff(loss, mass)),
        twin=equal(claimed, share * d_weight),
        given=(mass > 0, rest >= 0),
    )
    of_channel = upstream * summing(spec.definition(attended), sum_keys, 0)
    of_score = d_score * summing(spec.definition(score), sum_channels, 0)
    for name, gradient, reduction, term, factor in (
        ("value", d_value, sum_queries, diff(of_channel, value), 1),
        ("weight", d_weight, sum_channels, diff(of_channel, weight), 1),
        ("query", d_query, sum_keys, diff(of_score, query), scale),
        ("key", d_key, sum_queries, diff(of_score, key), scale),
    ):
        got = summing(spec(gradient, keep=[weight, d_score, scale]), reduction, others)
        yield Claim(name, equal(got, term + factor * others), twin=equal(got, factor * others))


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
    of d_value. Assumed: the errors of the weight, d_weight and d_mean, every count of roundings,
    and that nothing underflows. `budget-data-gradients` covers d_query and d_key."""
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
