"""Terms that keep their name, such as `omega` or `<q, k>`, so that a goal can be read.

They are for printing only. A solver is given the same claims with everything unfolded.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from itertools import count
from typing import Any

import sympy
from sympy import Expr, Symbol

_SERIALS = count()


class Name(sympy.Atom):  # type: ignore[misc]
    """What a folded term is called, and how to compute it from its operands.

    No two are equal, so sympy cancels nothing and keeps terms in the order they were written.
    """

    def __new__(
        cls,
        text: str,
        meaning: Callable[..., Expr],
        inputs: Sequence[Symbol] | None = None,
        variant: Sequence[str] = (),
    ) -> Any:
        name = super().__new__(cls)
        name.serial = next(_SERIALS)
        name.text, name.meaning, name.inputs, name.variant = text, meaning, inputs, variant
        return name

    def _hashable_content(self) -> tuple[int]:
        return (self.serial,)

    def sort_key(self, order: Any = None) -> Any:
        return self.class_key(), (1, (self.serial,)), sympy.S.One.sort_key(), sympy.S.One

    def _sympystr(self, printer: Any) -> str:
        return f"{self.text}{list(self.variant) or ''}{self.inputs or ''}"


class Folded(Expr):  # type: ignore[misc]
    """A `Name` and its operands.

    For a symbol of the specification, the operands are the values of the name's `inputs`, and
    `variant` lists the clauses that tell it from its namesakes. Otherwise the name's text is a
    template for the operands.
    """

    is_commutative = True
    is_real = True
    is_number = False

    @property
    def name(self) -> Name:
        name: Name = self.args[0]
        return name

    @property
    def operands(self) -> tuple[Expr, ...]:
        return tuple(self.args[1:])


class FoldedInteger(Folded):
    is_integer = True


def is_folded(*values: object) -> bool:
    return any(
        is_folded(*value) if isinstance(value, tuple | list) else _has_folded(value)
        for value in values
    )


def _has_folded(value: object) -> bool:
    return isinstance(value, sympy.Basic) and bool(value.has(Folded))


def notation(template: str) -> Callable[[Callable[..., Expr]], Callable[..., Expr]]:
    """Has a function of terms printed as `template`, whose fields are its positional arguments."""

    def decorate(function: Callable[..., Expr]) -> Callable[..., Expr]:
        @wraps(function)
        def folding(*arguments: Any) -> Expr:
            return (
                fold(template, function, *arguments)
                if is_folded(arguments)
                else function(*arguments)
            )

        return folding

    return decorate


def fold(template: str, function: Callable[..., Expr], *arguments: Any) -> Expr:
    return Folded(Name(template, function), *map(_operand, arguments))


def _operand(argument: Any) -> Expr:
    if isinstance(argument, tuple | list):
        return sympy.Tuple(*argument)
    if isinstance(argument, sympy.FunctionClass):  # a reduction, which is not a term
        return Folded(Name(argument.__name__, lambda: argument))
    return sympy.sympify(argument, strict=True)
