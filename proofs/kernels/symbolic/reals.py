"""Real values as trees over the inputs' elements, and how two of them are compared.

A tree branches on integers. A model picks one way through both trees, and leaves two polynomials.
If they are identical, they are so wherever the same way is taken and the same elements coincide.
The solver is then asked for a model elsewhere, until there is none.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import combinations, groupby
from typing import Any

from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.formulas import (
    FALSE,
    TRUE,
    Formula,
    Model,
    equal,
    holds,
    inside,
    names_in,
    negation,
    same,
    some,
)
from ropespec.proofs.kernels.polynomial import (
    UNDEFINED,
    ZERO,
    Number,
    Poly,
    element,
    exact,
    poly,
    unknown,
    wave,
)

# These are understood only where they compute a frequency from constants.
FUNCTIONS: dict[str, Callable[..., float]] = {
    **{name: getattr(math, name) for name in ("exp", "exp2", "log", "log2", "pow", "sqrt")},
    "rsqrt": lambda value: math.pow(value, -0.5),
    "reciprocal": lambda value: 1 / value,
}


class Real:
    """Its kinds, and their parts:

    number (a polynomial of integers), element (tensor, index), undefined, + and * (two values),
    cos and sin (a value), if (formula, then, otherwise), stored (line, value),
    unwritten (value, the formula that says that no store reached it), listed (floats, which one),
    function (its name, its values).
    """

    def __init__(self, kind: str, *parts: Any) -> None:
        self.kind, self.parts = kind, parts

    def __add__(self, other: Any) -> "Real":
        return Real("+", self, real(other))

    def __mul__(self, other: Any) -> "Real":
        return Real("*", self, real(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Real":
        return self * -1

    def __sub__(self, other: Any) -> "Real":
        return self + -real(other)

    def names(self) -> Iterator[str]:
        """The integers that it depends on."""
        for part in self.parts[1] if self.kind == "element" else self.parts:
            if isinstance(part, Real):
                yield from part.names()
            elif isinstance(part, Formula):
                yield from names_in(part)
            elif isinstance(part, Poly):
                yield from part.names


def real(value: Any) -> Real:
    if value is UNDEFINED:
        return Real("undefined")
    return value if isinstance(value, Real) else Real("number", poly(value))


def reciprocal(value: Real) -> Real:
    if value.kind == "number" and value.parts[0].constant:
        return real(1 / Fraction(value.parts[0].constant))
    return Real("function", "reciprocal", value)


def either(condition: Formula, then: Real, otherwise: Real) -> Real:
    if condition in (TRUE, FALSE):
        return then if condition == TRUE else otherwise
    return Real("if", condition, then, otherwise)


@dataclass
class Route:
    """One way through some trees."""

    model: Model
    # The integers that were taken as constants, and their values: the model's, unless given.
    constants: dict[Poly, int] = field(default_factory=dict)
    branches: list[Formula] = field(default_factory=list)
    coincidences: list[Formula] = field(default_factory=list)
    line: str = ""  # of the last store
    rounded: bool = False  # whether a function of constants was evaluated, in float64
    passed_over: list[Formula] = field(default_factory=list)
    _first: dict[str, tuple[Poly, ...]] = field(default_factory=dict)

    @property
    def unwritten(self) -> bool:
        return bool(self.passed_over) and not self.line

    def distinctions(self) -> Iterator[Formula]:
        """That elements which differ here do not coincide."""
        for (one, here), (other, there) in combinations(self._first.items(), 2):
            if one.partition("[")[0] == other.partition("[")[0]:
                yield negation(same(here, there))

    def follow(self, tree: Real, integers: set[str] | None = None) -> Any:
        """In an angle, integers stay unknowns, and `integers` gathers their names."""
        kind, parts = tree.kind, tree.parts
        if kind == "if":
            taken = holds(parts[0], self.model)
            self.branches.append(parts[0] if taken else negation(parts[0]))
            return self.follow(parts[1 if taken else 2], integers)
        if kind == "element":
            return self._element(*parts)
        if kind == "number":
            if integers is not None:
                integers.update(parts[0].names)
                return parts[0]
            return poly(self._constant(parts[0]))
        if kind == "listed":
            values, which = parts[0], int(self._constant(parts[1]))
            return exact(values[which]) if 0 <= which < len(values) else UNDEFINED
        if kind == "function":
            return self._function(parts[0], [self.follow(part) for part in parts[1:]])
        if kind == "stored":
            self.line = self.line or parts[0]
            return self.follow(parts[1], integers)
        if kind == "unwritten":
            self.passed_over.append(parts[1])
            return self.follow(parts[0], integers)
        if kind in ("cos", "sin"):
            return wave(kind, self._angle(parts[0]))
        if kind == "undefined":
            return UNDEFINED
        left, right = (self.follow(part, integers) for part in parts)
        return left + right if kind == "+" else left * right

    def _element(self, tensor: str, index: tuple[Poly, ...]) -> Poly:
        name = element(tensor, (part.at(self.model) for part in index))
        self.coincidences.append(same(self._first.setdefault(name, index), index))
        return unknown(name)

    def _constant(self, term: Poly) -> Number:
        if term.constant is not None:
            return term.constant
        return self.constants.setdefault(term, term.at(self.model))

    def _function(self, name: str, arguments: list[Any]) -> Any:
        if UNDEFINED in arguments:
            return UNDEFINED
        if any(argument.constant is None for argument in arguments):
            raise NotUnderstood(f"the {name} of data is not understood")
        self.rounded = True
        try:
            return exact(FUNCTIONS[name](*(float(each.constant) for each in arguments)))
        except (ArithmeticError, ValueError):
            return UNDEFINED

    def _angle(self, tree: Real) -> Any:
        """A constant times an integer is named by that integer's value, as an element is."""
        integers: set[str] = set()
        angle = self.follow(tree, integers)
        if angle is UNDEFINED or integers.isdisjoint(angle.names):
            return angle
        if not integers.issuperset(angle.names):
            raise NotUnderstood("an angle that is made of both integers and data")
        factors = angle.terms.values()
        unit = Fraction(
            math.gcd(*(each.numerator for each in factors)),
            math.lcm(*(each.denominator for each in factors)),
        )
        turns = Poly({names: int(factor / unit) for names, factor in angle.terms.items()})
        if not (value := turns.at(self.model)):
            self.branches.append(equal(turns, 0))
            return ZERO
        sign = 1 if value > 0 else -1
        return self._element("position", (turns * sign,)) * (unit * sign)


def where(truths: list[bool], which: Poly) -> Formula:
    """That `which` is the place of a truth."""
    runs = [list(run) for true, run in groupby(range(len(truths)), truths.__getitem__) if true]
    return some(inside(which, run[0], run[-1] + 1) for run in runs)
