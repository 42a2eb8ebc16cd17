"""How relative errors combine.

A relative error is written as a drift: the computed value is the exact one times exp(drift). So
the drifts of a product's factors add up exactly, and a count of roundings is a bound on a sum.
"""

from collections.abc import Iterator

from sympy import And, Expr, Rational, exp, log
from sympy.logic.boolalg import Boolean

from ropespec.proofs import trusted
from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import between, reals, within
from ropespec.proofs.theorem import Claim, Fact, aside, theorem
from ropespec.proofs.theorems.inequalities import product, product_bound
from ropespec.spec.budget.angle import compound, eps_angle
from ropespec.spec.precision import FLOAT32

drift, total, other, limit = reals("drift total other_total limit")
top, bottom, top_bound, bottom_least = reals("top bottom top_bound bottom_least")

# No profile computes an angle in a coarser format.
COARSEST = Rational(FLOAT32.roundoff)
A_ROUNDOFF = between(0, eps_angle, COARSEST)
_HALF = Rational(1, 2)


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
    """Drifts that add up to at most `total`, which is at most 1 - 2^-64, change a value by a
    relative error of at most the budget's compound(total)."""
    yield Claim(
        "bound",
        within(exp(drift) - 1, compound(total)),
        twin=within(exp(drift) - 1, total),
        given=(within(drift, total), meaningful(total)),
        by=(trusted.exp_bounds(drift),),
        near={drift: _HALF, total: _HALF},
    )


def compounded(drifts: Expr, bound: Expr) -> Fact:
    return compound_error.instance("bound", {drift: drifts, total: bound})


@theorem("compound-size")
def compound_size(spec: Spec) -> Iterator[Claim]:
    """For 0 <= total <= limit <= 1/2, compound(total) lies between total and total / (1 - limit).
    For a total of at most 1/8, adding up to three quarters of it at most doubles the compound. A
    further relative error compounds with a total to no more than their sum does, if that is at most
    1 - 2^-64."""
    yield Claim(
        "bounds",
        And(total <= compound(total), compound(total) * (1 - limit) <= total),
        twin=compound(total) <= total,
        given=(between(0, total, limit), limit <= _HALF),
    )
    yield Claim(
        "twice",
        compound(total + other) <= 2 * compound(total),
        twin=compound(total + other) <= 7 * compound(total) / 4,
        given=(total <= Rational(1, 8), between(0, other, 3 * total / 4)),
        near={total: Rational(1, 8), other: Rational(3, 32)},
    )
    yield Claim(
        "joined",
        (1 + compound(total)) * (1 + other) <= 1 + compound(limit),
        twin=(1 + compound(total)) * (1 + other) <= 1 + limit,
        given=(total >= 0, other >= 0, total + other <= limit, meaningful(limit)),
        near={total: Rational(1, 4), other: Rational(1, 4), limit: _HALF},
    )


def joined(bound: Expr, more: Expr, both: Expr) -> Fact:
    return compound_size.instance("joined", {total: bound, other: more, limit: both})


def small(bound: Expr, most: Expr) -> Fact:
    return compound_size.instance("bounds", {total: bound, limit: most})


def twice(bound: Expr, more: Expr) -> Fact:
    return compound_size.instance("twice", {total: bound, other: more})


@theorem("quotient-bound")
def quotient_bound(spec: Spec) -> Iterator[Claim]:
    """If |top| <= top_bound and 0 < bottom_least <= bottom, then |top / bottom| is at most
    top_bound / bottom_least."""
    yield Claim(
        "bound",
        within(top / bottom, top_bound / bottom_least),
        twin=within(top / bottom, top_bound / (2 * bottom_least)),
        given=(within(top, top_bound), bottom_least > 0, bottom_least <= bottom),
    )


def quotient(one: Expr, one_bound: Expr, divisor: Expr, divisor_least: Expr) -> Fact:
    point = {top: one, top_bound: one_bound, bottom: divisor, bottom_least: divisor_least}
    return quotient_bound.instance("bound", point)


def scaled_by(factor: Expr, relative_error: Expr) -> Boolean:
    """Weaker than a drift, which a difference of rounded values need not have."""
    return between(1 - relative_error, factor, 1 / (1 - relative_error))


_FACTOR, _OFF = reals("factor off")
_SHARES, _GAINS = reals("share share_mate"), reals("gain gain_mate")


@theorem("error-factor", lemmas=(product_bound,))
def error_factor(spec: Spec) -> Iterator[Claim]:
    """Call a factor within T if it lies between 1 - T and 1 / (1 - T), for 0 <= T <= 1 - 2^-64. A
    drift or a relative error of at most T gives such a factor, and it is within compound(T) of 1.
    If two shares, neither negative, add up to a factor within T, and each is multiplied by one
    within U, then their sum is within any limit from T + U to 1 - 2^-64."""
    given, near = (total >= 0, meaningful(total)), {total: _HALF}
    for name, factor, error, facts in (
        ("drift", exp(drift), drift, (trusted.exp_bounds(drift),)),
        ("relative", 1 + _OFF, _OFF, ()),
    ):
        yield Claim(
            name,
            scaled_by(factor, total),
            twin=scaled_by(factor, total / 2),
            given=(*given, within(error, total)),
            by=facts,
            near=near | {error: _HALF},
        )
    yield Claim(
        "error",
        within(_FACTOR - 1, compound(total)),
        twin=within(_FACTOR - 1, total),
        given=(*given, scaled_by(_FACTOR, total)),
        near=near | {_FACTOR: 2},
    )
    parts = list(zip(_SHARES, _GAINS, strict=True))
    mixed, ranges = sum(a * c for a, c in parts), (total >= 0, other >= 0, total + other <= limit)
    yield Claim(
        "mix",
        scaled_by(mixed, limit),
        twin=scaled_by(mixed, total),
        given=(
            *ranges,
            meaningful(limit),
            scaled_by(sum(_SHARES), total),
            *(And(share >= 0, scaled_by(gain, other)) for share, gain in parts),
        ),
        by=(
            *(product(share, share, gain, 1 / (1 - other)) for share, gain in parts),
            *(product(share, share, 1 - other, gain) for share, gain in parts),
            product(sum(_SHARES), 1 / (1 - total), 1 / (1 - other), 1 / (1 - other)),
            product(1 - total, sum(_SHARES), 1 - other, 1 - other),
            product(0, total, 0, other),
            aside(*ranges, limit < 1, 1 / (1 - total) / (1 - other) <= 1 / (1 - limit)),
        ),
        near={total: 0, other: _HALF, limit: _HALF, _SHARES[0]: 1, _SHARES[1]: 0}
        | dict.fromkeys(_GAINS, 2),
    )


def drift_factor(drifts: Expr, bound: Expr) -> Fact:
    return error_factor.instance("drift", {drift: drifts, total: bound})


def relative_factor(error: Expr, bound: Expr) -> Fact:
    return error_factor.instance("relative", {_OFF: error, total: bound})


def factor_error(factor: Expr, bound: Expr) -> Fact:
    return error_factor.instance("error", {_FACTOR: factor, total: bound})


def mix(shares: tuple[Expr, ...], gains: tuple[Expr, ...], bounds: tuple[Expr, ...]) -> Fact:
    """`bounds` are those of the shares' sum, of each gain, and of the result."""
    symbols = (*_SHARES, *_GAINS, total, other, limit)
    point = dict(zip(symbols, (*shares, *gains, *bounds), strict=True))
    return error_factor.instance("mix", point)


_POWER = reals("exponent exponent_bound logarithm log_bound log_error log_count drift count")


@theorem("power-error", lemmas=(compound_error, compound_size, product_bound))
def power_error(spec: Spec) -> Iterator[Claim]:
    """The logarithm of a power is the exponent times the base's logarithm. Let the latter be at
    most B <= 128 in size and err by K <= 2^14 roundoffs of at most 2^-24, and let the product
    drift by k <= 64. Then it errs by at most k B + K + 1/4 roundoffs for each unit of the
    exponent. The quarter pays for all higher orders."""
    exponent, most, logarithm, log_bound, log_error, log_count, _, count = _POWER
    eps, stretch, tiny = eps_angle, exp(drift) - 1, 64 * COARSEST
    allowed = (count * log_bound + log_count + Rational(1, 4)) * eps
    error = exp(drift) * (logarithm + log_error) - logarithm
    yield Claim(
        "bound",
        within(exponent * error, most * allowed),
        twin=within(exponent * error, most * (allowed - eps / 4)),
        given=(
            A_ROUNDOFF,
            between(0, count, 64),
            between(0, log_count, 2**14),
            log_bound <= 128,
            within(exponent, most),
            within(logarithm, log_bound),
            within(log_error, log_count * eps),
            within(drift, count * eps),
        ),
        by=(
            product(count, 64, eps, COARSEST),
            compounded(drift, count * eps),
            small(count * eps, tiny),
            product(stretch, count * eps / (1 - tiny), logarithm, log_bound),
            product(stretch, tiny / (1 - tiny), log_error, log_count * eps),
            product(count, 64, log_bound, 128),
            product(eps, eps, count * log_bound, 64 * 128),
            product(eps, eps, log_count, 2**14),
            product(exponent, most, error, allowed),
        ),
        near=dict.fromkeys(_POWER, 1) | dict.fromkeys((eps, log_error, drift), COARSEST),
    )


def powered(*pairs: tuple[Expr, Expr], eps: Expr = eps_angle) -> Fact:
    """The exponent and the logarithm with their bounds, then both errors with their counts."""
    terms = [term for pair in pairs for term in pair]
    return power_error.instance(
        "bound", dict(zip((*_POWER, eps_angle), (*terms, eps), strict=True))
    )


_COUNT = _POWER[-1]


@theorem("relative-drift", lemmas=(product_bound,))
def relative_drift(spec: Spec) -> Iterator[Claim]:
    """A relative error of k <= 2048 roundoffs, each at most 2^-24, is a drift of at most
    k + 1/2."""
    bound, tiny = _COUNT * eps_angle, 2048 * COARSEST
    yield Claim(
        "bound",
        within(log(1 + _OFF), bound + eps_angle / 2),
        twin=within(log(1 + _OFF), bound),
        given=(A_ROUNDOFF, between(0, _COUNT, 2048), within(_OFF, bound)),
        by=(
            trusted.exp_bounds(log(1 + _OFF)),
            product(_COUNT, 2048, eps_angle, COARSEST),
            product(_COUNT, 2048, eps_angle, eps_angle),
            aside(within(_OFF, tiny), 1 / (1 + _OFF) <= 1 - _OFF + 2 * _OFF**2),
            product(_OFF, tiny, _OFF, bound),
        ),
        near={_COUNT: 1, eps_angle: COARSEST, _OFF: -COARSEST},
    )


def as_drift(error: Expr, count: Expr) -> Fact:
    return relative_drift.instance("bound", {_OFF: error, _COUNT: count})


# The most that a quotient's divisor and its own roundings may err by, and what it then adds.
WELL_CONDITIONED, MARGIN = 1536 * COARSEST, Rational(10002, 10000)
_RATIO = reals("ratio ratio_bound top_error top_share bottom_error bottom_share drift total")


@theorem("quotient-error", lemmas=(compound_error, compound_size, product_bound, quotient_bound))
def quotient_error(spec: Spec) -> Iterator[Claim]:
    """Let a quotient's top and its positive bottom err by at most a and g times the bottom, and
    let dividing drift by at most t, with g + t <= 1536 / 2^24. Then the quotient errs by at most
    1.0002 times the first-order bound, a + |quotient| (g + t)."""
    ratio, most, top_error, top_share, bottom_error, bottom_share, _, _ = _RATIO
    room, stretch = 1 - WELL_CONDITIONED, exp(drift) - 1
    first_order, divisor = top_share + most * (bottom_share + total), bottom + bottom_error
    dividend = (ratio * bottom + top_error) * exp(drift)
    yield Claim(
        "bound",
        within(dividend / divisor - ratio, MARGIN * first_order),
        twin=within(dividend / divisor - ratio, first_order),
        given=(
            bottom > 0,
            bottom_share >= 0,
            bottom_share + total <= WELL_CONDITIONED,
            within(ratio, most),
            within(top_error, top_share * bottom),
            within(bottom_error, bottom_share * bottom),
            within(drift, total),
        ),
        by=(
            compounded(drift, total),
            small(total, WELL_CONDITIONED),
            product(bottom, bottom, bottom_share, WELL_CONDITIONED),
            product(bottom, bottom, stretch, total / room),
            product(top_error, top_share * bottom, exp(drift), 1 / room),
            product(
                ratio, most, bottom * stretch - bottom_error, bottom * (total + bottom_share) / room
            ),
            quotient(
                dividend - ratio * divisor, bottom * first_order / room, divisor, bottom * room
            ),
            product(ratio, most, bottom / divisor + bottom_error / divisor - 1, 0),
        ),
        near=dict.fromkeys(_RATIO, 0)
        | {bottom: 1, top_error: 1, top_share: 1, drift: COARSEST, total: COARSEST},
    )


def divided(divisor: Expr, *pairs: tuple[Expr, Expr]) -> Fact:
    """The quotient, the two errors and the drift, each with its bound. The errors' bounds are
    shares of the divisor."""
    terms = [term for pair in pairs for term in pair]
    point = dict(zip(_RATIO, terms, strict=True))
    return quotient_error.instance("bound", {bottom: divisor, **point})
