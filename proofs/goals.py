"""A theorem's claims as a reader sees them: with the specification's symbols still folded.

The theorem is built a second time for this. A folded formula is used only if it unfolds to the
one that is proved, so a printed goal never says anything else than the solver was asked.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import sympy
from sympy import Expr, Symbol
from sympy.logic.boolalg import Boolean

from ropespec.proofs.clauses import FoldingSpec
from ropespec.proofs.terms import Point, decided, substitute, unfolded
from ropespec.proofs.theorem import Claim, Enumeration, Theorem

# What sympy raises when a theorem takes a term apart that is still folded.
_NEEDS_UNFOLDING = (
    ArithmeticError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
    sympy.polys.BasePolynomialError,
)


@dataclass(frozen=True)
class Goal:
    name: str
    formula: Boolean
    given: tuple[Boolean, ...]
    where: Mapping[Symbol, Expr]
    # For an enumeration, the set that is searched.
    domain: str = ""


def goals(theorem: Theorem) -> list[Goal]:
    readings = [
        {claim.name: claim for claim in _folded_claims(theorem, folds_definitions)}
        for folds_definitions in (True, False)
    ]
    return [
        _goal(claim, [found[claim.name] for found in readings if claim.name in found])
        for claim in theorem.claims()
    ]


def _folded_claims(theorem: Theorem, folds_definitions: bool) -> Iterator[Claim | Enumeration]:
    spec = FoldingSpec(theorem.clauses, among=theorem.clauses, folds_definitions=folds_definitions)
    with suppress(*_NEEDS_UNFOLDING):
        yield from theorem.build(spec)


def _goal(claim: Claim | Enumeration, readings: list[Claim | Enumeration]) -> Goal:
    if isinstance(claim, Enumeration):
        formula = _first(claim.goal, [reading.goal for reading in readings])
        return Goal(claim.name, formula, (), {}, claim.domain)
    folded = [reading for reading in readings if isinstance(reading, Claim)]
    fixed = {
        part.lhs: part.rhs
        for part in claim.given
        if isinstance(part, sympy.Eq) and part.lhs.is_Symbol and claim.general is not None
    }
    stated = [each.goal if each.general is None else each.general for each in (*folded, claim)]
    return Goal(
        claim.name,
        _first(claim.goal, stated, fixed),
        tuple(
            _first(part, [each.given[k] for each in folded if len(each.given) > k])
            for k, part in enumerate(claim.given)
        ),
        {
            name: _first(value, [each.where[name] for each in folded if name in each.where])
            for name, value in claim.where.items()
        },
    )


def _first(proved: Expr, candidates: list[Expr], fixed: Point | None = None) -> Expr:
    """The first candidate that means what is proved, and else that itself."""
    proved = sympy.sympify(proved, strict=True)
    for candidate in candidates:
        with suppress(*_NEEDS_UNFOLDING):
            meant = unfolded(substitute(candidate, fixed or {}))
            if meant == proved or _normal(meant) == _normal(proved):
                return candidate
    return proved


def _normal(term: Expr) -> Expr:
    """Undoes the differences that come of unfolding a term later than sympy simplified it."""
    return sympy.expand_mul(decided(term))
