"""The lemmas put together: a kernel that rounds as its profile says is within its budget."""

from collections.abc import Iterator
from dataclasses import replace

from sympy import And, Equivalent, Expr, Rational, exp, log, sqrt

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import all_equal, equal, reals, unequal, within
from ropespec.proofs.theorem import Claim, Fact, Theorem, aside, theorem
from ropespec.proofs.theorems.inequalities import (
    norm_change,
    product,
    product_bound,
    triangle,
)
from ropespec.proofs.theorems.pairs import TURNING, dot
from ropespec.proofs.theorems.rounding.angle import (
    OF_FREQUENCY,
    budget_angle,
    budget_phase,
    frequency_factor,
    slipped,
)
from ropespec.proofs.theorems.rounding.channel import (
    IDEAL,
    IDEAL_CHANNEL,
    SHARP,
    budget_arithmetic,
    budget_oracle,
    budget_table,
    got,
    reference,
)
from ropespec.proofs.theorems.rounding.drift import (
    as_drift,
    drift_factor,
    error_factor,
    power_error,
    powered,
    quotient,
    quotient_bound,
    relative_drift,
    scaled_by,
)
from ropespec.proofs.theorems.rounding.frequency import LOG_LIMIT, budget_frequency, in_angle_format
from ropespec.proofs.theorems.rounding.recipe import Recipe
from ropespec.spec.budget.angle import (
    FREQUENCY,
    PHASE,
    eps_angle,
    k_div,
    k_log,
    kappa_s,
    kappa_w,
    phase,
    rho,
    y,
    y_mate,
)
from ropespec.spec.budget.rounding import (
    AMPLITUDE,
    COMPUTE,
    ELEMENT,
    NORM,
    E,
    E_mate,
    budget,
    kappa_a,
    kappa_z,
    lift,
    n_amp,
    norm_budget,
    x,
    x_mate,
)
from ropespec.spec.precision import FLOAT64
from ropespec.spec.rotation import (
    ROTATION,
    A,
    N,
    b,
    e,
    r,
    t_cos,
    t_sin,
    u,
    u_out,
    v,
    v_out,
)
from ropespec.spec.scalings.base import s

_EXACT_CHANNEL = x * t_cos + x_mate * t_sin


def root_of(name: Expr, value: Expr) -> Fact:
    return aside(value >= 0, equal(name, sqrt(value)), And(name >= 0, equal(name**2, value)))


def _claim(lemma: Theorem, name: str) -> Claim:
    (found,) = (c for c in lemma.claims() if isinstance(c, Claim) and c.name == name)
    return found


@theorem("channel-form", ROTATION)
def channel_form(spec: Spec) -> Iterator[Claim]:
    """Each channel of a rotation has the form that the budget's lemmas take: x cos + x_mate sin,
    with the other channel, up to its sign, as x sin - x_mate cos."""
    mate = x * t_sin - x_mate * t_cos
    for name, point, results in (
        ("first", {u: x, v: -x_mate}, (u_out, v_out)),
        ("second", {u: x_mate, v: x}, (v_out, -u_out)),
    ):
        pair = [spec(result, point) for result in results]
        yield Claim(
            name,
            all_equal(pair, (_EXACT_CHANNEL, mate)),
            twin=all_equal(pair, (_EXACT_CHANNEL, -mate)),
        )


_FROM_ANGLE_TO_RESULT = (
    (budget_angle, "computed"),
    (budget_phase, "channel"),
    *(
        (budget_table, f"{wave}-{part}")
        for wave in ("cos", "sin")
        for part in ("largest", "stored")
    ),
    (budget_arithmetic, "channel"),
    (budget_oracle, "channel"),
)


@theorem(
    "budget-element",
    *TURNING,
    FREQUENCY,
    ELEMENT,
    lemmas=(
        budget_frequency,
        error_factor,
        budget_angle,
        budget_phase,
        budget_table,
        budget_arithmetic,
        budget_oracle,
        product_bound,
    ),
)
def budget_element(spec: Spec) -> Iterator[Claim]:
    """For plain RoPE, each channel of a kernel's result is within `budget` of the reference, if
    the frequency, the angle, the table, the arithmetic and the reference err only as the lemmas
    assume. The frequency's error and the angle's are derived from their roundings. The same holds
    under any scaling whose frequency is off by a factor within kappa_w + kappa_s roundoffs."""
    scaled = _from_frequency(spec.under(*TURNING, ELEMENT))
    ladder, counts = _claim(budget_frequency, "ladder"), (kappa_w, kappa_s)
    (drift,), totals = ladder.where, {count: spec(count, keep=[e]) for count in counts}
    derived = (OF_FREQUENCY >= 0, scaled_by(frequency_factor, OF_FREQUENCY))
    defined = (frequency_factor, *counts)
    inputs = {symbol: value for symbol, value in scaled.near.items() if symbol not in defined}
    yield replace(
        scaled,
        name="plain",
        given=(*ladder.given, *(part for part in scaled.given if part not in derived)),
        where={**ladder.where, **totals, frequency_factor: exp(drift), **scaled.where},
        by=(
            budget_frequency.instance("ladder"),
            *(product(eps_angle, eps_angle, name - value, 0) for name, value in totals.items()),
            drift_factor(drift, OF_FREQUENCY),
            *scaled.by,
        ),
        near=dict.fromkeys(ladder.near, 0) | {b: 2, r: 2} | inputs,
    )
    yield scaled


def _from_frequency(spec: Spec) -> Claim:
    claims = [_claim(*link) for link in _FROM_ANGLE_TO_RESULT]
    # What one lemma gives another is proved here, and so is not assumed.
    derived = {*(claim.goal for claim in claims), within(IDEAL_CHANNEL - y, phase)}
    derived |= {within(t_cos, N), within(t_sin, N)}
    given = dict.fromkeys(part for claim in claims for part in claim.given if part not in derived)
    where = {name: value for claim in claims for name, value in claim.where.items()}
    point = {u: x, v: -x_mate}
    where |= {
        y: spec(u_out, point, keep=[t_cos, t_sin]),
        y_mate: spec(v_out, point, keep=[t_cos, t_sin]),
    }
    shared = [equal(name, where[name]) for name in (y, y_mate, t_cos, t_sin, *IDEAL)]
    inputs = set().union(*(term.free_symbols for term in (*given, *where.values())))
    near = {symbol: SHARP.get(symbol, 0) for symbol in inputs - where.keys()}
    return Claim(
        "scaled",
        within(got - reference, budget),
        twin=within(got - reference, budget / 4),
        given=tuple(given),
        where=where | spec.definitions(budget),
        by=(
            *(lemma.instance(name) for lemma, name in _FROM_ANGLE_TO_RESULT),
            *(
                aside(N >= 0, equal(entry, where[entry]), within(entry, N))
                for entry in (t_cos, t_sin)
            ),
            aside(*shared, equal(slipped(spec.under(*TURNING)), IDEAL_CHANNEL)),
        ),
        near=near | {frequency_factor: 1},
    )


@theorem("budget-norm", NORM, PHASE, lemmas=(triangle, product_bound))
def budget_norm(spec: Spec) -> Iterator[Claim]:
    """If the channels are within E and E_mate of any pair of norm rho, such as the exact rotation
    by the computed angle, the result's norm is within norm_budget of rho. What is left over is at
    least four float64 roundoffs of rho, which is assumed to cover computing the norms."""
    ideal, errors, (norm,) = reals("ideal ideal_mate"), reals("error error_mate"), reals("norm")
    result = tuple(one + error for one, error in zip(ideal, errors, strict=True))
    reach = sqrt(E**2 + E_mate**2)
    yield Claim(
        "pair",
        within(norm - rho, norm_budget - 4 * Rational(FLOAT64.roundoff) * rho),
        twin=within(norm - rho, E),
        given=(
            equal(dot(ideal, ideal), dot((y, y_mate), (y, y_mate))),
            within(errors[0], E),
            within(errors[1], E_mate),
        ),
        where={norm: sqrt(dot(result, result)), **spec.definitions(rho, norm_budget)},
        by=(
            *(
                root_of(name, value)
                for name, value in (
                    (rho, dot((y, y_mate), (y, y_mate))),
                    (norm, dot(result, result)),
                )
            ),
            product(errors[0], E, errors[0], E),
            product(errors[1], E_mate, errors[1], E_mate),
            norm_change(ideal, rho, errors, reach, norm),
        ),
        near={
            y: 3,
            y_mate: 4,
            **dict.fromkeys((ideal[0], errors[0], E), 3),
            **dict.fromkeys((ideal[1], errors[1], E_mate), 4),
        },
    )


@theorem(
    "budget-amplitude",
    AMPLITUDE,
    lemmas=(power_error, product_bound, quotient_bound, relative_drift),
)
def budget_amplitude(spec: Spec) -> Iterator[Claim]:
    """An amplitude other than 1 that is a ratio of two values 1 + 0.1 m ln s, with m from 0 to 30
    and ln s from 0 to 35, drifts by at most kappa_a roundoffs on its way into the table. Rounding
    it and applying it later drifts by n_amp. `lift` is at least 1 and at least N, and n_amp and
    kappa_a are 0 exactly for an amplitude of 1. The roundoff and the library's constants are
    limited as in `budget-frequency`. Assumed: a kernel takes no more roundings than the assumptions
    list, none underflows, and no other amplitude, such as LongRoPE's, errs by more."""
    costs = [spec(cost) for cost in (n_amp, kappa_a)]
    yield Claim(
        "constants",
        And(
            spec(lift) >= 1,
            spec(lift) >= N,
            equal(spec(kappa_z), 0),
            *(Equivalent(equal(A, 1), equal(cost, 0)) for cost in costs),
        ),
        twin=equal(costs[0], 0),
        given=(k_log >= 0, k_div >= 0),
    )
    recipe = in_angle_format(costs[1] * eps_angle)
    recipe.up_to(LOG_LIMIT, log(s))
    recipe.given.append(unequal(A, 1))
    recipe.by.append(product(eps_angle, eps_angle, 2 * (6 + k_log) + k_div + 1, costs[1]))
    drift = _gain_drift(recipe, "upper") - _gain_drift(recipe, "lower")
    drift += recipe.drift(division=k_div * eps_angle, product=eps_angle)
    near = {A: 2, s: 2, **dict.fromkeys(reals("lower_strength lower_sum_drift"), 0)}
    yield recipe.claim("ratio", recipe.name("amplitude_drift", drift), near)
    recipe = Recipe(costs[0] * COMPUTE.eps, [unequal(A, 1)])
    yield recipe.claim("late", recipe.drift(rounding=COMPUTE.eps, product=COMPUTE.eps), {A: 2})


def _gain_drift(recipe: Recipe, name: str) -> Expr:
    """Of 1 + strength ln s, where the strength is 0.1 m."""
    (strength,), count = reals(f"{name}_strength"), 4 + k_log
    recipe.up_to(3, strength)
    of_factor = recipe.error(f"{name}_factor_drift", eps_angle)
    # 0.1, m, the logarithm and two products.
    of_term = recipe.error(f"{name}_term_drift", count * eps_angle)
    gain = 1 + strength * log(s)
    off = strength * exp(of_term) * (log(s) + of_factor) - strength * log(s)
    recipe.by += [
        powered((strength, strength), (log(s), log(s)), (of_factor, 1), (of_term, count)),
        product(eps_angle, eps_angle, strength, 3),
        quotient(off, count * eps_angle * gain, gain, gain),
        as_drift(off / gain, count),
    ]
    recipe.spare(gain + count * eps_angle)
    return log(1 + off / gain) + recipe.error(f"{name}_sum_drift", eps_angle)
