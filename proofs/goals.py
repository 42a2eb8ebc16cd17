"""A theorem's claims as a reader sees them: with the specification's symbols still folded.

The theorem is built again for this. A folded formula is used only if it unfolds to the one that is
proved, up to sympy's simplification, so a printed goal says what the solver was asked.
"""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import sympy
from sympy import Expr, Symbol
from sympy.logic.boolalg import Boolean

from ropespec.proofs.clauses import FoldingSpec
from ropespec.proofs.terms import Point, all_equal, substitute, unfolded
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
# Only the operators see through a floor.
_COMPARISONS = {
    sympy.Lt: operator.lt,
    sympy.Le: operator.le,
    sympy.Gt: operator.gt,
    sympy.Ge: operator.ge,
}


@dataclass(frozen=True)
class Goal:
    name: str
    formula: Boolean
    given: tuple[Boolean, ...]
    where: Mapping[Symbol, Expr]
    # For an enumeration, the set that is searched.
    domain: str = ""

    @property
    def terms(self) -> tuple[Expr, ...]:
        return (self.formula, *self.given, *self.where, *self.where.values())


def goals(theorem: Theorem, claims: Sequence[Claim | Enumeration]) -> tuple[Goal, ...]:
    """One for each of the theorem's claims."""

    @cache
    def built(folds_definitions: bool) -> dict[str, Claim | Enumeration]:
        found = {}
        with suppress(*_NEEDS_UNFOLDING):
            for claim in theorem.build(FoldingSpec(theorem.clauses, set(), folds_definitions)):
                found[claim.name] = claim
        return found

    def goal(claim: Claim | Enumeration) -> Goal:
        if isinstance(claim, Enumeration):
            return Goal(claim.name, claim.goal, (), {}, claim.domain)

        def versions() -> Iterator[Claim]:
            """From the most folded to the claim itself. Each is built only if it is needed."""
            for folds_definitions in (True, False):
                if isinstance(version := built(folds_definitions).get(claim.name), Claim):
                    yield version
            yield claim

        equations = (part.args for part in claim.given if isinstance(part, sympy.Eq))
        fixed = {} if claim.general is None else dict(equations)
        stated = (each.goal if each.general is None else each.general for each in versions())
        given = tuple(
            _first_meaning(part, (each.given[k] for each in versions() if len(each.given) > k))
            for k, part in enumerate(claim.given)
        )
        where = {
            name: _first_meaning(value, (each.where.get(name, value) for each in versions()))
            for name, value in claim.where.items()
        }
        return Goal(claim.name, _first_meaning(claim.goal, stated, fixed), given, where)

    return tuple(map(goal, claims))


def _first_meaning(proved: Expr, candidates: Iterable[Expr], fixed: Point | None = None) -> Expr:
    """The first candidate that unfolds to what is proved."""
    proved = sympy.sympify(proved, strict=True)
    for candidate in candidates:
        with suppress(*_NEEDS_UNFOLDING):
            meant = unfolded(substitute(candidate, fixed or {}))
            if meant == proved or _simplified(meant) == _simplified(proved):
                return candidate
    return proved


def _simplified(term: Expr) -> Expr:
    """Evaluates what sympy could not while a part was folded."""
    if not term.args:
        return term
    if isinstance(term, sympy.Eq) and isinstance(term.lhs, sympy.Tuple):
        return _simplified(all_equal(term.lhs, term.rhs))
    arguments = map(_simplified, term.args)
    if isinstance(term, sympy.Min | sympy.Max):  # ordering their terms is slow
        return term.func(*arguments, evaluate=False)
    term = _COMPARISONS.get(term.func, term.func)(*arguments)
    return sympy.expand_mul(term, deep=False) if isinstance(term, sympy.Mul) else term
