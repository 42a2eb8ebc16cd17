"""Cached keys: decoding against them, moving them, and MLA's."""

from collections.abc import Iterator

from sympy import And, Implies

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import all_equal, equal, in_range, integers, reals, unequal
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.indexing.channels import EVEN, INTERLEAVED, channels, pairs
from ropespec.proofs.theorems.pairs import (
    TURNING,
    K,
    Q,
    dot,
    pair_score,
    same_pair,
    sum_left,
    sum_right,
    turn,
)
from ropespec.spec.attention import CAUSAL, SOFTMAX, mass, p_k, p_q, peak
from ropespec.spec.channels import WINDOWS, start
from ropespec.spec.rotation import LADDER, SHIFT, A, d, i, omega, p, p_old
from ropespec.spec.scalings.base import n
from ropespec.spec.scalings.blend import BLEND, TURNS_RAMP
from ropespec.spec.scalings.linear import LINEAR
from ropespec.spec.scalings.ntk import NTK
from ropespec.spec.scalings.proportional import PROPORTIONAL
from ropespec.spec.scalings.yarn import YARN, YARN_AMPLITUDE
from ropespec.spec.storage.layout import CONSECUTIVE, boundary, channel, offset, token


@theorem("move-cached-key", *TURNING, SHIFT)
def move_cached_key(spec: Spec) -> Iterator[Claim]:
    """With unchanged frequencies, amplitude and unrotated key, the three ways to move a cached
    key agree: rotating it by new - old, undoing old and applying new, and rotating the unrotated
    key afresh. The move must not apply the amplitude again."""
    plain = spec.under(*TURNING)
    cached, afresh = (turn(plain, K, place, {A: A}) for place in (p_old, p))
    scaled_again = turn(plain, cached, p - p_old, {A: A})
    yield same_pair("by-difference", afresh, turn(spec, cached, p, {A: A}), scaled_again)
    undone = turn(plain, cached, -p_old)
    yield same_pair("undo-and-redo", afresh, turn(plain, undone, p), turn(plain, cached, p))


_STATIC = {
    "plain": (),
    "linear": (LINEAR,),
    "ntk": (NTK,),
    "yarn": (BLEND, YARN, YARN_AMPLITUDE),
    "llama3": (BLEND, TURNS_RAMP),
    "proportional": (PROPORTIONAL,),
}


@theorem("static-scalings", LADDER, *dict.fromkeys(c for s in _STATIC.values() for c in s))
def static_scalings(spec: Spec) -> Iterator[Claim]:
    """Plain, linear, NTK, YaRN, llama3 and proportional RoPE are static: their frequencies and
    amplitude do not depend on the length of the call."""
    (n_later,) = integers("n_later")
    for name, clauses in _STATIC.items():
        variant = spec.under(LADDER, *clauses)
        now, later = ([variant(part, {n: size}) for part in (omega, A)] for size in (n, n_later))
        yield Claim(name, all_equal(now, later), twin=equal(now[0], variant(omega, {i: i + 1})))


@theorem("decode-equals-prefill", *TURNING, CONSECUTIVE, CAUSAL, SOFTMAX, lemmas=(static_scalings,))
def decode_equals_prefill(spec: Spec) -> Iterator[Claim]:
    """Under a static scaling, a token is rotated alike in a prefill and in a decoding call whose
    offset counts the tokens before it. The later keys that only the prefill holds have no mass."""
    (cached,) = integers("cached")
    prefill = spec(p, {boundary: 0})
    decode = spec(p, {boundary: 0, offset: offset + cached, token: token - cached})
    by_row = spec(p, {boundary: 0, token: token - cached})
    yield same_pair(
        "rotation", turn(spec, K, prefill), turn(spec, K, decode), turn(spec, K, by_row)
    )
    massless = equal(spec(mass, keep=[peak]), 0)
    yield Claim("mask", Implies(p_k > p_q, massless), twin=Implies(p_k >= p_q, massless))


@theorem("mla-score", *TURNING, WINDOWS["trailing"], INTERLEAVED)
def mla_score(spec: Spec) -> Iterator[Claim]:
    """MLA's score is a content part, which no position enters, plus a relative part. No pair
    touches the first d - r channels, and each pair adds <q, R_(n-m) k> to their dot product."""
    places = channels(spec, i, spec(start, EVEN))
    yield Claim(
        "content",
        And(*(unequal(channel, place) for place in places)),
        twin=unequal(channel + 1, places[0]),
        given=(in_range(i, pairs), in_range(channel, d - 2 * pairs)),
    )
    (content,) = reals("content")
    term = pair_score(spec, p_q, p_k)
    relative, backwards = (dot(Q, turn(spec, K, gap)) for gap in (p_k - p_q, p_q - p_k))
    for name, score, before, given in (
        ("base", content, 0, ()),
        ("step", sum_left, sum_right, (equal(sum_left, content + sum_right),)),
    ):
        yield Claim(
            name,
            equal(score + term, content + before + relative),
            twin=equal(score + term, content + before + backwards),
            given=given,
        )
