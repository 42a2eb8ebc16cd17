"""Positions with several axes."""

from collections.abc import Iterator

from sympy import And, Eq, Equivalent, Expr, Piecewise
from sympy.logic.boolalg import Boolean

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import Point, all_equal, equal, in_range, integers, reals
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.pairs import TURNING, K, Q, dot, pair_score, turn
from ropespec.proofs.theorems.ropes import sample, selected
from ropespec.spec import grid
from ropespec.spec.attention import p_k, p_q
from ropespec.spec.axes import (
    ALTERNATING,
    AXIAL,
    BLOCKED,
    INTERLEAVED,
    INTERLEAVED_GGML,
    MANY_BLOCKS,
    MANY_LADDERS,
    AlternatingAxes,
    Axial,
    MRope,
    axis,
    n_0,
    n_1,
    n_2,
    section,
    section_pairs,
    section_start,
)
from ropespec.spec.grid import GRID
from ropespec.spec.notation import either
from ropespec.spec.rope import Rope
from ropespec.spec.rotation import ANGLE, LADDER, b, e, i, omega, p, r, theta
from ropespec.spec.woven_axes import WOVEN, WovenAxes

(_own_axis,) = integers("own_axis")
_SECTIONS = (n_0, n_1, n_2)
_STARTS = (0, n_0, n_0 + n_1)
_A_PAIR = (n_0 >= 1, n_1 >= 1, n_2 >= 0, in_range(i, n_0 + n_1 + n_2))
_SHARINGS = {
    "blocked": sample(axes=MRope((1, 2, 3))),
    "interleaved": sample(axes=MRope((2, 2, 2), interleaved=True)),
}
_AXIAL, _ALTERNATING = sample(axes=Axial((2, 4, 6))), sample(axes=AlternatingAxes())


def _taken(which: Expr, coordinates: tuple[Expr, ...]) -> Expr:
    """The coordinate on an axis. An axis that does not exist gives 0."""
    return Piecewise(*((value, Eq(which, k)) for k, value in enumerate(coordinates)), (0, True))


@theorem("multi-axis-score", *TURNING, BLOCKED, INTERLEAVED)
def multi_axis_score(spec: Spec) -> Iterator[Claim]:
    """With several axes, a pair scores <q, R_(n-m) k>, where n - m is the offset along its own
    axis. This holds for any frequencies, with the axes in blocks or interleaved."""
    of_query, of_key = reals("m_0 m_1 m_2"), reals("c_0 c_1 c_2")
    offsets = tuple(there - here for here, there in zip(of_query, of_key, strict=True))
    relative = equal(pair_score(spec, p_q, p_k), dot(Q, turn(spec, K, p_k - p_q)))
    for name, sharing in _SHARINGS.items():
        yield Claim(
            name,
            And(relative, equal(p_k - p_q, _taken(axis, offsets))),
            twin=equal(p_k - p_q, offsets[0]),
            given=_A_PAIR,
            where={
                axis: selected(spec, sharing)(axis),
                p_q: _taken(axis, of_query),
                p_k: _taken(axis, of_key),
            },
        )


@theorem("mrope-equal-axes", LADDER, ANGLE, BLOCKED, INTERLEAVED)
def mrope_equal_axes(spec: Spec) -> Iterator[Claim]:
    """Where a token has the same position on every axis, M-RoPE's angles are plain RoPE's."""
    plain = spec.under(LADDER, ANGLE)(theta)
    for name, sharing in _SHARINGS.items():
        variant = selected(spec, sharing)
        same, uneven = (variant(theta, {p: _taken(_own_axis, (p, p + k, p))}) for k in (0, 1))
        yield Claim(
            name,
            equal(same, plain),
            twin=equal(uneven, plain),
            given=(b > 1, *_A_PAIR),
            where={_own_axis: variant(axis)},
        )


@theorem("mrope-sections", BLOCKED, INTERLEAVED)
def mrope_sections(spec: Spec) -> Iterator[Claim]:
    """For all sizes, the axis that `MRope` gives a pair exists and has a section that is not empty.
    In blocks, each axis has exactly its section's pairs. Interleaved, axis a = 1 or 2 has those
    pairs 3j + a for which j < n_a, and axis 0 has all the others."""
    blocked, interleaved = (selected(spec, sharing)(axis) for sharing in _SHARINGS.values())
    for name, which in (("blocked", blocked), ("interleaved", interleaved)):
        yield Claim(
            f"{name}-in-range",
            And(in_range(_own_axis, 3), _taken(_own_axis, _SECTIONS) >= 1),
            twin=in_range(_own_axis, 2),
            given=_A_PAIR,
            where={_own_axis: which},
        )
    yield Claim(
        "blocked-sizes",
        And(
            *(
                Equivalent(equal(blocked, k), in_range(i - _STARTS[k], _SECTIONS[k]))
                for k in range(3)
            )
        ),
        twin=Equivalent(equal(blocked, 0), i <= n_0),
        given=_A_PAIR,
    )
    (j,) = integers("j")
    taken = [selected(spec, _SHARINGS["interleaved"])(axis, {i: 3 * j + k}) for k in range(3)]
    yield Claim(
        "interleaved-sizes",
        all_equal(taken, (either(j < size, k, 0) for k, size in enumerate(_SECTIONS))),
        twin=all_equal(taken, range(3)),
        given=(j >= 0,),
    )


@theorem("woven-ladders", LADDER, WOVEN)
def woven_ladders(spec: Spec) -> Iterator[Claim]:
    """`WovenAxes` gives pair 2j to the second axis and pair 2j + 1 to the first. Both are on rung j
    of the plain ladder of half the width."""
    (j,) = integers("j")
    variant, plain = selected(spec, sample(axes=WovenAxes())), spec.under(LADDER)
    for k in range(2):
        got = [variant(symbol, {i: 2 * j + k, r: 4 * n_0}) for symbol in (axis, e)]
        yield Claim(
            f"pair-{k}",
            all_equal(got, (1 - k, plain(e, {i: j, r: 2 * n_0}))),
            twin=equal(got[1], plain(e, {i: j, r: 4 * n_0})),
            given=(in_range(j, n_0),),
        )


@theorem("axial-ladders", LADDER, BLOCKED, AXIAL, ALTERNATING)
def axial_ladders(spec: Spec) -> Iterator[Claim]:
    """`Axial` gives each axis a block of pairs, with the plain ladder of that block's own width.
    `AlternatingAxes` gives the first half of the pairs to the first axis, with the even rungs of
    the plain ladder, and the second half to the second, with the odd ones."""
    (j,) = integers("j")
    plain = spec.under(LADDER)

    def rung(name: str, rope: Rope, at: Point, k: int, like: Point, *given: Boolean) -> Claim:
        variant = selected(spec, rope)
        got = (variant(axis, at), variant(e, {**at, axis: k}), variant(omega, keep=[e]))
        return Claim(
            f"{name}-{k}",
            all_equal(got, (k, plain(e, like), b**-e)),
            twin=equal(got[1], plain(e, {**like, i: like[i] + 1})),
            given=(b > 1, *given),
        )

    for k, (origin, size) in enumerate(zip(_STARTS, _SECTIONS, strict=True)):
        given = (n_0 >= 1, n_1 >= 1, in_range(j, size))
        yield rung("axial", _AXIAL, {i: origin + j}, k, {i: j, r: 2 * size}, *given)
    for k in range(2):
        at, given_halves = {i: k * n_0 + j, n_1: n_0}, (in_range(j, n_0), equal(r, 4 * n_0))
        yield rung("alternating", _ALTERNATING, at, k, {i: 2 * j + k}, *given_halves)


@theorem("many-axes-ladders", LADDER, MANY_BLOCKS, MANY_LADDERS)
def many_axes_ladders(spec: Spec) -> Iterator[Claim]:
    """With four axes or more, `Axial` gives a pair the axis of its block, and its rung on the plain
    ladder of that block's own width. Which block holds a pair is an input here."""
    (j,) = integers("j")
    variant, plain = selected(spec, sample(axes=Axial((2, 4, 2, 4)))), spec.under(LADDER)
    own = variant(e, {i: section_start + j})
    yield Claim(
        "rung",
        all_equal((variant(axis), own), (section, plain(e, {i: j, r: 2 * section_pairs}))),
        twin=equal(own, plain(e, {i: section_start + j, r: 2 * section_pairs})),
        given=(in_range(j, section_pairs),),
    )


@theorem("mrope-fourth-axis", INTERLEAVED, INTERLEAVED_GGML)
def mrope_fourth_axis(spec: Spec) -> Iterator[Claim]:
    """For all sizes, ggml's interleaved M-RoPE gives a pair the axis that Qwen3-VL's does, or else
    the fourth where Qwen3-VL's gives the first. So the two agree if the fourth position repeats
    the first."""
    theirs = selected(spec, sample(axes=MRope((2, 2, 2, 0), interleaved=True)))(axis)
    usual = selected(spec, _SHARINGS["interleaved"])(axis)
    yield Claim(
        "same-or-fourth",
        equal(_taken(_own_axis, (0, 1, 2, 0)), usual),
        twin=equal(_own_axis, usual),
        given=_A_PAIR,
        where={_own_axis: theirs},
    )


@theorem("grid-coordinates", GRID)
def grid_coordinates(spec: Spec) -> Iterator[Claim]:
    """On an axis of 6, with 5 on the later axes and no merging, token (6 a + c) 5 + j has the
    coordinate c. With squares of 2 in a grid of 6 by 10, the token at (y, x) in the square at
    (c, j) has the row 2 c + y, in any frame a. The claims are at these sizes only."""
    a, c, j, y, x = integers("a c j y_in x_in")
    sizes = grid.extent, grid.side, grid.tile, grid.later_tiles, grid.later_sides
    plain = spec(
        p, {**dict(zip(sizes, (6, 1, 1, 5, 1), strict=True)), grid.patch: (6 * a + c) * 5 + j}
    )
    given = (a >= 0, in_range(c, 6), in_range(j, 5))
    yield Claim("row-major", equal(plain, c), twin=equal(plain, j), given=given)
    token = ((3 * a + c) * 5 + j) * 4 + 2 * y + x
    merged = spec(p, {**dict(zip(sizes, (6, 2, 4, 5, 2), strict=True)), grid.patch: token})
    inside = (a >= 0, in_range(c, 3), in_range(j, 5), in_range(y, 2), in_range(x, 2))
    yield Claim("merged", equal(merged, 2 * c + y), twin=equal(merged, 2 * c + x), given=inside)
