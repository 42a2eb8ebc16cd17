"""Terms that keep their name, such as `omega` or `<q, k>`, so that a goal can be read.

They are for printing only. A solver is given the same claims with everything unfolded.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from itertools import count
from typing import Any

import sympy
from sympy import Expr, Symbol

from ropespec.spec.clause import Clause

_SERIALS = count()


@dataclass(frozen=True)
class Lookup:
    """How a symbol of the specification was read."""

    # The symbols that it depends on, or that were given a value.
    inputs: tuple[Symbol, ...]
    # The clauses that were in force, and those of them that its value comes from.
    clauses: tuple[Clause, ...]
    sources: tuple[Clause, ...]


class FoldedName(sympy.Atom):  # type: ignore[misc]
    """What a folded term is called, and how to compute it from its operands.

    With a `lookup`, the text is a symbol of the specification, and the operands are the values of
    its inputs. Without one, the text is a template for the operands. No two names are equal, so
    sympy cancels nothing.
    """

    text: str
    meaning: Callable[..., Expr]
    lookup: Lookup | None

    def __new__(cls, text: str, meaning: Callable[..., Expr], lookup: Lookup | None = None) -> Any:
        name = super().__new__(cls)
        name.serial, name.text, name.meaning, name.lookup = next(_SERIALS), text, meaning, lookup
        return name

    def _hashable_content(self) -> tuple[int]:
        return (self.serial,)

    def sort_key(self, order: Any = None) -> Any:
        """Terms are printed in the order in which the theorem makes them."""
        return self.class_key(), (1, (self.serial,)), sympy.S.One.sort_key(), sympy.S.One

    def _sympystr(self, printer: Any) -> str:
        if self.lookup is None:
            return self.text
        sources, inputs = [c.id for c in self.lookup.sources], [s.name for s in self.lookup.inputs]
        return f"{self.text} from {sources} of {inputs}"


class Folded(Expr):  # type: ignore[misc]
    """A `FoldedName`, and then its operands."""

    is_commutative = True
    is_real = True
    is_number = False

    @property
    def name(self) -> FoldedName:
        name: FoldedName = self.args[0]
        return name

    @property
    def operands(self) -> tuple[Expr, ...]:
        return tuple(self.args[1:])

    @property
    def values(self) -> dict[Symbol, Expr]:
        """The value of each input, if this is a symbol of the specification."""
        lookup = self.name.lookup
        return dict(zip(lookup.inputs, self.operands, strict=True)) if lookup else {}


class FoldedInteger(Folded):
    is_integer = True


def is_folded(value: object) -> bool:
    if isinstance(value, tuple | list):
        return any(map(is_folded, value))
    return isinstance(value, sympy.Basic) and bool(value.has(Folded))


def notation(template: str) -> Callable[[Callable[..., Expr]], Callable[..., Expr]]:
    """Has a function of terms printed as `template`, whose fields are its positional arguments."""

    def decorate(function: Callable[..., Expr]) -> Callable[..., Expr]:
        @wraps(function)
        def folding(*arguments: Any) -> Expr:
            if is_folded(arguments):
                return fold(template, function, *arguments)
            return function(*arguments)

        return folding

    return decorate


def fold(template: str, function: Callable[..., Expr], *arguments: Any) -> Expr:
    return Folded(FoldedName(template, function), *map(_operand, arguments))


def _operand(argument: Any) -> Expr:
    if isinstance(argument, tuple | list):
        return sympy.Tuple(*argument)
    if isinstance(argument, sympy.FunctionClass):  # a reduction, which is not a term
        return Folded(FoldedName(argument.__name__, lambda: argument))
    return sympy.sympify(argument, strict=True)
