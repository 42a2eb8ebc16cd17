"""YaRN's ramp and amplitude, in each dialect."""

from collections.abc import Iterator

from sympy import And, Expr, Not, Or, Rational, log, pi
from sympy.logic.boolalg import Boolean

from ropespec.proofs import trusted
from ropespec.proofs.clauses import Spec
from ropespec.proofs.folded import notation
from ropespec.proofs.terms import (
    Point,
    all_equal,
    equal,
    in_range,
    integers,
    reals,
    unequal,
)
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.claims import by_logs
from ropespec.proofs.theorems.ropes import SAMPLES, for_each, of_ropes, sample, scaled, selected
from ropespec.spec.notation import either
from ropespec.spec.rotation import LADDER, A, b, i, r, w
from ropespec.spec.scalings.base import A_given, L, s
from ropespec.spec.scalings.blend import high, low, ramp
from ropespec.spec.scalings.yarn import (
    YARN,
    YARN_AMPLITUDE,
    YARN_DEEPSEEK,
    YARN_GGML,
    YARN_PAPER,
    YARN_SGLANG,
    Yarn,
    hi,
    i_fast,
    i_slow,
    lo,
    mscale,
    mscale_all,
    softmax_gain,
    span,
    truncate,
)

(nudge,) = reals("nudge")
_PAPER, _DEEPSEEK = "yarn-paper", "vllm-deepseek"
_ENDS = (i_fast, i_slow)
# A key that the config lacks is -1.
_KEYS = tuple(Or(equal(key, -1), key >= 0) for key in (mscale, mscale_all))


@notation("gain({0})")
def _gain(strength: Expr, *beside: Expr) -> Expr:
    """The paper's sqrt(1/t) = 0.1 ln(s) + 1, with DeepSeek's factor on the logarithm."""
    return 1 + strength * either(s > 1, log(s), 0) / 10


@theorem("yarn-ramp", YARN)
@of_ropes(scaled(Yarn, but=(_PAPER, "ggml")))
def yarn_ramp(spec: Spec) -> Iterator[Claim]:
    """Outside the dialects of ggml and the paper, the ramp of `Yarn` is linear in the pair, taken
    as a real number. It is 0 at lo and 1 at hi. Where those meet, it ends a thousandth of a pair
    later."""

    def at(pair: Expr) -> Expr:
        return spec(ramp, {i: pair}, keep=[lo, hi])

    place = at(lo + nudge * (hi - lo))
    yield Claim(
        "linear", equal(place, nudge), twin=equal(place, 1 - nudge), given=(unequal(hi, lo),)
    )
    place = at(lo + nudge / 1000)
    yield Claim("narrow", equal(place, nudge), twin=equal(place, 0), given=(equal(hi, lo),))


@theorem("yarn-ends", LADDER, YARN, YARN_DEEPSEEK, YARN_GGML)
def yarn_ends(spec: Spec) -> Iterator[Claim]:
    """Outside the paper's dialect, the ramp of `Yarn` runs from the pair that makes `high`
    (beta_fast) turns in L positions to the pair that makes `low` (beta_slow). Truncation moves each
    end outwards to a whole pair. The start is then held to at least 0, and the end to at most
    r - 1. vLLM's DeepSeek class and ggml truncate whatever the config says."""

    def ends(variant: Spec, point: Point) -> tuple[Expr, Expr]:
        return variant(lo, point, keep=_ENDS), variant(hi, point, keep=_ENDS)

    def turns_made(variant: Spec) -> Iterator[Claim]:
        for name, end, count in (("fast", i_fast, high), ("slow", i_slow, low)):
            frequency, wanted = variant(w, {i: variant(end)}), 2 * pi * count / L
            yield Claim(
                name,
                equal(L * frequency, 2 * pi * count),
                twin=equal(L * frequency, pi * count),
                given=(b > 1, r >= 2, L >= 1, count > 0),
                by=(
                    *by_logs(frequency, wanted),
                    *trusted.logs_of(1 / wanted),
                    trusted.log_order(1, b),
                ),
            )

    def exact(variant: Spec) -> Iterator[Claim]:
        held = (either(i_fast < 0, 0, i_fast), either(i_slow > r - 1, r - 1, i_slow))
        yield Claim(
            "exact",
            all_equal(ends(variant, {truncate: 0}), held),
            twin=all_equal(ends(variant, {truncate: 1}), held),
        )

    def truncated(variant: Spec, name: str, point: Point) -> Iterator[Claim]:
        below, above = integers("whole_below whole_above")
        held = (either(below < 0, 0, below), either(above > r - 1, r - 1, above))
        yield Claim(
            name,
            all_equal(ends(variant, point), held),
            twin=all_equal(ends(variant, point), _ENDS),
            given=(in_range(i_fast - below, 1), in_range(above - i_slow, 1), in_range(truncate, 2)),
        )

    always = (_DEEPSEEK, "ggml")
    if_asked = scaled(Yarn, but=(_PAPER, *always))
    yield from for_each(spec, scaled(Yarn, but=[_PAPER]), turns_made)
    yield from for_each(spec, if_asked, exact)
    yield from for_each(spec, if_asked, truncated, "truncated", {truncate: 1})
    yield from for_each(spec, scaled(Yarn, only=always), truncated, "always-truncated", {})


@theorem("yarn-amplitude", YARN_AMPLITUDE)
def yarn_amplitude(spec: Spec) -> Iterator[Claim]:
    """Let gain(k) be 1 + k log(s) / 10 for s > 1, and else 1. In the dialects transformers, vllm
    and ggml, the amplitude of `Yarn` is attention_factor, if there is one. Otherwise it is
    gain(mscale) / gain(mscale_all_dim) if both keys are positive, and else gain(1). In every
    dialect, MLA's softmax gain is gain(mscale_all_dim)^2, or 1 without that key."""

    def amplitude(variant: Spec) -> Iterator[Claim]:
        got, both = variant(A), And(mscale > 0, mscale_all > 0)
        yield Claim("given", equal(got, A_given), twin=equal(got, 1), given=(A_given > 0,))
        yield _ratio("both-keys", variant(A, {A_given: 0}), mscale, mscale_all, both)
        yield _ratio("otherwise", variant(A, {A_given: 0}), 1, 0, Not(both))

    def softmax(variant: Spec) -> Iterator[Claim]:
        got = variant(softmax_gain)
        yield Claim(
            "softmax",
            equal(got, either(mscale_all >= 0, _gain(mscale_all, got) ** 2, 1)),
            twin=equal(got, _gain(mscale_all)),
            given=(s > 0, *_KEYS),
        )

    yield from for_each(spec, scaled(Yarn, but=("sglang", _DEEPSEEK, _PAPER)), amplitude)
    yield from for_each(spec, scaled(Yarn), softmax)


def _ratio(name: str, amplitude: Expr, above: Expr, below: Expr, *given: Boolean) -> Claim:
    ratio = _gain(above, amplitude) / (_gain(below, amplitude) if below != 0 else 1)
    return Claim(
        name,
        equal(amplitude, ratio),
        twin=equal(amplitude, ratio**2),
        given=(s > 0, *_KEYS, *given),
        by=(trusted.log_order(1, s),),
    )


@theorem("yarn-dialects", YARN, YARN_SGLANG, YARN_DEEPSEEK, YARN_GGML, YARN_PAPER)
def yarn_dialects(spec: Spec) -> Iterator[Claim]:
    """Let gain(k) be 1 + k log(s) / 10 for s > 1, and else 1. Three dialects of `Yarn` read no
    attention_factor. SGLang's amplitude is gain(mscale) / gain(mscale_all_dim) if both keys are
    present, even as 0, and else gain(1). That of vLLM's DeepSeek class is always that ratio, with 1
    and 0 for absent keys. The paper's is gain(1). Between the same whole ends, ggml's ramp is
    transformers' unless that would run backwards, where it is a thousandth of a pair long."""
    sglang, deepseek, paper, ggml = (
        selected(spec, sample(scaling=SAMPLES[Yarn], dialect=dialect))
        for dialect in ("sglang", _DEEPSEEK, _PAPER, "ggml")
    )
    both = And(mscale >= 0, mscale_all >= 0)
    yield _ratio("sglang-both-keys", sglang(A), mscale, mscale_all, both)
    yield _ratio("sglang-otherwise", sglang(A), 1, 0, Not(both))
    above, below = either(mscale >= 0, mscale, 1), either(mscale_all >= 0, mscale_all, 0)
    yield _ratio("deepseek", deepseek(A), above, below)
    yield _ratio("paper", paper(A), 1, 0)
    start, stop = integers("whole_lo whole_hi")
    length, usual = (each(span, {lo: start, hi: stop}) for each in (ggml, spec.under(YARN)))
    yield Claim(
        "ggml",
        And(
            equal(length, either(stop >= start, usual, Rational(1, 1000))),
            equal(ggml(ramp, keep=[lo, span]), (i - lo) / span),
        ),
        twin=equal(length, usual),
    )
