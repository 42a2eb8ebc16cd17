"""Finds a point at which a formula is true of the real cos, log and powers."""

from collections.abc import Iterator
from random import Random

from sympy import Rational, Symbol
from sympy.logic.boolalg import Boolean

from ropespec.proofs.solving.evaluate import holds
from ropespec.proofs.solving.solver import solve
from ropespec.proofs.terms import Point, equal, substitute

_GUESSES = 150
_MOVED_SHARE = 0.3
_WHOLE = [Rational(value) for value in (0, 1, 1, 2, 2, 3, 4, 6, 8, -1)]
_ANY = [*_WHOLE, Rational(1, 2), Rational(1, 4), Rational(3, 2)]


def guess_witness(formula: Boolean, where: Point, near: Point) -> Point | None:
    """Tries small values, the same ones on every run. They make the clearest examples.

    `where` abbreviates, and `near` fixes some of the inputs. None shows nothing.
    """
    random, inputs = Random(0), _inputs(formula, where)
    guesses = ({**{s: _guess(s, random) for s in inputs}, **near} for _ in range(_GUESSES))
    return _first_confirmed(formula, where, near, guesses)


def find_witness(
    formula: Boolean, where: Point, near: Point, suggested: Point | None = None
) -> Point | None:
    """Tries guesses, then a model that a solver has `suggested`, then a solver."""

    def models() -> Iterator[Point]:
        if suggested:
            yield suggested
        formulas = [formula, *(equal(name, value) for name, value in where.items())]
        model = solve(substitute(part, near) for part in formulas).model
        yield {**model, **near}
        random = Random(0)
        for _ in range(_GUESSES):  # a model often leans on an impossible cosine: move it a little
            moved = {s: _guess(s, random) for s in model if random.random() < _MOVED_SHARE}
            yield {**model, **moved, **near}

    guessed = guess_witness(formula, where, near)
    return guessed if guessed is not None else _first_confirmed(formula, where, near, models())


def _inputs(formula: Boolean, where: Point) -> list[Symbol]:
    mentioned = formula.free_symbols.union(*(value.free_symbols for value in where.values()))
    return sorted(mentioned - where.keys(), key=str)


def _first_confirmed(
    formula: Boolean, where: Point, near: Point, candidates: Iterator[Point]
) -> Point | None:
    inputs = _inputs(formula, where)
    functions = {key: value for key, value in near.items() if not isinstance(key, Symbol)}
    for candidate in candidates:
        point = {symbol: candidate.get(symbol, Rational(1)) for symbol in inputs} | functions
        if holds(formula, point, where):
            return point
    return None


def _guess(symbol: Symbol, random: Random) -> Rational:
    values = _WHOLE if symbol.is_integer else _ANY
    return values[int(random.random() * len(values))]  # only random() is stable across Pythons
