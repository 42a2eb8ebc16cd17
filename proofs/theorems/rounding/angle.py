"""The error of the angle, and what it does to a channel."""

from collections.abc import Iterator

from sympy import And, Expr, cos, exp, sin, sqrt

from ropespec.proofs import trusted
from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import equal, reals, within
from ropespec.proofs.theorem import Claim, aside, theorem
from ropespec.proofs.theorems.inequalities import (
    cauchy_schwarz,
    inner,
    product,
    product_bound,
    root,
    square_bound,
)
from ropespec.proofs.theorems.pairs import TURNING, turn
from ropespec.proofs.theorems.rounding.drift import (
    drift_factor,
    error_factor,
    factor_error,
    meaningful,
    mix,
    scaled_by,
)
from ropespec.proofs.theorems.rounding.recipe import Recipe
from ropespec.spec.budget.angle import (
    ANGLE_ERROR,
    GIVEN_ANGLE,
    PHASE,
    D,
    compound,
    eps_angle,
    k_reduce,
    kappa,
    kappa_s,
    kappa_w,
    phase,
    rho,
    y,
    y_mate,
)
from ropespec.spec.notation import least, size
from ropespec.spec.rotation import omega, theta

# The computed angle less the exact one, and the computed frequency over the exact one.
slip, frequency_factor = reals("slip frequency_factor")
OF_FREQUENCY = (kappa_w + kappa_s) * eps_angle


@theorem("budget-angle", ANGLE_ERROR, GIVEN_ANGLE, lemmas=(error_factor, product_bound))
def budget_angle(spec: Spec) -> Iterator[Claim]:
    """The computed angle is within D of the exact one, if the frequency is off by a factor within
    kappa_w + kappa_s roundoffs (as in `error-factor`), the position and the product drift by one
    each, and range reduction by k_reduce. A kernel that is handed its angles has only the last.
    The kappa roundoffs must come to at most 1 - 2^-64."""
    for name, variant, factor, of_factor, steps in (
        (
            "computed",
            spec.under(ANGLE_ERROR),
            frequency_factor,
            OF_FREQUENCY,
            ("position", "angle"),
        ),
        ("given", spec.under(ANGLE_ERROR, GIVEN_ANGLE), 1, 0, ()),
    ):
        relative = variant(kappa) * eps_angle
        recipe = Recipe(D, [meaningful(relative)], where={D: variant(D)})
        if steps:
            recipe.given += [of_factor >= 0, scaled_by(factor, of_factor)]
        drift = recipe.drift(**dict.fromkeys(steps, eps_angle), reduction=k_reduce * eps_angle)
        total, stretch = recipe.total(drift), factor * exp(drift) - 1
        recipe.by += [
            drift_factor(drift, total),
            mix((factor, 0), (exp(drift),) * 2, (of_factor, total, relative)),
            factor_error(factor * exp(drift), relative),
            product(theta, size(theta), stretch, compound(relative)),
        ]
        yield recipe.claim(name, recipe.name(slip.name, theta * stretch))


@theorem("chord", lemmas=(product_bound, square_bound))
def chord(spec: Spec) -> Iterator[Claim]:
    """For an angle of at most D: |sin| <= min(D, 1), 1 - cos <= min(D^2 / 2, 2), and the chord of
    the unit circle is at most min(D, 2)."""
    fall, rise = cos(slip) - 1, sin(slip)
    yield Claim(
        "bounds",
        And(
            within(rise, least(D, 1)),
            within(fall, least(D**2 / 2, 2)),
            fall**2 + rise**2 <= least(D, 2) ** 2,
        ),
        twin=within(rise, D / 2),
        given=(within(slip, D),),
        by=(
            trusted.small_angle(slip),
            product(slip, D, slip, D),
            root(cos(slip), 1),
            root(rise, 1),
        ),
    )


def slipped(spec: Spec) -> Expr:
    """The channel y, after the exact pair is turned on by the angle's error."""
    return turn(spec, (y, y_mate), slip, {omega: 1})[0]


@theorem("budget-phase", *TURNING, PHASE, lemmas=(chord, cauchy_schwarz, product_bound))
def budget_phase(spec: Spec) -> Iterator[Claim]:
    """Turning the exact pair on by an angle of at most D moves a channel by at most `phase`."""
    fall, rise = cos(slip) - 1, sin(slip)
    yield Claim(
        "channel",
        within(slipped(spec) - y, phase),
        twin=within(slipped(spec) - y, size(y_mate) * D),
        given=(within(slip, D),),
        where=spec.definitions(rho, phase),
        by=(
            chord.instance("bounds"),
            product(y_mate, size(y_mate), rise, least(D, 1)),
            product(y, size(y), fall, least(D**2 / 2, 2)),
            aside(
                equal(rho, sqrt(y**2 + y_mate**2)), And(rho >= 0, equal(y**2 + y_mate**2, rho**2))
            ),
            inner((y, y_mate), rho, (fall, -rise), least(D, 2)),
        ),
    )
