"""The budgets for attention's gradients. Each theorem starts from what the one before it shows."""

from collections.abc import Iterator

from sympy import Expr, Rational, exp, log

from ropespec.proofs import trusted
from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import between, equal, one_term, reals
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.inequalities import product, product_bound
from ropespec.proofs.theorems.rounding.attention import (
    ACCUMULATE,
    drifted_mass,
    largest,
    other_err,
    summed_bounds,
    total,
    with_another_key,
)
from ropespec.proofs.theorems.rounding.drift import (
    compound_error,
    compound_size,
    compounded,
    quotient,
    quotient_bound,
    small,
    twice,
)
from ropespec.proofs.theorems.rounding.recipe import Recipe
from ropespec.proofs.theorems.rounding.sums import (
    closed,
    counting,
    each,
    empty,
    inside,
    step,
    summed_by_terms,
)
from ropespec.spec.attention import (
    BACKWARD,
    d_key,
    d_mean,
    d_query,
    d_score,
    d_value,
    d_weight,
    key,
    peak,
    query,
    scale,
    score,
    upstream,
    visible,
    weight,
)
from ropespec.spec.budget.angle import compound, k_div, k_log, k_pow
from ropespec.spec.budget.attention import (
    SCORE_BUDGET,
    key_err,
    mass_err,
    mass_least,
    n_keys,
    query_err,
    score_err,
)
from ropespec.spec.budget.attention_gradient import (
    DATA_GRADIENT_BUDGET,
    SOFTMAX_GRADIENT_BUDGET,
    WEIGHT_BUDGET,
    d_key_err,
    d_mean_err,
    d_peak,
    d_query_err,
    d_score_err,
    d_score_round,
    d_value_err,
    d_weight_err,
    d_weight_terms,
    eps_back,
    eta_back,
    may_peak,
    n_queries,
    n_sharing,
    total_err,
    weight_err,
    worst_err,
)
from ropespec.spec.budget.rounding import COMPUTE, LOAD
from ropespec.spec.notation import (
    either,
    greatest,
    max_keys,
    size,
    sum_channels,
    sum_keys,
    sum_queries,
)
from ropespec.spec.precision import FLOAT32, FLOAT64
from ropespec.spec.rotation import d

_EPS, _HALF = COMPUTE.eps, Rational(1, 2)
_FLUSHED = Rational(FLOAT32.smallest_normal)
_NO_UNDERFLOW = {eta_back: 0}
# What normalising a weight takes: the total, its reciprocal and the weight; and an online sum.
_NORMALISING = {"normalising": 3 * _EPS, "total": (2 * n_keys + k_div) * eps_back}


@theorem(
    "budget-weights",
    SCORE_BUDGET,
    WEIGHT_BUDGET,
    lemmas=(compound_error, compound_size, product_bound, quotient_bound),
)
def budget_weights(spec: Spec) -> Iterator[Claim]:
    """In attention's backward pass, normalising, perhaps through a logsumexp, drifts a weight by at
    most total_err, for roundings of at most 1/2. If masses drift by at most mass_err, and their
    total lies between mass_least and the sum in weight_err, a visible key's weight is then within
    weight_err. eps_back covers an accumulator's rounding and the reference's, and eta_back a load's
    underflow, an operation's and a flush in float32. Assumed: a kernel takes no more roundings than
    the assumptions list, and two such underflows; and total_err's spare term covers the reference's
    own error."""
    recipe = Recipe(spec(eps_back))
    both = recipe.drift(accumulator=ACCUMULATE, reference=Rational(FLOAT64.roundoff))
    yield recipe.claim("accumulator", both)
    recipe = Recipe(spec(eta_back))
    limits = {"load": LOAD.eta, "arithmetic": COMPUTE.eta, "flush": _FLUSHED}
    lost = sum(recipe.error(f"{name}_underflow", limit) for name, limit in limits.items())
    yield recipe.claim("underflow", lost)
    yield _normalising(spec)
    bound = spec(weight_err, {visible: 1}, keep=[total_err, eta_back])
    recipe, gain = drifted_mass(inside(bound, sum_keys))
    yield summed_by_terms(recipe, "total", weight * gain)
    yield _weight(closed(bound, sum_keys, summed_bounds))


def _normalising(spec: Spec) -> Claim:
    """The largest computed mass is 1, so the logarithm of their total is from 0 to log n_keys."""
    allowed = spec(total_err, keep=[eps_back, worst_err])
    recipe = Recipe(closed(allowed, max_keys, largest))
    (log_total,) = reals("log_total")
    recipe.not_negative(d, largest)
    recipe.given.append(between(0, log_total, log(n_keys)))
    recipe.sizes[log_total] = log(n_keys)
    logsumexp = peak + recipe.error("peak_error", worst_err) + log_total
    gain = recipe.gain("gain", recipe.drift(log=k_log * eps_back, logsumexp=6 * eps_back))
    drift = recipe.drift(**_NORMALISING)
    recipe.given.append(recipe.total(drift) <= _HALF)
    recipe.by.append(small(recipe.total(drift), _HALF))
    recipe.covers(recipe.bound(logsumexp * (gain - 1)), compound(recipe.total(drift)))
    return recipe.claim("normalising", logsumexp * (gain - 1) + drift, {log_total: 0})


def _weight(allowed: Expr) -> Claim:
    recipe, gain = drifted_mass(allowed)
    recipe.given += [mass_least > 0, between(mass_least, total, summed_bounds)]
    drift = recipe.error("normalising_drift", total_err)
    ends = [exp(sign * mass_err) * exp(sign * total_err) for sign in (-1, 1)]
    both, lost = gain * exp(drift), recipe.error("underflows", 2 * eta_back)
    most = greatest(ends[1] / mass_least - 1, 1 - ends[0] / summed_bounds)
    recipe.by += [
        trusted.exp_order(drift, total_err),
        trusted.exp_order(-total_err, drift),
        product(gain, exp(mass_err), exp(drift), exp(total_err)),
        product(exp(-mass_err), gain, exp(-total_err), exp(drift)),
        product(0, exp(-mass_err), 0, exp(-total_err)),
        quotient(both, ends[1], total, mass_least),
        quotient(ends[0], both, summed_bounds, total),
        product(weight, weight, both / total - 1, most),
    ]
    return recipe.claim("weight", weight * both / total + lost - weight)


@theorem(
    "budget-softmax-gradient",
    BACKWARD,
    WEIGHT_BUDGET,
    SOFTMAX_GRADIENT_BUDGET,
    lemmas=(compound_error, compound_size, product_bound),
)
def budget_softmax_gradient(spec: Spec) -> Iterator[Claim]:
    """If weights are within weight_err and nothing underflows, then for any number of channels and
    keys d_weight, d_mean and d_score are within their budgets. A key whose computed score can be
    the peak has may_peak = 1. For k_div <= 4 n_keys and roundings of at most 1/8, d_peak covers
    what each key adds to the sum of the computed d_scores: its own rounding, and weight d_weight
    times the relative error of averaging and normalising. Assumed: a kernel takes no more roundings
    than the assumptions list, they come to less than 1, and a d_mean that is taken from the stored
    output errs by no more than one that is summed over the keys."""
    yield from _d_weight(spec)
    kept = [weight_err, eps_back, d_weight, d_weight_err, d_weight_terms]
    allowed = each(spec(d_mean_err, _NO_UNDERFLOW, kept), sum_keys)
    recipe, share, held = _backwards(allowed)
    gain = recipe.gain("gain", _averaging(recipe))
    recipe.sizes[d_weight] = size(d_weight)
    parts = [(share - weight) * d_weight, share * (held - d_weight), share * held * (gain - 1)]
    yield summed_by_terms(recipe, "d_mean", *parts)
    yield _d_score(spec, kept)
    yield _d_peak(spec, kept)
    yield _may_peak(spec)


def _d_weight(spec: Spec) -> Iterator[Claim]:
    term = each(spec(d_weight), sum_channels)
    yield summed_by_terms(Recipe(each(spec(d_weight_terms), sum_channels)), "d_weight_terms", term)
    recipe = Recipe(each(spec(d_weight_err, _NO_UNDERFLOW, [eps_back]), sum_channels))
    drift = recipe.drift(
        loads=2 * LOAD.eps, division=_EPS, product=_EPS, sum=_EPS, accumulation=d * eps_back
    )
    yield summed_by_terms(recipe, "d_weight", term * (recipe.gain("gain", drift) - 1))


def _backwards(allowed: Expr) -> tuple[Recipe, Expr, Expr]:
    """With the computed weight and the computed d_weight."""
    recipe = Recipe(allowed)
    recipe.not_negative(weight)
    recipe.given.append(size(d_weight) <= d_weight_terms)
    share = weight + recipe.error("weight_error", weight_err)
    held = d_weight + recipe.error("d_weight_error", d_weight_err)
    recipe.sizes[held] = d_weight_terms + d_weight_err
    return recipe, share, held


def _averaging(recipe: Recipe) -> Expr:
    """The roundings of a mean under the weights, as in the forward pass."""
    return recipe.drift(mean=5 * _EPS, accumulation=(4 * n_keys + k_div) * eps_back)


def _d_score(spec: Spec, kept: list[Expr]) -> Claim:
    """The weight may multiply d_weight and d_mean apart, so each has its own drift."""
    recipe = Recipe(spec(d_score_err, _NO_UNDERFLOW, [*kept, d_mean, d_mean_err]))
    recipe.not_negative(weight)
    of_weight, gap = recipe.error("weight_error", weight_err), d_weight - d_mean
    recipe.sizes[gap] = size(gap)
    share, computed = weight + of_weight, 0
    bounds = [recipe.bound(of_weight * gap)]
    for sign, exact, limit in ((1, d_weight, d_weight_err), (-1, d_mean, d_mean_err)):
        off = recipe.error(f"{exact}_error", limit)
        drift = recipe.drift(**{f"{exact}_product": 4 * _EPS + 4 * eps_back})
        gain = recipe.gain(f"{exact}_gain", drift)
        computed += sign * share * (exact + off) * gain
        bounds += map(recipe.bound, (share * off, share * (exact + off) * (gain - 1)))
    recipe.covers(*bounds)
    error = computed - spec(d_score, keep=[d_weight, d_mean])
    return recipe.claim("d_score", error, {d_mean: 0, d_mean_err: 0})


def _d_peak(spec: Spec, kept: list[Expr]) -> Claim:
    """The computed weights add up to some factor. Before their own roundings, the d_scores then
    add up to the sum of weight d_weight, less that factor times the computed d_mean."""
    allowed = each(spec(d_peak, _NO_UNDERFLOW, [*kept, d_score_round]), sum_keys)
    recipe, share, held = _backwards(allowed)
    of_mean, of_total = _averaging(recipe), recipe.drift(**_NORMALISING)
    one, more = recipe.total(of_mean), recipe.total(of_total)
    recipe.not_negative(_EPS, eps_back, k_div)
    recipe.given += [k_div <= 4 * n_keys, one <= Rational(1, 8)]
    gain = recipe.name("gain", exp(of_mean + of_total))
    recipe.sizes[gain - 1] = 2 * compound(one)
    recipe.by += [
        product(eps_back, eps_back, k_div, 4 * n_keys),
        compounded(of_mean + of_total, one + more),
        twice(one, more),
    ]
    rounding = recipe.error("d_score_rounding", d_score_round)
    return summed_by_terms(
        recipe,
        "d_peak",
        share * held * (gain - 1),
        -rounding,
        near={d_score_round: 0, d_weight_err: 0},
    )


def _may_peak(spec: Spec) -> Claim:
    """The other key is the one with the exact peak."""
    marked = with_another_key(spec(may_peak, {visible: 1}))
    recipe = Recipe(marked)
    of_score, of_peak = (
        recipe.error("score_error", score_err),
        recipe.error("peak_error", other_err),
    )
    recipe.given.append(score + of_score >= peak + of_peak)
    return recipe.claim_that(
        "may_peak", equal(marked, 1), equal(marked, 0), {peak: 2, score: 0, of_peak: -1}
    )


@theorem(
    "budget-data-gradients",
    BACKWARD,
    WEIGHT_BUDGET,
    DATA_GRADIENT_BUDGET,
    lemmas=(compound_error, product_bound),
)
def budget_data_gradients(spec: Spec) -> Iterator[Claim]:
    """For any number of keys and queries, d_query, d_key and d_value are within their budgets, if
    the weights, the d_scores and the rotated data are within theirs, and nothing underflows. One
    key with may_peak = 1 may also get a gradient of up to d_peak from each query. Assumed: a kernel
    takes no more roundings than the assumptions list, and they come to less than 1."""
    kept = [eps_back, n_queries, weight_err, d_score]
    bounds = {
        name: spec(name, _NO_UNDERFLOW, kept) for name in (d_query_err, d_key_err, d_value_err)
    }
    for_query = bounds[d_query_err]
    yield counting("n_queries", spec(n_queries), sum_queries)

    recipe = Recipe(one_term(empty(for_query, sum_keys), max_keys))
    gain = _data_gain(recipe, n_keys)
    recipe.not_negative(may_peak)
    operand = key + recipe.error("key_error", key_err)
    error = scale * may_peak * recipe.error("peak_gradient", d_peak) * operand * gain
    recipe.covers(recipe.bound(error))
    yield recipe.claim("d_query-base", error)

    recipe = Recipe(each(empty(for_query, max_keys), sum_keys))
    gain, off = _data_gain(recipe, n_keys), recipe.error("d_score_error", d_score_err)
    exact = each(spec(d_query, keep=kept), sum_keys)
    yield _product_step(recipe, "d_query", exact, off, (key, key_err), gain)

    recipe = Recipe(each(bounds[d_key_err], sum_queries))
    recipe.not_negative(may_peak)
    # The heads that share the key are added, and each may first be rotated back on its own.
    gain = _data_gain(recipe, n_queries, heads=either(n_sharing > 1, n_sharing - 1 + 5, 0) * _EPS)
    off = recipe.error("d_score_error", d_score_err)
    off += may_peak * recipe.error("peak_gradient", d_peak)
    exact = each(spec(d_key, keep=kept), sum_queries)
    yield _product_step(recipe, "d_key", exact, off, (query, query_err), gain)

    recipe = Recipe(each(bounds[d_value_err], sum_queries))
    recipe.not_negative(weight)
    drift = _last_steps(recipe, n_queries, division=_EPS, heads=(n_sharing - 1) * _EPS)
    gain, off = recipe.gain("gain", drift), recipe.error("weight_error", weight_err)
    recipe.covers(*map(recipe.bound, (off * upstream, (weight + off) * (gain - 1) * upstream)))
    exact = each(spec(d_value), sum_queries)
    yield step(recipe, "d_value", (weight + off) * upstream * gain - exact)


def _last_steps(recipe: Recipe, terms: Expr, **more: Expr) -> Expr:
    return recipe.drift(
        load=LOAD.eps,
        scale=k_pow * eps_back,
        product=_EPS,
        sum=_EPS,
        accumulation=terms * eps_back,
        **more,
    )


def _data_gain(recipe: Recipe, terms: Expr, **more: Expr) -> Expr:
    recipe.not_negative(scale)
    return recipe.gain("gain", _last_steps(recipe, terms, scaling=4 * _EPS, peak=_EPS, **more))


def _product_step(
    recipe: Recipe, name: str, exact: Expr, off: Expr, operand: tuple[Expr, Expr], gain: Expr
) -> Claim:
    """For the scale times d_score, which is off by `off`, times a channel and its budget."""
    channel, of_channel = operand[0], recipe.error(f"{operand[0]}_error", operand[1])
    held = channel + of_channel
    parts = (off * held, (d_score + off) * (gain - 1) * held, d_score * of_channel)
    recipe.covers(*(recipe.bound(scale * part) for part in parts))
    return step(recipe, name, scale * (d_score + off) * held * gain - exact)
