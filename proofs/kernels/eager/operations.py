"""What torch's operations do to arrays of exact values. One that is not listed is refused."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.functions import clamp, power, reciprocal
from ropespec.proofs.kernels.polynomial import ZERO, exact, wave

Values = NDArray[np.object_]


@dataclass(frozen=True)
class Complex:
    real: Any
    imag: Any

    @staticmethod
    def of(value: Any) -> "Complex":
        return value if isinstance(value, Complex) else Complex(value, ZERO)

    def __add__(self, other: Any) -> "Complex":
        other = Complex.of(other)
        return Complex(self.real + other.real, self.imag + other.imag)

    def __mul__(self, other: Any) -> "Complex":
        other = Complex.of(other)
        return Complex(
            self.real * other.real - self.imag * other.imag,
            self.real * other.imag + self.imag * other.real,
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Complex":
        return Complex(-self.real, -self.imag)


def number(value: complex) -> Any:
    if isinstance(value, complex):
        return Complex(exact(value.real), exact(value.imag))
    return exact(value)


def each(function: Callable[..., Any], *arrays: Any) -> Values:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), dtype=object)


def _wave(function: str, angles: Values) -> Values:
    if any(isinstance(angle, Complex) for angle in angles.flat):
        raise NotUnderstood(f"{function} of a complex number")
    return each(lambda angle: wave(function, angle), angles)


def _divide(given: Mapping[str, Any]) -> Any:
    if given.get("rounding_mode"):
        raise NotUnderstood("a division that rounds")
    return given["self"] * each(reciprocal, given["other"])


def _sum(given: Mapping[str, Any]) -> Any:
    axes = tuple(given.get("dim") or ()) or None
    return given["self"].sum(axes, keepdims=given.get("keepdim", False), initial=ZERO)


def _mean(given: Mapping[str, Any]) -> Any:
    sums = _sum(given)
    if not given["self"].size:
        return sums * exact(math.nan)
    return sums * Fraction(np.size(sums), given["self"].size)


def _power(given: Mapping[str, Any]) -> Values:
    if not isinstance(given["exponent"], int | float):
        raise NotUnderstood("a tensor as an exponent")
    return each(power, given["self"], given["exponent"])


def _clamp(given: Mapping[str, Any]) -> Values:
    ends = {"low": given.get("min"), "high": given.get("max")}
    if not all(isinstance(end, int | float | None) for end in ends.values()):
        raise NotUnderstood("a clamp to the values of a tensor")
    stated = {name: end for name, end in ends.items() if end is not None}
    return each(lambda value: clamp(value, **stated), given["self"])


def _conjugate(given: Mapping[str, Any]) -> Values:
    return each(lambda z: Complex(z.real, -z.imag) if isinstance(z, Complex) else z, given["self"])


# Arguments that are numbers in the formula, whether they come as tensors or as scalars.
OPERANDS = ("self", "other", "src", "alpha", "value", "fill_value", "tensor1", "tensor2")

# Each takes the operation's arguments by their names in its schema.
OF_FLOATS: dict[str, Callable[[Mapping[str, Any]], Any]] = {
    "mean": _mean,
    "pow": _power,
    "sqrt": lambda a: each(power, a["self"], 0.5),
    "rsqrt": lambda a: each(power, a["self"], -0.5),
    "reciprocal": lambda a: each(reciprocal, a["self"]),
    **dict.fromkeys(("clamp", "clamp_min", "clamp_max"), _clamp),
}
ARITHMETIC: dict[str, Callable[[Mapping[str, Any]], Any]] = {
    "add": lambda a: a["self"] + a["other"] * a["alpha"],
    "sub": lambda a: a["self"] + -a["other"] * a["alpha"],
    "rsub": lambda a: a["other"] + -a["self"] * a["alpha"],
    "mul": lambda a: a["self"] * a["other"],
    "div": _divide,
    "neg": lambda a: -a["self"],
    "addcmul": lambda a: a["self"] + a["tensor1"] * a["tensor2"] * a["value"],
    "sum": _sum,
    "mm": lambda a: a["self"] @ a["mat2"],
    "bmm": lambda a: a["self"] @ a["mat2"],
    "cos": lambda a: _wave("cos", a["self"]),
    "sin": lambda a: _wave("sin", a["self"]),
    "complex": lambda a: each(Complex, a["real"], a["imag"]),
    "polar": lambda a: each(Complex, _wave("cos", a["angle"]), _wave("sin", a["angle"])) * a["abs"],
    "_conj": _conjugate,
    "conj_physical": _conjugate,
    "_conj_physical": _conjugate,
    "clone": lambda a: a["self"],
    "_to_copy": lambda a: a["self"],
    "copy": lambda a: a["src"],
    "fill": lambda a: a["value"],
    "zero": lambda a: ZERO,
}

# These only move elements, and fill with zeros. Each is given with the arguments that it moves.
# torch itself shows where they go, when it is handed each element's number.
MOVEMENTS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("cat", "stack"), ("tensors",)),
    **dict.fromkeys(("flip", "roll", "repeat", "index", "index_select", "gather"), ("self",)),
    **dict.fromkeys(("slice_scatter", "select_scatter"), ("self", "src")),
    **dict.fromkeys(("slice_backward", "select_backward"), ("grad_output",)),
    "embedding": ("weight",),
    "where": ("self", "other"),
    "constant_pad_nd": ("self",),
}
