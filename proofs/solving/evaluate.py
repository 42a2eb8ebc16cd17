"""The truth of a formula at one point: exactly where it is rational, and else with Arb.

A solver sees cos or log only as an unknown, so its model may be no counterexample at all. This
module knows the real functions, and has the last word.
"""

import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from typing import Any

import sympy
from flint import arb, ctx, fmpq
from sympy import Expr, Rational, Symbol
from sympy.logic.boolalg import Boolean

from ropespec.proofs.terms import Point
from ropespec.spec.notation import binade

Number = Any  # an exact fmpq, or an arb ball

_BITS = 192
_ENCLOSURE_BITS = 40
_LARGEST_EXACT_POWER = 4096


class Undecided(Exception):
    """The value is undefined at this point, or its enclosure is too wide to tell."""


def holds(
    formula: Boolean, point: Point, where: Mapping[Symbol, Expr] | None = None
) -> bool | None:
    with _precision():
        try:
            return bool(_Evaluation({**(where or {}), **point})(formula))
        except Undecided:
            return None


def enclose(constant: Expr) -> tuple[Rational, Rational]:
    """Two rationals, close together, with the constant strictly between them."""
    with _precision():
        scaled = arb(_Evaluation({})(constant)) * 2**_ENCLOSURE_BITS
        below, above = int(scaled.lower().floor().fmpq()), int(scaled.upper().ceil().fmpq())
    return Rational(below - 1, 2**_ENCLOSURE_BITS), Rational(above + 1, 2**_ENCLOSURE_BITS)


@contextmanager
def _precision() -> Iterator[None]:
    before, ctx.prec = ctx.prec, _BITS
    try:
        yield
    finally:
        ctx.prec = before


def _sign(value: Number) -> int:
    for sign, certain in ((1, value > 0), (-1, value < 0), (0, value == 0)):
        if certain:
            return sign
    raise Undecided


def _floor(value: Number) -> Number:
    whole = value.floor() if isinstance(value, fmpq) else value.floor().unique_fmpz()
    if whole is None:
        raise Undecided
    return fmpq(whole)


def _power(base: Number, exponent: Number) -> Number:
    whole = isinstance(exponent, fmpq) and exponent.q == 1
    if whole and abs(exponent) <= _LARGEST_EXACT_POWER:
        if exponent < 0 and _sign(base) == 0:
            raise Undecided
        return base ** int(exponent)
    if _sign(base) == 0 and _sign(exponent) > 0:
        return fmpq(0)
    if _sign(base) <= 0:
        raise Undecided
    return arb(base) ** arb(exponent)


def _binade(value: Number) -> Number:
    if _sign(value) < 0:
        raise Undecided
    if _sign(value) == 0:
        return fmpq(0)
    mantissa, exponent = arb(value).mid().man_exp()
    guess = fmpq(2) ** (int(exponent) + mantissa.bit_length() - 1)
    if value >= guess and value < 2 * guess:
        return guess
    raise Undecided


def _lesser(one: Number, other: Number) -> Number:
    if one <= other:
        return one
    return other if other <= one else arb(one).min(arb(other))


_FUNCTIONS: dict[Any, Callable[..., Number]] = {
    sympy.Add: lambda *terms: reduce(operator.add, terms),
    sympy.Mul: lambda *terms: reduce(operator.mul, terms),
    sympy.Pow: _power,
    sympy.Abs: abs,
    sympy.Min: lambda *terms: reduce(_lesser, terms),
    sympy.Max: lambda *terms: -reduce(_lesser, (-term for term in terms)),
    sympy.floor: _floor,
    sympy.ceiling: lambda x: -_floor(-x),
    sympy.Mod: lambda x, y: x - y * _floor(x * _power(y, fmpq(-1))),
    sympy.cos: lambda x: arb(x).cos(),
    sympy.sin: lambda x: arb(x).sin(),
    sympy.exp: lambda x: arb(x).exp(),
    sympy.log: lambda x: arb(x).log(),
    type(sympy.pi): arb.pi,
    type(sympy.E): arb.const_e,
    binade: _binade,
    sympy.Eq: lambda x, y: _sign(x - y) == 0,
    sympy.Ne: lambda x, y: _sign(x - y) != 0,
    sympy.Lt: lambda x, y: _sign(x - y) < 0,
    sympy.Le: lambda x, y: _sign(x - y) <= 0,
    sympy.Gt: lambda x, y: _sign(x - y) > 0,
    sympy.Ge: lambda x, y: _sign(x - y) >= 0,
    sympy.Not: operator.not_,
    sympy.Equivalent: lambda *truths: len(set(truths)) == 1,
}


class _Evaluation:
    def __init__(self, point: Point) -> None:
        self._point = point
        self._known: dict[Expr, Number] = {}

    def __call__(self, term: Expr) -> Number:
        if term not in self._known:
            value = self._compute(term)
            if isinstance(value, arb) and not value.is_finite():
                raise Undecided
            exact = isinstance(value, arb) and value.is_exact()
            self._known[term] = value.fmpq() if exact else value
        return self._known[term]

    def _compute(self, term: Expr) -> Number:
        if term.is_Rational:
            return fmpq(term.p, term.q)
        if term in (sympy.true, sympy.false):
            return bool(term)
        if term in self._point:
            return self(sympy.sympify(self._point[term], strict=True))
        if term.func in self._point:  # an arbitrary function, given as a Lambda
            return self(self._point[term.func](*term.args))
        if isinstance(term, sympy.And | sympy.Or):
            return self._first(term.args, decisive=isinstance(term, sympy.Or))
        if isinstance(term, sympy.Implies):
            return not self(term.args[0]) or self(term.args[1])
        if isinstance(term, sympy.ITE):
            return self(term.args[1] if self(term.args[0]) else term.args[2])
        if isinstance(term, sympy.Piecewise):
            for value, condition in term.args:
                if self(condition):
                    return self(value)
        if term.func not in _FUNCTIONS:
            raise Undecided
        return _FUNCTIONS[term.func](*map(self, term.args))

    def _first(self, formulas: tuple[Boolean, ...], decisive: bool) -> bool:
        """One false part settles an And, and one true part an Or, whatever the others are."""
        undecided = False
        for formula in formulas:
            try:
                if self(formula) == decisive:
                    return decisive
            except Undecided:
                undecided = True
        if undecided:
            raise Undecided
        return not decisive
