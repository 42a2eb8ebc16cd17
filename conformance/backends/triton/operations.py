"""Triton's element-wise operations and types, by the names that its IR builder gives them."""

import math
from collections.abc import Callable
from itertools import product
from typing import Any

import ml_dtypes
import numpy as np

from ropespec.conformance.backends.triton.values import Array

Operation = Callable[..., Array]

TYPES: dict[str, np.dtype[Any]] = {
    "int1": np.dtype(np.bool_),
    **{f"int{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "fp8e4nv": np.dtype(ml_dtypes.float8_e4m3fn),
    "fp8e5": np.dtype(ml_dtypes.float8_e5m2),
    "fp8e4b8": np.dtype(ml_dtypes.float8_e4m3fnuz),
    **dict.fromkeys(("fp16", "half"), np.dtype(np.float16)),
    **dict.fromkeys(("fp32", "float"), np.dtype(np.float32)),
    **dict.fromkeys(("fp64", "double"), np.dtype(np.float64)),
}


def unsigned(data: Array) -> Array:
    return data.view(f"uint{8 * data.itemsize}")


def _as_unsigned(operation: Operation) -> Operation:
    return lambda a, b: operation(unsigned(a), unsigned(b)).view(a.dtype)


def _rounded_once(operation: Operation) -> Operation:
    """Hardware approximations are not modelled: this is as good as the function can be."""
    return lambda first, *rest: operation(first.astype(np.float64), *rest).astype(first.dtype)


def _truncating_division(a: Array, b: Array) -> Array:
    quotient: Array = (a - np.fmod(a, b)) // b
    return quotient


def _high_half(a: Array, b: Array) -> Array:
    whole = unsigned(a).astype(object) * unsigned(b).astype(object)
    high: Array = (whole >> 8 * a.itemsize).astype(unsigned(a).dtype)
    return high.view(a.dtype)


_ORDERS = {"LT": np.less, "LE": np.less_equal, "GT": np.greater, "GE": np.greater_equal}

_MATH: dict[str, Operation] = {
    name: _rounded_once(function)
    for name, function in {
        **{n: getattr(np, n) for n in ("sin", "cos", "tan", "tanh", "exp", "exp2", "expm1")},
        **{n: getattr(np, n) for n in ("log", "log2", "log10", "log1p", "sqrt")},
        **{n: getattr(np, n) for n in ("floor", "ceil", "trunc", "rint", "fmod", "fabs")},
        "round": lambda x: np.trunc(x + np.copysign(np.nextafter(0.5, 0), x)),
        "exp10": lambda x: 10**x,
        "erf": np.vectorize(math.erf, otypes=[np.float64]),
        "rsqrt": lambda x: 1 / np.sqrt(x),
        "pow": np.power,
        "powi": np.power,
        "fdivide": np.divide,
        "fma": lambda x, y, z: x * y + z,
        "nearbyint": np.rint,
        "remainder": np.vectorize(math.remainder, otypes=[np.float64]),
        "ldexp": np.ldexp,
        "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
        "sinpi": lambda x: np.sin(np.pi * (x % 2)),
        "cospi": lambda x: np.cos(np.pi * (x % 2)),
        "atan": np.arctan,
        "atan2": np.arctan2,
    }.items()
}

_TO_NEAREST: dict[str, Operation] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
}
_TO_INTEGER = {"rn": np.rint, "rz": np.trunc, "rd": np.floor, "ru": np.ceil}

# The builder casts each result to the type that Triton declares for it.
LIBDEVICE: dict[str, Operation] = {
    **{
        spelling.format(name): function
        for name, function in _MATH.items()
        for spelling in ("__nv_{}", "__nv_{}f", "__nv_fast_{}f")
    },
    **{f"__nv_{t}{name}_rn": function for name, function in _TO_NEAREST.items() for t in "fd"},
    **dict.fromkeys(("__nv_fmaf_rn", "__nv_fma_rn"), _MATH["fma"]),
    **dict.fromkeys(("__nv_llrintf", "__nv_llrint"), np.rint),
    **{f"__nv_{source}2float_rn": np.positive for source in ("int", "ll", "double")},
    **dict.fromkeys(("__nv_int2double_rn", "__nv_ll2double_rn"), np.positive),
    **{
        f"__nv_{real}2{integer}_{mode}": rounding
        for mode, rounding in _TO_INTEGER.items()
        for real, integer in product(("float", "double"), ("int", "ll"))
    },
}

# Those that can leave an int32's range.
WRAPPING: dict[str, Operation] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "shl": np.left_shift,
}

# Those that pass on the effect of an earlier wrap.
SIGNED: dict[str, Operation] = {
    "sdiv": _truncating_division,
    "srem": np.fmod,
    "ashr": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "minsi": np.minimum,
    "maxsi": np.maximum,
    "iabs": np.abs,
    "icmpEQ": np.equal,
    "icmpNE": np.not_equal,
    **{f"icmpS{name}": order for name, order in _ORDERS.items()},
}

PLAIN: dict[str, Operation] = {
    **_MATH,
    "fadd": np.add,
    "fsub": np.subtract,
    "fmul": np.multiply,
    "fneg": np.negative,
    "frem": np.fmod,
    **dict.fromkeys(("fdiv", "precise_divf", "approx_divf"), np.divide),
    "precise_sqrt": np.sqrt,
    "minimumf": np.minimum,
    "maximumf": np.maximum,
    "minnumf": np.fmin,
    "maxnumf": np.fmax,
    "fcmpOEQ": np.equal,
    "fcmpUNE": np.not_equal,
    **{f"fcmpO{name}": order for name, order in _ORDERS.items()},
    "udiv": _as_unsigned(np.floor_divide),
    "urem": _as_unsigned(np.remainder),
    "lshr": _as_unsigned(np.right_shift),
    "minui": _as_unsigned(np.minimum),
    "maxui": _as_unsigned(np.maximum),
    "umulhi": _high_half,
    **{
        f"icmpU{name}": lambda a, b, order=order: order(unsigned(a), unsigned(b))
        for name, order in _ORDERS.items()
    },
}
