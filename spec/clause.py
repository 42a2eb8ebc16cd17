"""A clause defines symbols by expressions. A list of clauses is one member of the family."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from hashlib import sha256

import sympy
from sympy import Expr, Symbol

Definitions = Mapping[Symbol, Expr]

# A tuple holds one value for each pair.
Values = Mapping[Symbol, float | tuple[float, ...]]


@dataclass(frozen=True)
class Clause:
    """One citable rule. Its id is never reused."""

    id: str
    text: str
    defines: dict[Symbol, Expr] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        # Lets a clause write a plain 0 or 1. Strict mode never parses text.
        for symbol, expression in self.defines.items():
            self.defines[symbol] = sympy.sympify(expression, strict=True)

    @property
    def statement(self) -> str:
        return self.text

    @property
    def digest(self) -> str:
        """Changes when the formulas do. A clause without formulas is its words."""
        formulas = sorted(f"{symbol} = {spell(value)}" for symbol, value in self.defines.items())
        return sha256("\n".join([self.id, *(formulas or [self.text])]).encode()).hexdigest()


def merge(clauses: Iterable[Clause]) -> dict[Symbol, Expr]:
    """A later clause overrides an earlier one: that is how every variant is stated."""
    definitions: dict[Symbol, Expr] = {}
    for clause in clauses:
        definitions |= clause.defines
    return definitions


def unfold(expression: Expr, definitions: Definitions, keep: Collection[Symbol] = ()) -> Expr:
    """Replace defined symbols, other than those in `keep`, until only inputs are left."""
    defined = (expression.free_symbols & definitions.keys()) - set(keep)
    return expression.xreplace({s: unfold(definitions[s], definitions, keep) for s in defined})


def spell(expression: Expr) -> str:
    """A spelling that does not depend on sympy's printers or on its order of terms."""
    if not expression.args:
        return str(expression)
    arguments = [spell(argument) for argument in expression.args]
    if isinstance(expression, sympy.Add | sympy.Mul | sympy.Min | sympy.Max | sympy.And | sympy.Or):
        arguments.sort()
    return f"{type(expression).__name__}({', '.join(arguments)})"
