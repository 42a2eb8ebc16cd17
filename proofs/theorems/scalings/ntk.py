"""NTK-aware scaling, fixed and dynamic."""

from collections.abc import Iterator

from sympy import And

from ropespec.proofs import trusted
from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import between, equal, in_range, reals
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.claims import by_logs, fails_at
from ropespec.spec.rotation import LADDER, b, i, omega, r, w
from ropespec.spec.scalings.base import L, M, n, s
from ropespec.spec.scalings.ntk import DYNAMIC, DYNAMIC_SGLANG, DYNAMIC_VLLM, NTK, NTK_VLLM, alpha

_DEFINED = (b > 1, alpha > 0, r >= 4)
_SLOWEST = {i: r / 2 - 1}


@theorem("ntk-ends", LADDER, NTK)
def ntk_ends(spec: Spec) -> Iterator[Claim]:
    """For r >= 4, NTK scaling keeps the fastest pair and divides the slowest by exactly alpha."""
    fastest, plain = spec(omega, {i: 0}), spec(w, {i: 0})
    yield Claim(
        "fastest", equal(fastest, plain), twin=equal(fastest, plain / alpha), given=_DEFINED
    )
    slowest, plain = spec(omega, _SLOWEST), spec(w, _SLOWEST)
    yield Claim(
        "slowest",
        equal(slowest, plain / alpha),
        twin=equal(slowest, plain),
        given=_DEFINED,
        by=by_logs(slowest, plain / alpha),
        over_reals=True,
    )


@theorem("ntk-between", LADDER, NTK)
def ntk_between(spec: Spec) -> Iterator[Claim]:
    """For r >= 4 and alpha >= 1, each NTK frequency lies between w / alpha and w."""
    scaled, plain = spec(omega), spec(w)
    yield Claim(
        "pair",
        between(plain / alpha, scaled, plain),
        twin=equal(scaled, plain / alpha),
        given=(b > 1, alpha >= 1, r >= 4, between(0, 2 * i, r - 2)),
        by=(*by_logs(scaled, plain / alpha), *by_logs(scaled, plain), trusted.log_order(1, alpha)),
        over_reals=True,
    )


@theorem("ntk-vllm", LADDER, NTK_VLLM)
def ntk_vllm(spec: Spec) -> Iterator[Claim]:
    """vLLM's NTK scaling also divides the slowest pair by exactly alpha, but it slows the fastest
    too: each pair is slowed by one more rung of a ladder whose base is alpha."""
    slowest, plain = spec(omega, _SLOWEST), spec(w, _SLOWEST)
    yield Claim(
        "slowest", equal(slowest, plain / alpha), twin=equal(slowest, plain), given=_DEFINED
    )
    scaled, expected = spec(omega), spec(w) * spec(w, {b: alpha, i: i + 1})
    yield Claim(
        "pair",
        equal(scaled, expected),
        twin=equal(scaled, spec(w) * spec(w, {b: alpha})),
        given=(*_DEFINED, in_range(2 * i, r)),
    )


@theorem("dynamic-continuous", DYNAMIC, lemmas=(ntk_between,))
def dynamic_continuous(spec: Spec) -> Iterator[Claim]:
    """Dynamic NTK is continuous at M, even for a real-valued length. Up to M, alpha is 1. Past it
    alpha rises from 1 at the rate s / M, and the frequencies stay between w / alpha and w."""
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
    """vLLM's dynamic NTK is transformers' for a call of length M on a model trained to L. For
    s >= 1, SGLang's is transformers' for a call of length s M."""
    usual = spec.under(DYNAMIC)
    for name, clause, point, given in (
        ("vllm", DYNAMIC_VLLM, {n: M, M: L}, (s > 0, L >= 1, M >= L)),
        ("sglang", DYNAMIC_SGLANG, {n: s * M}, (s >= 1, M >= 1)),
    ):
        factor = spec.under(clause)(alpha)
        yield Claim(
            name, equal(factor, usual(alpha, point)), twin=equal(factor, usual(alpha)), given=given
        )


@theorem("dynamic-unit-factor", LADDER, NTK, DYNAMIC)
def dynamic_unit_factor(spec: Spec) -> Iterator[Claim]:
    """s = 1 does not switch dynamic NTK off: past M, alpha is n / M and the frequencies change."""
    factor = spec(alpha, {s: 1})
    yield Claim("alpha", equal(factor, n / M), twin=equal(factor, 1), given=(M >= 1, n >= M))
    point = {s: 1, b: 10_000, r: 4, i: 1, M: 2048, n: 4096}
    yield fails_at("example", equal(spec(omega), spec(w)), point)
