"""Finds a point at which a formula is true of the real cos, log and powers."""

from collections.abc import Iterator, Mapping
from random import Random

from sympy import Expr, Rational, Symbol
from sympy.logic.boolalg import Boolean

from ropespec.proofs.solving.evaluate import holds
from ropespec.proofs.solving.solver import solve
from ropespec.proofs.terms import Point, equal, substitute

_GUESSES = 150
_WHOLE = [Rational(value) for value in (0, 1, 1, 2, 2, 3, 4, 6, 8, -1)]
_ANY = [*_WHOLE, Rational(1, 2), Rational(1, 4), Rational(3, 2)]


def find_witness(
    formula: Boolean,
    where: Mapping[Symbol, Expr] | None = None,
    near: Point | None = None,
    suggested: Point | None = None,
) -> Point | None:
    """A point that evaluation confirms, or None, which shows nothing.

    `where` abbreviates, `near` fixes some of the inputs, and `suggested` is a solver's model.
    """
    where, near = where or {}, near or {}
    mentioned = formula.free_symbols.union(*(value.free_symbols for value in where.values()))
    inputs = sorted(mentioned - where.keys(), key=str)

    def complete(point: Point) -> Point:
        functions = {key: value for key, value in near.items() if not isinstance(key, Symbol)}
        return {symbol: point.get(symbol, Rational(1)) for symbol in inputs} | functions

    def candidates() -> Iterator[Point]:
        random = Random(0)
        for _ in range(_GUESSES):  # first, because small values make the clearest example
            yield {**{symbol: _guess(symbol, random) for symbol in inputs}, **near}
        if suggested:
            yield suggested
        formulas = [formula, *(equal(name, value) for name, value in where.items())]
        model = {**solve(substitute(part, near) for part in formulas).model, **near}
        yield model
        for _ in range(_GUESSES):  # a model often leans on an impossible cosine: move it a little
            yield {s: _guess(s, random) if random.random() < 0.3 else v for s, v in model.items()}

    return next((p for p in map(complete, candidates()) if holds(formula, p, where)), None)


def _guess(symbol: Symbol, random: Random) -> Rational:
    values = _WHOLE if symbol.is_integer else _ANY
    return values[int(random.random() * len(values))]  # only random() is stable across Pythons
