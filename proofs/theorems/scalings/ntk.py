"""NTK-aware scaling, fixed and dynamic."""

from collections.abc import Iterator

from sympy import And, Expr
from sympy.logic.boolalg import Boolean

from ropespec.proofs import trusted
from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import Point, between, equal, in_range, reals
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.claims import by_logs, fails_at
from ropespec.proofs.theorems.ropes import VLLM, for_each, of_ropes, scaled
from ropespec.spec.rotation import LADDER, b, i, omega, r, w
from ropespec.spec.scalings.base import L, M, n, s
from ropespec.spec.scalings.ntk import (
    DYNAMIC,
    DYNAMIC_SGLANG,
    DYNAMIC_VLLM,
    NTK,
    NTK_VLLM,
    Dynamic,
    Ntk,
    alpha,
    b_ntk,
)

_DEFINED = (b > 1, alpha > 0, r >= 4)
_SLOWEST = {i: r / 2 - 1}
_RAISING_THE_BASE = scaled(Ntk, but=VLLM) | scaled(Dynamic)
_GROWING = scaled(Dynamic, but=(*VLLM, "sglang"))


@theorem("ntk-ends", LADDER, NTK)
@of_ropes(_RAISING_THE_BASE)
def ntk_ends(spec: Spec) -> Iterator[Claim]:
    """For r >= 4, NTK scaling keeps the fastest pair and divides the slowest by exactly alpha. Its
    frequencies are geometric. This holds for `Ntk` outside vLLM's dialects, and for `Dynamic` in
    every dialect."""

    def at(pair: Expr) -> Expr:
        return spec(omega, {i: pair}, keep=[alpha])

    fastest, plain = at(0), spec(w, {i: 0})
    yield Claim(
        "fastest", equal(fastest, plain), twin=equal(fastest, plain / alpha), given=_DEFINED
    )
    slowest, plain = at(_SLOWEST[i]), spec(w, _SLOWEST)
    yield Claim(
        "slowest",
        equal(slowest, plain / alpha),
        twin=equal(slowest, plain),
        given=_DEFINED,
        by=by_logs(slowest, plain / alpha),
        over_reals=True,
    )
    yield Claim(
        "geometric",
        equal(at(i + 1), at(i) * at(1)),
        twin=equal(at(i + 1), at(i) * spec(w, {i: 1})),
        given=(*_DEFINED, in_range(2 * i, r)),
        by=by_logs(at(i + 1), at(i) * at(1)),
        over_reals=True,
    )


@theorem("ntk-between", LADDER, NTK)
@of_ropes(_RAISING_THE_BASE)
def ntk_between(spec: Spec) -> Iterator[Claim]:
    """For r >= 4 and alpha >= 1, the base is not lowered, and each frequency lies between w / alpha
    and w. This holds for `Ntk` outside vLLM's dialects, and for `Dynamic` in every dialect."""
    raised = spec(b_ntk, keep=[alpha])
    yield Claim(
        "raised",
        raised >= b,
        twin=raised > b,
        given=(b > 1, alpha >= 1, r >= 4),
        by=(*by_logs(raised, b), trusted.log_order(1, alpha)),
        over_reals=True,
    )
    slowed, plain = spec(omega, keep=[alpha]), spec(w)
    yield Claim(
        "pair",
        between(plain / alpha, slowed, plain),
        twin=equal(slowed, plain / alpha),
        given=(b > 1, alpha >= 1, r >= 4, between(0, 2 * i, r - 2)),
        by=(*by_logs(slowed, plain / alpha), *by_logs(slowed, plain), trusted.log_order(1, alpha)),
        over_reals=True,
    )


@theorem("ntk-vllm", LADDER, NTK_VLLM)
@of_ropes(scaled(Ntk, only=VLLM))
def ntk_vllm(spec: Spec) -> Iterator[Claim]:
    """In vLLM's dialects, `Ntk` also divides the slowest pair by exactly alpha, but it need not
    keep the fastest: pair i is multiplied by rung i + 1 of a ladder whose base is alpha."""
    slowest, plain = spec(omega, _SLOWEST), spec(w, _SLOWEST)
    yield Claim(
        "slowest", equal(slowest, plain / alpha), twin=equal(slowest, plain), given=_DEFINED
    )
    slowed, expected = spec(omega), spec(w) * spec(w, {b: alpha, i: i + 1})
    yield Claim(
        "pair",
        equal(slowed, expected),
        twin=equal(slowed, spec(w) * spec(w, {b: alpha})),
        given=(*_DEFINED, in_range(2 * i, r)),
    )
    yield fails_at("fastest", equal(slowed, spec(w)), {i: 0, r: 4, alpha: 4, b: 10_000})


@theorem("dynamic-continuous", DYNAMIC)
@of_ropes(_GROWING)
def dynamic_continuous(spec: Spec) -> Iterator[Claim]:
    """Outside the dialects of vLLM and SGLang, the alpha of `Dynamic` is continuous in the call's
    length, taken as a real number. Up to M it is 1. Past M it rises from 1 at the rate s / M."""
    (length,) = reals("real_length")
    factor = spec(alpha, {n: length})
    given = (s > 0, M >= 1)
    yield Claim("up-to-M", equal(factor, 1), twin=equal(factor, s), given=(*given, length <= M))
    yield Claim(
        "past-M",
        And(factor >= 1, equal((factor - 1) * M, s * (length - M))),
        twin=equal(factor * M, s * length),
        given=(*given, length >= M),
    )


@theorem("dynamic-dialects", DYNAMIC, DYNAMIC_VLLM, DYNAMIC_SGLANG)
def dynamic_dialects(spec: Spec) -> Iterator[Claim]:
    """In both of vLLM's dialects, the alpha of `Dynamic` is transformers' for a call of length M on
    a model trained to L <= M. In SGLang's, for s >= 1, it is transformers' for a call of length
    s M; for every s it is 1 + s (s - 1)."""
    usual = spec.under(DYNAMIC)

    def as_if(variant: Spec, name: str, point: Point, *given: Boolean) -> Iterator[Claim]:
        factor = variant(alpha)
        yield Claim(
            name, equal(factor, usual(alpha, point)), twin=equal(factor, usual(alpha)), given=given
        )

    def sglang(variant: Spec) -> Iterator[Claim]:
        yield from as_if(variant, "sglang", {n: s * M}, s >= 1, M >= 1)
        factor = variant(alpha)
        yield Claim("any-factor", equal(factor, 1 + s * (s - 1)), twin=factor >= 1, given=(s > 0,))

    vllm = scaled(Dynamic, only=VLLM)
    yield from for_each(spec, vllm, as_if, "vllm", {n: M, M: L}, s > 0, L >= 1, M >= L)
    yield from for_each(spec, scaled(Dynamic, only=["sglang"]), sglang)


@theorem("dynamic-unit-factor", LADDER, NTK, DYNAMIC)
@of_ropes(_GROWING)
def dynamic_unit_factor(spec: Spec) -> Iterator[Claim]:
    """Outside the dialects of vLLM and SGLang, s = 1 does not switch `Dynamic` off: past M, alpha
    is n / M, and a frequency can change."""
    factor = spec(alpha, {s: 1})
    yield Claim("alpha", equal(factor, n / M), twin=equal(factor, 1), given=(M >= 1, n >= M))
    point = {s: 1, b: 10_000, r: 4, i: 1, M: 2048, n: 4096}
    yield fails_at("example", equal(spec(omega), spec(w)), point)
