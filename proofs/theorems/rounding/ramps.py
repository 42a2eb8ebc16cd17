"""What YaRN's and llama3's blend adds to a frequency's error."""

from collections.abc import Iterator

from sympy import And, Eq, Expr, Or, Rational, exp, false, log

from ropespec.proofs.clauses import Spec
from ropespec.proofs.folded import notation
from ropespec.proofs.terms import between, within
from ropespec.proofs.theorem import Claim, aside, theorem
from ropespec.proofs.theorems.inequalities import product, product_bound
from ropespec.proofs.theorems.rounding.drift import (
    COARSEST,
    MARGIN,
    WELL_CONDITIONED,
    compound_error,
    compound_size,
    divided,
    drift_factor,
    error_factor,
    meaningful,
    mix,
    quotient,
    quotient_bound,
    quotient_error,
    relative_factor,
    scaled_by,
)
from ropespec.proofs.theorems.rounding.frequency import LIBRARY_LIMIT, in_angle_format
from ropespec.spec.budget.angle import eps_angle as eps
from ropespec.spec.budget.angle import k_div, k_log, kappa_s, kappa_w
from ropespec.spec.notation import greatest, size
from ropespec.spec.rotation import b, i, omega, r, w
from ropespec.spec.scalings.base import s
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
from ropespec.spec.scalings.yarn import (
    YARN,
    YARN_BUDGET,
    end_err,
    hi,
    i_fast,
    i_slow,
    lo,
    rounded,
    span,
)

# ramp_err is of first order. Up to _LIMIT, the rest is half a roundoff, which the blend can spare.
_RAMP_MARGIN, _LIMIT = 1 + Rational(1, 2048), 1024

# Two differences, and a division that may be a reciprocal and a product.
_PLACING = {"differences": 2 * eps, "division": (k_div + 1) * eps}


@theorem(
    "budget-ramps",
    BLEND,
    BLEND_BUDGET,
    TURNS_RAMP,
    TURNS_RAMP_BUDGET,
    YARN,
    YARN_BUDGET,
    lemmas=(
        compound_error,
        compound_size,
        error_factor,
        product_bound,
        quotient_bound,
        quotient_error,
    ),
)
def budget_ramps(spec: Spec) -> Iterator[Claim]:
    """A pair's place on llama3's or YaRN's ramp errs by at most ramp_err (1 + 2^-11) roundoffs, and
    an unrounded end of YaRN's by 1.0002 end_err. The blended frequency is then off by a factor
    within kappa_w + kappa_s roundoffs, to all orders, if ramp_err <= 1024 or the pair lies twice
    that error outside the ramp. The ramp must run forwards and be well conditioned, as the
    assumptions say. The roundoff and the library's constants are limited as in `budget-frequency`,
    and the kappa roundoffs must come to at most 1 - 2^-64. Assumed: a kernel takes no more
    roundings than they list, none underflows, and taking complements moves the share t by at most
    1/2 + 2 t roundoffs and keeps it in [0, 1]."""
    yield _blend(spec.under(BLEND, BLEND_BUDGET))
    yield from _turns(spec.under(TURNS_RAMP, TURNS_RAMP_BUDGET))
    yarn = spec.under(YARN, YARN_BUDGET)
    yield _yarn_place(yarn)
    yield from _yarn_ends(yarn)


def _blend(spec: Spec) -> Claim:
    allowed = (kappa_w + spec(kappa_s, keep=[t])) * eps
    recipe = in_angle_format(allowed)
    recipe.not_negative(kappa_w, ramp_err)
    recipe.where[t], outside = spec.definition(t), size(ramp - t)
    recipe.given += [
        eps > 0,
        s > 0,
        meaningful(allowed),
        Or(ramp_err <= _LIMIT, outside >= 2 * ramp_err * eps),
    ]
    place = ramp + recipe.error("ramp_error", _RAMP_MARGIN * ramp_err * eps)
    complements = recipe.error("complement_error", eps / 2 + 2 * t * eps)
    share = recipe.name("computed_share", spec(t, {ramp: place}) + complements)
    recipe.given.append(between(0, share, 1))
    # The interpolated term takes the most: its weight, s, an inverse, two products and the sum.
    of_each = (kappa_w + 5 + k_div) * eps
    drifts = [recipe.error(f"{term}_drift", of_each) for term in ("kept", "interpolated")]
    gains, scale = tuple(map(exp, drifts)), spec(omega, {w: 1}, keep=[t])
    shares = ((1 - share) / scale, share / s / scale)
    left = greatest(0, ramp_err - outside / eps)
    moved, rate = (left + 1 + 2 * t) * eps, size(1 - 1 / s) / scale
    recipe.by += [
        aside(between(0, t, 1), s > 0, And(scale > 0, 1 / scale > 0, 1 / s > 0)),
        aside(eps > 0, left * eps >= greatest(0, ramp_err * eps - outside)),
        product(eps, eps, ramp_err, _LIMIT),
        quotient(1 - 1 / s, size(1 - 1 / s), scale, scale),
        product(share - t, moved, (1 - 1 / s) / scale, rate),
        relative_factor(sum(shares) - 1, moved * rate),
        *(drift_factor(drift, of_each) for drift in drifts),
        product(0, 1 - share, 0, 1 / scale),
        mix(shares, gains, (moved * rate, of_each, allowed)),
    ]
    recipe.spare(shares[1])
    factor = recipe.name("frequency_factor", shares[0] * gains[0] + shares[1] * gains[1])
    goal, twin = scaled_by(factor, allowed), scaled_by(factor, allowed / 8)
    return recipe.claim_that("blend", goal, twin, {ramp: Rational(1, 2), t: Rational(1, 2)})


@notation("{0}")
def _sloping(term: Expr) -> Expr:
    """The term for a ramp that is no step."""
    return term.xreplace({Eq(high, low): false})


def _turns(spec: Spec) -> Iterator[Claim]:
    """The ramp is computed as it stands, or as 1 less the share that is kept."""
    place, allowed = (_sloping(spec(symbol, keep=[turns])) for symbol in (ramp, ramp_err))
    gap, room = high - low, 1 - WELL_CONDITIONED
    for name, end, sign, most in (
        ("turns", high, 1, size(place)),
        ("turns-kept", low, -1, 1 + size(place)),
    ):
        recipe = in_angle_format(_RAMP_MARGIN * eps * allowed)
        recipe.up_to(_LIMIT, kappa_w)
        recipe.not_negative(turns, low)
        recipe.given += [gap > 0, (high + low) / gap <= _LIMIT]
        of_turns = recipe.drift(
            frequency=kappa_w * eps, roundings=4 * eps, divisions=2 * k_div * eps
        )
        gain = recipe.gain("turns_gain", of_turns, most=WELL_CONDITIONED)
        errors = {each: recipe.error(f"{each}_error", each * eps) for each in (high, low)}
        drift, gap_error = recipe.drift(**_PLACING), errors[high] - errors[low]
        exact, top_error = sign * (end - turns) / gap, sign * (errors[end] - turns * (gain - 1))
        computed = (sign * (end - turns) + top_error) * exp(drift) / (gap + gap_error)
        top_share = (high * eps + turns * recipe.total(of_turns) / room) / gap
        gap_share, total = (high + low) * eps / gap, recipe.total(drift)
        recipe.by += [
            product(kappa_w, _LIMIT, eps, COARSEST),
            product(k_div, LIBRARY_LIMIT, eps, COARSEST),
            product((high + low) / gap, _LIMIT, eps, COARSEST),
            product(eps, eps, low, high),
            product(turns, turns, gain - 1, recipe.total(of_turns) / room),
            divided(
                gap, (exact, most), (top_error, top_share), (gap_error, gap_share), (drift, total)
            ),
        ]
        recipe.spare((high + low) / gap)
        recipe.covers(MARGIN * (top_share + most * (gap_share + total)))
        error = recipe.name("ramp_error", computed - exact)
        yield recipe.claim(name, error, {high: 4, turns: 2, errors[high]: -4 * COARSEST})


def _yarn_place(spec: Spec) -> Claim:
    """Where the ends are rounded to integers, end_err is 0."""
    kept = [lo, span, end_err]
    place = spec(ramp, keep=kept)
    recipe = in_angle_format(_RAMP_MARGIN * spec(ramp_err, keep=kept) * eps)
    recipe.not_negative(end_err)
    recipe.given += [span > 0, end_err / span <= _LIMIT // 2]
    at_start, at_end = (recipe.error(f"{end}_error", MARGIN * end_err * eps) for end in (lo, hi))
    drift, share = recipe.drift(**_PLACING), MARGIN * end_err * eps / span
    total, computed = recipe.total(drift), (i - lo - at_start) / (span + at_end - at_start)
    recipe.by += [
        product(k_div, LIBRARY_LIMIT, eps, COARSEST),
        product(end_err / span, _LIMIT // 2, eps, COARSEST),
        divided(
            span,
            (place, size(place)),
            (-at_start, share),
            (at_end - at_start, 2 * share),
            (drift, total),
        ),
        aside(span > 0, within(1 / size(span) - 1 / span, 0)),
        *(
            product(part, part, 1 / size(span) - 1 / span, 0)
            for part in (end_err * eps, end_err * eps * size(place))
        ),
    ]
    recipe.spare((end_err * eps + share + total) * (1 + size(place)) + end_err / span)
    return recipe.claim("yarn-place", recipe.name("ramp_error", computed * exp(drift) - place))


def _yarn_ends(spec: Spec) -> Iterator[Claim]:
    """An end is r log(L / (2 pi count)) / (2 log b), and is then clamped."""
    unrounded, ends = {rounded: 0}, [i_fast, i_slow]
    for end, index in zip((lo, hi), ends, strict=True):
        recipe = in_angle_format(MARGIN * spec(end_err, unrounded, keep=[lo, hi]) * eps)
        recipe.given += [r >= 2, log(b) >= Rational(1, _LIMIT)]
        recipe.where |= {each: spec(each, unrounded, keep=ends) for each in (lo, hi)}
        in_top = recipe.drift(argument=5 * eps, argument_division=k_div * eps)
        of_base = recipe.drift(base=eps)
        drift = recipe.drift(logarithms=2 * k_log * eps, products=3 * eps, division=k_div * eps)
        top_error, total = r * in_top / 2, recipe.total(drift)
        top_share = r * recipe.total(in_top) / (2 * log(b))
        rate, larger = eps / log(b) + total, greatest(size(lo), size(hi))
        moved = recipe.name(
            "computed_index", (index * log(b) + top_error) * exp(drift) / (log(b) + of_base)
        )
        recipe.by += [
            *(product(k, LIBRARY_LIMIT, eps, COARSEST) for k in (k_log, k_div)),
            quotient(eps, COARSEST, log(b), Rational(1, _LIMIT)),
            product(r, r, in_top, recipe.total(in_top)),
            divided(
                log(b),
                (index, size(index)),
                (top_error, top_share),
                (of_base, eps / log(b)),
                (drift, total),
            ),
            # Past the clamp, the index's error grows more slowly than its distance from it.
            product(MARGIN * rate, 1, size(index) - size(end), size(index - end)),
            product(rate, rate, size(end), larger),
        ]
        recipe.spare(rate + top_share)
        computed = spec(end, unrounded | {index: moved})
        near = {b: 2, r: 4, of_base: 0}
        yield recipe.claim(f"yarn-{end}", recipe.name("end_error", computed - end), near)
