"""The error of a frequency: the plain ladder's, and what a divisor or a raised base adds."""

from collections.abc import Iterator

from sympy import And, Eq, Expr, Rational, exp, log

from ropespec.proofs import trusted
from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import between, integers, within
from ropespec.proofs.theorem import Claim, aside, theorem
from ropespec.proofs.theorems.inequalities import product, product_bound
from ropespec.proofs.theorems.rounding.drift import (
    A_ROUNDOFF,
    COARSEST,
    as_drift,
    compound_error,
    compound_size,
    power_error,
    powered,
    quotient,
    quotient_bound,
    relative_drift,
)
from ropespec.proofs.theorems.rounding.recipe import Recipe
from ropespec.spec.budget.angle import FREQUENCY, k_div, k_log, k_pow, kappa_s, kappa_w
from ropespec.spec.budget.angle import eps_angle as eps
from ropespec.spec.budget.rounding import COMPUTE, kappa_z, n_amp
from ropespec.spec.notation import either, greatest, size
from ropespec.spec.precision import ACCURATE_LIBRARY, FAST_LIBRARY, PROFILES
from ropespec.spec.rotation import LADDER, Z, b, e, i, omega, r
from ropespec.spec.scalings.base import s
from ropespec.spec.scalings.linear import DIVISOR_BUDGET, LINEAR
from ropespec.spec.scalings.ntk import (
    DYNAMIC_BUDGET,
    NTK,
    NTK_BUDGET,
    NTK_VLLM,
    NTK_VLLM_BUDGET,
    alpha,
    kappa_alpha,
)
from ropespec.spec.xpos import XPOS, XPOS_BUDGET, power, zeta

LIBRARY = (k_pow, k_log, k_div)
LIBRARY_LIMIT = 24
# ln(10^15), the largest parameter, is less than this.
LOG_LIMIT = 35
_ALPHA_LIMIT = 2048

# The argument of exp takes a division, perhaps as a reciprocal (1), a logarithm, a product (1)
# and a change of base (2).
IN_EXPONENT = k_div + 1 + k_log + 1 + 2
IN_EXPONENT_LIMIT = 2 * LIBRARY_LIMIT + 4
_QUARTER = Rational(1, 4)

(running,) = integers("running_product")
_NEAR = {b: 2, alpha: 2, r: 4, running: 0}


def in_angle_format(allowed: Expr) -> Recipe:
    recipe = Recipe(allowed, [A_ROUNDOFF])
    recipe.up_to(LIBRARY_LIMIT, *LIBRARY)
    return recipe


def _for_frequency(variant: Spec) -> Recipe:
    recipe = in_angle_format(variant(kappa_w + kappa_s, keep=[e, alpha, kappa_alpha]) * eps)
    recipe.given += [b > 0, between(0, log(b), LOG_LIMIT), e >= 0, r >= 2]
    return recipe


def _ladder(recipe: Recipe, log_base: tuple[Expr, Expr], error: tuple[Expr, Expr]) -> Expr:
    """The logarithm of the computed frequency, from that of the base and its error.

    The first comes with a bound of at least 1, and the second with a count of roundoffs.
    """
    by_products, in_ratio, steps = Eq(running, 1), k_div + 1, e * r / 2
    of_exponent = recipe.error(
        "exponent_drift", either(by_products, in_ratio * eps, IN_EXPONENT * eps)
    )
    # Each step of a running product multiplies by a ratio that is within an ulp, and rounds.
    of_rest = recipe.error(
        "ladder_drift", either(by_products, (2 + 1) * steps * eps, (k_pow + k_div) * eps)
    )
    recipe.by += [
        *(powered((e, e), log_base, error, (of_exponent, k)) for k in (in_ratio, IN_EXPONENT)),
        product(e * eps, e * eps, 2, r),
        product(e * eps, e * eps, 1, greatest(1, log(b))),
    ]
    recipe.spare(recipe.allowed)
    return -e * exp(of_exponent) * (log_base[0] + error[0]) + of_rest


def _plain_ladder(recipe: Recipe) -> Expr:
    return _ladder(recipe, (log(b), greatest(1, log(b))), (recipe.drift(base=eps), 1))


def _drift_claim(name: str, recipe: Recipe, computed: Expr, exact: Expr) -> Claim:
    recipe.by += trusted.logs_of(exact)
    drift = recipe.name("frequency_drift", computed - log(exact))
    return recipe.claim(name, drift, _NEAR | {e: Rational(1, 64)})


@theorem(
    "budget-frequency",
    LADDER,
    FREQUENCY,
    ACCURATE_LIBRARY,
    FAST_LIBRARY,
    lemmas=(power_error, product_bound),
)
def budget_frequency(spec: Spec) -> Iterator[Claim]:
    """For 0 <= ln b <= 35, the plain frequency drifts by at most kappa_w roundoffs. That is shown
    for pow, exp or exp2 of a rounded base, followed by a division, with an exponent that takes a
    division, a logarithm and four roundings; and for a running product whose ratio is within one
    ulp of its power. It needs a roundoff of at most 2^-24, and k_pow, k_log and k_div of at most
    24, which every profile has. That the library meets those three is assumed."""
    plain = spec.under(LADDER, FREQUENCY)
    recipe = _for_frequency(plain)
    yield _drift_claim("ladder", recipe, _plain_ladder(recipe), plain(omega, keep=[e]))
    # Profiles that differ only after the angle share a claim.
    for name in {(one.angle, one.clauses): one.name for one in PROFILES.values()}.values():
        constants = spec.under(*PROFILES[name].clauses).definitions(*LIBRARY)
        yield Claim(
            name,
            And(A_ROUNDOFF, *(between(0, k, LIBRARY_LIMIT) for k in LIBRARY)),
            twin=And(*(k <= 1 for k in LIBRARY)),
            where={eps: Rational(PROFILES[name].angle.roundoff), **constants},
        )


@theorem(
    "budget-scaled-base",
    LADDER,
    FREQUENCY,
    LINEAR,
    DIVISOR_BUDGET,
    NTK,
    NTK_BUDGET,
    NTK_VLLM,
    NTK_VLLM_BUDGET,
    DYNAMIC_BUDGET,
    XPOS,
    XPOS_BUDGET,
    lemmas=(
        compound_error,
        compound_size,
        power_error,
        product_bound,
        quotient_bound,
        relative_drift,
    ),
)
def budget_scaled_base(spec: Spec) -> Iterator[Claim]:
    """Under the conditions of `budget-frequency`, a frequency with a divisor or with NTK's raised
    base drifts by at most kappa_w + kappa_s roundoffs, to all orders. Alpha, fixed or dynamic,
    drifts by at most kappa_alpha, and xPos's factor by at most kappa_z, with n_amp for applying it
    late. It needs kappa_alpha <= 2048, and logarithms of alpha and zeta of at most 35 in size.
    Assumed: a kernel takes no more roundings than the assumptions list, none underflows, and
    xPos's 0.4 and 1.4 are each held within 3/4 of a roundoff."""
    yield _divisor(spec.under(LADDER, FREQUENCY, LINEAR, DIVISOR_BUDGET))
    yield _ntk(spec.under(LADDER, FREQUENCY, NTK, NTK_BUDGET))
    yield _ntk_vllm(spec.under(LADDER, FREQUENCY, NTK_VLLM, NTK_VLLM_BUDGET))
    recipe = Recipe(spec.under(NTK_BUDGET)(kappa_alpha) * eps)
    yield recipe.claim("fixed-alpha", recipe.drift(rounding=eps))
    yield _dynamic_alpha(spec.under(DYNAMIC_BUDGET))
    yield _xpos(spec.under(FREQUENCY, XPOS, XPOS_BUDGET))
    recipe = Recipe(spec.under(XPOS_BUDGET)(n_amp) * COMPUTE.eps)
    late = recipe.drift(rounding=COMPUTE.eps, inverse=COMPUTE.eps, product=COMPUTE.eps)
    yield recipe.claim("xpos-late", late)


def _divisor(spec: Spec) -> Claim:
    recipe = _for_frequency(spec)
    recipe.given.append(s > 0)
    recipe.by += [quotient(0, 1, s, s), aside(s > 0, 1 / s > 0)]
    dividing = recipe.drift(divisor=eps, inverse=k_div * eps, product=eps)
    computed = _plain_ladder(recipe) - log(s) + dividing
    return _drift_claim("divisor", recipe, computed, spec(omega, keep=[e]))


def _with_alpha(recipe: Recipe) -> tuple[Expr, Expr]:
    """Alpha's logarithm, and its size."""
    recipe.given += [alpha > 0, r >= 4, within(log(alpha), LOG_LIMIT)]
    return log(alpha), size(log(alpha))


def _ntk(spec: Spec) -> Claim:
    recipe = _for_frequency(spec)
    recipe.up_to(_ALPHA_LIMIT, kappa_alpha)
    (logarithm, log_size), exponent = _with_alpha(recipe), r / (r - 2)
    of_alpha = recipe.drift(alpha=kappa_alpha * eps)
    of_exponent = recipe.drift(alpha_exponent=IN_EXPONENT * eps)
    raised = exponent * exp(of_exponent) * (logarithm + of_alpha) - exponent * logarithm
    raised += recipe.drift(base=eps, power=k_pow * eps, product=eps)
    each = IN_EXPONENT * log_size + kappa_alpha + _QUARTER
    recipe.by += [
        aside(r >= 4, between(1, exponent, 2)),
        aside(b > 0, alpha**exponent > 0, b * alpha**exponent > 0),
        powered(
            (exponent, exponent),
            (logarithm, log_size),
            (of_alpha, kappa_alpha),
            (of_exponent, IN_EXPONENT),
        ),
        product(IN_EXPONENT, IN_EXPONENT_LIMIT, log_size, LOG_LIMIT),
        product(0, IN_EXPONENT, 0, log_size),
        product(exponent, 2, each, 2 * _ALPHA_LIMIT),
        product(0, exponent, 0, each),
        product(exponent, exponent, logarithm, log_size),
        product(exponent, 2, log_size, LOG_LIMIT),
        product(e * eps, e * eps, exponent, 2),
    ]
    log_base = (log(b) + exponent * logarithm, greatest(1, log(b)) + exponent * log_size)
    computed = _ladder(recipe, log_base, (raised, 2 + k_pow + exponent * each))
    exact = spec(omega, keep=[e])
    recipe.by.append(product(e, e, log(b * alpha**exponent) - log_base[0], 0))
    return _drift_claim("ntk", recipe, computed, exact)


def _ntk_vllm(spec: Spec) -> Claim:
    recipe = _for_frequency(spec)
    (logarithm, log_size), exponent = _with_alpha(recipe), 2 / r
    recipe.where[e] = spec.definition(e)
    of_alpha = recipe.drift(alpha=eps)
    of_base = of_alpha + recipe.drift(base=eps, product=eps)
    log_base = (log(b) + logarithm, greatest(1, log(b)) + log_size)
    of_exponent = recipe.drift(alpha_exponent=IN_EXPONENT * eps)
    computed = (
        _ladder(recipe, log_base, (of_base, 3))
        - exponent * exp(of_exponent) * (logarithm + of_alpha)
        + recipe.drift(power=k_pow * eps, division=(k_div + 1) * eps)
    )
    recipe.by += [
        powered(
            (exponent, exponent), (logarithm, log_size), (of_alpha, 1), (of_exponent, IN_EXPONENT)
        ),
        product(logarithm, log_size, e - recipe.where[e], 0),
    ]
    exact = spec(omega, keep=[e])
    recipe.by += trusted.logs_of(exact)
    drift = recipe.name("frequency_drift", computed - log(exact))
    return recipe.claim("ntk-vllm", drift, _NEAR | {i: 0})


def _dynamic_alpha(spec: Spec) -> Claim:
    """In every dialect, alpha is s times a ratio of lengths, less s - 1."""
    count, first, larger = spec(kappa_alpha), alpha + s - 1, greatest(s, 1)
    recipe = in_angle_format(count * eps)
    recipe.given += [alpha > 0, first >= 0, count <= _ALPHA_LIMIT]
    of_first = recipe.drift(inputs=3 * eps, product=eps, division=(k_div + 1) * eps)
    gain, total = recipe.gain("gain", of_first, most=32 * COARSEST), recipe.total(of_first)
    off = first * (gain - 1) - recipe.error("factor_error", larger * eps)
    off -= recipe.error("complement_error", larger * eps)
    room, first_order = 1 - 32 * COARSEST, (first * (5 + k_div) + 2 * larger) / alpha
    recipe.by += [
        product(first, first, gain - 1, total / room),
        quotient(off, first_order * alpha * eps / room, alpha, alpha),
        product(eps, eps, first_order, _ALPHA_LIMIT),
        as_drift(off / alpha, first_order + _QUARTER),
    ]
    recipe.by += [product(0, first, 0, 5 + k_div), quotient(0, first_order * alpha, alpha, alpha)]
    recipe.spare(larger * eps)
    drift = log(1 + off / alpha) + recipe.drift(difference=eps)
    return recipe.claim("dynamic-alpha", recipe.name("alpha_drift", drift))


def _xpos(spec: Spec) -> Claim:
    exact, logarithm = spec(Z, keep=[power]), log(zeta)
    recipe = in_angle_format(spec(kappa_z, keep=[power]) * eps)
    recipe.given += [zeta > 0, within(logarithm, LOG_LIMIT)]
    # What the two constants leave of their roundoffs is all that can pay for the higher orders.
    of_zeta = recipe.drift(constants=3 * eps / 2, products=2 * eps, sum=eps, division=k_div * eps)
    of_exponent = recipe.drift(exponent=IN_EXPONENT * eps)
    computed = power * exp(of_exponent) * (logarithm + of_zeta)
    computed += recipe.drift(power=k_pow * eps, inverse=k_div * eps, product=eps)
    both = size(power) * size(logarithm)
    recipe.by += [
        *trusted.logs_of(exact),
        powered(
            (power, size(power)),
            (logarithm, size(logarithm)),
            (of_zeta, Rational(9, 2) + k_div),
            (of_exponent, IN_EXPONENT),
        ),
        aside(within(power * logarithm, size(log(exact))), both <= size(log(exact))),
        product(IN_EXPONENT * eps, IN_EXPONENT * eps, both, size(log(exact))),
    ]
    recipe.spare(IN_EXPONENT * eps + size(power) * eps + both)
    drift = recipe.name("factor_drift", computed - log(exact))
    return recipe.claim("xpos", drift, {zeta: Rational(1, 2)})
