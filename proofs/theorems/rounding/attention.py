"""The budget for attention, from the score to the output."""

from collections.abc import Iterator

from sympy import And, Expr, Rational, exp, log

from ropespec.proofs import trusted
from ropespec.proofs.clauses import Spec
from ropespec.proofs.folded import notation
from ropespec.proofs.terms import between, equal, reals, substitute, within
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.inequalities import product, product_bound
from ropespec.proofs.theorems.rounding.drift import (
    compound_error,
    compound_size,
    power_error,
    powered,
    quotient,
    quotient_bound,
    small,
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
    ALIBI,
    attended,
    bias,
    key,
    p_k,
    p_q,
    peak,
    query,
    scale,
    score,
    slope,
    value,
    visible,
    weight,
)
from ropespec.spec.budget.angle import compound, k_div, k_exponent, k_pow
from ropespec.spec.budget.attention import (
    ALIBI_BUDGET,
    SCORE_BUDGET,
    SOFTMAX_BUDGET,
    E_weights,
    bias_err,
    bias_max,
    dot_max,
    key_err,
    mass_err,
    mass_least,
    n_keys,
    query_err,
    score_err,
    value_max,
)
from ropespec.spec.budget.rounding import COMPUTE, LOAD, STORE, budget
from ropespec.spec.notation import greatest, least, max_keys, size, sum_channels, sum_keys
from ropespec.spec.precision import FLOAT32
from ropespec.spec.rotation import d
from ropespec.spec.storage.layout import H

# Sums accumulate in float32, or in the arithmetic format if that is finer.
ACCUMULATE = least(COMPUTE.eps, Rational(FLOAT32.roundoff))
_HALF, _QUARTER = Rational(1, 2), Rational(1, 4)
other_err, largest, total, summed_bounds = reals("other_score_err largest total sum_of_bounds")


@notation("two_keys({0})")
def with_another_key(term: Expr) -> Expr:
    """Each maximum of the scores' errors, over this key and one whose bound is `other_err`."""
    calls = {call: call.args[0] for call in term.atoms(max_keys)}
    other = {score_err: other_err}
    return substitute(term, {c: greatest(f, substitute(f, other)) for c, f in calls.items()})


@theorem(
    "budget-score",
    SCORE_BUDGET,
    ALIBI,
    ALIBI_BUDGET,
    lemmas=(compound_error, compound_size, power_error, product_bound),
)
def budget_score(spec: Spec) -> Iterator[Claim]:
    """For any head width, a computed score is within score_err of the exact one, if the rotated
    query and key are within their budgets and the bias within bias_err. The roundings must come to
    at most 1/4. ALiBi's bias, and the slope times either position, are at most bias_max, and are
    computed within bias_err, if the slope's exponent is at most 8 in size, k_exponent is at most
    64, and their roundings come to at most 1 - 2^-64. Assumed: a kernel takes no more roundings and
    underflows than the assumptions list, and if it splits the scale, what it applies after an
    underflow is at most the whole scale, or 1."""
    allowed = spec.under(SCORE_BUDGET)(score_err, keep=[bias_max, bias_err])
    recipe, gain = _scoring(empty(allowed, sum_channels))
    exact, off = recipe.error("exact_bias", bias_max), recipe.error("bias_error", bias_err)
    # The dot product may underflow before it is scaled.
    lost = recipe.error("underflow", COMPUTE.eta * greatest(1, scale))
    parts = (off, (exact + off) * (gain - 1), lost * gain)
    recipe.covers(*map(recipe.bound, parts))
    yield recipe.claim("score-base", sum(parts))
    yield _product_step(allowed)

    alibi = spec.under(SCORE_BUDGET, ALIBI, ALIBI_BUDGET)
    bound = alibi(bias_max, keep=[slope])
    terms = (alibi(bias, keep=[slope]), slope * p_q, slope * p_k)
    yield Claim(
        "alibi",
        And(*(within(term, bound) for term in terms)),
        twin=within(slope * (p_q + p_k), bound),
        given=(slope >= 0,),
    )
    yield _alibi_error(alibi)


def _scoring(allowed: Expr) -> tuple[Recipe, Expr]:
    """With the factor by which the roundings multiply one term of the score."""
    recipe, eps = Recipe(allowed), COMPUTE.eps
    recipe.up_to(_HALF, COMPUTE.eta)
    drift = recipe.drift(
        scaling=4 * eps,
        product=eps,
        sum=eps,
        biasing=eps,
        accumulation=d * ACCUMULATE,
        scale=k_pow * ACCUMULATE,
    )
    return recipe, recipe.gain("gain", drift, most=_QUARTER)


def _product_step(allowed: Expr) -> Claim:
    """The scale may be split between the query, the key and their product. What is applied after
    an underflow is at most the whole scale, or 1."""
    factors = on_query, on_key, after = reals("query_scale key_scale late_scale")
    whole = on_query * on_key * after
    recipe, gain = _scoring(substitute(each(allowed, sum_channels), {scale: whole}))
    most = greatest(1, whole)
    recipe.not_negative(*factors)
    recipe.given += [part * after <= most for part in (1, on_query, on_key)]
    of_query, of_key = recipe.error("query_error", query_err), recipe.error("key_error", key_err)
    held_query, held_key = query + of_query, key + of_key
    lost = [recipe.error(f"{at}_underflow", COMPUTE.eta) for at in ("query", "key", "product")]
    carried = whole * (of_query * held_key + query * of_key)
    parts = [carried, whole * held_query * held_key * (gain - 1)]
    bounds = list(map(recipe.bound, parts))
    for later, underflow in (
        (on_query * after, held_query * lost[1]),
        (on_key * after, lost[0] * held_key),
        (after, lost[0] * lost[1] + lost[2]),
    ):
        bound = recipe.bound(gain * underflow)
        recipe.spare(later)
        recipe.by.append(product(later, most, gain * underflow, bound))
        bounds.append(most * bound)
    recipe.by.append(product(most * COMPUTE.eta, most * COMPUTE.eta, COMPUTE.eta, _HALF))
    recipe.spare(most * COMPUTE.eta)
    recipe.covers(*bounds)
    computed = (on_query * held_query + lost[0]) * (on_key * held_key + lost[1]) + lost[2]
    return step(recipe, "score", after * computed * gain - whole * query * key)


def _alibi_error(spec: Spec) -> Claim:
    """The slope is 2 to a power, times a running product over the heads. Either may be absent."""
    recipe = Recipe(spec(bias_err, keep=[bias_max]))
    recipe.given += [COMPUTE.eps >= 0, between(1, k_exponent, 64)]
    exponent = recipe.error("slope_exponent", 8)
    of_exponent = recipe.drift(exponent=k_exponent * ACCUMULATE)
    in_power, ln_2 = exponent * (exp(of_exponent) - 1) * log(2), Rational(7, 10)
    of_power = recipe.name("power_drift", in_power)
    recipe.sizes[of_power] = 8 * k_exponent * ACCUMULATE
    fact = powered((exponent, 8), (log(2), ln_2), (0, 0), (of_exponent, k_exponent), eps=ACCUMULATE)
    recipe.by += [fact, product(ACCUMULATE, ACCUMULATE, 1, k_exponent)]
    drift = of_power + recipe.drift(
        pow=k_pow * ACCUMULATE,
        heads=(2 + 1) * H * ACCUMULATE,
        factors=2 * COMPUTE.eps,
        product=COMPUTE.eps,
    )
    error = recipe.error("exact_bias", bias_max) * (recipe.gain("gain", drift) - 1)
    recipe.bound(error)
    return recipe.claim("alibi-error", error)


@theorem(
    "budget-softmax",
    SCORE_BUDGET,
    SOFTMAX_BUDGET,
    lemmas=(compound_error, compound_size, product_bound, quotient_bound),
)
def budget_softmax(spec: Spec) -> Iterator[Claim]:
    """If scores are within score_err, each visible key's mass drifts by at most mass_err, beside a
    factor that all keys share, wherever that is below its cap of 64. For any number of keys, such
    masses move the mean by at most E_weights, and keep the mean of the values' sizes within
    value_max. The later roundings then leave the output within `budget`. Each stage's roundings
    must come to at most 1/2. Assumed: a kernel takes no more roundings and underflows than the
    assumptions list, and spare terms cover masses that underflow in the total, and the reference's
    own error."""
    yield counting("n_keys", spec(n_keys), sum_keys)
    yield _peak_step()
    yield _mass(spec)
    yield from _means(spec)
    yield from _output(spec)


def _peak_step() -> Claim:
    recipe = Recipe(greatest(score_err, other_err))
    moved = score + recipe.error("score_error", score_err)
    so_far = peak + recipe.error("peak_error", other_err)
    return recipe.claim("peak-step", greatest(moved, so_far) - greatest(score, peak))


def _mass(spec: Spec) -> Claim:
    """The computed peak is common to all keys, so the mass is compared with exp(score - that)."""
    recipe = Recipe(with_another_key(spec(mass_err, {visible: 1}, keep=[score_err, n_keys])))
    recipe.given.append(recipe.allowed < 64)
    of_score = recipe.error("score_error", score_err)
    drop = score - peak + of_score - recipe.error("peak_error", other_err)
    gain = recipe.gain("gain", recipe.drift(difference=COMPUTE.eps, argument=6 * ACCUMULATE))
    # Its own exp, and one for each time that an online softmax rescales it.
    of_mass = recipe.drift(rounding=COMPUTE.eps, exps=(n_keys + 1) * k_pow * ACCUMULATE)
    most = size(score - peak) + 2 * greatest(score_err, other_err)
    recipe.given.append(recipe.total(of_mass) <= _HALF)
    recipe.by += [
        small(recipe.total(of_mass), _HALF),
        product(drop, most, gain - 1, recipe.sizes[gain - 1]),
    ]
    return recipe.claim("mass", recipe.name("mass_drift", of_score + drop * (gain - 1) + of_mass))


def drifted_mass(allowed: Expr) -> tuple[Recipe, Expr]:
    """With the factor by which a key's mass is off."""
    recipe = Recipe(allowed)
    recipe.not_negative(weight)
    drift = recipe.error("mass_drift", mass_err)
    recipe.by += [
        trusted.exp_order(drift, mass_err),
        trusted.exp_order(-mass_err, drift),
        trusted.exp_bounds(mass_err),
    ]
    recipe.sizes |= {exp(drift): exp(mass_err), exp(drift) - 1: exp(mass_err) - 1}
    return recipe, exp(drift)


def _means(spec: Spec) -> Iterator[Claim]:
    """With g for the masses' factors and `total` for the sum of weight g, the computed mean less
    the exact one is the sum of weight g (value - attended) over the total. The sum of
    weight (value - attended) is 0, so g - 1 may stand for g there."""
    weighted, exact, weights = reals("sum_weight_g_value sum_weight_value sum_weight")
    moved = weighted - attended * total - (exact - attended * weights)
    yield Claim(
        "mean",
        equal(weighted / total - attended, moved / total),
        twin=equal(weighted - attended, moved),
        given=(total > 0, equal(weights, 1), equal(exact, attended)),
        near={total: 2, weights: 1, exact: 1, attended: 1},
    )
    recipe, gain = drifted_mass(inside(spec.definition(mass_least), sum_keys))
    recipe.by += [product(weight, weight, exp(-mass_err), gain)]
    least_so_far, so_far = reals("least_so_far total_so_far")
    recipe.given.append(least_so_far <= so_far)
    summed = closed(spec.definition(mass_least), sum_keys, least_so_far + recipe.allowed)
    yield recipe.claim_that(
        "total-step", summed <= so_far + weight * gain, summed >= so_far + weight * gain
    )
    for name, symbol, spread, less in (
        ("moved", E_weights, value - attended, 1),
        ("largest", value_max, value, 0),
    ):
        bound = spec.definition(symbol)
        recipe, gain = drifted_mass(inside(bound, sum_keys))
        recipe.sizes[spread] = size(spread)
        yield summed_by_terms(recipe, name, weight * (gain - less) * spread, near={attended: 0})

        (share,) = reals("computed_mass")
        recipe = Recipe(share * largest)
        recipe.not_negative(share)
        recipe.given.append(substitute(inside(bound, max_keys), {visible: 1}) <= largest)
        recipe.sizes[spread] = largest
        yield summed_by_terms(recipe, f"{name}-range", share * spread, near={attended: 0})

        recipe = Recipe(closed(closed(bound, sum_keys, summed_bounds), max_keys, largest))
        recipe.given += [mass_least > 0, total >= mass_least]
        top = recipe.error("weighted_sum", least(summed_bounds, largest * total))
        recipe.by += [
            quotient(top, summed_bounds, total, mass_least),
            quotient(top, largest * total, total, total),
        ]
        yield recipe.claim(name, top / total)


def _output(spec: Spec) -> Iterator[Claim]:
    """`share` is the key's computed mass over their total, and `mean_size` sums share |value|."""
    kept = [E_weights, value_max, n_keys, dot_max, bias_max]
    allowed = closed(spec(budget, {visible: 1}, keep=kept), max_keys, largest)
    share, mean_size = reals("share mean_size")
    steps = {
        "load": LOAD.eps,
        # The total, its reciprocal, the weight, the product and the sum.
        "arithmetic": 5 * COMPUTE.eps,
        # Two sums, each of which adds and rescales at every key.
        "accumulation": 2 * 2 * n_keys * ACCUMULATE,
        "division": k_div * ACCUMULATE,
        "store": STORE.eps,
    }
    relative = compound(Recipe(allowed).spelled(sum(steps.values())))
    recipe = Recipe(relative * share * size(value) + each(allowed, sum_keys))
    recipe.not_negative(share, value_max)
    gain = recipe.gain("gain", recipe.drift(**steps), most=_HALF)
    of_weight, of_product = (
        recipe.error(f"{name}_underflow", COMPUTE.eta) for name in ("weight", "product")
    )
    recipe.given.append(within(share + of_weight, 1))
    recipe.sizes[share + of_weight] = 1
    lost = of_weight * value + (share + of_weight) * recipe.error("value_underflow", LOAD.eta)
    parts = (share * value * (gain - 1), (lost + of_product) * gain)
    yield summed_by_terms(recipe, "rounding", *parts, near={share: _HALF})

    recipe = Recipe(empty(allowed, sum_keys) + summed_bounds)
    recipe.not_negative(relative, largest, d, n_keys)
    recipe.given.append(between(0, mean_size, value_max))
    errors = (
        recipe.error("mean_error", E_weights),
        recipe.error("rounding_errors", relative * mean_size + summed_bounds),
        recipe.error("store_underflow", STORE.eta),
    )
    recipe.by.append(product(relative, relative, mean_size, value_max))
    recipe.spare((d + n_keys + 1) * (1 + largest) * value_max)
    yield recipe.claim("output", sum(errors))
