"""A sum or maximum of any length, as one of its terms and an unknown for all the others."""

from sympy import Expr, Symbol, oo

from ropespec.proofs.folded import notation
from ropespec.proofs.terms import Point, reals, substitute
from ropespec.spec.notation import (
    greatest,
    max_channels,
    max_keys,
    sum_channels,
    sum_keys,
    sum_queries,
    sum_rows,
)

# Solvers have no infinities. A claim that needs their order must assume it.
bottom, top = reals("minus_infinity infinity")


@notation("{0}[{1}(f) := f + {2}]")
def summing(term: Expr, reduction: Expr, others: Expr) -> Expr:
    return _opened(term, {call: call.args[0] + others for call in term.atoms(reduction)})


@notation("{0}[max_keys(f) := max(f, {1})]")
def maximising(term: Expr, others: Expr) -> Expr:
    return _opened(term, {call: greatest(call.args[0], others) for call in term.atoms(max_keys)})


@notation("{0}[max_channels(f) := max(f, {1})]")
def over_channels(term: Expr, others: Expr) -> Expr:
    calls = term.atoms(max_channels)
    return _opened(term, {call: greatest(call.args[0], others) for call in calls})


def _opened(term: Expr, calls: Point) -> Expr:
    """A reduction that was not expected may have any value, so it refutes the claim."""
    term = substitute(term, calls)
    unexpected = term.atoms(sum_channels, sum_keys, sum_queries, sum_rows, max_channels, max_keys)
    unknowns = {call: Symbol(f"any_{call.func}", real=True) for call in unexpected}
    return substitute(term, {**unknowns, -oo: bottom, oo: top})
