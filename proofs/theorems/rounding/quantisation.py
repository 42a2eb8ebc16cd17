"""Every code and every computed scale of a correct kernel is admitted."""

from collections.abc import Iterator
from itertools import pairwise

from sympy import And, Rational, exp

from ropespec.proofs import trusted
from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import between, equal, reals, within
from ropespec.proofs.theorem import Claim, aside, theorem
from ropespec.proofs.theorems.inequalities import product, product_bound
from ropespec.proofs.theorems.reductions import over_channels
from ropespec.proofs.theorems.rounding import drift
from ropespec.proofs.theorems.rounding.steps import MEAN_LEMMAS, Computed, StepRecipe
from ropespec.spec.budget.angle import compound, k_div, k_log
from ropespec.spec.budget.quantisation import (
    ANY_FLOOR,
    CODE_BUDGET,
    POWER_OF_TWO_BUDGET,
    SCALE_BUDGET,
    amax_err,
    code_high,
    code_low,
    eps_code,
    eta_code,
    fitted_high,
    fitted_low,
    floor_high,
    floor_low,
    quotient_err,
    saturated_high,
    saturated_low,
    scale_high,
    scale_low,
)
from ropespec.spec.budget.rounding import COMPUTE
from ropespec.spec.budget.steps import z_err
from ropespec.spec.notation import binade, greatest, size
from ropespec.spec.precision import FLOAT32
from ropespec.spec.qk_norm import z
from ropespec.spec.quantisation import (
    DYNAMIC_SCALE,
    QUANTISED,
    amax,
    amax_floor,
    code_limit,
    code_scale,
    power_above,
    quotient,
    saturated,
)

_ROUNDOFF = Rational(FLOAT32.roundoff)
used, off, code = reals("scale_used off code")


@theorem("budget-code", QUANTISED, CODE_BUDGET, lemmas=MEAN_LEMMAS)
def budget_code(spec: Spec) -> Iterator[Claim]:
    """Let a value be within z_err, and let the kernel's scale and the exact one lie between
    scale_low > 0 and scale_high, as a scale that is handed over does. Then the computed quotient is
    within quotient_err, if its roundings come to at most 1 - 2^-64. It saturates to between
    saturated_low and saturated_high, and its nearest code is between code_low and code_high.
    Assumed: a kernel takes no more roundings than the assumptions list, and the nearest code to a
    number in range is within half a step of it."""
    yield Claim(
        "handed",
        And(*(equal(spec(end), code_scale) for end in (scale_low, scale_high))),
        twin=spec(scale_low) < code_scale,
    )
    yield _quotient(spec)
    ends = (spec(end, keep=[quotient, quotient_err]) for end in (saturated_low, saturated_high))
    low, high = ends
    got = spec(saturated, {quotient: quotient + off})
    yield Claim(
        "saturated",
        between(low, got, high),
        twin=between(low, quotient + off, high),
        given=(code_limit > 0, within(off, quotient_err)),
    )
    rounded, neighbour = reals("rounded code_at_end")
    for name, end, limit, side in (
        ("low", saturated_low, code_low, -1),
        ("high", saturated_high, code_high, 1),
    ):
        yield Claim(
            name,
            side * code <= side * spec(limit, keep=[end]),
            twin=side * code <= side * end,
            given=(
                side * rounded <= side * end,
                within(neighbour - end, greatest(eps_code * binade(size(end)), eta_code)),
                # Each is the nearest code to its own number.
                within(code - rounded, size(neighbour - rounded)),
                within(end - neighbour, size(end - code)),
            ),
            near={end: 3 * side, rounded: 3 * side, code: 4 * side, neighbour: 4 * side}
            | {eps_code: Rational(1, 2), eta_code: 0},
        )


def _quotient(spec: Spec) -> Claim:
    recipe = StepRecipe(spec(quotient_err, keep=[quotient, scale_low, scale_high]))
    recipe.given += [
        scale_low > 0,
        *(between(scale_low, s, scale_high) for s in (code_scale, used)),
    ]
    held = recipe.held(quotient * code_scale, z_err)
    top, span = held.value - quotient * used, scale_high - scale_low
    most = z_err + size(quotient) * span
    moved = spec(quotient, {z: held.value, code_scale: used})
    recipe.by += [
        product(quotient, size(quotient), code_scale - used, span),
        drift.quotient(top, most, used, scale_low),
        aside(used > 0, equal(moved - quotient, top / used)),
    ]
    got = recipe.rounded(
        Computed(quotient, moved - quotient, most / scale_low),
        COMPUTE.eta,
        narrow_scale=COMPUTE.eps,
        narrow_quotient=COMPUTE.eps,
        divisions=2 * k_div * _ROUNDOFF,
        cast=_ROUNDOFF,
        product=_ROUNDOFF,
        reference=_ROUNDOFF,
    )
    return recipe.claim("quotient", got.error)


@theorem(
    "budget-scale",
    DYNAMIC_SCALE,
    SCALE_BUDGET,
    ANY_FLOOR,
    lemmas=(drift.error_factor, product_bound, drift.quotient_bound),
)
def budget_scale(spec: Spec) -> Iterator[Claim]:
    """For any number of channels that are within z_err, their computed amax is within amax_err. A
    scale that is fitted to it, with a floor from floor_low to floor_high, then lies between
    scale_low and scale_high, if its roundings come to at most 1 - 2^-64. That range holds a
    declared floor; or, with none declared, every floor up to 2^-8, and up to 2^64 for a group of
    zeros. Assumed: a kernel takes no more roundings than the assumptions list."""
    declared = spec.under(DYNAMIC_SCALE, SCALE_BUDGET)
    so_far, computed, bound = reals("amax_so_far computed_so_far bound_so_far")
    error = over_channels(declared(amax, {z: z + off}), computed) - over_channels(
        declared(amax), so_far
    )
    allowed = over_channels(declared(amax_err), bound)
    yield Claim(
        "amax-step",
        within(error, allowed),
        twin=within(error, allowed / 2),
        given=(within(off, z_err), within(computed - so_far, bound)),
    )
    yield _fitting(declared)
    yield Claim(
        "declared",
        And(*(equal(declared(end), amax_floor) for end in (floor_low, floor_high))),
        twin=declared(floor_low) < amax_floor,
    )
    low, high = (spec(end, keep=[amax]) for end in (floor_low, floor_high))
    for name, most, group in (
        ("any", Rational(1, 2**8), amax >= 0),
        ("zeros", 2**64, equal(amax, 0)),
    ):
        yield Claim(
            name,
            between(low, amax_floor, high),
            twin=between(low, 2 * amax_floor, high),
            given=(between(0, amax_floor, most), group),
            near={amax_floor: most},
        )


def _fitting(spec: Spec) -> Claim:
    inputs = [amax, amax_err, floor_low, floor_high]
    low, high = (spec(end, keep=inputs) for end in (scale_low, scale_high))
    recipe = StepRecipe(high)
    recipe.given += [code_limit > 0, floor_low >= 0, between(floor_low, amax_floor, floor_high)]
    held = recipe.held(amax, amax_err)
    steps = recipe.drift(
        narrow_floor=COMPUTE.eps,
        narrow_quotient=COMPUTE.eps,
        division=k_div * _ROUNDOFF,
        cast=_ROUNDOFF,
        product=_ROUNDOFF,
        reference=_ROUNDOFF,
    )
    total, gain = recipe.total(steps), exp(steps)
    ends = [
        spec(code_scale, {amax: magnitude, amax_floor: floor})
        for magnitude, floor in (
            (amax - amax_err, floor_low),
            (held.value, amax_floor),
            (amax + amax_err, floor_high),
        )
    ]
    lowest, fit, highest = ends
    (flushed,) = reals("flushed")
    recipe.given += [
        drift.meaningful(total),
        between(0, flushed, Rational(FLOAT32.smallest_normal)),
    ]
    recipe.given.append(flushed <= fit * gain)
    share = 1 / code_limit
    recipe.by += [
        drift.drift_factor(steps, total),
        drift.factor_error(gain, total),
        drift.quotient(0, 1, code_limit, code_limit),
        *(product(share, share, a * code_limit, c * code_limit) for a, c in pairwise(ends)),
        product(lowest, fit, 1 - total, gain),
        product(fit, highest, gain, 1 + compound(total)),
    ]
    stored = fit * gain - flushed
    return recipe.claim_that(
        "fitted", between(low, stored, high), between(low, stored, high / 2), {flushed: 0}
    )


@theorem("budget-power-of-two", POWER_OF_TWO_BUDGET, lemmas=(drift.error_factor, product_bound))
def budget_power_of_two(spec: Spec) -> Iterator[Claim]:
    """If a fitted scale lies between fitted_low and fitted_high, and its logarithm errs by at most
    89 k_log roundoffs of float32, then the next power of two lies between scale_low and scale_high.
    Assumed: the ceiling, and the power that is taken of it, are exact."""
    low, high = spec(scale_low), spec(scale_high)
    recipe = StepRecipe(high)
    (fit,) = reals("fitted")
    steps = recipe.drift(logarithm=89 * k_log * _ROUNDOFF)
    total, gain = recipe.total(steps), exp(steps)
    recipe.given += [
        fitted_low >= 0,
        between(fitted_low, fit, fitted_high),
        drift.meaningful(total),
    ]
    recipe.by += [
        drift.drift_factor(steps, total),
        drift.factor_error(gain, total),
        product(fitted_low, fit, 1 - total, gain),
        product(0, fitted_low, 0, 1 - total),
        product(fit, fitted_high, gain, 1 + compound(total)),
    ]
    for one, other in pairwise(
        [fitted_low * (1 - total), fit * gain, fitted_high * (1 + compound(total))]
    ):
        recipe.by += [trusted.binade_order(one, other), trusted.binade_gap(one, other)]
    stored = power_above(fit * gain)
    near = dict.fromkeys((fitted_low, fit, fitted_high), 1 - 60 * _ROUNDOFF)
    yield recipe.claim_that("power", between(low, stored, high), stored < high, near)
