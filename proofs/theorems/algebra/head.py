"""The whole head: a rotation of each pair, placed by a pairing."""

from collections.abc import Iterator

from sympy import And, Eq, Expr, Function, Lambda, Mod, Not, Or, Piecewise, cos, floor, sin
from sympy.logic.boolalg import Boolean

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import equal, in_range, integers
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.indexing.channels import (
    EVEN,
    HALF,
    INTERLEAVED,
    channels,
    pairs,
)
from ropespec.proofs.theorems.pairs import (
    TURNING,
    Pair,
    turn,
)
from ropespec.proofs.theorems.ropes import sample, selected
from ropespec.spec.channels import (
    OUTPUTS,
    TABLE_FORMS,
    WINDOWS,
    column,
    first_out,
    second_out,
    served,
    start,
)
from ropespec.spec.notation import either
from ropespec.spec.rotation import (
    ROTATION,
    i,
    omega,
    p,
    t_cos,
    t_sin,
    u,
    u_out,
    v,
    v_out,
)
from ropespec.spec.storage.layout import channel

# Arbitrary vectors: data by channel, and a table by pair.
data, cosine, sine = (Function(name, real=True) for name in ("data", "cosine", "sine"))
_SOME_VECTORS = {
    vector: Lambda(channel, channel**2 + lift) for lift, vector in enumerate((data, cosine, sine))
}


def basis_image(spec: Spec, source: Expr, origin: Expr = 0) -> Pair:
    """Pair i of R applied to a basis vector: the entries of two rows in one column."""
    inputs = tuple(either(Eq(place, source), 1, 0) for place in channels(spec, i, origin))
    return turn(spec, inputs, p, {omega: omega})


@theorem("block-diagonal", *TURNING, WINDOWS["leading"], HALF, INTERLEAVED, OUTPUTS["same"])
def block_diagonal(spec: Spec) -> Iterator[Claim]:
    """For every even width, R under the interleaved pairing is RoFormer's block-diagonal matrix:
    cos on the diagonal, -sin right of it in even rows, sin left of it in odd rows, and 0 elsewhere.
    Under the half pairing, -sin and sin lie r/2 right and left of the diagonal. A row has its own
    pair's angle. R[a, c] is channel a of the image of the basis vector c."""
    angle = p * omega

    def entry(row: Expr, upper: Boolean, reach: Expr) -> Expr:
        return Piecewise(
            (cos(angle), Eq(channel, row)),
            (-sin(angle), And(upper, Eq(channel, row + reach))),
            (sin(angle), And(Not(upper), Eq(channel, row - reach))),
            (0, True),
        )

    (row,) = integers("a")
    for name, upper, reach, own_pair in (
        ("interleaved", Eq(Mod(row, 2), 0), 1, floor(row / 2)),
        ("half", row < pairs, pairs, either(row < pairs, row, row - pairs)),
    ):
        variant = selected(spec, sample(pairing=name))
        rows = (variant(first_out, EVEN), variant(second_out, EVEN))
        image = basis_image(variant, channel, variant(start))
        got = spec.named("R[a, channel]", either(Eq(row, rows[0]), *image))
        yield Claim(
            name,
            And(
                in_range(i, pairs),
                Or(*(equal(row, each) for each in rows)),
                equal(got, entry(row, upper, reach)),
            ),
            twin=equal(got, entry(row, upper, reach + 1)),
            given=(in_range(row, 2 * pairs), in_range(channel, 2 * pairs)),
            where={i: own_pair},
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
        places, (pair,) = integers("c_first c_second"), integers("pair_served")
        located = dict(zip(places, channels(variant, i, 0), strict=True))
        point = {u: data(places[0]), v: data(places[1]), t_cos: cosine(i), t_sin: sine(i)}
        for side, place, result in zip(("first", "second"), places, (u_out, v_out), strict=True):
            straight, crossed = data(place) * cosine(pair), swapped(place) * sine(pair)
            yield Claim(
                f"{name}-{side}",
                equal(straight + crossed, variant(result, point)),
                twin=equal(straight - crossed, variant(result, point)),
                given=(in_range(i, pairs),),
                where={**located, pair: variant(served, {**EVEN, column: place})},
                near=_SOME_VECTORS,
            )
