"""Pairings, windows and table forms. An even width is written r = 2 pairs."""

from collections.abc import Iterator
from itertools import product

from sympy import And, Expr, Implies, Or, floor
from sympy.logic.boolalg import Boolean

from ropespec.proofs.reading import Spec
from ropespec.proofs.terms import equal, in_range, integers, unequal
from ropespec.proofs.theorem import Claim, theorem
from ropespec.spec.channels import (
    PAIRINGS,
    first,
    second,
    start,
)
from ropespec.spec.layout import channel
from ropespec.spec.notation import either
from ropespec.spec.rotation import i, r

pairs, j = integers("pairs j")
EVEN = {r: 2 * pairs}
HALF, INTERLEAVED = PAIRINGS["half"], PAIRINGS["interleaved"]


def channels(spec: Spec, pair: Expr, origin: Expr = start) -> tuple[Expr, Expr]:
    point = {**EVEN, i: pair, start: origin}
    return spec(first, point), spec(second, point)


def _apart(one: tuple[Expr, Expr], other: tuple[Expr, Expr]) -> Boolean:
    return And(*(unequal(mine, theirs) for mine, theirs in product(one, other)))


def _covers_once(spec: Spec, owner: Expr) -> Iterator[Claim]:
    """`owner` names the pair that holds the channel: the witness that there is one."""
    mine, theirs = channels(spec, i), channels(spec, j)
    yield Claim(
        "in-bounds",
        And(*(in_range(place - start, 2 * pairs) for place in mine)),
        twin=And(*(in_range(place - start, 2 * pairs - 1) for place in mine)),
        given=(in_range(i, pairs),),
    )
    yield Claim(
        "distinct",
        And(unequal(*mine), Implies(unequal(i, j), _apart(mine, theirs))),
        twin=_apart(mine, theirs),
        given=(in_range(i, pairs), in_range(j, pairs)),
    )
    held = [equal(channel, place) for place in theirs]
    yield Claim(
        "onto",
        And(in_range(j, pairs), Or(*held)),
        twin=held[0],
        given=(in_range(channel - start, 2 * pairs),),
        where={j: owner},
    )


@theorem("half-pairing", HALF)
def half_pairing(spec: Spec) -> Iterator[Claim]:
    """For every even width, the half pairing covers the window exactly once: its channels are in
    bounds, distinct, and leave none out."""
    place = channel - start
    yield from _covers_once(spec, either(place < pairs, place, place - pairs))


@theorem("interleaved-pairing", INTERLEAVED)
def interleaved_pairing(spec: Spec) -> Iterator[Claim]:
    """For every even width, the interleaved pairing covers the window exactly once: its channels
    are in bounds, distinct, and leave none out."""
    yield from _covers_once(spec, floor((channel - start) / 2))
