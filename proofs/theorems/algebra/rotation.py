"""R_p, the rotation at position p without the amplitude, one pair at a time."""

from collections.abc import Iterator
from dataclasses import replace

from sympy import I, Matrix, Not, Rational, Tuple, cos, diff, exp, eye, floor, pi, sin
from sympy.logic.boolalg import Boolean

from ropespec.proofs import trusted
from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import all_equal, equal, integers, reals, unequal
from ropespec.proofs.theorem import Claim, aside, theorem
from ropespec.proofs.theorems.pairs import (
    TURNING,
    K,
    Q,
    X,
    dot,
    identity,
    matrix,
    pair_score,
    same_pair,
    shift,
    summed,
    turn,
)
from ropespec.spec.attention import p_k, p_q
from ropespec.spec.rotation import (
    ANGLE_GIVEN,
    LADDER,
    REVERSE,
    A,
    b,
    i,
    omega,
    p,
    r,
    theta,
    u,
    v,
)

GRADIENT = reals("g_0 g_1")


def _same_block(spec: Spec, sides: dict[str, Matrix], twin: Boolean) -> Claim:
    """Two matrices, each under its printed name, are equal."""
    whole = equal(*(spec.named(name, Tuple(*side)) for name, side in sides.items()))
    return replace(identity("block", all_equal(*sides.values()), twin), general=whole)


@theorem("relative-position", *TURNING)
def relative_position(spec: Spec) -> Iterator[Claim]:
    """A score depends on the two positions only through their difference:
    <R_m q, R_n k> = <q, R_(n-m) k>, for every even width and any frequencies."""
    relative, backwards = (dot(Q, turn(spec, K, gap)) for gap in (p_k - p_q, p_q - p_k))
    yield from summed(pair_score(spec, p_q, p_k), relative, backwards)


@theorem("norm", *TURNING)
def norm(spec: Spec) -> Iterator[Claim]:
    """A rotation keeps the norm of each pair, and so of the head: |R_p x| = |x|, for every even
    width and any frequencies."""
    turned = turn(spec, X, p)
    yield from summed(dot(turned, turned), spec.named("<x, x>", dot(X, X)), u**2 - v**2)


@theorem("relative-rotation", *TURNING)
def relative_rotation(spec: Spec) -> Iterator[Claim]:
    """In each pair's block, R_m^T R_n = R_(n-m)."""
    product = matrix(spec, p_q).T * matrix(spec, p_k)
    right, wrong = matrix(spec, p_k - p_q), matrix(spec, p_q - p_k)
    yield _same_block(spec, {"R_m^T R_n": product, "R_(n - m)": right}, all_equal(product, wrong))


@theorem("orthogonal", *TURNING)
def orthogonal(spec: Spec) -> Iterator[Claim]:
    """Each pair's block is orthogonal and is no reflection: R_p^T R_p = I and det R_p = 1."""
    block = matrix(spec, p)
    sides = {"R_p^T R_p": block.T * block, "I": eye(2)}
    yield _same_block(spec, sides, all_equal(block * block, eye(2)))
    area = spec.named("det R_p", block[0, 0] * block[1, 1] - block[0, 1] * block[1, 0])
    yield identity("determinant", equal(area, 1), equal(area, -1))


@theorem("inverse", *TURNING)
def inverse(spec: Spec) -> Iterator[Claim]:
    """Turning back by the same position restores each pair: R_(-p) R_p x = x."""
    turned = turn(spec, X, p)
    yield identity(
        "pair", all_equal(turn(spec, turned, -p), X), all_equal(turn(spec, turned, p), X)
    )


@theorem("composition", *TURNING)
def composition(spec: Spec) -> Iterator[Claim]:
    """Positions add: R_c R_p x = R_(p+c) x, for each pair."""
    twice = turn(spec, turn(spec, X, p), shift)
    yield same_pair("pair", twice, turn(spec, X, p + shift), turn(spec, X, p - shift))


@theorem("identity-at-zero", *TURNING)
def identity_at_zero(spec: Spec) -> Iterator[Claim]:
    """Position 0 changes nothing: R_0 x = x."""
    yield identity("pair", all_equal(turn(spec, X, 0), X), all_equal(turn(spec, X, 1), X))


@theorem("distinct-positions", LADDER, *TURNING)
def distinct_positions(spec: Spec) -> Iterator[Claim]:
    """Distinct integer positions give distinct rotations, for every width and base of the plain
    ladder. The first pair alone tells them apart: it sends (1, 0) to a different place from
    every other integer position, because pi is irrational."""
    (gap,) = integers("gap")
    here, there = (turn(spec, (1, 0), place, {i: 0, A: spec(A)}) for place in (p, p + gap))
    overlap = equal(dot(here, there), cos(gap))
    yield Claim(
        "first-pair",
        Not(all_equal(here, there)),
        twin=dot(here, there) < Rational(99, 100),
        given=(b > 1, r >= 2, unequal(gap, 0)),
        by=(
            aside(overlap),
            aside(all_equal(here, there), equal(dot(here, there), 1)),
            trusted.period(gap),
            trusted.irrational(gap, 2 * floor(gap / (2 * pi))),
        ),
        near={gap: 44},
    )


@theorem("complex-form", *TURNING)
def complex_form(spec: Spec) -> Iterator[Claim]:
    """The element-wise form is a complex product: u' + i v' = (u + i v) exp(i p omega)."""
    right, wrong = (((u + I * v) * exp(I * way * p * omega)).as_real_imag() for way in (1, -1))
    parts = tuple(
        spec.named(f"{name}((u + I*v)*exp(I*p*omega))", part)
        for name, part in zip(("Re", "Im"), right, strict=True)
    )
    yield same_pair("pair", turn(spec, X, p), parts, wrong)


@theorem("matrix-form", *TURNING)
def matrix_form(spec: Spec) -> Iterator[Claim]:
    """The element-wise form is linear, and its matrix is RoFormer's block
    [[cos, -sin], [sin, cos]] of the angle."""
    angle = spec(theta)
    block = Matrix([[cos(angle), -sin(angle)], [sin(angle), cos(angle)]])
    right, wrong = tuple(block * Matrix(X)), tuple(block.T * Matrix(X))
    yield same_pair("pair", turn(spec, X, p), right, wrong)


@theorem("reverse-direction", *TURNING, REVERSE)
def reverse_direction(spec: Spec) -> Iterator[Claim]:
    """The reverse direction at position p is the forward one at -p."""
    forward = spec.under(*TURNING)
    yield same_pair("pair", turn(spec, X, p), turn(forward, X, -p), turn(forward, X, p))


@theorem("given-angles", ANGLE_GIVEN, *TURNING)
def given_angles(spec: Spec) -> Iterator[Claim]:
    """Handing a kernel the angles p omega in place of the positions gives the same rotation."""
    usual = spec.under(*TURNING)
    handed = turn(spec, X, usual(theta), {A: spec(A)})
    yield same_pair("pair", handed, turn(usual, X, p), turn(usual, X, -p))


@theorem("gradient", *TURNING)
def gradient(spec: Spec) -> Iterator[Claim]:
    """The gradient is the inverse rotation, times the amplitude: if y = A R_p x, then the
    gradient of <g, y> with respect to x is A R_(-p) g. sympy takes the derivative."""
    loss = dot(GRADIENT, turn(spec, X, p, {A: A}))
    back, on = (tuple(A * part for part in turn(spec, GRADIENT, place)) for place in (-p, p))
    yield same_pair("pair", (diff(loss, u), diff(loss, v)), back, on)


@theorem("amplitude", *TURNING)
def amplitude(spec: Spec) -> Iterator[Claim]:
    """An amplitude A multiplies each pair's norm by |A|, and each pair's score by A^2."""
    turned = turn(spec, X, p, {A: A})
    square, before = dot(turned, turned), spec.named("<x, x>", dot(X, X))
    yield identity("norm", equal(square, A**2 * before), equal(square, A * before))
    scaled, plain = pair_score(spec, p_q, p_k, {A: A}), pair_score(spec, p_q, p_k)
    yield identity("score", equal(scaled, A**2 * plain), equal(scaled, A * plain))
