"""Certified evaluation: exact rationals where they suffice, and Arb's enclosures elsewhere."""

import operator
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from fractions import Fraction
from functools import lru_cache, reduce
from types import MappingProxyType
from typing import Any

import sympy
from flint import arb, ctx, fmpq
from sympy import Expr

from ropespec.oracle.evaluate.interpreter import Interpreter, Step
from ropespec.spec.clause import Clause, merge, unfold
from ropespec.spec.rotation import i

Ball = Any  # an fmpq, which is exact, or an arb, which encloses the true value

BITS = 256


def high_precision() -> AbstractContextManager[None]:
    """Arb's precision is global to the process, so we set it only while we compute."""
    context: AbstractContextManager[None] = ctx.workprec(BITS)
    return context


def ends(ball: Ball) -> tuple[Fraction, Fraction]:
    """The least and the greatest value that the ball allows."""
    low, high, scale = scaled_ends(ball)
    return Fraction(low, scale), Fraction(high, scale)


def scaled_ends(ball: Ball) -> tuple[int, int, int]:
    """The two numerators of `ends`, and their denominator. To reduce them takes far longer."""
    if isinstance(ball, fmpq):
        return int(ball.p), int(ball.p), int(ball.q)
    (middle, high), (radius, low) = (map(int, part.man_exp()) for part in (ball.mid(), ball.rad()))
    unit = min(high, low, 0)
    middle, radius = middle << (high - unit), radius << (low - unit)
    return middle - radius, middle + radius, 1 << -unit


class _UndecidedError(ArithmeticError):
    """A ball lies across a jump, so Arb cannot tell which side the true value is on."""


def _compare(holds: Callable[[int, int], bool]) -> Callable[[Ball, Ball], bool]:
    def decide(left: Ball, right: Ball) -> bool:
        low, high, _ = scaled_ends(left - right)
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


@lru_cache(maxsize=256)
def exactly(number: float) -> fmpq:
    return fmpq(*number.as_integer_ratio())


@lru_cache(maxsize=256)
def _dependents(clauses: tuple[Clause, ...], symbols: frozenset[Expr]) -> frozenset[Expr]:
    """These symbols, and all that are defined by way of them."""
    more = symbols | {s for s, each in merge(clauses).items() if _symbols_in(each) & symbols}
    return symbols if more == symbols else _dependents(clauses, more)


_symbols_in = lru_cache(maxsize=2**12)(operator.attrgetter("free_symbols"))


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
            symbol: exactly(value[pair] if isinstance(value, tuple) else value)
            for symbol, value in {**values, i: pair}.items()
        }
        super().__init__(clauses, self.inputs)

    @classmethod
    def of_pairs(
        cls, clauses: tuple[Clause, ...], values: Mapping[Expr, Any], pairs: int, *wanted: Expr
    ) -> list[list[Ball]]:
        """Each expression for every pair. What is the same for all is computed once."""
        balls, rows = cls(clauses, values), []
        lists = {symbol: value for symbol, value in values.items() if isinstance(value, tuple)}
        lists[i] = tuple(range(pairs))
        varying = _dependents(clauses, frozenset(lists))
        for pair in range(pairs):
            own = {symbol: exactly(value[pair]) for symbol, value in lists.items()}
            balls.inputs |= own
            balls.known |= own
            rows.append(list(map(balls, wanted)))
            balls.known = {s: v for s, v in balls.known.items() if s.is_Symbol and s not in varying}
        return [list(column) for column in zip(*rows, strict=True)]

    @classmethod
    def application(cls, expression: Expr, arguments: list[Step]) -> Step:
        apply = super().application(expression, arguments)

        def settled(self: Any) -> Ball:
            try:
                return apply(self)
            except _UndecidedError:
                return self._settle_exactly(expression)

        return settled

    def _settle_exactly(self, expression: Expr) -> Ball:
        """At an exact tie no precision is enough, but sympy sees that the two sides are one."""
        inputs = {s: sympy.Rational(int(v.p), int(v.q)) for s, v in self.inputs.items()}
        settled = unfold(expression, self.definitions, keep=inputs).xreplace(inputs)
        if settled.args:
            raise ArithmeticError(f"cannot decide {expression} for these parameters")
        return self(settled)

    @classmethod
    def constant(cls, expression: Expr) -> Step:
        if expression is sympy.pi:
            return lambda self: arb.pi()  # at the precision of the moment
        if not (expression.is_Boolean or expression.is_Rational):
            return cls.application(expression, [])  # which refuses, if its branch is ever taken
        value = bool(expression) if expression.is_Boolean else fmpq(expression.p, expression.q)
        return lambda self: value

    @classmethod
    def choice(cls, branches: list[tuple[Step, Step]]) -> Step:
        return lambda self: next(value(self) for value, condition in branches if condition(self))
