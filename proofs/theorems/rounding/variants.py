"""The scalings' and attention's budgets. Only the parts stated here are checked."""

from collections.abc import Iterator
from typing import Any

from sympy import And, Expr, Max, Rational, Symbol, diff, exp, log

from ropespec.proofs import trusted
from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import (
    between,
    one_term,
    reals,
    substitute,
    summand,
    within,
)
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.inequalities import product, product_bound
from ropespec.spec.attention import (
    ALIBI,
    attended,
    bias,
    key,
    p_k,
    p_q,
    query,
    scale,
    slope,
    value,
    weight,
)
from ropespec.spec.budget.angle import k_div, k_exponent, k_pow, kappa_s, kappa_w
from ropespec.spec.budget.attention import (
    ALIBI_BUDGET,
    SCORE_BUDGET,
    SOFTMAX_BUDGET,
    E_weights,
    bias_max,
    dot_max,
    eps_sum,
    key_err,
    mass_err,
    mass_least,
    query_err,
    score_err,
    value_max,
)
from ropespec.spec.budget.rounding import COMPUTE, kappa_z
from ropespec.spec.notation import size, sum_channels, sum_keys
from ropespec.spec.rotation import LADDER, Z, b, e, i, omega, r, w
from ropespec.spec.scalings.base import M, n, s
from ropespec.spec.scalings.blend import (
    BLEND,
    BLEND_BUDGET,
    TURNS_RAMP,
    TURNS_RAMP_BUDGET,
    high,
    low,
    ramp,
    ramp_err,
    t,
    turns,
)
from ropespec.spec.scalings.linear import DIVISOR_BUDGET, LINEAR
from ropespec.spec.scalings.ntk import (
    DYNAMIC,
    DYNAMIC_BUDGET,
    NTK,
    NTK_BUDGET,
    NTK_VLLM,
    NTK_VLLM_BUDGET,
    alpha,
    kappa_alpha,
)
from ropespec.spec.scalings.yarn import YARN, YARN_BUDGET, end_err, hi, i_fast, lo, rounded, span
from ropespec.spec.xpos import XPOS, XPOS_BUDGET, power, zeta


def _condition(term: Expr, source: Symbol) -> Expr:
    """The relative change of `term` for each relative change of `source`."""
    return source * diff(term, source) / term


def _charge(bound: Expr, count: Symbol) -> Expr:
    """What one more roundoff in `count` adds to a bound."""
    return substitute(bound, {count: count + 1}) - bound


def _pays(name: str, charged: Expr, effect: Expr, *given: Expr) -> Claim:
    return Claim(
        name,
        within(effect, charged),
        twin=within(2 * effect, charged),
        given=given,
        over_reals=True,
    )


@theorem(
    "budget-scaled-base",
    LINEAR,
    DIVISOR_BUDGET,
    LADDER,
    NTK,
    NTK_BUDGET,
    NTK_VLLM,
    NTK_VLLM_BUDGET,
    DYNAMIC,
    DYNAMIC_BUDGET,
    XPOS,
    XPOS_BUDGET,
)
def budget_scaled_base(spec: Spec) -> Iterator[Claim]:
    """To first order, the budgets of a divisor, NTK, dynamic NTK and xPos charge an input's error
    at no less than the rate at which the formula amplifies it. sympy takes the derivatives. The
    counts of roundings, and the terms of higher order, are not checked."""
    divided = _condition(spec.under(LINEAR)(omega), s)
    yield _pays("divisor", spec.under(DIVISOR_BUDGET)(kappa_s) - k_div - 1, divided, s > 0)
    given = (b > 1, alpha > 0, r >= 4, e >= 0)
    raised = _condition(spec.under(NTK)(omega), alpha)
    charged = _charge(spec.under(NTK_BUDGET)(kappa_s, keep=[kappa_alpha]), kappa_alpha)
    yield _pays("ntk", charged, raised, *given)
    slowed = _condition(spec.under(NTK_VLLM)(omega), alpha)
    charged = spec.under(LADDER, NTK_VLLM_BUDGET)(kappa_s, {k_pow: 0, k_div: 0, k_exponent: 0}) - 1
    yield _pays("ntk-vllm", charged, 2 * slowed, alpha > 0, r >= 4, i >= 0)
    (length,) = reals("real_length")
    factor = spec.under(DYNAMIC)(alpha, {n: length})
    (longest,) = factor.atoms(Max)
    factor = substitute(factor, {longest: length})
    charged = _charge(spec.under(DYNAMIC_BUDGET)(kappa_alpha, {alpha: factor}), k_div)
    yield _pays("dynamic", charged, _condition(factor, length), s > 0, M >= 1, length >= M)
    decayed = _condition(spec.under(XPOS)(Z, keep=[power]), zeta)
    yield _pays("xpos", _charge(spec.under(XPOS_BUDGET)(kappa_z), k_div) - 1, decayed, zeta > 0)


@theorem("budget-ramps", BLEND, BLEND_BUDGET, TURNS_RAMP, TURNS_RAMP_BUDGET, YARN, YARN_BUDGET)
def budget_ramps(spec: Spec) -> Iterator[Claim]:
    """To first order and inside the ramp, the budgets of YaRN and llama3 charge an error in the
    ramp, in the turns or in the ramp's ends at no less than the rate at which the formula
    amplifies it. The counts of roundings, and the terms of higher order, are not checked."""
    blended = diff(spec.under(BLEND)(omega, keep=[t]), t) / omega
    charged = _charge(spec.under(BLEND_BUDGET)(kappa_s, {ramp: t}), ramp_err)
    yield _pays("blend", charged, blended, s > 0, w > 0, omega > 0, ramp_err >= 0)
    moved = turns * diff(spec.under(TURNS_RAMP)(ramp, keep=[turns]), turns)
    charged = _charge(spec.under(TURNS_RAMP_BUDGET)(ramp_err), kappa_w)
    yield _pays("turns", charged, moved, high > low, turns > 0)
    place = spec.under(YARN)(ramp, {span: hi - lo}, keep=[lo, hi])
    bound = spec.under(YARN_BUDGET)(ramp_err, {ramp: place, span: hi - lo}, keep=[end_err])
    moved = size(diff(place, lo)) + size(diff(place, hi))
    yield _pays("yarn-ends", _charge(bound, end_err), moved, hi > lo)
    moved = high * diff(spec.under(YARN)(i_fast), high)
    charged = _charge(spec.under(YARN_BUDGET)(end_err, {rounded: 0}), k_div)
    yield _pays("yarn-end", charged, moved, log(b) > 0, r >= 2, high > 0)


def _sums(name: str, terms: tuple[Expr, Expr], **rest: Any) -> Iterator[Claim]:
    """A sum of errors is within the sum of their bounds, by induction on the number of terms."""
    (error, bound), (errors, bounds), given = terms, reals("errors bounds"), rest.pop("given")
    yield Claim(
        f"{name}-base", within(error, bound), twin=within(2 * error, bound), given=given, **rest
    )
    yield Claim(
        f"{name}-step",
        within(errors + error, bounds + bound),
        twin=within(errors + error, bounds),
        given=(within(errors, bounds), *given),
        **rest,
    )


@theorem("budget-score", SCORE_BUDGET, ALIBI, ALIBI_BUDGET, lemmas=(product_bound,))
def budget_score(spec: Spec) -> Iterator[Claim]:
    """For any head width, score_err covers what the rotations' errors do to the exact dot product,
    and dot_max bounds the computed one. bias_max bounds ALiBi's bias, and the slope times either
    position. The counts of roundings in forming the score are not checked."""
    of_query, of_key = reals("query_error key_error")
    plain, exactly = spec.under(SCORE_BUDGET), {COMPUTE.eps: 0, COMPUTE.eta: 0, eps_sum: 0}
    computed, largest = (query + of_query) * (key + of_key), size(key) + key_err
    given = (scale >= 0, within(of_query, query_err), within(of_key, key_err))
    carried = query_err * largest + size(query) * key_err
    yield from _sums(
        "carried",
        (scale * (computed - query * key), one_term(plain(score_err, exactly), sum_channels)),
        given=given,
        by=(
            product(of_query, query_err, key + of_key, largest),
            product(query, size(query), of_key, key_err),
            product(scale, scale, computed - query * key, carried),
        ),
    )
    yield from _sums(
        "largest",
        (scale * computed, one_term(plain(dot_max), sum_channels)),
        given=given,
        by=(
            product(query + of_query, size(query) + query_err, key + of_key, largest),
            product(scale, scale, computed, (size(query) + query_err) * largest),
        ),
    )
    bound = spec.under(ALIBI_BUDGET)(bias_max)
    terms = (spec.under(ALIBI)(bias, keep=[slope]), slope * p_q, slope * p_k)
    yield Claim(
        "alibi",
        And(*(within(term, bound) for term in terms)),
        twin=within(slope * (p_q + p_k), bound),
        given=(slope >= 0,),
    )


@theorem("budget-softmax", SOFTMAX_BUDGET, lemmas=(product_bound,))
def budget_softmax(spec: Spec) -> Iterator[Claim]:
    """For any number of keys whose masses drift by at most mass_err, the sum in E_weights bounds
    how far they move the weighted values from the exact output, the sum in value_max bounds the
    weighted values, and each key adds at least its term of mass_least to the total. The size of
    mass_err, and the roundings after the softmax, are not checked."""
    (drift,) = reals("mass_drift")
    given = (weight >= 0, within(drift, mass_err))
    gain, most = exp(drift), exp(mass_err)
    order = (
        trusted.exp_order(drift, mass_err),
        trusted.exp_order(-mass_err, drift),
        trusted.exp_bounds(mass_err),
    )
    near = {drift: Rational(1, 2), mass_err: Rational(1, 2), weight: 1}
    for name, bound, factor, factor_bound, spread in (
        ("moved", E_weights, gain - 1, most - 1, value - attended),
        ("largest", value_max, gain, most, value),
    ):
        yield from _sums(
            name,
            (weight * factor * spread, summand(spec.definition(bound), sum_keys)),
            given=given,
            by=(
                *order,
                product(weight, weight, factor, factor_bound),
                product(weight * factor, weight * factor_bound, spread, size(spread)),
            ),
            near=near,
        )
    least_mass = one_term(spec.definition(mass_least), sum_keys)
    yield Claim(
        "least-mass",
        between(0, least_mass, weight * gain),
        twin=least_mass >= weight * gain,
        given=given,
        by=(
            *order,
            product(weight, weight, exp(-mass_err), gain),
            product(0, weight, 0, exp(-mass_err)),
        ),
    )
