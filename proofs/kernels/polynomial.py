"""Exact polynomials in named unknowns. Two are equal as functions only if they are identical."""

import math
import operator
import textwrap
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import lru_cache, reduce
from typing import Any

from sympy import Expr

from ropespec.proofs.kernels import NotUnderstood

Number = int | Fraction
Monomial = tuple[str, ...]  # sorted, with a name repeated for a power


class Poly:
    __slots__ = ("_hash", "terms")

    def __init__(self, terms: Mapping[Monomial, Number]) -> None:
        self.terms = {monomial: factor for monomial, factor in terms.items() if factor}
        self._hash: int | None = None

    def __add__(self, other: "Poly | Number") -> "Poly":
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        terms = dict(self.terms)
        for monomial, factor in poly(other).terms.items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return Poly(terms)

    def __mul__(self, other: "Poly | Number") -> "Poly":
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        terms: dict[Monomial, Number] = {}
        for right, by in poly(other).terms.items():
            for left, factor in self.terms.items():
                monomial = tuple(sorted(left + right))
                terms[monomial] = terms.get(monomial, 0) + factor * by
        return Poly(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Poly":
        return Poly({monomial: -factor for monomial, factor in self.terms.items()})

    def __sub__(self, other: "Poly | Number") -> "Poly":
        return self + -other

    def __rsub__(self, other: Number) -> "Poly":
        return -self + other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __str__(self) -> str:
        def spelt(monomial: Monomial, factor: Number) -> str:
            size = [] if abs(factor) == 1 and monomial else [_spelt(max(factor, -factor))]
            return ("- " if factor < 0 else "+ ") + "*".join([*size, *monomial])

        order = sorted(self.terms.items(), key=lambda term: (term[1] < 0, not term[0], term[0]))
        text = " ".join(spelt(*term) for term in order) or "0"
        return f"-{text[2:]}" if text[0] == "-" else text.removeprefix("+ ")

    __repr__ = __str__

    @property
    def abridged(self) -> str:
        return textwrap.shorten(str(self), 200, placeholder=" ...")

    @property
    def constant(self) -> Number | None:
        return None if any(self.terms) else self.terms.get((), 0)

    @property
    def names(self) -> list[str]:
        return sorted({name for monomial in self.terms for name in monomial})

    def replace(self, value_of: Callable[[str], "Poly"]) -> "Poly":
        parts = (math.prod(map(value_of, m), start=poly(f)) for m, f in self.terms.items())
        return sum(parts, ZERO)

    def at(self, values: Mapping[str, int]) -> int:
        """A name that has no value counts as 0."""
        return int(sum(f * math.prod(values.get(n, 0) for n in m) for m, f in self.terms.items()))


_OPERANDS = (Poly, int, Fraction)


def _spelt(number: Number) -> str:
    """No two numbers are spelt alike. One that a float holds is spelt as that float."""
    is_float = 2**16 < number.denominator < 2**1000 and number < 2**53 and float(number) == number
    return repr(float(number)) if is_float else str(number)


class Undefined:
    """Memory that nothing has written, or a NaN. Even a product with 0 stays undefined."""

    def _absorb(self, *_: object) -> "Undefined":
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = _absorb

    abridged = "an undefined value"

    def __str__(self) -> str:
        return self.abridged


UNDEFINED = Undefined()
ZERO = Poly({})


def poly(value: Poly | Number) -> Poly:
    return value if isinstance(value, Poly) else Poly({(): value})


def unknown(name: str) -> Poly:
    return Poly({(name,): 1})


def exact(number: float) -> Poly | Undefined:
    if not math.isfinite(number):
        return UNDEFINED
    return poly(int(number) if number == int(number) else Fraction(number))


def element(tensor: str, index: Iterable[object]) -> str:
    return f"{tensor}[{', '.join(map(str, index))}]"


class Applied(str):
    """The name of an unknown that is an opaque function's value, such as `cos(x)`."""

    function: str
    argument: Poly


@lru_cache(maxsize=2**16)
def applied(function: str, argument: Poly) -> Poly:
    """Nothing is known of the function, but that equal arguments give equal values."""
    name = Applied(f"{function}({argument})")
    name.function, name.argument = function, argument
    return unknown(name)


def wave(function: str, angle: Poly | Undefined) -> Poly | Undefined:
    """A cosine or sine, as an unknown of its own. Only its parity and its value at 0 are known."""
    if isinstance(angle, Undefined):
        return angle
    if not angle.terms:
        return poly(int(function == "cos"))
    if angle.terms[min(angle.terms)] < 0:
        return wave(function, -angle) * (1 if function == "cos" else -1)
    return applied(function, angle)


def evaluate(term: Expr, leaf: Callable[[Expr], Any]) -> Any:
    """Sums, products and whole powers, over whatever `leaf` makes of the rest."""
    if term.is_Rational:
        return poly(int(term.p) if term.q == 1 else Fraction(term.p, term.q))
    if term.is_Add:
        return reduce(operator.add, (evaluate(part, leaf) for part in term.args))
    if term.is_Mul:
        return reduce(operator.mul, (evaluate(part, leaf) for part in term.args))
    if term.is_Pow:
        if not (term.exp.is_Integer and term.exp > 0):
            raise NotUnderstood(f"the power {term}")
        return math.prod([evaluate(term.base, leaf)] * int(term.exp))
    return leaf(term)
