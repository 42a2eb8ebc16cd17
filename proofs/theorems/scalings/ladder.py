"""The plain ladder, and the scalings that divide it: linear, proportional and LongRoPE."""

from collections.abc import Iterator

from sympy import And, Expr, Implies, log

from ropespec.proofs import trusted
from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import Point, all_equal, equal, in_range, reals
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.claims import by_logs
from ropespec.proofs.theorems.ropes import VLLM, for_each, of_ropes, scaled
from ropespec.spec.rotation import ANGLE, LADDER, A, b, i, omega, p, r, theta, w
from ropespec.spec.scalings.base import A_given, L, M, Unscaled, n, s
from ropespec.spec.scalings.linear import LINEAR, Linear
from ropespec.spec.scalings.longrope import (
    LONGROPE,
    LONGROPE_SGLANG,
    LONGROPE_VLLM,
    LongRope,
    f_long,
    f_short,
)
from ropespec.spec.scalings.proportional import (
    PROPORTIONAL,
    PROPORTIONAL_UNSCALED,
    Proportional,
    live,
)

A_RUNG = (b > 1, in_range(2 * i, r))
_ENGINES = (*VLLM, "sglang")


def frequency(spec: Spec, at: Point | None = None) -> Expr:
    """omega, in terms of the unscaled frequency w."""
    return spec(omega, at, keep=[w])


@theorem("ladder-decreasing", LADDER)
@of_ropes(scaled(Unscaled))
def ladder_decreasing(spec: Spec) -> Iterator[Claim]:
    """For b > 1 and every width, the plain frequencies are positive and strictly decreasing."""
    here, following = spec(omega), spec(omega, {i: i + 1})
    yield Claim(
        "next-pair",
        And(following > 0, following < here),
        twin=following > here,
        given=A_RUNG,
        by=(*by_logs(following, here), trusted.log_order(1, b)),
    )


@theorem("ladder-geometric", LADDER)
@of_ropes(scaled(Unscaled))
def ladder_geometric(spec: Spec) -> Iterator[Claim]:
    """The plain frequencies are geometric. They start at 1, and would reach 1 / b one pair after
    the last. The amplitude is 1."""
    here, following, ratio = (spec(omega, {i: at}) for at in (i, i + 1, 1))
    yield Claim(
        "ratio",
        equal(following, here * ratio),
        twin=equal(following, here / 2),
        given=A_RUNG,
        by=by_logs(following, here * ratio),
    )
    yield Claim(
        "ends",
        all_equal((spec(omega, {i: 0}), spec(omega, {i: r / 2}), spec(A)), (1, 1 / b, 1)),
        twin=equal(spec(omega, {i: r / 2 - 1}), 1 / b),
        given=(b > 1, r >= 2),
    )


@theorem("larger-base-slows", LADDER)
def larger_base_slows(spec: Spec) -> Iterator[Claim]:
    """For every width, a larger base keeps the first pair's frequency and lowers every other."""
    (larger,) = reals("b_larger")
    before, after = spec(omega), spec(omega, {b: larger})
    yield Claim(
        "first",
        equal(spec(omega, {i: 0, b: larger}), spec(omega, {i: 0})),
        twin=equal(after, before),
        given=(*A_RUNG, larger > b),
    )
    yield Claim(
        "others",
        after < before,
        twin=after < before / 2,
        given=(*A_RUNG, larger > b, i >= 1),
        by=(*by_logs(after, before), trusted.log_order(b, larger)),
        over_reals=True,
    )


@theorem("linear-scales-positions", ANGLE, LINEAR)
@of_ropes(scaled(Linear))
def linear_scales_positions(spec: Spec) -> Iterator[Claim]:
    """In every dialect, `Linear` has at position p the plain angle of position p / s. So it takes
    0 <= p < s L into the range of angles of the first L positions."""

    def plain(position: Expr) -> Expr:
        return spec.under(ANGLE)(theta, {p: position, omega: w})

    angle = spec(theta, keep=[w])
    yield Claim(
        "angle", equal(angle, plain(p / s)), twin=equal(angle, plain(p * s)), given=(s > 0,)
    )
    yield Claim(
        "trained-range",
        in_range(angle, plain(L)),
        twin=in_range(angle, plain(L - 1)),
        given=(s > 0, w > 0, in_range(p, s * L)),
        over_reals=True,
    )


@theorem("proportional-pairs", PROPORTIONAL, PROPORTIONAL_UNSCALED)
def proportional_pairs(spec: Spec) -> Iterator[Claim]:
    """`Proportional` divides the frequencies of its first `live` pairs by s, and the other pairs
    stand still. In SGLang's dialect, those first pairs keep their frequencies."""

    def pairs(variant: Spec, name: str, turning: Expr) -> Iterator[Claim]:
        got = frequency(variant)
        yield Claim(
            name,
            And(Implies(i < live, equal(got, turning)), Implies(i >= live, equal(got, 0))),
            twin=Implies(i <= live, equal(got, turning)),
            given=(s > 0,),
        )

    yield from for_each(spec, scaled(Proportional, but=["sglang"]), pairs, "pairs", w / s)
    yield from for_each(spec, scaled(Proportional, only=["sglang"]), pairs, "no-factor", w)


@theorem("longrope-switch", LONGROPE)
@of_ropes(scaled(LongRope, but=_ENGINES))
def longrope_switch(spec: Spec) -> Iterator[Claim]:
    """Outside the dialects of vLLM and SGLang, `LongRope` divides each frequency by its short
    factor in a call of up to L positions, and by its long factor in a longer one."""
    short, long = (equal(frequency(spec) * factor, w) for factor in (f_short, f_long))
    yield Claim(
        "lists",
        And(Implies(n <= L, short), Implies(n > L, long)),
        twin=Implies(n >= L, long),
        given=(f_short > 0, f_long > 0),
    )


@theorem("longrope-amplitude", LONGROPE)
@of_ropes(scaled(LongRope, but=_ENGINES))
def longrope_amplitude(spec: Spec) -> Iterator[Claim]:
    """Outside the dialects of vLLM and SGLang, the amplitude of `LongRope` is attention_factor, if
    there is one. Otherwise it is 1 for s <= 1, and for s > 1 its square is log(s L) / log(L)."""
    default = spec(A, {A_given: 0})
    yield Claim("given", equal(spec(A), A_given), twin=equal(spec(A), 1), given=(A_given > 0,))
    yield Claim("unscaled", equal(default, 1), twin=equal(default, s), given=(s > 0, s <= 1))
    yield Claim(
        "scaled",
        And(default > 1, equal(default**2 * log(L), log(s * L))),
        twin=equal(default * log(L), log(s * L)),
        given=(s > 1, L >= 2),
        by=(trusted.log_product(s, L), trusted.log_order(1, s), trusted.log_order(1, L)),
        over_reals=True,
    )


@theorem("longrope-dialects", LONGROPE, LONGROPE_VLLM, LONGROPE_SGLANG)
def longrope_dialects(spec: Spec) -> Iterator[Claim]:
    """In both of vLLM's dialects, `LongRope` is transformers' for a call of length M. In SGLang's
    it is transformers' for a call one token shorter. All three take s as M / L, and read no
    attention_factor."""
    usual = spec.under(LONGROPE)

    def claims(variant: Spec, name: str, length: Expr) -> Iterator[Claim]:
        yield Claim(
            f"{name}-frequency",
            equal(frequency(variant), usual(omega, {n: length})),
            twin=equal(frequency(variant), usual(omega)),
            given=(L >= 2, M >= 1, f_short > 0, f_long > 0),
        )
        got, wanted = variant(A), usual(A, {s: M / L, A_given: 0})
        yield Claim(
            f"{name}-amplitude",
            # The squares can be compared even where a root is of 0, which Arb cannot enclose.
            all_equal((got, got**2), (wanted, wanted**2)),
            twin=equal(got, usual(A, {s: M / L})),
            given=(L >= 2, M >= 1),
        )

    yield from for_each(spec, scaled(LongRope, only=VLLM), claims, "vllm", M)
    yield from for_each(spec, scaled(LongRope, only=["sglang"]), claims, "sglang", n - 1)
