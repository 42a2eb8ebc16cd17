"""Building formulas without letting sympy decide them: that is the solver's job."""

from collections.abc import Iterable, Mapping

import sympy
from sympy import Expr, Symbol
from sympy.core.relational import Relational
from sympy.functions.elementary.piecewise import ExprCondPair
from sympy.logic.boolalg import Boolean

from ropespec.proofs.folded import Folded, notation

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
    return _rebuilt(term, tuple(substitute(argument, point) for argument in term.args))


def unfolded(term: Expr) -> Expr:
    """The term with each folded part replaced by what it stands for."""
    arguments = tuple(map(unfolded, term.args))
    if isinstance(term, Folded):
        return term.name.meaning(*arguments[1:])
    if isinstance(term, sympy.Derivative):
        return sympy.diff(*arguments)
    return _rebuilt(term, arguments)


def _rebuilt(term: Expr, arguments: tuple[Expr, ...]) -> Expr:
    if arguments == term.args:
        return term
    if isinstance(term, ExprCondPair):  # a Piecewise mishandles an undecided 0 > 0
        return term.func(arguments[0], decided(arguments[1]))
    numeric = all(argument.is_Rational for argument in arguments)
    if isinstance(term, Relational) or (isinstance(term, _LEFT_UNEVALUATED) and not numeric):
        return term.func(*arguments, evaluate=False)
    return term.func(*arguments)


def decided(condition: Boolean) -> Boolean:
    """The condition with each comparison that sympy can decide replaced by its answer."""
    return condition.xreplace({test: test.func(*test.args) for test in condition.atoms(Relational)})


def is_whole(term: Expr) -> bool:
    """Whether the term is an integer at every point."""
    if isinstance(term, sympy.Add | sympy.Mul):
        return all(map(is_whole, term.args))
    return isinstance(term, sympy.floor | sympy.ceiling) or bool(sympy.sympify(term).is_integer)


def relaxed(formula: Boolean) -> Boolean:
    """The formula with its integer symbols ranging over the reals."""
    return substitute(formula, {s: Symbol(s.name, real=True) for s in formula.free_symbols})


@notation("term({0})")
def one_term(term: Expr, reduction: Expr) -> Expr:
    """The term with each sum or maximum taken over a single channel or key."""
    return substitute(term, {call: call.args[0] for call in term.atoms(reduction)})


@notation("summand({0})")
def summand(term: Expr, reduction: Expr) -> Expr:
    """What the one sum or maximum in `term` is taken over."""
    (call,) = term.atoms(reduction)
    return call.args[0]


def split_angles(term: Expr) -> Expr:
    """Rewrite each cosine or sine of a sum by the angle-sum formulas."""
    return term.replace(lambda part: isinstance(part, sympy.cos | sympy.sin), _split_angle)


def _split_angle(wave: Expr) -> Expr:
    # Stand-ins keep sympy from also expanding cos(1000 x) as a polynomial in cos(x).
    parts = {sympy.Dummy(): part for part in sympy.Add.make_args(sympy.expand_mul(wave.args[0]))}
    return sympy.expand_trig(wave.func(sympy.Add(*parts))).xreplace(parts)
