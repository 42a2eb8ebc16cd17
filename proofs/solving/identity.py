"""Recognises a goal that sympy has settled before any solver sees it."""

import sympy
from sympy.core.relational import Relational
from sympy.logic.boolalg import Boolean

from ropespec.proofs.terms import split_angles


def is_identity(formula: Boolean) -> bool:
    """Whether it is true once angles are split and products multiplied out, assuming nothing."""
    return _truth(formula) is True


def _truth(formula: Boolean) -> bool | None:
    if isinstance(formula, Relational):
        gap = _gap(formula)
        return bool(formula.func(gap, 0)) if gap.is_Rational else None
    if isinstance(formula, sympy.And | sympy.Or | sympy.Not | sympy.Implies | sympy.Equivalent):
        parts = [part if (truth := _truth(part)) is None else truth for part in formula.args]
        formula = formula.func(*parts)
    return bool(formula) if formula in (sympy.true, sympy.false) else None


def _gap(comparison: Relational) -> sympy.Expr:
    gap = comparison.lhs - comparison.rhs
    if not gap.free_symbols:
        return gap.doit()
    if not isinstance(comparison, sympy.Eq):  # multiplying out a bound is slow, and seldom helps
        return gap
    # Stand-ins keep sympy from rewriting inside a function, which the translation does not do.
    gap = split_angles(gap)
    calls = gap.atoms(sympy.Function, sympy.Min, sympy.Max)
    powers = {
        power for power in gap.atoms(sympy.Pow) if not (power.exp.is_Integer and power.exp > 0)
    }
    return sympy.expand(gap.xreplace({part: sympy.Dummy() for part in calls | powers}))
