"""What holds across all the scalings, in all the dialects."""

from collections.abc import Iterator

from sympy import Symbol

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import equal, in_range, integers
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.claims import fails_at
from ropespec.proofs.theorems.ropes import SAMPLES, VLLM, for_each, scaled
from ropespec.spec.rotation import LADDER, A, b, i, omega, r, w
from ropespec.spec.scalings.base import L, M, n, s
from ropespec.spec.scalings.blend import BLEND, TURNS_RAMP
from ropespec.spec.scalings.linear import LINEAR
from ropespec.spec.scalings.longrope import (
    LONGROPE,
    LONGROPE_SGLANG,
    LONGROPE_VLLM,
    LongRope,
    f_long,
    f_short,
)
from ropespec.spec.scalings.ntk import DYNAMIC, DYNAMIC_SGLANG, DYNAMIC_VLLM, NTK, NTK_VLLM, Dynamic
from ropespec.spec.scalings.proportional import PROPORTIONAL, PROPORTIONAL_UNSCALED
from ropespec.spec.scalings.yarn import (
    YARN,
    YARN_AMPLITUDE,
    YARN_DEEPSEEK,
    YARN_GGML,
    YARN_PAPER,
    YARN_SGLANG,
    Yarn,
)


@theorem("scalings-share-ladder", LADDER)
def scalings_share_ladder(spec: Spec) -> Iterator[Claim]:
    """In every dialect, under every scaling, the symbol w stands for RoFormer's frequency
    b^(-2i/r). All but `Yarn` and `LongRope` have the amplitude 1."""

    def ladder(variant: Spec) -> Iterator[Claim]:
        right, wrong = (equal(variant(w), b ** (-step * i / r)) for step in (2, 1))
        yield Claim("ladder", right, twin=wrong, given=(b > 1, in_range(2 * i, r)))

    def amplitude(variant: Spec) -> Iterator[Claim]:
        yield Claim("amplitude", equal(variant(A), 1), twin=equal(variant(A), s), given=(s > 0,))

    yield from for_each(spec, scaled(*SAMPLES), ladder)
    others = [kind for kind in SAMPLES if kind not in (Yarn, LongRope)]
    yield from for_each(spec, scaled(*others), amplitude)


@theorem(
    "static-scalings",
    *(LADDER, LINEAR, NTK, NTK_VLLM, DYNAMIC, DYNAMIC_VLLM, DYNAMIC_SGLANG, BLEND, TURNS_RAMP),
    *(YARN, YARN_AMPLITUDE, YARN_DEEPSEEK, YARN_GGML, YARN_PAPER, YARN_SGLANG),
    *(LONGROPE, LONGROPE_VLLM, LONGROPE_SGLANG, PROPORTIONAL, PROPORTIONAL_UNSCALED),
)
def static_scalings(spec: Spec) -> Iterator[Claim]:
    """Of all the scalings in all the dialects, exactly these have frequencies that depend on the
    call's length n: `Dynamic` outside the dialects of vLLM and SGLang, and `LongRope` outside
    vLLM's. Each has an example. The others are static, and so is every amplitude: n is in none of
    the formulas that their `Rope` selects."""
    (n_later,) = integers("n_later")
    every = scaled(*SAMPLES)
    growing = scaled(Dynamic, but=(*VLLM, "sglang")) | scaled(LongRope, but=VLLM)

    def unchanged(variant: Spec, name: str, symbol: Symbol) -> Iterator[Claim]:
        now, later = variant(symbol), variant(symbol, {n: n_later})
        yield Claim(name, equal(now, later), twin=equal(now, 2 * later))

    def changes(variant: Spec) -> Iterator[Claim]:
        point = {i: 1, r: 4, b: 10_000, s: 2, M: 64, L: 64, f_short: 1, f_long: 2}
        same = equal(variant(omega), variant(omega, {n: n_later}))
        yield fails_at("changes", same, {**point, n: 64, n_later: 128})

    static = {label: rope for label, rope in every.items() if label not in growing}
    yield from for_each(spec, static, unchanged, "frequency", omega)
    yield from for_each(spec, every, unchanged, "amplitude", A)
    yield from for_each(spec, growing, changes)
