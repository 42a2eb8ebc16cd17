"""The floors that spare most elements of a large tensor the whole budget."""

from collections.abc import Iterator

from sympy import And, Expr, Rational

from ropespec.proofs import trusted
from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import between, equal, reals, within
from ropespec.proofs.theorem import Claim, Fact, aside, theorem
from ropespec.proofs.theorems.inequalities import (
    cauchy_schwarz,
    inner,
    product,
    product_bound,
    root,
    square_bound,
)
from ropespec.spec.budget import rounding
from ropespec.spec.budget.angle import PHASE, D, compound, phase, rho, y, y_mate
from ropespec.spec.budget.rounding import (
    ARITHMETIC,
    COMPUTE,
    ELEMENT,
    LOAD,
    NORM,
    STORE,
    E,
    E_mate,
    RoundingPoint,
    cos_err,
    cos_max,
    n_amp,
    sin_err,
    sin_max,
    x,
    x_mate,
)
from ropespec.spec.budget.screen import (
    SCREEN,
    E_floor,
    E_mate_floor,
    budget_floor,
    norm_floor,
    per_y_mate,
)
from ropespec.spec.notation import binade, least, size

smaller, larger = reals("smaller larger")
got, got_mate, got_norm = reals("got got_mate got_norm")


def _at_least_zero(one: Expr, other: Expr) -> Fact:
    return product(0, one, 0, other)


@theorem("stage-floor", lemmas=(product_bound,))
def stage_floor(spec: Spec) -> Iterator[Claim]:
    """What a rounding is allowed at some magnitude is at least half a roundoff of that magnitude,
    and at least a roundoff of the binade of any smaller value."""
    allowed, eps = COMPUTE.error(larger), COMPUTE.eps
    yield Claim(
        "bound",
        And(allowed >= 0, allowed >= eps * larger / 2, allowed >= eps * binade(smaller)),
        twin=allowed > 2 * eps * larger,
        given=(eps >= 0, between(0, smaller, larger)),
        by=(
            trusted.binade_order(smaller, larger),
            _at_least_zero(eps, larger),
            _at_least_zero(eps, 2 * binade(larger) - larger),
            _at_least_zero(eps, binade(larger) - binade(smaller)),
            _at_least_zero(eps, larger - binade(smaller)),
        ),
        near={eps: Rational(1, 256), COMPUTE.eta: 0, smaller: 1, larger: 1},
    )


def _allowed(stage: RoundingPoint, magnitude: Expr, below: Expr = 0) -> Fact:
    constants = {COMPUTE.eps: stage.eps, COMPUTE.eta: stage.eta}
    return stage_floor.instance("bound", {**constants, smaller: below, larger: magnitude})


@theorem(
    "budget-screen",
    PHASE,
    ARITHMETIC,
    ELEMENT,
    NORM,
    SCREEN,
    lemmas=(product_bound, square_bound, cauchy_schwarz, stage_floor),
)
def budget_screen(spec: Spec) -> Iterator[Claim]:
    """For one rotation of exact data, and constants and errors that are not negative, E_floor is at
    most E, budget_floor at most `budget`, and norm_floor at most norm_budget. A result's norm is
    within norm_floor of rho if the difference of their squares is at most the sum, over the two
    channels, of E_floor times the size of the result plus the exact value."""
    r = rounding
    sides = (
        (x, r.x_err, r.cos_term, cos_max, cos_err),
        (x_mate, r.mate_err, r.sin_term, sin_max, sin_err),
    )
    late, terms = n_amp * COMPUTE.eps, r.cos_term + r.sin_term + r.E_products + r.E_sum
    constants = (LOAD.eps, COMPUTE.eps, STORE.eps, COMPUTE.eta, n_amp, r.lift)
    errors = (cos_max, cos_err, sin_max, sin_err, phase, r.E_oracle)
    steps = (r.x_err, r.mate_err, r.cos_term, r.sin_term, r.E_inputs, r.E_products, r.E_sum)
    yield Claim(
        "rounding",
        between(0, E_floor, E),
        twin=E_floor < E,
        given=tuple(symbol >= 0 for symbol in (*constants, *errors)),
        where=spec.definitions(*steps, r.E_amp, r.E_computed, E) | {E_floor: spec(E_floor)},
        by=(
            *(
                fact
                for datum, load, term, largest, error in sides
                for fact in (
                    _allowed(LOAD, size(datum)),
                    _allowed(COMPUTE, term),
                    _at_least_zero(size(datum), largest),
                    _at_least_zero(size(datum), error),
                    _at_least_zero(load, largest + error),
                    _at_least_zero(COMPUTE.eps, size(datum) * largest),
                    _at_least_zero(COMPUTE.eps, term - size(datum) * largest),
                )
            ),
            _allowed(COMPUTE, size(y) + phase + r.E_inputs + r.E_products, size(y)),
            _allowed(STORE, size(y) + phase + r.E_computed, size(y)),
            trusted.binade_order(size(y), size(y)),
            _at_least_zero(COMPUTE.eps + STORE.eps, binade(size(y))),
            _at_least_zero(n_amp, COMPUTE.eps),
            aside(late >= 0, compound(late) >= 0),
            _at_least_zero(compound(late), terms),
            _at_least_zero(n_amp, COMPUTE.eta),
            _at_least_zero(n_amp * COMPUTE.eta, r.lift),
        ),
        near={
            **dict.fromkeys((*constants, *errors, LOAD.eta, STORE.eta), 0),
            **dict.fromkeys((x, x_mate, y, cos_max, r.lift), 1),
            **dict.fromkeys((cos_err, sin_err), Rational(1, 8)),
            STORE.eps: Rational(1, 256),
        },
    )
    yield Claim(
        "element",
        budget_floor <= r.budget,
        twin=budget_floor < r.budget,
        given=(D >= 0, E_floor <= E),
        where=spec.definitions(rho, phase, r.budget, per_y_mate, budget_floor),
        by=(
            root(y_mate, rho),
            _at_least_zero(size(y), least(D**2 / 2, 2)),
            product(size(y_mate), rho, least(D, 1), least(D, 2)),
        ),
        near={y: 0, y_mate: 1, D: 1, E: 1, E_floor: 1},
    )
    yield Claim(
        "norm",
        norm_floor <= r.norm_budget,
        twin=2 * norm_floor <= r.norm_budget,
        given=(between(0, E_floor, E), between(0, E_mate_floor, E_mate), rho >= 0),
        where=spec.definitions(norm_floor, r.norm_budget),
        near={E: 3, E_floor: 3, E_mate: 4, E_mate_floor: 4, rho: 1},
    )
    yield _radial(spec)


def _radial(spec: Spec) -> Claim:
    floors, exact, results = (E_floor, E_mate_floor), (y, y_mate), (got, got_mate)
    sides = tuple(zip(floors, exact, results, strict=True))
    allowed = sum(floor * size(result + value) for floor, value, result in sides)
    signs = tuple(symbol >= 0 for symbol in (*floors, got_norm, rho, norm_floor))
    defined = spec.definitions(norm_floor, rho)
    stretch, near = got_norm**2 - rho**2, within(got_norm - rho, norm_floor)
    return Claim(
        "radial",
        near,
        twin=within(got_norm - rho, norm_floor / 2),
        given=(
            *signs,
            equal(got_norm**2, got**2 + got_mate**2),
            within(stretch, allowed),
        ),
        where=defined,
        by=(
            *(aside(equal(n, value), equal(n**2, value**2)) for n, value in defined.items()),
            *(
                aside(floor >= 0, floor * size(a + b) <= floor * size(a) + floor * size(b))
                for floor, a, b in sides
            ),
            inner(floors, norm_floor, tuple(map(size, exact)), rho),
            inner(floors, norm_floor, tuple(map(size, results)), got_norm),
            aside(And(*signs[2:], within(stretch, norm_floor * got_norm + norm_floor * rho)), near),
        ),
        near={
            **dict.fromkeys((y_mate, got_mate, E_mate_floor), 0),
            **dict.fromkeys((y, E_floor), 1),
            **dict.fromkeys((got, got_norm), 2),
        },
    )
