"""Pairings, windows and table forms. An even width is written r = 2 pairs."""

from collections.abc import Iterator
from itertools import product

from sympy import And, Expr, Implies, Mod, Or, floor
from sympy.logic.boolalg import Boolean

from ropespec.proofs.clauses import Spec
from ropespec.proofs.folded import notation
from ropespec.proofs.terms import all_equal, equal, in_range, integers, unequal
from ropespec.proofs.theorem import Claim, theorem
from ropespec.spec.channels import (
    OUTPUTS,
    PAIRINGS,
    TABLE_FORMS,
    WINDOWS,
    column,
    columns,
    first,
    first_out,
    second,
    second_out,
    served,
    start,
)
from ropespec.spec.notation import either
from ropespec.spec.rotation import d, i, r
from ropespec.spec.storage.layout import channel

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
    """For every even width r = 2 pairs, the half pairing covers the window exactly once: its
    channels are in bounds, distinct, and leave none out."""
    place = channel - start
    yield from _covers_once(spec, either(place < pairs, place, place - pairs))


@theorem("interleaved-pairing", INTERLEAVED)
def interleaved_pairing(spec: Spec) -> Iterator[Claim]:
    """For every even width r = 2 pairs, the interleaved pairing covers the window exactly once:
    its channels are in bounds, distinct, and leave none out."""
    yield from _covers_once(spec, floor((channel - start) / 2))


@theorem("window-in-head", *WINDOWS.values())
def window_in_head(spec: Spec) -> Iterator[Claim]:
    """For r <= d each window lies inside the head. The leading one holds its first channel, and
    the trailing one its last."""
    (origin,) = integers("window_start")
    for name, edge in (("leading", 0), ("trailing", d - 1)):
        yield Claim(
            name,
            And(in_range(origin + j, d), in_range(edge - origin, r)),
            twin=in_range(origin + j, d - 1),
            given=(r <= d, in_range(j, r)),
            where={origin: spec.under(WINDOWS[name])(start)},
        )


@notation("half_order({0})")
def to_half_order(place: Expr) -> Expr:
    return floor(place / 2) + Mod(place, 2) * pairs


def to_interleaved_order(place: Expr) -> Expr:
    return either(place < pairs, 2 * place, 2 * (place - pairs) + 1)


@theorem("pairing-permutation", HALF, INTERLEAVED)
def pairing_permutation(spec: Spec) -> Iterator[Claim]:
    """For every even width the two pairings differ by one permutation of the window: channel c
    of the interleaved order is channel half_order(c) = floor(c / 2) + (c mod 2) r / 2 of the half
    order."""
    moved = to_half_order(channel)
    yield Claim(
        "permutation",
        And(in_range(j, 2 * pairs), equal(to_interleaved_order(j), channel)),
        twin=equal(to_half_order(j), channel),
        given=(in_range(channel, 2 * pairs),),
        where={j: moved},
    )
    half, interleaved = (channels(spec.under(pairing), i, 0) for pairing in (HALF, INTERLEAVED))
    yield Claim(
        "pairs",
        all_equal(map(to_half_order, interleaved), half),
        twin=all_equal(map(to_half_order, half), interleaved),
        given=(in_range(i, pairs),),
    )


@theorem("output-order", *OUTPUTS.values(), HALF, INTERLEAVED)
def output_order(spec: Spec) -> Iterator[Claim]:
    """For every even width, interleaved pairs are written where they were read, or, de-interleaved,
    where the half pairing has them."""
    half, interleaved = (channels(spec.under(pairing), i) for pairing in (HALF, INTERLEAVED))
    for name, right, wrong in (("same", interleaved, half), ("deinterleaved", half, interleaved)):
        variant = spec.under(INTERLEAVED, OUTPUTS[name])
        written = (variant(first_out, EVEN), variant(second_out, EVEN))
        yield Claim(
            name,
            all_equal(written, right),
            twin=all_equal(written, wrong),
            given=(in_range(i, pairs),),
        )


@theorem("table-columns", *TABLE_FORMS.values(), HALF, INTERLEAVED)
def table_columns(spec: Spec) -> Iterator[Claim]:
    """For every even width, each column of a table serves a pair that exists. The compact form has
    one column for each pair, and the others have two. The tiled form lines up with the half
    pairing's channels, and the repeated form with the interleaved pairing's."""
    places = {
        "compact": (i,),
        "tiled": channels(spec.under(HALF), i, 0),
        "repeated": channels(spec.under(INTERLEAVED), i, 0),
    }
    for name, own_columns in places.items():
        form = spec.under(TABLE_FORMS[name])
        width = form(columns, EVEN)
        yield Claim(
            f"{name}-in-bounds",
            in_range(j, pairs),
            twin=in_range(j + 1, pairs),
            given=(in_range(column, width),),
            where={j: form(served, EVEN)},
        )
        found = [form(served, {**EVEN, column: place}) for place in own_columns]
        yield Claim(
            f"{name}-lines-up",
            And(equal(width, len(found) * pairs), *(equal(one, i) for one in found)),
            twin=equal(form(served, {**EVEN, column: own_columns[-1] + 1}), i),
            given=(in_range(i, pairs),),
        )
