"""Multi-head latent attention, and why its rotary part stands apart."""

from collections.abc import Iterator

from sympy import And, Equivalent, Expr, Or, cos, sin

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import Point, all_equal, equal, in_range, reals, unequal
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.indexing.channels import EVEN, INTERLEAVED, channels, pairs
from ropespec.proofs.theorems.pairs import (
    TURNING,
    K,
    Pair,
    Q,
    dot,
    identity,
    pair_score,
    sum_before,
    sum_left,
    sum_right,
    sum_through,
    turn,
)
from ropespec.proofs.theorems.ropes import of_ropes, sample
from ropespec.spec.attention import (
    p_k,
    p_q,
)
from ropespec.spec.channels import WINDOWS, start
from ropespec.spec.rotation import d, i, omega, p
from ropespec.spec.storage.layout import channel

_MLA = {"window": "trailing", "pairing": "interleaved"}
# The block of the key's up-projection that takes two latent channels to one pair, row by row.
W = reals("W_00 W_01 W_10 W_11")
LATENT = reals("c_0 c_1")


@theorem("mla-score", *TURNING, WINDOWS["trailing"], INTERLEAVED)
@of_ropes({"mla": sample(**_MLA), "deinterleaved": sample(**_MLA, output="deinterleaved")})
def mla_score(spec: Spec) -> Iterator[Claim]:
    """With a trailing window and the interleaved pairing, as in MLA, no pair reads one of the first
    d - r channels. The pairs add the sum of <q, R_(n-m) k> to the dot product of those channels,
    `content`. Assumed: they pass through unchanged, which the window's clause says only in
    words."""
    places = channels(spec, i, spec(start, EVEN))
    yield Claim(
        "content",
        And(*(unequal(channel, place) for place in places)),
        twin=unequal(channel + 1, places[0]),
        given=(in_range(i, pairs), in_range(channel, d - 2 * pairs)),
    )
    (content,) = reals("content")
    any_ladder = {omega: omega}
    term = pair_score(spec, p_q, p_k, any_ladder)
    relative, wrong = (dot(Q, turn(spec, K, gap, any_ladder)) for gap in (p_k - p_q, p_q - p_k))
    yield Claim("base", equal(content + term, content + relative), twin=equal(term, wrong))
    yield Claim(
        "step",
        equal(content + sum_through(sum_left, term), content + sum_through(sum_right, relative)),
        twin=equal(sum_left + term, sum_right + wrong),
        given=(equal(sum_before(sum_left, term), sum_before(sum_right, relative)),),
    )


def _projected(latent: Pair) -> Pair:
    return dot(W[:2], latent), dot(W[2:], latent)


def _absorbed(query: Pair) -> Pair:
    """W^T times the query."""
    return dot(W[0::2], query), dot(W[1::2], query)


@theorem("mla-absorption", *TURNING)
def mla_absorption(spec: Spec) -> Iterator[Claim]:
    """Why MLA keeps its rotary channels apart. It caches a latent c and absorbs the key's weights W
    into the query: unrotated, <q, W c> = <W^T q, c>. For each 2 by 2 block of W, the rotated score
    is <R_m q, R_n W c> = <W^T R_(m-n) q, c>, so the absorbed query depends on the key's position.
    It is the same for keys `gap` apart, for every q, only if the block is 0 or cos(gap omega) = 1.
    Giving the cached latent the key's rotation instead, as W R c, is right exactly if the block is
    a scaled rotation or the angle's sine is 0."""
    absorbed = dot(_absorbed(Q), LATENT)

    def scored(at: Point) -> Expr:
        return dot(turn(spec, Q, p_q, at), turn(spec, _projected(LATENT), p_k, at))

    yield identity("unrotated", equal(scored({omega: 0}), absorbed), equal(scored({}), absorbed))
    right, wrong = (dot(_absorbed(turn(spec, Q, by)), LATENT) for by in (p_q - p_k, p_k - p_q))
    yield identity("rotated", equal(scored({}), right), equal(scored({}), wrong))

    # R_(m-n) q takes every value as q does, so the two basis vectors stand for all of them.
    basis = ((1, 0), (0, 1))
    (gap,) = reals("gap")
    zero = all_equal(W, (0,) * 4)
    yield Claim(
        "no-single-query",
        Or(zero, equal(cos(gap * omega), 1)),
        twin=zero,
        given=tuple(all_equal(_absorbed(turn(spec, q, -gap)), _absorbed(q)) for q in basis),
        near={gap: 0},
    )
    commutes = And(
        *(all_equal(turn(spec, _projected(c), p), _projected(turn(spec, c, p))) for c in basis)
    )
    rotation = all_equal((W[0], W[1]), (W[3], -W[2]))
    yield Claim(
        "rotated-latent",
        Equivalent(commutes, Or(rotation, equal(sin(p * omega), 0))),
        twin=commutes,
    )
