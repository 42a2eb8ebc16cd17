"""Evaluation over float64 arrays, with the same bits on every machine.

Only operations that IEEE 754 rounds correctly are left to NumPy. Its exp, log and sums differ
between versions and CPUs, so the first two are correctly rounded, with Arb's help, and sums have a
fixed order.
"""

import operator
from collections.abc import Callable, Iterable, Mapping
from functools import cache, reduce
from types import MappingProxyType
from typing import Any

import numpy as np
from flint import arb
from numpy.typing import NDArray
from sympy import Expr

from ropespec.oracle.evaluate.balls import high_precision
from ropespec.oracle.evaluate.interpreter import Interpreter, Step
from ropespec.spec.clause import Clause

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

# Attention's arrays end in these three axes.
QUERIES, KEYS, CHANNELS = -3, -2, -1

_FLOAT64 = np.dtype(np.float64)
_EXPONENT_BITS = np.uint64(0x7FF << 52)


def binade(values: Floats, out: Floats | None = None) -> Floats:
    """The largest power of two that does not exceed each value's magnitude."""
    bits = np.asarray(values, np.float64).view(np.uint64)
    kept = np.bitwise_and(bits, _EXPONENT_BITS, out=None if out is None else out.view(np.uint64))
    return kept.view(np.float64)


def _through_arb(function: Callable[..., Any]) -> Callable[..., Floats]:
    def evaluate(*arrays: Floats) -> Floats:
        operands = np.broadcast_arrays(*arrays)
        with high_precision():
            balls = map(function, *(map(arb, operand.ravel().tolist()) for operand in operands))
            return np.fromiter(map(float, balls), np.float64).reshape(operands[0].shape)

    return evaluate


_exp_by_arb = _through_arb(arb.exp)
_STEPS = 256  # of exp's table, in each binade


def _split(ball: Any, bits: int) -> tuple[float, float]:
    """A multiple of 2^-bits, whose products can be exact, and the rest."""
    head = round(float(ball) * 2**bits) / 2**bits
    return head, float(ball - head)


@cache
def _exp_table() -> tuple[tuple[float, float], Floats]:
    with high_precision():
        step = arb(2).log() / _STEPS
        return _split(step, 42), np.array([_split((j * step).exp(), 25) for j in range(_STEPS)]).T


def _exp(exponents: Floats) -> Floats:
    """The same bits as Arb gives, many times as fast.

    A table and a series give each result to 2^-66, as an exact head and a small tail. Arb is
    asked only where that leaves the rounding in doubt, or the result may not be a normal number.
    """
    (step, step_rest), table = _exp_table()
    given = np.ravel(exponents)
    ordinary = np.abs(given) < 700
    x = np.where(ordinary, given, 0)
    steps = np.rint(x / step)
    reduced = x - steps * step  # exact
    coarse = np.rint(reduced * 2**26) / 2**26
    fine = (reduced - coarse) - steps * step_rest
    r = coarse + fine
    series = r * r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r / 720))))
    octave, index = np.divmod(steps.astype(np.int32), _STEPS)
    entry, entry_rest = table[:, index]
    head, tail = entry * (1 + coarse), entry * (fine + series) + entry_rest * (1 + r + series)
    low, high = head + (tail - 2.0**-66), head + (tail + 2.0**-66)
    results: Floats = np.ldexp(low, octave)
    if (doubtful := ~ordinary | (low != high)).any():
        results[doubtful] = _exp_by_arb(given[doubtful])
    return results.reshape(np.shape(exponents))


_any_power = _through_arb(operator.pow)
_EXACT_POWERS: dict[float, Callable[[Floats], Any]] = {
    2: np.square,
    -1: np.reciprocal,
    0.5: np.sqrt,
}


def _power(base: Floats, exponent: Floats) -> Any:
    if exponent.ndim == 0 and (exact := _EXACT_POWERS.get(float(exponent))):
        return exact(base)
    return _any_power(base, exponent)


def _fold(operation: Callable[[Any, Any], Any], neutral: float | None = None) -> Callable[..., Any]:
    """Scalars go first and neutral ones are dropped, to save passes over large arrays."""

    def evaluate(*terms: Floats) -> Any:
        scalar, arrays = None, []
        for term in terms:
            if term.ndim:
                arrays.append(term)
            else:
                scalar = term if scalar is None else operation(scalar, term)
        if scalar is None or (arrays and scalar == neutral):
            return reduce(operation, arrays)
        return reduce(operation, arrays, scalar)

    return evaluate


def _is_zero(term: Floats) -> bool:
    return not term.ndim and not term


def _least(*terms: Floats) -> Any:
    """A scalar 0 stays a scalar, so that what it multiplies is spared too."""
    if any(map(_is_zero, terms)) and all(term.min(initial=0) == 0 for term in terms):
        return np.float64(0)
    return reduce(np.minimum, terms)


def _sum_along(axis: int) -> Callable[[Floats], Floats]:
    def total(terms: Floats) -> Floats:
        terms = terms.swapaxes(axis, 0)
        while len(terms) > 1:  # halves are added element by element
            half = len(terms) // 2
            sums = terms[:half] + terms[half : 2 * half]
            terms = np.concatenate([sums, terms[-1:]]) if len(terms) % 2 else sums
        return terms.swapaxes(0, axis)

    return total


class Arrays(Interpreter):
    """Inputs broadcast against each other. A tuple of per-pair values lies along the last axis."""

    rules = MappingProxyType(
        {
            "Add": _fold(operator.add, neutral=0),
            "Mul": _fold(operator.mul, neutral=1),
            "Pow": _power,
            "Abs": np.abs,
            "Min": _least,
            "Max": _fold(np.maximum),
            "Mod": np.mod,
            "floor": np.floor,
            "ceiling": np.ceil,
            "log": _through_arb(arb.log),
            "exp": _exp,
            "binade": binade,
            "sum_channels": _sum_along(CHANNELS),
            "sum_keys": _sum_along(KEYS),
            "sum_queries": _sum_along(QUERIES),
            "max_keys": lambda terms: terms.max(KEYS, keepdims=True),
            "max_channels": lambda terms: (
                terms.max(CHANNELS, keepdims=True) if terms.ndim else terms
            ),
            "sum_rows": lambda terms: _sum_along(0)(terms.reshape(-1, terms.shape[CHANNELS])),
            "Equality": np.equal,
            "Unequality": np.not_equal,
            "StrictLessThan": np.less,
            "LessThan": np.less_equal,
            "StrictGreaterThan": np.greater,
            "GreaterThan": np.greater_equal,
            "And": _fold(np.logical_and),
            "Or": _fold(np.logical_or),
        }
    )

    def __init__(self, clauses: Iterable[Clause], known: Mapping[Expr, Any]) -> None:
        super().__init__(clauses, known)
        for symbol, value in known.items():
            if getattr(value, "dtype", None) is not _FLOAT64:
                self.known[symbol] = np.asarray(value, np.float64)[()]

    @classmethod
    def application(cls, expression: Expr, arguments: list[Step]) -> Step:
        multiply = cls.rules["Mul"]

        def product(self: Interpreter) -> Any:
            """Most of a budget's terms vanish under any one profile, and are then not computed."""
            factors = []
            for argument in arguments:
                if _is_zero(factor := argument(self)):
                    return factor
                factors.append(factor)
            return multiply(*factors)

        return product if expression.is_Mul else super().application(expression, arguments)

    @classmethod
    def constant(cls, expression: Expr) -> Step:
        value = np.bool_(bool(expression)) if expression.is_Boolean else np.float64(expression)
        return lambda self: value

    @classmethod
    def choice(cls, branches: list[tuple[Step, Step]]) -> Step:
        (value, condition), *others = branches
        if not others:  # whose condition is True
            return value
        otherwise = cls.choice(others)

        def choose(self: Interpreter) -> Any:
            holds = condition(self)
            if holds.ndim == 0:
                return value(self) if holds else otherwise(self)
            # Both sides are computed everywhere, also where they are undefined and not chosen.
            with np.errstate(all="ignore"):
                return np.where(holds, value(self), otherwise(self))

        return choose
