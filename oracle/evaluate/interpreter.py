"""Walks a sympy expression, looking symbols up in the clauses. Subclasses supply the numbers."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, ClassVar

from sympy import Expr

from ropespec.spec.clause import Clause, merge

# Evaluates one expression. Taking sympy's trees apart is slow, so it is done once for each.
Step = Callable[["Interpreter"], Any]


class Interpreter:
    """`known` gives the inputs' values. It wins over a definition, and may hold a cos or a sin."""

    # What each sympy function does to its evaluated arguments, by name.
    rules: ClassVar[Mapping[str, Callable[..., Any]]]

    def __init__(self, clauses: Iterable[Clause], known: Mapping[Expr, Any]) -> None:
        self.definitions = merge(clauses)
        self.known = dict(known)

    def __call__(self, expression: Expr) -> Any:
        return self.step(expression)(self)

    @classmethod
    @lru_cache(maxsize=2**14)
    def step(cls, expression: Expr) -> Step:
        if expression.is_Symbol:
            return _remembered(expression, lambda self: cls.step(self.definition(expression))(self))
        if expression.is_Atom:
            return cls.constant(expression)
        if expression.is_Piecewise:
            return cls.choice(
                [(cls.step(value), cls.step(when)) for value, when in expression.args]
            )
        step = cls.application(expression, [cls.step(argument) for argument in expression.args])
        # The same few absolute values and exponentials recur throughout a budget.
        recurs = type(expression).__name__ in ("cos", "sin", "Abs", "exp")
        return _remembered(expression, step) if recurs else step

    def definition(self, symbol: Expr) -> Expr:
        if (definition := self.definitions.get(symbol)) is None:
            raise LookupError(f"no clause defines {symbol}, and it was given no value")
        return definition

    @classmethod
    def application(cls, expression: Expr, arguments: list[Step]) -> Step:
        name = type(expression).__name__
        rule = cls.rules.get(name)

        def refuse(self: Interpreter) -> Any:
            raise NotImplementedError(f"the oracle cannot evaluate {name}, in {expression}")

        if rule is None:
            return refuse
        if len(arguments) == 2:  # the commonest, which is quicker without a list
            first, second = arguments
            return lambda self: rule(first(self), second(self))
        return lambda self: rule(*[argument(self) for argument in arguments])

    @classmethod
    def constant(cls, expression: Expr) -> Step:
        raise NotImplementedError

    @classmethod
    def choice(cls, branches: list[tuple[Step, Step]]) -> Step:
        """Each branch is a value and its condition."""
        raise NotImplementedError


def _remembered(expression: Expr, step: Step) -> Step:
    def look_up(self: Interpreter) -> Any:
        if (value := self.known.get(expression)) is None:
            value = self.known[expression] = step(self)
        return value

    return look_up
