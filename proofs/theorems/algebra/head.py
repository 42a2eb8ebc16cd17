"""The whole head: a rotation of each pair, placed by a pairing."""

from collections.abc import Iterator

from sympy import Eq, Expr, Function, Lambda, Mod, Or

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import equal, in_range, unequal
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.indexing.channels import (
    EVEN,
    HALF,
    INTERLEAVED,
    channels,
    half_pairing,
    interleaved_pairing,
    pairing_permutation,
    pairs,
    to_interleaved_order,
)
from ropespec.proofs.theorems.pairs import (
    TURNING,
    Pair,
    dot,
    turn,
)
from ropespec.spec.attention import p_k, p_q
from ropespec.spec.channels import TABLE_FORMS, column, served
from ropespec.spec.notation import either
from ropespec.spec.rotation import ROTATION, i, p, t_cos, t_sin, u, u_out, v, v_out
from ropespec.spec.storage.layout import channel

# Arbitrary vectors: data by channel, and a table by pair.
data, q, k, cosine, sine = (
    Function(name, real=True) for name in ("data", "q", "k", "cosine", "sine")
)
_SOME_VECTORS = {
    vector: Lambda(channel, channel**2 + lift)
    for lift, vector in enumerate((data, q, k, cosine, sine))
}


def basis_image(spec: Spec, source: Expr) -> Pair:
    """Pair i of R applied to a basis vector: the entries of two rows in one column."""
    inputs = tuple(either(Eq(place, source), 1, 0) for place in channels(spec, i, 0))
    return turn(spec, inputs, p)


@theorem("block-diagonal", *TURNING, HALF, INTERLEAVED, lemmas=(half_pairing, interleaved_pairing))
def block_diagonal(spec: Spec) -> Iterator[Claim]:
    """For every even width, R is block-diagonal with one block for each pair: the two rows of a
    pair are zero outside its own two columns. So at most 2r of its entries are not zero."""
    for name, pairing in (("half", HALF), ("interleaved", INTERLEAVED)):
        variant = spec.under(*TURNING, pairing)
        own = [equal(channel, place) for place in channels(variant, i, 0)]
        yield Claim(
            name,
            Or(*own),
            twin=own[0],
            given=(in_range(i, pairs), Or(*(unequal(e, 0) for e in basis_image(variant, channel)))),
        )


@theorem(
    "rotate-half-form", ROTATION, HALF, INTERLEAVED, TABLE_FORMS["tiled"], TABLE_FORMS["repeated"]
)
def rotate_half_form(spec: Spec) -> Iterator[Claim]:
    """For every even width and any table, x cos + rotate_half(x) sin with a tiled table is the
    rotation under the half pairing. So is rotate_every_two, with a repeated table, under the
    interleaved pairing."""

    def rotate_half(place: Expr) -> Expr:
        return either(place < pairs, -data(place + pairs), data(place - pairs))

    def rotate_every_two(place: Expr) -> Expr:
        return either(Eq(Mod(place, 2), 0), -data(place + 1), data(place - 1))

    for name, pairing, form, swapped in (
        ("half", HALF, "tiled", rotate_half),
        ("interleaved", INTERLEAVED, "repeated", rotate_every_two),
    ):
        variant = spec.under(ROTATION, pairing, TABLE_FORMS[form])
        places = channels(variant, i, 0)
        point = {u: data(places[0]), v: data(places[1]), t_cos: cosine(i), t_sin: sine(i)}
        for side, place, result in zip(("first", "second"), places, (u_out, v_out), strict=True):
            pair = variant(served, {**EVEN, column: place})
            straight, crossed = data(place) * cosine(pair), swapped(place) * sine(pair)
            yield Claim(
                f"{name}-{side}",
                equal(straight + crossed, variant(result, point)),
                twin=equal(straight - crossed, variant(result, point)),
                given=(in_range(i, pairs),),
                near=_SOME_VECTORS,
            )


@theorem("permuted-weights", *TURNING, HALF, INTERLEAVED, lemmas=(pairing_permutation,))
def permuted_weights(spec: Spec) -> Iterator[Claim]:
    """Permuting the rows of the q and k weights from interleaved to half order permutes q and k
    alike. Under the half pairing each pair then reads the values that it read under the
    interleaved one, so for every even width it adds the same term to every score."""
    half, interleaved = (channels(spec.under(pairing), i, 0) for pairing in (HALF, INTERLEAVED))

    def term(places: Pair) -> Expr:
        return dot(turn(spec, tuple(map(q, places)), p_q), turn(spec, tuple(map(k, places)), p_k))

    yield Claim(
        "pair",
        equal(term(tuple(map(to_interleaved_order, half))), term(interleaved)),
        twin=equal(term(half), term(interleaved)),
        given=(in_range(i, pairs),),
        near=_SOME_VECTORS,
    )
