"""YaRN and llama3, which blend each frequency with its linearly scaled self."""

from collections.abc import Iterator

from sympy import And, E, Expr, Implies, Or, Rational, floor, pi, solve

from ropespec.proofs import trusted
from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import (
    all_equal,
    between,
    equal,
    in_range,
    integers,
    reals,
    unequal,
    within,
)
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.claims import by_logs
from ropespec.proofs.theorems.inequalities import product, product_bound
from ropespec.spec.notation import either, size
from ropespec.spec.rotation import ANGLE, LADDER, A, b, i, omega, p, r, theta, w
from ropespec.spec.scalings.base import A_given, L, s
from ropespec.spec.scalings.blend import BLEND, TURNS_RAMP, high, low, ramp, t, turns
from ropespec.spec.scalings.linear import LINEAR
from ropespec.spec.scalings.yarn import (
    YARN,
    YARN_AMPLITUDE,
    YARN_DEEPSEEK,
    YARN_GGML,
    YARN_PAPER,
    YARN_SGLANG,
    hi,
    i_fast,
    i_slow,
    lo,
    mscale,
    mscale_all,
    rounded,
    softmax_gain,
    span,
    truncate,
)

(nudge,) = reals("nudge")


@theorem("blend-between", BLEND)
def blend_between(spec: Spec) -> Iterator[Claim]:
    """For s >= 1, the frequencies of YaRN and llama3 lie between w / s and w, whatever the ramp.
    They are w before the ramp and w / s after it."""
    frequency = spec(omega)
    yield Claim(
        "range", between(w / s, frequency, w), twin=frequency > w / s, given=(s >= 1, w > 0)
    )
    yield Claim(
        "ends",
        And(Implies(ramp <= 0, equal(frequency, w)), Implies(ramp >= 1, equal(frequency, w / s))),
        twin=Implies(ramp > 0, equal(frequency, w / s)),
        given=(s > 0,),
    )


@theorem("blend-continuous", BLEND, lemmas=(product_bound,))
def blend_continuous(spec: Spec) -> Iterator[Claim]:
    """A blended frequency is continuous along the ramp and across both of its ends: it moves by
    at most |w - w / s| times the move along the ramp."""
    change = spec(omega, {ramp: ramp + nudge}) - spec(omega)
    share = spec(t, {ramp: ramp + nudge}) - spec(t)
    yield Claim(
        "lipschitz",
        within(change, size(w - w / s) * size(nudge)),
        twin=within(change, size(w - w / s) * size(nudge) / 2),
        given=(s > 0,),
        by=(product(w - w / s, size(w - w / s), share, size(nudge)),),
    )


@theorem("unit-factor", LINEAR, BLEND, YARN_AMPLITUDE)
def unit_factor(spec: Spec) -> Iterator[Claim]:
    """s = 1 leaves the frequencies alone for linear, YaRN and llama3. Without attention_factor it
    leaves YaRN's amplitude at 1 too."""
    for name, clause in (("linear", LINEAR), ("blend", BLEND)):
        one, two = (spec.under(clause)(omega, {s: factor}) for factor in (1, 2))
        yield Claim(name, equal(one, w), twin=equal(two, w))
    one, two = (spec(A, {s: factor, A_given: 0}) for factor in (1, 2))
    yield Claim("amplitude", equal(one, 1), twin=equal(two, 1))


@theorem("llama3-ramp", TURNS_RAMP, ANGLE, lemmas=(blend_continuous,))
def llama3_ramp(spec: Spec) -> Iterator[Claim]:
    """llama3's ramp counts the turns of the plain angle over L positions. For high > low it is
    linear in them, 0 at high and 1 at low, so the frequency is continuous. For high = low it is a
    step."""
    angle = spec(theta, {p: L, omega: w})
    yield Claim("turns", equal(2 * pi * spec(turns), angle), twin=equal(pi * spec(turns), angle))

    def at(count: Expr) -> Expr:
        return spec(ramp, {turns: count})

    place = at(high + nudge * (low - high))
    yield Claim("linear", equal(place, nudge), twin=equal(place, 1 - nudge), given=(high > low,))
    yield Claim(
        "jump",
        And(
            Implies(turns > high, equal(at(turns), 0)), Implies(turns <= high, equal(at(turns), 1))
        ),
        twin=equal(at(high), 0),
        given=(equal(high, low),),
    )


@theorem("yarn-ramp", YARN, lemmas=(blend_continuous,))
def yarn_ramp(spec: Spec) -> Iterator[Claim]:
    """YaRN's ramp is linear in the pair, taken as a real number, so the frequency is continuous.
    It is 0 at lo and 1 at hi. Where those meet, it ends a thousandth of a pair later."""

    def at(pair: Expr) -> Expr:
        return spec(ramp, {i: pair}, keep=[lo, hi])

    place = at(lo + nudge * (hi - lo))
    yield Claim(
        "linear", equal(place, nudge), twin=equal(place, 1 - nudge), given=(unequal(hi, lo),)
    )
    place = at(lo + nudge / 1000)
    yield Claim("narrow", equal(place, nudge), twin=equal(place, 0), given=(equal(hi, lo),))


@theorem("yarn-ends", LADDER, YARN, TURNS_RAMP)
def yarn_ends(spec: Spec) -> Iterator[Claim]:
    """YaRN's ramp runs from the pair that makes beta_fast turns in L positions to the pair that
    makes beta_slow. Truncation moves each end outwards to the next whole pair, and the ends are
    then held to 0 and r - 1."""
    for name, end, count in (("fast", i_fast, high), ("slow", i_slow, low)):
        frequency = spec(w, {i: spec(end)})
        (wanted,) = solve(spec(turns, keep=[w]) - count, w)
        made = spec(turns, {w: frequency})
        yield Claim(
            name,
            equal(made, count),
            twin=equal(made, 2 * count),
            given=(b > 1, r >= 2, L >= 1, count > 0),
            by=(*by_logs(frequency, wanted), *trusted.logs_of(1 / wanted), trusted.log_order(1, b)),
        )
    yarn = spec.under(YARN)

    def ends(truncated: int) -> tuple[Expr, Expr]:
        start, stop = (yarn(end, {truncate: truncated}, keep=[i_fast, i_slow]) for end in (lo, hi))
        return start, stop

    inside = (i_fast >= 0, i_slow <= r - 1)
    exact = all_equal(ends(0), (i_fast, i_slow))
    yield Claim("exact", exact, twin=all_equal(ends(1), (i_fast, i_slow)), given=inside)
    start, stop = ends(1)
    yield Claim(
        "truncated",
        And(
            in_range(i_fast - start, 1),
            in_range(stop - i_slow, 1),
            all_equal((floor(start, evaluate=False), floor(stop, evaluate=False)), (start, stop)),
        ),
        twin=stop <= i_slow,
        given=inside,
    )
    yield Claim(
        "held",
        all_equal((*ends(0), *ends(1)), (0, r - 1) * 2),
        twin=equal(stop, r / 2 - 1),
        given=(i_fast <= 0, i_slow >= r - 1),
    )


_NO_KEYS = {A_given: 0, mscale: -1, mscale_all: -1}


@theorem("yarn-amplitude", YARN_AMPLITUDE)
def yarn_amplitude(spec: Spec) -> Iterator[Claim]:
    """YaRN's amplitude is attention_factor, if there is one. With no keys it is 1 up to s = 1, and
    then gains a tenth each time s grows e-fold. With both mscale keys, its square times MLA's
    softmax gain is the softmax gain of mscale alone; with only one of them, it ignores that."""
    yield Claim("given", equal(spec(A), A_given), twin=equal(spec(A), 1), given=(A_given > 0,))
    default, grown = spec(A, _NO_KEYS), spec(A, {**_NO_KEYS, s: E * s})
    yield Claim("unscaled", equal(default, 1), twin=equal(default, s), given=(s > 0, s <= 1))
    yield Claim(
        "growth",
        equal(grown, default + Rational(1, 10)),
        twin=equal(grown, default + 1),
        given=(s >= 1,),
        by=(trusted.log_product(E, s), trusted.log_order(1, s)),
    )
    amplitude, gain = spec(A, {A_given: 0}), spec(softmax_gain)
    yield Claim(
        "both-keys",
        And(amplitude > 0, equal(amplitude**2 * gain, spec(softmax_gain, {mscale_all: mscale}))),
        twin=equal(amplitude, 1),
        given=(s > 0, mscale > 0, mscale_all > 0),
        by=(trusted.log_order(1, s),),
    )
    yield Claim(
        "softmax",
        all_equal(
            (spec(softmax_gain, {mscale_all: 1}), spec(softmax_gain, _NO_KEYS)), (default**2, 1)
        ),
        twin=equal(gain, default),
        given=(s > 0,),
    )
    yield Claim(
        "one-key",
        equal(amplitude, default),
        twin=equal(amplitude, 1),
        given=(s > 0, Or(mscale <= 0, mscale_all <= 0)),
    )


@theorem("yarn-dialects", YARN, YARN_AMPLITUDE, YARN_SGLANG, YARN_DEEPSEEK, YARN_GGML, YARN_PAPER)
def yarn_dialects(spec: Spec) -> Iterator[Claim]:
    """Without attention_factor, SGLang and vLLM's DeepSeek class have transformers' amplitude if
    both mscale keys are positive or both are absent, and the paper has it if they are absent. The
    DeepSeek class and ggml always truncate. ggml's ramp is transformers' unless that would run
    backwards, where it is the narrowest one."""
    usual = spec.under(YARN, YARN_AMPLITUDE)
    absent = And(equal(mscale, -1), equal(mscale_all, -1))
    either_way = Or(absent, And(mscale > 0, mscale_all > 0))
    for name, clause, keys in (
        ("sglang", YARN_SGLANG, either_way),
        ("deepseek", YARN_DEEPSEEK, either_way),
        ("paper", YARN_PAPER, absent),
    ):
        amplitude = spec.under(clause)(A)
        yield Claim(
            f"{name}-amplitude",
            equal(amplitude, usual(A, {A_given: 0})),
            twin=equal(amplitude, usual(A, {A_given: 2})),
            given=(s > 0, keys),
            by=(trusted.log_order(1, s),),
        )
    for name, clause in (("deepseek", YARN_DEEPSEEK), ("ggml", YARN_GGML)):
        flag = spec.under(clause)(rounded)
        yield Claim(
            f"{name}-truncates",
            equal(flag, usual(rounded, {truncate: 1})),
            twin=equal(flag, usual(rounded)),
        )
    whole_ends = dict(zip((lo, hi), integers("whole_lo whole_hi"), strict=True))
    length, forwards = spec.under(YARN_GGML)(span, whole_ends), whole_ends[hi] >= whole_ends[lo]
    yield Claim(
        "ggml-span",
        equal(length, either(forwards, usual(span, whole_ends), usual(span, {lo: 0, hi: 0}))),
        twin=equal(length, usual(span, whole_ends)),
    )
