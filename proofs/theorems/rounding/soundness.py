"""The lemmas put together: a kernel that rounds as its profile says is within its budget."""

from collections.abc import Iterator

from sympy import And, Equivalent, Expr, Rational, sqrt

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import all_equal, equal, reals, within
from ropespec.proofs.theorem import Claim, Fact, Theorem, aside, theorem
from ropespec.proofs.theorems.inequalities import (
    norm_change,
    product,
    product_bound,
    square,
    square_bound,
    triangle,
)
from ropespec.proofs.theorems.pairs import TURNING, dot
from ropespec.proofs.theorems.rounding.angle import (
    budget_angle,
    budget_phase,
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
from ropespec.spec.budget.angle import (
    PHASE,
    k_div,
    k_log,
    phase,
    rho,
    y,
    y_mate,
)
from ropespec.spec.budget.rounding import (
    AMPLITUDE,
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
    t_cos,
    t_sin,
    u,
    u_out,
    v,
    v_out,
)

_EXACT_CHANNEL = x * t_cos + x_mate * t_sin


def _root_of(name: Expr, value: Expr) -> Fact:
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


@theorem(
    "budget-element",
    *TURNING,
    ELEMENT,
    lemmas=(
        channel_form,
        budget_angle,
        budget_phase,
        budget_table,
        budget_arithmetic,
        budget_oracle,
    ),
)
def budget_element(spec: Spec) -> Iterator[Claim]:
    """The budget is sound for a rotation. If the computed angle is within D of the exact one, and
    the table, the arithmetic and the reference err only as the lemmas assume, then each channel of
    the result is within `budget` of the reference."""
    links = [
        (budget_phase, "channel"),
        *(
            (budget_table, f"{wave}-{part}")
            for wave in ("cos", "sin")
            for part in ("largest", "stored")
        ),
        (budget_arithmetic, "channel"),
        (budget_oracle, "channel"),
    ]
    claims = [_claim(*link) for link in links]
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
    yield Claim(
        "channel",
        within(got - reference, budget),
        twin=within(got - reference, budget / 4),
        given=tuple(given),
        where=where | spec.definitions(budget),
        by=(
            *(lemma.instance(name) for lemma, name in links),
            *(
                aside(N >= 0, equal(entry, where[entry]), within(entry, N))
                for entry in (t_cos, t_sin)
            ),
            aside(*shared, equal(slipped(spec.under(*TURNING)), IDEAL_CHANNEL)),
        ),
        near={symbol: SHARP.get(symbol, 0) for symbol in inputs - where.keys()},
    )


@theorem("budget-norm", NORM, PHASE, lemmas=(triangle, product_bound, square_bound))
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
            *map(square, (y, y_mate, E, E_mate, *result)),
            *(
                _root_of(name, value)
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
            ideal[0]: 4,
            ideal[1]: 3,
            errors[0]: 1,
            errors[1]: 1,
            E: 1,
            E_mate: 1,
        },
    )


@theorem("budget-amplitude", AMPLITUDE)
def budget_amplitude(spec: Spec) -> Iterator[Claim]:
    """The amplitude's constants meet what the lemmas need: `lift` is at least 1 and at least N,
    and any amplitude but 1 switches to the bound that survives rescaling. An amplitude of 1 costs
    nothing. The count of the amplitude's own roundings is assumed."""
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
