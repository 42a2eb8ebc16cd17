"""Cached keys: moving them, and decoding against them."""

from collections.abc import Iterator

from sympy import And, Expr, Gt

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import Point, all_equal, equal, in_range, integers, reals
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.algebra.attention import key_weight, output_with
from ropespec.proofs.theorems.claims import fails_at
from ropespec.proofs.theorems.pairs import (
    TURNING,
    K,
    Pair,
    X,
    same_pair,
    turn,
)
from ropespec.proofs.theorems.reductions import bottom, maximising
from ropespec.proofs.theorems.ropes import sample, selected
from ropespec.spec.attention import (
    CAUSAL,
    NONCAUSAL,
    SOFTMAX,
    mass,
    p_k,
    p_q,
    peak,
    score,
    seq_k,
    seq_q,
)
from ropespec.spec.notation import either
from ropespec.spec.rotation import SHIFT, A, omega, p, p_old
from ropespec.spec.storage.layout import CONSECUTIVE, boundary, offset, token


@theorem("move-cached-key", *TURNING, SHIFT)
def move_cached_key(spec: Spec) -> Iterator[Claim]:
    """With unchanged frequencies, amplitude and unrotated key, the three ways to move a cached
    key agree: rotating it by new - old, undoing old and applying new, and rotating the unrotated
    key afresh. A move that applies the amplitude again can give another key."""
    plain = spec.under(*TURNING)
    cached, afresh = (turn(plain, K, place, {A: A}) for place in (p_old, p))
    scaled_again = turn(plain, cached, p - p_old, {A: A})
    yield same_pair("by-difference", afresh, turn(spec, cached, p, {A: A}), scaled_again)
    undone = turn(plain, cached, -p_old)
    yield same_pair("undo-and-redo", afresh, turn(plain, undone, p), turn(plain, cached, p))
    point = {K[0]: 1, K[1]: 0, omega: 1, A: 2, p_old: 1, p: 1}
    yield fails_at("scaled-again", all_equal(afresh, scaled_again), point)


@theorem("decode-equals-prefill", *TURNING, CONSECUTIVE, CAUSAL, NONCAUSAL, SOFTMAX)
def decode_equals_prefill(spec: Spec) -> Iterator[Claim]:
    """Decoding against a cache gives a query the output that one prefill gives it. Assume that all
    calls have the same frequencies and amplitude, as under a static scaling, that they give a token
    the same unrotated query, key and value, and that a call's offset counts the tokens before it.
    Then a token has the same position and rotation in every call, and so each key has one `score`.
    The cache holds the first `held` keys, among them the query's own, `asking`. By induction over
    the prefill's keys, each taken in under the causal mask at its own call's positions, the two
    have the same peak, then the same total mass, and then the same output. Without that mask, a key
    that only the prefill holds has mass."""
    asking, held, before_query, before_key = integers("asking held before_query before_key")

    def position(index: Expr, before: Expr = 0) -> Expr:
        """Of a token, in a call that starts `before` tokens into its sequence."""
        return spec(p, {boundary: 0, offset: offset + before, token: index - before})

    prefill, decode = reals("p_prefill p_decode")
    table, later_table = reals("omega A"), reals("omega_later A_later")

    def rotated(place: Expr, frequency: Expr, amplitude: Expr) -> Pair:
        return turn(spec, X, place, {omega: frequency, A: amplitude})

    whole = rotated(prefill, *table)
    yield Claim(
        "rotation",
        And(equal(prefill, decode), all_equal(whole, rotated(decode, *later_table))),
        twin=all_equal(whole, rotated(decode - before_key, *later_table)),
        given=(all_equal(table, later_table),),
        where={prefill: position(token), decode: position(token, before_key)},
    )

    causal = selected(spec, sample())
    same = {seq_k: seq_q, score: score}
    in_prefill = {**same, p_q: position(asking), p_k: position(token)}
    in_decode = {**same, p_q: position(asking, before_query), p_k: position(token, before_key)}
    calls = {"prefill": in_prefill, "decode": in_decode}
    total, of_prefill, of_decode = reals("total prefill_so_far decode_so_far")

    def peak_with(at: Point, so_far: Expr) -> Expr:
        return maximising(causal(peak, at), so_far)

    def total_with(at: Point, so_far: Expr) -> Expr:
        return so_far + causal(mass, at, keep=[peak])

    def output_so_far(at: Point, so_far: Expr) -> Expr:
        return output_with(causal, key_weight(causal, total_with(at, 0), total), so_far)

    for name, with_key, empty, given in (
        ("peak", peak_with, bottom, (bottom <= of_prefill,)),
        ("total", total_with, 0, ()),
        ("output", output_so_far, 0, (total > 0,)),
    ):
        for stage, so_far, hypothesis in (
            ("base", (empty, empty), ()),
            ("step", (of_prefill, of_decode), (equal(of_prefill, of_decode),)),
        ):
            wanted, added = (
                spec.named(f"{name}_with_key[{call}, so far {before}]", with_key(at, before))
                for (call, at), before in zip(calls.items(), so_far, strict=True)
            )
            yield Claim(
                f"{name}-{stage}",
                equal(wanted, either(token < held, added, so_far[1])),
                twin=equal(wanted, either(token < asking, added, so_far[1])),
                given=(*hypothesis, *given, in_range(asking, held), token >= 0),
            )
    later = selected(spec, sample(causal=False))(mass, in_prefill, keep=[peak])
    yield Claim(
        "unmasked",
        Gt(later, 0, evaluate=False),
        twin=equal(later, 0),
        given=(token >= held, held > asking),
    )
