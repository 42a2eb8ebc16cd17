"""Scores, masks and the softmax, and the two relatives that add a decay: xPos and ALiBi."""

from collections.abc import Iterator

from sympy import And, Equivalent, Expr, Implies, Rational, oo

from ropespec.proofs import trusted
from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import (
    all_equal,
    between,
    equal,
    in_range,
    one_term,
    reals,
    substitute,
    unequal,
)
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.algebra.scores import expectation
from ropespec.proofs.theorems.claims import by_logs
from ropespec.proofs.theorems.inequalities import product, product_bound
from ropespec.proofs.theorems.pairs import TURNING, K, Q, X, dot, identity, pair_score, shift, turn
from ropespec.spec.attention import (
    ALIBI,
    CAUSAL,
    GIVEN_SCALE,
    H_2,
    NONCAUSAL,
    SCORE,
    SOFTMAX,
    attended,
    bias,
    key,
    mass,
    p_k,
    p_q,
    peak,
    query,
    scale,
    scale_given,
    score,
    seq_k,
    seq_q,
    slope,
    value,
    visible,
    weight,
)
from ropespec.spec.notation import max_keys, sum_channels, sum_keys
from ropespec.spec.rotation import Z, d, i, p, r
from ropespec.spec.storage.layout import H, head
from ropespec.spec.xpos import SIDES, XPOS, XPOS_PER_PAIR, centre, side, stride, zeta


@theorem("score-scale", SCORE)
def score_scale(spec: Spec) -> Iterator[Claim]:
    """The scale is positive, and gives each of the d channels a share 1 / d of the score's
    variance when queries and keys have independent entries of mean 0 and variance 1."""
    share = one_term(spec(score), sum_channels)
    variance = expectation(share**2, (query, key), 1)
    agreeing = substitute(share, {key: query})
    yield Claim(
        "channel",
        And(equal(d * variance, 1), equal(expectation(share, (query, key), 1), 0), agreeing >= 0),
        twin=equal(variance, 1),
        given=(d >= 1,),
    )


@theorem("causal-mask", CAUSAL)
def causal_mask(spec: Spec) -> Iterator[Claim]:
    """A query sees its own key and every earlier one of its sequence, so its softmax is never
    empty. It sees no later key, and none of another sequence."""
    seen = spec(visible)
    own = {seq_k: seq_q, p_k: p_q - shift}
    yield Claim(
        "past",
        equal(spec(visible, own), 1),
        twin=equal(spec(visible, {**own, p_q: p_q - 1}), 1),
        given=(shift >= 0,),
    )
    yield Claim("future", equal(seen, 0), twin=equal(seen, 1), given=(p_k > p_q,))
    yield Claim("others", equal(seen, 0), twin=equal(seen, 1), given=(unequal(seq_q, seq_k),))


@theorem("full-mask", NONCAUSAL)
def full_mask(spec: Spec) -> Iterator[Claim]:
    """Without a causal mask, a query sees a key at any position if and only if they share a
    sequence."""
    seen = equal(spec(visible), 1)
    yield Claim("sequence", Equivalent(seen, equal(seq_q, seq_k)), twin=Implies(seen, p_k <= p_q))


@theorem("given-scale", SCORE, GIVEN_SCALE)
def given_scale(spec: Spec) -> Iterator[Claim]:
    """A model's own scale gives the scores that the usual one gives when the query is multiplied
    by their ratio. So a kernel with a fixed scale can serve it."""
    own, usual = (one_term(each(score), sum_channels) for each in (spec, spec.under(SCORE)))
    ratio = scale_given / spec.under(SCORE)(scale)
    yield Claim(
        "channel",
        equal(own, substitute(usual, {query: query * ratio})),
        twin=equal(own, usual),
        given=(d >= 1,),
    )


@theorem("softmax-mean", SOFTMAX, lemmas=(product_bound,))
def softmax_mean(spec: Spec) -> Iterator[Claim]:
    """For any number of keys, the weights add up to 1 and the output is no further from any
    point than the values are. Only visible keys have mass or enter the peak, and a term that is
    common to all the scores changes no mass."""
    total, masses, weights, output, middle, radius, bottom = reals(
        "total masses weights output middle radius bottom"
    )
    own_mass = spec(mass, keep=[peak])
    yield Claim(
        "mass",
        And(
            own_mass >= 0,
            Equivalent(own_mass > 0, equal(visible, 1)),
            equal(spec(mass, {score: score + shift, peak: peak + shift}), own_mass),
            equal(spec(mass, {visible: 1, score: peak}, keep=[peak]), 1),
        ),
        twin=own_mass > 0,
        given=(in_range(visible, 2),),
    )
    entry = substitute(one_term(spec(peak), max_keys), {-oo: bottom})
    yield Claim(
        "peak",
        And(
            Implies(equal(visible, 1), equal(entry, score)),
            Implies(equal(visible, 0), equal(entry, bottom)),
        ),
        twin=equal(entry, score),
    )
    share = substitute(spec.definition(weight), {sum_keys(mass): total})
    part = substitute(one_term(spec.definition(attended), sum_keys), {weight: share})

    def invariant(masses: Expr, weights: Expr, output: Expr, radius: Expr = radius) -> And:
        spread = between(-weights * radius, output - weights * middle, weights * radius)
        return And(equal(weights, masses / total), spread)

    for name, before in (("base", (0, 0, 0)), ("step", (masses, weights, output))):
        after = (before[0] + mass, before[1] + share, before[2] + part)
        yield Claim(
            name,
            invariant(*after),
            twin=invariant(*after, radius / 2),
            given=(
                *([invariant(*before)] if name == "step" else []),
                mass >= 0,
                total > 0,
                between(-radius, value - middle, radius),
            ),
            by=(product(share, share, value - middle, radius),),
        )


def xpos_gain(spec: Spec, at_query: Expr, at_key: Expr) -> tuple[Expr, Expr]:
    return (
        spec(Z, {side: SIDES["query"], p: at_query}),
        spec(Z, {side: SIDES["key"], p: at_key}),
    )


@theorem("xpos-score", *TURNING, XPOS)
def xpos_score(spec: Spec) -> Iterator[Claim]:
    """With a shared centre, xPos multiplies each pair's score by zeta^((m - n) / stride). So its
    scores are unchanged by a common shift. At the centre it scales nothing."""
    of_query, of_key = reals("Z_q Z_k")
    scaled = dot(turn(spec, Q, p_q, {Z: of_query}), turn(spec, K, p_k, {Z: of_key}))
    plain = pair_score(spec.under(*TURNING), p_q, p_k)
    yield identity("factor", equal(scaled, of_query * of_key * plain), equal(scaled, plain))
    one, other = xpos_gain(spec, p_q, p_k)
    decay = zeta ** ((p_q - p_k) / stride)
    given = (zeta > 0, stride > 0)
    yield Claim(
        "decay",
        equal(one * other, decay),
        twin=equal(one * other, 1 / decay),
        given=given,
        by=by_logs(one * other, decay),
    )
    yield Claim(
        "centre", equal(xpos_gain(spec, centre, p_k)[0], 1), twin=equal(one, 1), given=given
    )


@theorem("xpos-decay-rates", XPOS_PER_PAIR)
def xpos_decay_rates(spec: Spec) -> Iterator[Claim]:
    """xPos's zeta rises with the pair, from 2/7 at the fastest towards 1 just past the slowest,
    so every pair's score decays."""
    rate, following = spec(zeta), spec(zeta, {i: i + 1})
    ends = (spec(zeta, {i: 0}), spec(zeta, {i: r / 2}))
    yield Claim(
        "range",
        And(rate > 0, rate < following, rate < 1, all_equal(ends, (Rational(2, 7), 1))),
        twin=following < 1,
        given=(in_range(2 * i, r),),
    )


@theorem("alibi-score", *TURNING, ALIBI)
def alibi_score(spec: Spec) -> Iterator[Claim]:
    """ALiBi rotates nothing. Its bias is unchanged by a common shift, is 0 at distance 0, and
    falls by the slope for each position further back."""
    yield identity(
        "no-rotation",
        all_equal(turn(spec, X, p), X),
        all_equal(turn(spec.under(*TURNING), X, p), X),
    )

    def at(query_position: Expr, key_position: Expr) -> Expr:
        return spec(bias, {p_q: query_position, p_k: key_position}, keep=[slope])

    here = at(p_q, p_k)
    yield Claim(
        "shift", equal(at(p_q + shift, p_k + shift), here), twin=equal(at(p_q + shift, p_k), here)
    )
    yield Claim(
        "distance",
        And(
            equal(at(p_q, p_q), 0), equal(at(p_q, p_k - 1), here - slope), equal(at(p_k, p_q), here)
        ),
        twin=equal(at(p_q, p_k - 1), here + slope),
        given=(p_k <= p_q,),
    )


@theorem("alibi-slopes", ALIBI)
def alibi_slopes(spec: Spec) -> Iterator[Claim]:
    """For H_2 heads, ALiBi's slopes are geometric, start at their own ratio and end at 1/256. A
    head past H_2 takes every other slope of 2 H_2 heads, and H is at most 2 H_2."""

    def of(which: Expr, count: Expr = H_2) -> Expr:
        return spec(slope, {head: which, H_2: count})

    here, following, ratio = of(head), of(head + 1), of(0)
    yield Claim(
        "geometric",
        equal(following, here * ratio),
        twin=equal(following, here),
        given=(head >= 0, head + 1 < H_2),
        by=by_logs(following, here * ratio),
    )
    last, smallest = of(H_2 - 1), Rational(1, 256)
    yield Claim(
        "last",
        equal(last, smallest),
        twin=equal(of(H_2), smallest),
        given=(H_2 >= 1,),
        by=(*by_logs(last, smallest), trusted.log_power(2, 8)),
    )
    doubled = 2 * (head - H_2)
    yield Claim(
        "extra-heads",
        equal(here, of(doubled, 2 * H_2)),
        twin=equal(here, of(doubled + 1, 2 * H_2)),
        given=(in_range(head - H_2, H_2),),
    )
    yield Claim(
        "power-of-two",
        between(spec(H_2), H, 2 * spec(H_2)),
        twin=equal(spec(H_2), H),
        given=(H >= 1,),
        by=(trusted.binade_order(H, H),),
    )
