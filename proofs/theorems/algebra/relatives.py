"""The two relatives of RoPE that add a decay: xPos and ALiBi."""

from collections.abc import Iterator

from sympy import And, Expr, Rational

from ropespec.proofs import trusted
from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import (
    all_equal,
    between,
    equal,
    in_range,
    reals,
)
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.algebra.attention import other_channels, scored
from ropespec.proofs.theorems.claims import by_logs
from ropespec.proofs.theorems.pairs import TURNING, K, Q, X, dot, identity, pair_score, turn
from ropespec.proofs.theorems.ropes import of_ropes, sample, selected
from ropespec.spec.attention import (
    ALIBI,
    GIVEN_SCALE,
    H_2,
    SCORE,
    key,
    p_k,
    p_q,
    query,
    scale,
    slope,
)
from ropespec.spec.notation import binade
from ropespec.spec.rotation import LADDER, A, Z, d, i, omega, p, r, w
from ropespec.spec.storage.layout import H, head
from ropespec.spec.xpos import SIDES, XPOS, XPOS_PER_PAIR, XPos, centre, side, stride, zeta

_ALIBI = {
    "causal": sample(alibi=True),
    "unmasked": sample(alibi=True, causal=False),
    "given-scale": sample(alibi=True, softmax_scale=0.5),
}
_PER_PAIR, _ONE_ZETA = sample(xpos=XPos()), sample(xpos=XPos(zeta=0.5))


def xpos_gain(spec: Spec, at_query: Expr, at_key: Expr) -> tuple[Expr, Expr]:
    return (
        spec(Z, {side: SIDES["query"], p: at_query}, keep=[zeta]),
        spec(Z, {side: SIDES["key"], p: at_key}, keep=[zeta]),
    )


@theorem("xpos-score", *TURNING, LADDER, XPOS)
@of_ropes({"per-pair": _PER_PAIR, "one-zeta": _ONE_ZETA})
def xpos_score(spec: Spec) -> Iterator[Claim]:
    """With a shared centre, `XPos` multiplies each pair's plain score by zeta^((m - n) / stride).
    At the centre it scales neither the query nor the key."""
    of_query, of_key = reals("Z_q Z_k")
    turned = (
        turn(spec, pair, position, {Z: gain, A: spec(A), w: w})
        for pair, position, gain in ((Q, p_q, of_query), (K, p_k, of_key))
    )
    got, plain = dot(*turned), pair_score(spec.under(*TURNING), p_q, p_k, {omega: w})
    yield identity("factor", equal(got, of_query * of_key * plain), equal(got, plain))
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
    at_centre = xpos_gain(spec, centre, centre)
    yield Claim("centre", all_equal(at_centre, (1, 1)), twin=equal(one, 1), given=given)


@theorem("xpos-decay-rates", XPOS_PER_PAIR)
def xpos_decay_rates(spec: Spec) -> Iterator[Claim]:
    """Without a zeta of its own, `XPos` has one for each pair. It rises in equal steps from 2/7 at
    the fastest pair, and would reach 1 one pair after the slowest, so each is between 0 and 1.
    A zeta that is given serves every pair."""
    per_pair, one_zeta = selected(spec, _PER_PAIR), selected(spec, _ONE_ZETA)
    rate, following = per_pair(zeta), per_pair(zeta, {i: i + 1})
    ends = (per_pair(zeta, {i: 0}), per_pair(zeta, {i: r / 2}))
    given = (in_range(2 * i, r),)
    yield Claim(
        "range",
        And(rate > 0, rate < 1, all_equal(ends, (Rational(2, 7), 1))),
        twin=following < 1,
        given=given,
    )
    yield Claim(
        "steps",
        equal((following - rate) * r / 2, Rational(5, 7)),
        twin=equal(following, rate),
        given=given,
    )
    own = spec.named("zeta[XPos(zeta=zeta)]", one_zeta(zeta))
    yield Claim("given", equal(own, zeta), twin=equal(own, rate), given=given)


@theorem("alibi-score", *TURNING, LADDER, SCORE, GIVEN_SCALE, ALIBI)
@of_ropes(_ALIBI)
def alibi_score(spec: Spec) -> Iterator[Claim]:
    """With alibi=True, a `Rope` rotates nothing. A score is the scaled dot product, less the head's
    slope for each position between the query and the key, in either direction. The slope is
    positive."""
    yield identity(
        "no-rotation",
        all_equal(turn(spec, X, p, {A: spec(A)}), X),
        all_equal(turn(spec.under(*TURNING), X, p), X),
    )
    (distance,) = reals("distance")
    unbiased = spec(scale) * (query * key + other_channels)
    for name, place in (("earlier", p_q - distance), ("later", p_q + distance)):
        got = scored(spec, {p_k: place, slope: slope})
        yield Claim(
            name,
            equal(got, unbiased - slope * distance),
            twin=equal(got, unbiased + slope * distance),
            given=(distance >= 0, d >= 1),
        )
    steepness = spec(slope, keep=[H_2])
    yield Claim("slope", steepness > 0, twin=steepness > 1, given=(H_2 >= 1, head >= 0))


@theorem("alibi-slopes", ALIBI)
@of_ropes(_ALIBI)
def alibi_slopes(spec: Spec) -> Iterator[Claim]:
    """H_2 is the largest power of two that does not exceed H. ALiBi's first H_2 slopes are
    geometric, start at their own ratio and end at 1/256. The heads past them take the slopes 0, 2,
    4, ... of 2 H_2 heads."""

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
        And(equal(spec(H_2), binade(H)), between(spec(H_2), H, 2 * spec(H_2))),
        twin=equal(spec(H_2), H),
        given=(H >= 1,),
        by=(trusted.binade_order(H, H),),
    )
