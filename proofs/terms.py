"""Building formulas without letting sympy decide them: that is the solver's job."""

from collections.abc import Iterable, Mapping

import sympy
from sympy import Expr, Symbol
from sympy.core.relational import Relational
from sympy.logic.boolalg import Boolean

Point = Mapping[Symbol, Expr]

_LEFT_UNEVALUATED = (sympy.Min, sympy.Max, sympy.Abs, sympy.Mod)


def reals(names: str) -> tuple[Symbol, ...]:
    return tuple(Symbol(name, real=True) for name in names.split())


def integers(names: str) -> tuple[Symbol, ...]:
    return tuple(Symbol(name, integer=True) for name in names.split())


def equal(left: Expr, right: Expr) -> Boolean:
    return sympy.Eq(left, right, evaluate=False)


def unequal(left: Expr, right: Expr) -> Boolean:
    return sympy.Ne(left, right, evaluate=False)


def all_equal(left: Iterable[Expr], right: Iterable[Expr]) -> Boolean:
    return sympy.And(*(equal(one, other) for one, other in zip(left, right, strict=True)))


def in_range(index: Expr, extent: Expr) -> Boolean:
    return sympy.And(index >= 0, index < extent)


def between(least: Expr, term: Expr, most: Expr) -> Boolean:
    return sympy.And(term >= least, term <= most)


def within(error: Expr, bound: Expr) -> Boolean:
    return sympy.Le(sympy.Abs(error, evaluate=False), bound, evaluate=False)


def substitute(term: Expr, point: Point) -> Expr:
    """Replace subterms, all at once."""
    if term in point:
        return sympy.sympify(point[term], strict=True)
    arguments = tuple(substitute(argument, point) for argument in term.args)
    if arguments == term.args:
        return term
    numeric = all(argument.is_Rational for argument in arguments)
    if isinstance(term, Relational) or (isinstance(term, _LEFT_UNEVALUATED) and not numeric):
        return term.func(*arguments, evaluate=False)
    return term.func(*arguments)


def summand(term: Expr, reduction: Expr) -> Expr:
    """What the one sum or maximum in `term` is taken over."""
    (call,) = term.atoms(reduction)
    return call.args[0]


def split_angles(term: Expr) -> Expr:
    """Rewrite each cosine or sine of a sum by the angle-sum formulas."""
    return term.replace(
        lambda part: isinstance(part, sympy.cos | sympy.sin),
        lambda part: sympy.expand_trig(part.func(sympy.expand_mul(part.args[0])), deep=False),
    )
