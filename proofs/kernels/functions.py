"""Roots, reciprocals and clamps of polynomials. Each value is an unknown of its own.

Unknowns may cancel, and a NaN does not. So a function is applied only to an argument for which
it is defined whatever the inputs are.
"""

import math
from collections import Counter
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.polynomial import UNDEFINED, Applied, Poly, applied, poly, unknown
from ropespec.spec.call.parameters import SCALES

_ROOTS = ("sqrt", "rsqrt")


class _Clamp(str):
    """The name of the function that keeps its argument between two constants."""

    low: float
    high: float


def _is_above_zero(name: str) -> bool:
    if not isinstance(name, Applied):
        return name.partition("[")[0] in SCALES
    return name.function in (*_ROOTS, "reciprocal") and _is_positive(name.argument)


def _is_never_negative(term: Poly) -> bool:
    """By its form alone: each term is a product of squares, roots and scales."""
    odd = (name for names in term.terms for name, power in Counter(names).items() if power % 2)
    return all(factor > 0 for factor in term.terms.values()) and all(
        _is_above_zero(name) or (isinstance(name, Applied) and name.function == "sqrt")
        for name in odd
    )


@lru_cache(maxsize=2**10)
def _is_positive(term: Poly) -> bool:
    return _is_never_negative(term) and any(all(map(_is_above_zero, each)) for each in term.terms)


def root(term: Any) -> Any:
    if term is UNDEFINED:
        return term
    if not (isinstance(term, Poly) and (_is_positive(term) or _is_never_negative(term))):
        raise NotUnderstood("a root of something that may be negative")
    return applied("sqrt", term)


def reciprocal(term: Any) -> Poly:
    """That of a product is taken factor by factor, so `1 / sqrt(x)` is `rsqrt(x)`."""
    if isinstance(term, Poly) and term.constant:
        return term if term.constant == 1 else poly(1 / Fraction(term.constant))
    if not (isinstance(term, Poly) and _is_positive(term)):
        raise NotUnderstood("a division by something that is not a constant, and may be 0")
    if len(term.terms) > 1:
        return applied("reciprocal", term)
    ((names, factor),) = term.terms.items()
    return math.prod(map(_inverse, names), start=reciprocal(poly(factor)))


def _inverse(name: str) -> Poly:
    if not isinstance(name, Applied):
        return applied("reciprocal", unknown(name))
    if name.function == "reciprocal":
        return name.argument
    return applied("rsqrt" if name.function == "sqrt" else "sqrt", name.argument)


def power(term: Any, exponent: float) -> Any:
    """For an exponent that is whole, or a half."""
    if exponent < 0:
        return reciprocal(power(term, -exponent))
    if exponent not in (0.5, 1, 2):
        raise NotUnderstood(f"the power {exponent} of data")
    return root(term) if exponent == 0.5 else term * term if exponent == 2 else term


def clamp(term: Any, low: float = -math.inf, high: float = math.inf) -> Any:
    """A clamp of a clamp is one clamp."""
    if term is UNDEFINED:
        return term
    if not (isinstance(term, Poly) and low <= high and low < math.inf and high > -math.inf):
        raise NotUnderstood("this use of a clamp is not understood")
    if term.constant is not None:
        return poly(Fraction(min(max(term.constant, low), high)))
    name = term.names[0]
    if isinstance(name, Applied) and isinstance(name.function, _Clamp) and term == unknown(name):
        ends = name.function.low, name.function.high
        term, (low, high) = name.argument, [min(max(end, low), high) for end in ends]
    function = _Clamp(f"clamp<{float(low)!r}, {float(high)!r}>")
    function.low, function.high = low, high
    return applied(function, term)


def unsaturated(term: Any, largest: float) -> Any:
    """A cast to fp8 that need not saturate. It is the identity only on what is within range."""
    return term if clamp(term, -largest, largest) == term else applied("unsaturated", term)


def alike(got: object, wanted: Poly) -> bool:
    """Whether they agree term by term, with the constants under a root compared as float32.

    Those are eps and the reciprocal of a width, which a kernel can only hold rounded.
    """
    return isinstance(got, Poly) and _form(got) == _form(wanted)


def _form(term: Poly, under_root: bool = False) -> frozenset[Any]:
    """Terms that come to look the same are counted, so that they cannot cancel."""

    def counted(parts: Any) -> frozenset[Any]:
        return frozenset(Counter(parts).items())

    return counted(
        (counted(map(_form_of, names)), float(np.float32(float(by))) if under_root else by)
        for names, by in term.terms.items()
    )


@lru_cache(maxsize=2**14, typed=True)
def _form_of(name: str) -> object:
    if not isinstance(name, Applied):
        return name
    return _interned((name.function, _form(name.argument, name.function in _ROOTS)))


@lru_cache(maxsize=2**14)
def _interned(form: object) -> object:
    """Long forms that are equal become one object, which is quick to compare."""
    return form


def contrast(got: Any, wanted: Poly) -> str:
    """Where two values differ only in one function's argument, it shows that argument."""
    within = ""
    while isinstance(got, Poly):
        own, other = (
            [name for name in one.names if _form_of(name) not in set(map(_form_of, two.names))]
            for one, two in ((got, wanted), (wanted, got))
        )
        functions = [name.function for name in (*own, *other) if isinstance(name, Applied)]
        if not (len(own) == len(other) == 1 and functions[1:] == functions[:1] != []):
            break
        assert isinstance(own[0], Applied) and isinstance(other[0], Applied)
        got, wanted, within = own[0].argument, other[0].argument, functions[0]
    lead = f"takes the {within} of" if within else "is"
    return f"{lead} {got.abridged}, and {'that ' * bool(within)}should be {wanted.abridged}"
