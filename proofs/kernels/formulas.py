"""Formulas over polynomials in integers."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from ropespec.proofs.kernels.polynomial import Number, Poly, poly

Model = Mapping[str, int]


class Formula(NamedTuple):
    kind: str  # ">=", "==" or "!=", of a polynomial and 0; or "and", "or"
    parts: Any


TRUE, FALSE = Formula("and", ()), Formula("or", ())
_RELATIONS = (">=", "==", "!=")


def _atom(kind: str, term: Poly) -> Formula:
    atom = Formula(kind, term)
    return atom if term.constant is None else TRUE if holds(atom, {}) else FALSE


def at_least(term: Poly, least: Poly | Number) -> Formula:
    return _atom(">=", term - least)


def below(term: Poly, limit: Poly | Number) -> Formula:
    """For integers."""
    return at_least(poly(limit) - 1, term)


def equal(left: Poly, right: Poly | Number) -> Formula:
    return _atom("==", left - right)


def inside(term: Poly, start: Poly | Number, stop: Poly | Number) -> Formula:
    return every([at_least(term, start), below(term, stop)])


def same(left: Iterable[Poly], right: Iterable[Poly]) -> Formula:
    return every(equal(one, other) for one, other in zip(left, right, strict=True))


def _joined(kind: str, decisive: Formula, formulas: Iterable[Formula]) -> Formula:
    parts = tuple(dict.fromkeys(p for f in formulas for p in (f.parts if f.kind == kind else [f])))
    if decisive in parts:
        return decisive
    return parts[0] if len(parts) == 1 else Formula(kind, parts)


def every(formulas: Iterable[Formula]) -> Formula:
    return _joined("and", FALSE, formulas)


def some(formulas: Iterable[Formula]) -> Formula:
    return _joined("or", TRUE, formulas)


def negation(formula: Formula) -> Formula:
    """For integers."""
    kind, parts = formula
    if kind in ("and", "or"):
        return (some if kind == "and" else every)(map(negation, parts))
    return below(parts, 0) if kind == ">=" else Formula("!=" if kind == "==" else "==", parts)


def implies(premise: Formula, conclusion: Formula) -> Formula:
    return some([negation(premise), conclusion])


def conjuncts(formula: Formula) -> tuple[Formula, ...]:
    return tuple(formula.parts) if formula.kind == "and" else (formula,)


def holds(formula: Formula, model: Model) -> bool:
    kind, parts = formula
    if kind in ("and", "or"):
        return (all if kind == "and" else any)(holds(part, model) for part in parts)
    value = parts.at(model) if parts.constant is None else parts.constant
    return bool(value >= 0 if kind == ">=" else (value == 0) == (kind == "=="))


def _terms(formula: Formula) -> Iterator[Poly]:
    if formula.kind in _RELATIONS:
        yield formula.parts
    else:
        for part in formula.parts:
            yield from _terms(part)


@lru_cache(maxsize=2**14)
def names_in(formula: Formula) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for term in _terms(formula) for name in term.names))
