"""A rope's frequencies in plain float64, for recognising them. The oracle's are certified."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sympy import Expr, Symbol, lambdify

from ropespec.spec.budget.angle import eps_angle, kappa
from ropespec.spec.clause import merge
from ropespec.spec.precision import ACCURATE_LIBRARY, FLOAT32
from ropespec.spec.rope import Rope
from ropespec.spec.rotation import A, i, omega
from ropespec.spec.scalings.base import n

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Frequencies:
    omega: Floats
    amplitude: float


def frequencies(rope: Rope, length: int = 0) -> Frequencies:
    return Frequencies(per_pair(omega, rope, length), float(per_pair(A, rope, length)[0]))


def float32_error(rope: Rope, length: int = 0) -> Floats:
    """The relative error that the budget allows each pair's angle, if it is formed in float32."""
    return per_pair(kappa, rope, length) * FLOAT32.roundoff


def per_pair(symbol: Symbol, rope: Rope, length: int = 0) -> Floats:
    pairs, definitions = np.arange(rope.rotary_dim // 2), merge((*rope.clauses(), ACCURATE_LIBRARY))
    given = {**rope.values(), n: length, i: pairs, eps_angle: FLOAT32.roundoff}

    @cache
    def value(name: Symbol) -> Floats:
        if name in given:
            return np.asarray(given[name], np.float64)
        inputs, function = _compiled(definitions[name])
        return np.asarray(function(*map(value, inputs)), np.float64)

    with np.errstate(all="ignore"):  # both sides of each choice are computed
        return np.broadcast_to(value(symbol), pairs.shape)


@cache
def _compiled(expression: Expr) -> tuple[list[Symbol], Callable[..., Any]]:
    inputs = list(expression.free_symbols)
    return inputs, lambdify(inputs, expression, "numpy")
