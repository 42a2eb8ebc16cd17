"""The error of the angle, and what it does to a channel.

A relative error is written as a drift: the computed value is the exact one times exp(drift). So
the drifts of a product's factors add up exactly, and a count of roundings is a bound on a sum.
"""

from collections.abc import Iterator

from sympy import And, Expr, Rational, cos, exp, log, sin, sqrt
from sympy.logic.boolalg import Boolean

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
    square,
    square_bound,
)
from ropespec.proofs.theorems.pairs import TURNING, turn
from ropespec.spec.budget.angle import (
    ANGLE_ERROR,
    FREQUENCY,
    GIVEN_ANGLE,
    PHASE,
    D,
    compound,
    eps_angle,
    k_div,
    k_log,
    k_pow,
    k_reduce,
    kappa,
    kappa_s,
    kappa_w,
    phase,
    rho,
    y,
    y_mate,
)
from ropespec.spec.notation import greatest, least, size
from ropespec.spec.precision import ACCURATE_LIBRARY, FAST_LIBRARY, PROFILES
from ropespec.spec.rotation import b, e, omega, r, theta

drift, total, slip = reals("drift total slip")

# ln(10^15), the largest base, is less than this.
_LOG_BASE_LIMIT = 35


def meaningful(relative_error: Expr) -> Boolean:
    """From a relative error of 1 on, the budget promises nothing."""
    return relative_error <= 1 - Rational(1, 2**64)


@theorem("rounding-drift")
def rounding_drift(spec: Spec) -> Iterator[Claim]:
    """A rounding that does not underflow has a drift of at most eps: it multiplies by a factor
    between exp(-eps) and exp(eps). Its error is at most eps times a power of two, `grain`, that
    neither the value nor its rounding is below."""
    value, grain, eps = reals("exact grain eps")
    got = value * exp(drift)
    yield Claim(
        "bound",
        within(drift, eps),
        twin=within(drift, eps / 2),
        given=(eps >= 0, grain > 0, grain <= value, grain <= got, within(got - value, eps * grain)),
        by=(trusted.exp_bounds(drift),),
        near={value: 1, grain: 1, eps: Rational(1, 8), drift: Rational(1, 10)},
    )


@theorem("compound-error")
def compound_error(spec: Spec) -> Iterator[Claim]:
    """Drifts that add up to at most `total`, which is below 1, change a value by a relative error
    of at most the budget's compound(total)."""
    yield Claim(
        "bound",
        within(exp(drift) - 1, compound(total)),
        twin=within(exp(drift) - 1, total),
        given=(within(drift, total), meaningful(total)),
        by=(trusted.exp_bounds(drift),),
        near={drift: Rational(1, 2), total: Rational(1, 2)},
    )


def compounded(drifts: Expr, bound: Expr) -> Fact:
    return compound_error.instance("bound", {drift: drifts, total: bound})


@theorem(
    "budget-frequency",
    FREQUENCY,
    ACCURATE_LIBRARY,
    FAST_LIBRARY,
    lemmas=(rounding_drift, compound_error, product_bound),
)
def budget_frequency(spec: Spec) -> Iterator[Claim]:
    """With each profile's constants, and ln b <= 35, the plain frequency drifts by at most kappa_w
    roundoffs. That is shown for pow, exp or exp2 of a rounded base, followed by a division, with
    an exponent that takes a division, a logarithm and four roundings; and for a running product
    whose ratio is within one ulp. The library's ulp bounds are assumed."""
    of_base, of_exponent, of_rest = reals("base_drift exponent_drift other_drifts")
    rung, log_base = e, log(b)
    # The logarithm of the computed frequency, less that of the exact one.
    frequency_drift = -rung * exp(of_exponent) * (log_base + of_base) + of_rest + rung * log_base
    # Profiles that differ only after the angle share a claim.
    for name in {(one.angle, one.clauses): one.name for one in PROFILES.values()}.values():
        variant = spec.under(FREQUENCY, *PROFILES[name].clauses)
        eps = Rational(PROFILES[name].angle.roundoff)
        allowed = variant(kappa_w + kappa_s) * eps
        for recipe, in_exponent, others in (
            ("power", k_div + k_log + 4, k_pow + k_div),
            ("running-product", k_div + 1, (2 + 1) * rung * r / 2),
        ):
            exponent_bound, stretch = variant(in_exponent) * eps, exp(of_exponent) - 1
            stretch_bound = compound(exponent_bound).doit()
            yield Claim(
                f"{name}-{recipe}",
                within(frequency_drift, allowed),
                twin=within(frequency_drift, allowed / 8),
                given=(
                    rung >= 0,
                    r >= 2,
                    between(0, log_base, _LOG_BASE_LIMIT),
                    within(of_base, eps),
                    within(of_exponent, exponent_bound),
                    within(of_rest, variant(others) * eps),
                ),
                by=(
                    compounded(of_exponent, exponent_bound),
                    product(stretch, stretch_bound, log_base + of_base, log_base + eps),
                    product(
                        rung,
                        rung,
                        stretch * (log_base + of_base) + of_base,
                        stretch_bound * (log_base + eps) + eps,
                    ),
                    product(rung, rung, 2, r),
                    product(rung, rung, log_base, _LOG_BASE_LIMIT),
                    product(rung, rung, log_base, greatest(1, log_base)),
                    product(rung, rung, 1, greatest(1, log_base)),
                ),
                over_reals=True,
                near={
                    rung: Rational(1, 2),
                    r: 64,
                    b: 2,
                    of_base: 0,
                    of_exponent: 0,
                    of_rest: variant(others, {e: Rational(1, 2), r: 64}) * eps,
                },
            )


_DRIFTS = reals("frequency_drift position_drift product_drift reduction_drift")


@theorem("budget-angle", ANGLE_ERROR, GIVEN_ANGLE, lemmas=(compound_error, product_bound))
def budget_angle(spec: Spec) -> Iterator[Claim]:
    """The computed angle is within D of the exact one, if the frequency drifts by at most
    kappa_w + kappa_s roundoffs, the position and the product by one each, and range reduction by
    k_reduce. A kernel that is handed its angles has only the last."""
    counts = dict(zip(_DRIFTS, (kappa_w + kappa_s, 1, 1, k_reduce), strict=True))
    for name, variant, sources in (
        ("computed", spec.under(ANGLE_ERROR), _DRIFTS),
        ("given", spec.under(ANGLE_ERROR, GIVEN_ANGLE), _DRIFTS[-1:]),
    ):
        relative, stretch = variant(kappa) * eps_angle, exp(sum(sources)) - 1
        yield Claim(
            name,
            within(slip, D),
            twin=within(slip, size(theta) * relative),
            given=(
                meaningful(relative),
                *(within(one, counts[one] * eps_angle) for one in sources),
            ),
            where={D: variant(D), slip: theta * stretch},
            by=(
                compounded(sum(sources), relative),
                product(theta, size(theta), stretch, compound(relative)),
            ),
            near={
                **dict.fromkeys((*_DRIFTS, eps_angle), Rational(1, 16)),
                kappa_w: 1,
                kappa_s: 0,
                k_reduce: 1,
            },
        )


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
            *map(square, (cos(slip), rise)),
            root(cos(slip), 1),
            root(rise, 1),
        ),
    )


def slipped(spec: Spec) -> Expr:
    """The channel y, after the exact pair is turned on by the angle's error."""
    return turn(spec, (y, y_mate), slip, {omega: 1})[0]


@theorem(
    "budget-phase", *TURNING, PHASE, lemmas=(chord, cauchy_schwarz, product_bound, square_bound)
)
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
            *map(square, (y, y_mate)),
            aside(
                equal(rho, sqrt(y**2 + y_mate**2)), And(rho >= 0, equal(y**2 + y_mate**2, rho**2))
            ),
            inner((y, y_mate), rho, (fall, -rise), least(D, 2)),
        ),
    )
