"""Two shapes of claim that theorems on every subject use."""

from sympy import Expr, Not
from sympy.logic.boolalg import Boolean

from ropespec.proofs import trusted
from ropespec.proofs.terms import Point, equal, substitute
from ropespec.proofs.theorem import Claim, Fact


def fails_at(name: str, statement: Boolean, point: Point) -> Claim:
    """The statement is false at the point. Arb encloses the constants that are left in it."""
    there = substitute(statement, point)
    given = tuple(equal(symbol, value) for symbol, value in point.items())
    return Claim(name, Not(there), twin=there, given=given, near=point, general=Not(statement))


def by_logs(one: Expr, other: Expr) -> tuple[Fact, ...]:
    """Lets a solver compare two positive products of powers by their logarithms."""
    return (trusted.log_order(one, other), *trusted.logs_of(one, other))
