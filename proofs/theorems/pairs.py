"""What the theorems about rotations share: one pair, turned by the spec, and sums over pairs."""

from collections.abc import Iterator

from sympy import Add, And, Eq, Expr, Matrix, cos, expand, ordered, sin
from sympy.logic.boolalg import Boolean

from ropespec.proofs import trusted
from ropespec.proofs.clauses import Spec
from ropespec.proofs.folded import notation
from ropespec.proofs.terms import Point, all_equal, equal, reals, split_angles
from ropespec.proofs.theorem import Claim, Fact
from ropespec.spec.rotation import ANGLE, ROTATION, TABLE, A, p, u, u_out, v, v_out

Pair = tuple[Expr, ...]

# No ladder is among these, so omega is any real number, and a theorem holds under every scaling.
TURNING = (ANGLE, TABLE, ROTATION)

X: Pair = (u, v)
Q, K = reals("q_0 q_1"), reals("k_0 k_1")
shift, sum_left, sum_right = reals("shift sum_left sum_right")


def turn(spec: Spec, pair: Pair, position: Expr, at: Point | None = None) -> Pair:
    """R applied to a pair: the amplitude is 1 unless `at` gives another."""
    point = {A: 1, u: pair[0], v: pair[1], p: position, **(at or {})}
    return spec(u_out, point), spec(v_out, point)


def matrix(spec: Spec, position: Expr) -> Matrix:
    """The pair's block of R. Its columns are the images of the basis."""
    return Matrix([turn(spec, (1, 0), position), turn(spec, (0, 1), position)]).T


@notation("<{0}, {1}>")
def dot(one: Pair, other: Pair) -> Expr:
    return one[0] * other[0] + one[1] * other[1]


def pair_score(spec: Spec, at_query: Expr, at_key: Expr, at: Point | None = None) -> Expr:
    return dot(turn(spec, Q, at_query, at), turn(spec, K, at_key, at))


def identity(name: str, goal: Boolean, twin: Boolean, *given: Boolean) -> Claim:
    """Equations between polynomials in cosines and sines."""
    return Claim(name, goal, twin=twin, given=given, by=circles(goal))


def same_pair(name: str, left: Pair, right: Pair, wrong: Pair) -> Claim:
    return identity(name, all_equal(left, right), all_equal(left, wrong))


@notation("sum_(i<j) {1}")
def sum_before(total: Expr, term: Expr, *beside: Expr) -> Expr:
    """In an induction, the unknown `total` stands for `term` summed over the pairs before j.

    It is printed as a sum if `term`, or any term `beside` it, comes from the spec.
    """
    return total


@notation("sum_(i<=j) {1}")
def sum_through(total: Expr, term: Expr, *beside: Expr) -> Expr:
    """That sum, with pair j's own term."""
    return total + term


def summed(left: Expr, right: Expr, wrong: Expr, name: str = "") -> Iterator[Claim]:
    """Two sums over the pairs agree, by induction on the number of pairs."""
    prefix = f"{name}-" if name else ""
    yield identity(f"{prefix}base", equal(left, right), equal(left, wrong))
    sides = ((sum_left, left), (sum_right, right))
    yield Claim(
        f"{prefix}step",
        equal(*(sum_through(*side, left, right) for side in sides)),
        twin=equal(sum_left + left, sum_right + wrong),
        given=(equal(*(sum_before(*side, left, right) for side in sides)),),
        by=circles(equal(left, right)),
    )


def circles(goal: Boolean) -> tuple[Fact, ...]:
    """The multiples of cos^2 + sin^2 = 1 that the goal's equations need.

    sympy finds them by division. The solver then only has to add them up, and a wrong multiple
    could do no harm.
    """
    facts = []
    for equation in ordered(And.make_args(goal)):
        if not isinstance(equation, Eq):
            continue
        rest = expand(split_angles(equation.lhs - equation.rhs))
        for sine in sorted(rest.atoms(sin), key=str):
            angle = sine.args[0]
            while divisible := [t for t in Add.make_args(rest) if _has_square(t, sine)]:
                quotient = Add(*(term / sine**2 for term in divisible))
                facts.append(trusted.circle(angle, quotient))
                rest = expand(rest - quotient * (sine**2 + cos(angle) ** 2 - 1))
    return tuple(facts)


def _has_square(term: Expr, factor: Expr) -> bool:
    power = term.as_powers_dict().get(factor, 0)
    return bool(power == int(power) and power >= 2)
