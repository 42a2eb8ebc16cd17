"""The plain ladder, and the scalings that divide it: linear, proportional and LongRoPE."""

from collections.abc import Iterator

from sympy import And, Expr, Implies, log

from ropespec.proofs import trusted
from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import all_equal, equal, in_range
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.claims import by_logs
from ropespec.spec.rotation import ANGLE, LADDER, A, b, i, omega, p, r, theta, w
from ropespec.spec.scalings.base import A_given, L, M, n, s
from ropespec.spec.scalings.linear import LINEAR
from ropespec.spec.scalings.longrope import (
    LONGROPE,
    LONGROPE_SGLANG,
    LONGROPE_VLLM,
    f_long,
    f_short,
)
from ropespec.spec.scalings.proportional import PROPORTIONAL, PROPORTIONAL_UNSCALED, live

A_RUNG = (b > 1, in_range(2 * i, r))


@theorem("ladder-decreasing", LADDER)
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


@theorem("linear-scales-positions", ANGLE, LINEAR)
def linear_scales_positions(spec: Spec) -> Iterator[Claim]:
    """Linear scaling at position p has the plain angle of position p / s. So it takes
    0 <= p < s L into the trained range of angles."""

    def plain(position: Expr) -> Expr:
        return spec.under(ANGLE)(theta, {p: position, omega: w})

    scaled = spec(theta)
    yield Claim(
        "angle", equal(scaled, plain(p / s)), twin=equal(scaled, plain(p * s)), given=(s > 0,)
    )
    yield Claim(
        "trained-range",
        in_range(scaled, plain(L)),
        twin=in_range(scaled, plain(L - 1)),
        given=(s > 0, w > 0, in_range(p, s * L)),
        over_reals=True,
    )


@theorem("proportional-pairs", PROPORTIONAL, PROPORTIONAL_UNSCALED, LINEAR)
def proportional_pairs(spec: Spec) -> Iterator[Claim]:
    """Proportional RoPE scales its first `live` pairs linearly, and the others stand still.
    SGLang reads it as if s were 1."""
    frequency, linear = (spec.under(clause)(omega) for clause in (PROPORTIONAL, LINEAR))
    yield Claim(
        "pairs",
        And(Implies(i < live, equal(frequency, linear)), Implies(i >= live, equal(frequency, 0))),
        twin=Implies(i <= live, equal(frequency, linear)),
        given=(s > 0,),
    )
    unscaled = spec.under(PROPORTIONAL_UNSCALED)(omega)
    yield Claim(
        "no-factor",
        equal(unscaled, spec.under(PROPORTIONAL)(omega, {s: 1})),
        twin=equal(unscaled, frequency),
        given=(s > 0,),
    )


@theorem("longrope-switch", LONGROPE, LINEAR)
def longrope_switch(spec: Spec) -> Iterator[Claim]:
    """LongRoPE scales each pair linearly: by its short factor in a call of up to L positions, and
    by its long factor in a longer one."""
    frequency = spec.under(LONGROPE)(omega)
    short, long = (equal(frequency, spec.under(LINEAR)(omega, {s: f})) for f in (f_short, f_long))
    yield Claim(
        "lists",
        And(Implies(n <= L, short), Implies(n > L, long)),
        twin=Implies(n >= L, long),
        given=(f_short > 0, f_long > 0),
    )


@theorem("longrope-amplitude", LONGROPE)
def longrope_amplitude(spec: Spec) -> Iterator[Claim]:
    """LongRoPE's amplitude is attention_factor, if there is one. Otherwise it is 1 for s <= 1,
    and for s > 1 it multiplies scores by log(s L) / log(L)."""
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
    """vLLM's LongRoPE is transformers' for a call of length M, and SGLang's is transformers' for
    a call one token shorter. Both take s as M / L, with no attention_factor."""
    usual = spec.under(LONGROPE)
    for name, clause, length in (("vllm", LONGROPE_VLLM, M), ("sglang", LONGROPE_SGLANG, n - 1)):
        dialect, point = spec.under(LONGROPE, clause), {n: length, s: M / L, A_given: 0}
        yield Claim(
            name,
            all_equal((dialect(omega), dialect(A)), (usual(omega, point), usual(A, point))),
            twin=equal(dialect(omega), usual(omega)),
            given=(L >= 2, M >= 1, f_short > 0, f_long > 0),
        )
