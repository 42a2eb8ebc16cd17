"""From sympy to Z3. What is not listed here is refused.

Arithmetic, floors and case splits keep their meaning. Any other function's value becomes an
unknown, bound only by the trusted base, so `unsat` is a proof and `sat` only a suggestion. A
quotient by zero is an unknown too: a proof holds whatever value it is given.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import sympy
import z3
from sympy import Expr, Symbol
from sympy.core.function import AppliedUndef

from ropespec.proofs.solving.evaluate import Undecided, enclose
from ropespec.proofs.terms import all_equal, split_angles
from ropespec.spec.notation import binade, max_channels, max_keys, sum_channels, sum_keys, sum_rows

Term = Any  # a Z3 expression

_LARGEST_POWER = 16
_REDUCTIONS = (sum_channels, sum_keys, sum_rows, max_channels, max_keys)
_PLAIN_SYMBOLS = [Symbol("x", real=True).assumptions0, Symbol("x", integer=True).assumptions0]


class Untranslatable(ValueError):
    """The formula holds something whose meaning the translator does not know."""


def _floor_quotient(top: Term, bottom: Term) -> Term:
    # SMT-LIB's div rounds towards minus infinity only for a positive divisor.
    return z3.If(bottom > 0, top / bottom, (-top) / (-bottom))


_OPERATIONS: dict[Any, Callable[..., Term]] = {
    sympy.Add: lambda *terms: reduce(operator.add, terms),
    sympy.Mul: lambda *terms: reduce(operator.mul, terms),
    sympy.Abs: lambda x: z3.If(x >= 0, x, -x),
    sympy.Min: lambda *terms: reduce(lambda x, y: z3.If(x <= y, x, y), terms),
    sympy.Max: lambda *terms: reduce(lambda x, y: z3.If(x >= y, x, y), terms),
    sympy.Eq: operator.eq,
    sympy.Ne: operator.ne,
    sympy.Lt: operator.lt,
    sympy.Le: operator.le,
    sympy.Gt: operator.gt,
    sympy.Ge: operator.ge,
    sympy.And: z3.And,
    sympy.Or: z3.Or,
    sympy.Not: z3.Not,
    sympy.Implies: z3.Implies,
    sympy.ITE: z3.If,
    sympy.Equivalent: lambda first, *rest: reduce(z3.And, (first == other for other in rest)),
}


class Translator:
    """Translates formulas into one fresh Z3 context."""

    def __init__(self) -> None:
        self.context = z3.Context()
        self.variables: dict[Symbol, Term] = {}
        self.unknowns: dict[str, Term] = {}  # by name, the variables among them
        # What is known of the unknowns. Assert it along with the formulas.
        self.background: list[Term] = []
        self.trusted: set[str] = set()
        self._terms: dict[Expr, Term] = {}
        self._calls: dict[Any, dict[Expr, Term]] = {}

    def __call__(self, term: Expr) -> Term:
        if term not in self._terms:
            self._terms[term] = self._translate(term)
        return self._terms[term]

    def _translate(self, term: Expr) -> Term:
        if term.is_Integer:
            return z3.IntVal(term.p, self.context)
        if term.is_Rational:
            return z3.RealVal(f"{term.p}/{term.q}", self.context)
        if term in (sympy.true, sympy.false):
            return z3.BoolVal(bool(term), self.context)
        if term.is_Symbol:
            return self._variable(term)
        if isinstance(term, sympy.Le) and isinstance(term.lhs, sympy.Abs):  # spares a case split
            value, bound = self._alike(term.lhs.args[0], term.rhs)
            return z3.And(value <= bound, -value <= bound)
        if term.func in _OPERATIONS:
            return _OPERATIONS[term.func](*self._alike(*term.args))
        if isinstance(term, sympy.Piecewise) and term.args[-1].cond == sympy.true:
            *values, result = self._alike(*(case.expr for case in term.args))
            for value, case in reversed(list(zip(values, term.args, strict=False))):
                result = z3.If(self(case.cond), value, result)
            return result
        if isinstance(term, sympy.floor):
            return self._floor(term.args[0])
        if isinstance(term, sympy.ceiling):
            return -self._floor(-term.args[0])
        if isinstance(term, sympy.Mod):
            top, bottom = term.args
            return self(top) - self(bottom) * self._floor(top / bottom)
        if isinstance(term, sympy.Pow):
            return self._power(term)
        if isinstance(term, sympy.cos | sympy.sin):
            return self._wave(term)
        if isinstance(term, sympy.exp):
            return self._positive(term, sympy.true)
        if isinstance(term, sympy.log) or term in (sympy.pi, sympy.E):
            return self._call(term)
        # A reduction depends on more than its argument's value at one key or channel.
        if isinstance(term, AppliedUndef) and term.func not in _REDUCTIONS:
            return self._call(term)
        raise Untranslatable(f"cannot translate {type(term).__name__}: {term}")

    def _alike(self, *terms: Expr) -> list[Term]:
        """Beside a real, an integer literal is written as a real: pure real logics need that."""
        parts = [self(term) for term in terms]
        if not any(map(z3.is_real, parts)):
            return parts
        return [z3.RealVal(p.as_long(), self.context) if z3.is_int_value(p) else p for p in parts]

    def _variable(self, symbol: Symbol) -> Term:
        if symbol.assumptions0 not in _PLAIN_SYMBOLS:
            raise Untranslatable(f"{symbol} must be declared real or integer, and nothing more")
        self.variables[symbol] = self._unknown(symbol, whole=bool(symbol.is_integer))
        return self.variables[symbol]

    def _unknown(self, term: Expr, whole: bool = False) -> Term:
        name = str(term)
        if name in self.unknowns:
            raise Untranslatable(f"two different terms are both written {name}")
        self.unknowns[name] = (z3.Int if whole else z3.Real)(name, self.context)
        return self.unknowns[name]

    def _floor(self, term: Expr) -> Term:
        top, bottom = term.as_numer_denom()
        if top.is_integer and bottom.is_integer and self(top).is_int() and self(bottom).is_int():
            if bottom.is_positive:
                return self(top) / self(bottom)
            return _floor_quotient(self(top), self(bottom))
        return self(term) if self(term).is_int() else z3.ToInt(self(term))

    def _power(self, term: Expr) -> Term:
        base, exponent = term.args
        if exponent == -1:
            inverse = self._unknown(term)
            self.background.append(z3.Implies(self(base) != 0, self(base) * inverse == 1))
            return inverse
        if exponent == sympy.S.Half:
            root = self._unknown(term)
            squares = z3.And(root >= 0, root * root == self(base))
            self.background.append(z3.Implies(self(base) >= 0, squares))
            return root
        if exponent == -sympy.S.Half:
            return self(sympy.Pow(sympy.sqrt(base), -1, evaluate=False))
        if exponent.is_Integer and 0 < abs(exponent) <= _LARGEST_POWER:
            factor = self(base if exponent > 0 else sympy.Pow(base, -1, evaluate=False))
            return reduce(operator.mul, [factor] * abs(int(exponent)))
        return self._positive(term, base > 0)

    def _positive(self, term: Expr, condition: Expr) -> Term:
        value = self._call(term)
        self.background.append(z3.Implies(self(condition), value > 0))
        self.trusted.add("positive")
        return value

    def _wave(self, term: Expr) -> Term:
        split = split_angles(term)
        if split != term:
            self.trusted.add("angle-sum")
            return self(split)
        both = [wave(*term.args, evaluate=False) for wave in (sympy.cos, sympy.sin)]
        cosine, sine = map(self._call, both)
        self._terms.update(zip(both, (cosine, sine), strict=True))
        self.background.append(cosine * cosine + sine * sine == 1)
        self.trusted.add("circle")
        return self._terms[term]

    def _call(self, term: Expr) -> Term:
        """An unknown for a function's value. Equal arguments give equal values."""
        for argument in term.args:
            self(argument)  # refuses what it does not know
        value = self._unknown(term, whole=isinstance(term, AppliedUndef) and bool(term.is_integer))
        for earlier, earlier_value in self._calls.setdefault(term.func, {}).items():
            same = self(all_equal(term.args, earlier.args))
            self.background.append(z3.Implies(same, value == earlier_value))
        self._calls[term.func][term] = value
        arbitrary = any(call.func != binade for call in term.atoms(AppliedUndef))
        if not term.free_symbols and not arbitrary:
            try:
                below, above = enclose(term)
            except Undecided as error:
                raise Untranslatable(f"{term} has no real value") from error
            self.background += [
                value > z3.RealVal(str(below), self.context),
                value < z3.RealVal(str(above), self.context),
            ]
            self.trusted.add("enclosure")
        return value
