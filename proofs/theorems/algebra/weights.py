"""Serving a checkpoint under the other pairing, by permuting its weights."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import add, mul
from typing import Any

from sympy import (
    Eq,
    Expr,
    Function,
    Lambda,
    Piecewise,
    sympify,
)
from sympy.logic.boolalg import Boolean

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import (
    Point,
    equal,
    in_range,
    integers,
    reals,
    substitute,
)
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.claims import fails_at
from ropespec.proofs.theorems.indexing.channels import (
    HALF,
    INTERLEAVED,
    channels,
    pairs,
    to_half_order,
    to_interleaved_order,
)
from ropespec.proofs.theorems.pairs import (
    TURNING,
    Pair,
    dot,
    summed,
    turn,
)
from ropespec.spec.attention import p_k, p_q
from ropespec.spec.rotation import (
    i,
)
from ropespec.spec.storage.layout import channel

(hidden,) = integers("h")
state = Function("x", real=True)  # the token's hidden state
_ORDERS = ("half", "interleaved")
_NORM = ("y", "gain", "offset")


def _checkpoints(name: str) -> list[Any]:
    """An arbitrary vector or matrix, as each of the two checkpoints has it."""
    return [Function(f"{name}_{order}", real=True) for order in _ORDERS]


def _moved(name: str, place: Expr, *rest: Expr) -> Boolean:
    """What the interleaved checkpoint has at a channel, the half one has at its new place."""
    half, interleaved = _checkpoints(name)
    return equal(half(to_half_order(place), *rest), interleaved(place, *rest))


def _some_checkpoints(*names: str) -> Point:
    """Vectors that meet `_moved`, and whose entries all differ."""
    vectors = {}
    for lift, name in enumerate(names, 1):
        half, interleaved = _checkpoints(name)
        vectors[half] = Lambda(channel, channel + lift)
        vectors[interleaved] = Lambda(channel, to_half_order(channel) + lift)
    return vectors


@theorem("permuted-weights", *TURNING, HALF, INTERLEAVED)
def permuted_weights(spec: Spec) -> Iterator[Claim]:
    """Two checkpoints give the same scores under the interleaved and the half pairing, for every
    even width and hidden size, if channel c of the first one's window is channel
    half_order(c) = floor(c/2) + (c mod 2) r/2 of the second one's: in the rows of the q and k
    weights, in their biases, and in their norms' gains and offsets.
    Each projection y = W x + bias is then permuted alike. Its sum
    and its sum of squares are unchanged, and with them the `mean` and `spread` of an RMS or layer
    norm. So q and k, each gain (y - mean) / spread + offset, are permuted alike, and their sums
    over the pairs agree. Leaving a bias or a gain unpermuted can change the score."""
    places = [channels(spec.under(pairing), i, 0) for pairing in (HALF, INTERLEAVED)]
    a_channel, a_pair = in_range(channel, 2 * pairs), in_range(i, pairs)
    yield from _projection(a_channel)

    for name, power in (("sum", 1), ("squares", 2)):
        terms = [
            y(own[0]) ** power + y(own[1]) ** power
            for y, own in zip(_checkpoints("y"), places, strict=True)
        ]
        yield from _induction(
            name,
            terms,
            given=(a_pair, *(_moved("y", c) for c in places[1])),
            near=_some_checkpoints("y"),
        )

    mean, spread = reals("mean spread")
    normed = [
        gain(c) * (y(c) - mean) / spread + offset(c)
        for c, y, gain, offset in zip(
            (to_half_order(channel), channel), *map(_checkpoints, _NORM), strict=True
        )
    ]
    yield Claim(
        "norm",
        equal(*normed),
        twin=equal(normed[0], -normed[1]),
        given=(a_channel, spread > 0, *(_moved(name, channel) for name in _NORM)),
        near=_some_checkpoints(*_NORM),
    )

    def term(q: Any, k: Any, own: Pair) -> Expr:
        return dot(turn(spec, tuple(map(q, own)), p_q), turn(spec, tuple(map(k, own)), p_k))

    yield from _induction(
        "score",
        list(map(term, _checkpoints("q"), _checkpoints("k"), places)),
        given=(a_pair, *(_moved(name, c) for name in "qk" for c in places[1])),
        near=_some_checkpoints("q", "k"),
    )
    yield from _left_behind(spec, places)


def _induction(
    name: str, terms: list[Expr], given: tuple[Boolean, ...], near: Point
) -> Iterator[Claim]:
    """The two checkpoints' sums over the pairs agree."""
    for claim in summed(terms[0], terms[1], 2 * terms[1], name):
        yield replace(claim, given=(*claim.given, *given), by=(), near=near)


def _projection(a_channel: Boolean) -> Iterator[Claim]:
    """By induction over the hidden state's entries, starting from the bias."""
    places = (to_half_order(channel), channel)
    matrices = _checkpoints("W")
    terms = [W(c, hidden) * state(hidden) for W, c in zip(matrices, places, strict=True)]
    biases = [bias(c) for bias, c in zip(_checkpoints("bias"), places, strict=True)]
    near = {
        **_some_checkpoints("bias"),
        **{W: Lambda((channel, hidden), 1) for W in matrices},
        state: Lambda(hidden, 1),
    }
    partial = reals("y_half_so_far y_interleaved_so_far")
    for name, so_far, hypothesis in (
        ("base", biases, _moved("bias", channel)),
        ("step", partial, equal(*partial)),
    ):
        yield Claim(
            f"projection-{name}",
            equal(so_far[0] + terms[0], so_far[1] + terms[1]),
            twin=equal(so_far[0] + terms[0], so_far[1]),
            given=(a_channel, hypothesis, _moved("W", channel, hidden)),
            near=near,
        )


def _left_behind(spec: Spec, places: list[Pair]) -> Iterator[Claim]:
    """At r = 4, with the weights permuted and one vector of the query's as it was."""

    def entry(name: str, place: Expr) -> Expr:
        entries = reals(" ".join(f"{name}_{c}" for c in range(4)))
        return Piecewise(*((each, Eq(place, c)) for c, each in enumerate(entries)), (0, True))

    def scored(own: Pair, source: Callable[[Expr], Expr], kept: str, join: Any) -> Expr:
        q = tuple(join(entry("Wx", source(c)), entry(kept, c)) for c in own)
        k = tuple(entry("k", source(c)) for c in own)
        term = dot(turn(spec, q, p_q), turn(spec, k, p_k))
        return sum(substitute(term, {i: pair, pairs: 2}) for pair in range(2))

    for kept, join in (("bias", add), ("gain", mul)):
        scores = (
            spec.named(f"score[{order}]", scored(own, source, kept, join))
            for order, own, source in zip(
                _ORDERS, places, (to_interleaved_order, sympify), strict=True
            )
        )
        vectors = {"Wx": (1, 1, 1, 1), "k": (0, 1, 0, 0), kept: (1, 2, 3, 4)}
        point = {
            reals(f"{name}_{c}")[0]: each
            for name, entries in vectors.items()
            for c, each in enumerate(entries)
        }
        yield fails_at(f"{kept}-left-behind", equal(*scores), {**point, p_q: 0, p_k: 0})
