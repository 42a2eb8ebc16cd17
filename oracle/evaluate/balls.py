"""Certified evaluation: exact rationals where they suffice, and Arb's enclosures elsewhere."""

import operator
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from fractions import Fraction
from functools import reduce
from types import MappingProxyType
from typing import Any

import sympy
from flint import arb, ctx, fmpq
from sympy import Expr

from ropespec.oracle.evaluate.interpreter import Interpreter
from ropespec.spec.clause import Clause, unfold
from ropespec.spec.rotation import i

Ball = Any  # an fmpq, which is exact, or an arb, which encloses the true value

BITS = 256


def high_precision() -> AbstractContextManager[None]:
    """Arb's precision is global to the process, so we set it only while we compute."""
    context: AbstractContextManager[None] = ctx.workprec(BITS)
    return context


def ends(ball: Ball) -> tuple[Fraction, Fraction]:
    """The least and the greatest value that the ball allows."""
    if isinstance(ball, fmpq):
        exact = Fraction(int(ball.p), int(ball.q))
        return exact, exact
    middle, radius = (
        int(mantissa) * Fraction(2) ** int(exponent)
        for mantissa, exponent in (ball.mid().man_exp(), ball.rad().man_exp())
    )
    return middle - radius, middle + radius


class _UndecidedError(ArithmeticError):
    """A ball lies across a jump, so Arb cannot tell which side the true value is on."""


def _compare(holds: Callable[[Fraction, int], bool]) -> Callable[[Ball, Ball], bool]:
    def decide(left: Ball, right: Ball) -> bool:
        low, high = ends(left - right)
        if low != high and low <= 0 <= high:
            raise _UndecidedError
        return holds(low, 0)

    return decide


def _step(to_integer: Callable[[Fraction], int]) -> Callable[[Ball], Ball]:
    def decide(ball: Ball) -> Ball:
        low, high = map(to_integer, ends(ball))
        if low != high:
            raise _UndecidedError
        return fmpq(low)

    return decide


_floor = _step(Fraction.__floor__)


def _least(left: Ball, right: Ball) -> Ball:
    # Returning an operand itself keeps an exact value exact.
    if left <= right:
        return left
    return right if right <= left else arb(left).min(arb(right))


def _power(base: Ball, exponent: Ball) -> Ball:
    if isinstance(exponent, fmpq) and exponent.q == 1 and abs(exponent) <= BITS:
        return base ** int(exponent.p)
    return arb(base) ** arb(exponent)


def _binade(count: fmpq) -> fmpq:
    """Only ever of a head count."""
    return fmpq(1 << int(count).bit_length() >> 1)


def _greatest(*terms: Ball) -> Ball:
    return -reduce(_least, (-term for term in terms))


class Balls(Interpreter):
    """Evaluates for one pair. Use it inside `high_precision()`."""

    rules = MappingProxyType(
        {
            "Add": lambda *terms: reduce(operator.add, terms),
            "Mul": lambda *factors: reduce(operator.mul, factors),
            "Pow": _power,
            "Abs": abs,
            "Min": lambda *terms: reduce(_least, terms),
            "Max": _greatest,
            "Mod": lambda left, right: left - right * _floor(left / right),
            "floor": _floor,
            "ceiling": _step(Fraction.__ceil__),
            "log": lambda ball: arb(ball).log(),
            "exp": lambda ball: arb(ball).exp(),
            "binade": _binade,
            "cos": lambda ball: arb(ball).cos() if ball != 0 else fmpq(1),
            "sin": lambda ball: arb(ball).sin() if ball != 0 else fmpq(0),
            "Equality": _compare(operator.eq),
            "Unequality": _compare(operator.ne),
            "StrictLessThan": _compare(operator.lt),
            "LessThan": _compare(operator.le),
            "StrictGreaterThan": _compare(operator.gt),
            "GreaterThan": _compare(operator.ge),
            "And": lambda *truths: all(truths),
            "Or": lambda *truths: any(truths),
        }
    )

    def __init__(
        self, clauses: Iterable[Clause], values: Mapping[Expr, Any], pair: int = 0
    ) -> None:
        self.inputs = {
            symbol: fmpq(*(value[pair] if isinstance(value, tuple) else value).as_integer_ratio())
            for symbol, value in {**values, i: pair}.items()
        }
        super().__init__(clauses, self.inputs)

    def apply(self, expression: Expr) -> Ball:
        try:
            return super().apply(expression)
        except _UndecidedError:
            return self._settle_exactly(expression)

    def _settle_exactly(self, expression: Expr) -> Ball:
        """At an exact tie no precision is enough, but sympy sees that the two sides are one."""
        inputs = {s: sympy.Rational(int(v.p), int(v.q)) for s, v in self.inputs.items()}
        settled = unfold(expression, self.definitions, keep=inputs).xreplace(inputs)
        if settled.args:
            raise ArithmeticError(f"cannot decide {expression} for these parameters")
        return self.constant(settled)

    def constant(self, expression: Expr) -> Ball:
        if expression is sympy.pi:
            return arb.pi()
        return bool(expression) if expression.is_Boolean else fmpq(expression.p, expression.q)

    def choose(self, branches: tuple[tuple[Expr, Expr], ...]) -> Ball:
        return next(self(value) for value, condition in branches if self(condition))
