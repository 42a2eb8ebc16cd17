"""Walks a sympy expression, looking symbols up in the clauses. Subclasses supply the numbers."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

from sympy import Expr

from ropespec.spec.clause import Clause, merge


class Interpreter:
    """`known` gives the inputs' values. It wins over a definition, and may hold any expression."""

    # What each sympy function does to its evaluated arguments, by name.
    rules: ClassVar[Mapping[str, Callable[..., Any]]]

    def __init__(self, clauses: Iterable[Clause], known: Mapping[Expr, Any]) -> None:
        self.definitions = merge(clauses)
        self.known = dict(known)

    def __call__(self, expression: Expr) -> Any:
        if (value := self.known.get(expression)) is not None:
            return value
        if expression.is_Symbol:
            if (definition := self.definitions.get(expression)) is None:
                raise LookupError(f"no clause defines {expression}, and it was given no value")
            value = self.known[expression] = self(definition)
            return value
        if expression.is_Atom:
            return self.constant(expression)
        if expression.is_Piecewise:
            return self.choose(expression.args)
        return self.apply(expression)

    def apply(self, expression: Expr) -> Any:
        name = type(expression).__name__
        if name not in self.rules:
            raise NotImplementedError(f"the oracle cannot evaluate {name}, in {expression}")
        return self.rules[name](*map(self, expression.args))

    def constant(self, expression: Expr) -> Any:
        raise NotImplementedError

    def choose(self, branches: tuple[tuple[Expr, Expr], ...]) -> Any:
        raise NotImplementedError
