"""For a kernel that computes its own table: the specification's constants, and the kernel's.

A frequency is irrational, so no kernel holds it. What is proved is that each angle is the pair's
own position times a constant, and how far that constant is from the pair's frequency. Whether it
is near enough is a question of rounding, which the check answers from the budget.
"""

from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from typing import Any

from sympy import Rational, Symbol

from ropespec.proofs.clauses import Spec
from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.polynomial import Applied, Number, Poly, poly
from ropespec.spec.rope import Rope
from ropespec.spec.rotation import N, i, omega

# A constant that is farther off than this, relatively, is taken for another one. It is no budget:
# the report gives the distance that was found, and the check judges it.
_RECOGNISED = 2**-12


@cache
def constants(rope: Rope, pair: int) -> dict[Symbol, Poly]:
    """The pair's frequency `omega` and amplitude `N`, each as the nearest float64."""
    values = rope.values().items()
    at = {name: Rational(v[pair] if isinstance(v, tuple) else v) for name, v in values}
    found = {}
    for symbol in (omega, N):
        term = Spec(rope.clauses())(symbol, {**at, i: pair})
        if term.free_symbols:
            raise NotUnderstood("a frequency or an amplitude that changes with the positions")
        found[symbol] = poly(Fraction(float(term.doit().evalf(30))))
    return found


def deviation(got: object, wanted: Poly) -> float | None:
    """How far apart their constants are at most, relatively, if they differ in nothing else.

    A factor of 1 outside a function is no rounded constant, and so must be exact.
    """
    if not isinstance(got, Poly) or _form(got) != _form(wanted):
        return None
    pairs = zip(_factors(got), _factors(wanted), strict=True)
    apart = [(abs(float(a) / float(b) - 1), b, inner) for (a, _), (b, inner) in pairs if a != b]
    if any(far > _RECOGNISED or (abs(b) == 1 and not inner) for far, b, inner in apart):
        return None
    return max((far for far, _, _ in apart), default=0.0)


def _form_of(name: str) -> str:
    return f"{name.function}({_form(name.argument)})" if isinstance(name, Applied) else name


def _terms(term: Poly) -> list[tuple[Any, ...]]:
    """Each with its form, its names and its factor, in an order that constants do not change."""
    named = ((sorted(monomial, key=_form_of), factor) for monomial, factor in term.terms.items())
    return sorted(([*map(_form_of, names)], names, factor) for names, factor in named)


def _form(term: Poly) -> str:
    """All but its constants."""
    return " + ".join("*".join(form) or "1" for form, _, _ in _terms(term))


def _factors(term: Poly, inner: bool = False) -> Iterator[tuple[Number, bool]]:
    """Each constant, and whether it is within a function's argument."""
    for _, names, factor in _terms(term):
        yield factor, inner
        for name in names:
            if isinstance(name, Applied):
                yield from _factors(name.argument, True)
