"""Floating-point arithmetic, in every format.

A plain `mul` and `add` are each rounded, though the assembler may fuse them for a real card.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ropespec.conformance.backends.ptx.faults import UnknownForm
from ropespec.conformance.backends.ptx.instructions.operation import Table, on_each_half, operation
from ropespec.conformance.backends.ptx.instructions.rounding import (
    MODES,
    Exact,
    exact_product,
    exact_sum,
    flushed,
    limits,
    rounded,
    to_odd,
)
from ropespec.conformance.backends.ptx.syntax import Array, Instruction, unsigned
from ropespec.conformance.backends.ptx.threads import Step

_NATIVE: dict[str, Callable[..., Array]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "sqrt": np.sqrt,
    "rcp": np.reciprocal,
}


def _fused_doubles(a: Array, b: Array, c: Array) -> Exact:
    """Boldo and Melquiond's: the small terms are added with rounding to odd."""
    product, product_rest = exact_product(a, b)
    total, total_rest = exact_sum(product, c)
    small = to_odd(*exact_sum(total_rest, product_rest))
    nearest, rest = exact_sum(total, small)
    return np.where(np.isfinite(total) & (small != 0), nearest, total), rest


def _fused_singles(a: Array, b: Array, c: Array) -> Array:
    """Rounding twice is right, unless the first gives a tie, or the second has fewer digits."""
    product = a.astype(float) * b
    total = product + c
    result = total.astype(np.float32)
    doubtful = total.view(np.uint64).astype(np.uint32) << 3 == 2**31
    if np.count_nonzero(tiny := abs(result) <= 2.0**-126):
        doubtful |= tiny & (total != 0)
    if np.count_nonzero(doubtful):
        at = np.divmod(np.flatnonzero(doubtful), total.shape[1])
        # An axis of size 1 is read at 0.
        x, y = (each[at[0] % len(each), at[1] % each.shape[1]] for each in (product, c))
        result[at] = to_odd(*exact_sum(x, y.astype(float)))
    return result


def _exact(opcode: str, dtype: np.dtype[Any]) -> Callable[..., Exact]:
    if opcode in ("add", "sub"):
        return exact_sum if opcode == "add" else lambda a, b: exact_sum(a, -b)
    if dtype == np.float64:
        of_doubles: dict[str, Callable[..., Exact]] = {"mul": exact_product, "fma": _fused_doubles}
        return of_doubles[opcode]
    if opcode == "fma":
        return lambda a, b, c: exact_sum(a * b, c)
    # A float64 holds a product of narrower numbers. Their quotient or root is either exact, or
    # too far from any narrower number for a float64's rounding to reach it.
    return lambda *operands: (_NATIVE[opcode](*operands), None)


def _correctly_rounded(instruction: Instruction) -> Callable[..., Array]:
    dtype, mode = instruction.type.dtype, instruction.choice(*MODES) or "rn"
    opcode = "fma" if instruction.opcode == "mad" else instruction.opcode
    if opcode in _NATIVE and mode == "rn" and dtype.itemsize >= 4:
        return _NATIVE[opcode]
    if (opcode, mode, dtype.name) == ("fma", "rn", "float32"):
        return _fused_singles
    exact = _exact(opcode, dtype)
    return lambda *operands: rounded(exact(*(a.astype(np.float64) for a in operands)), dtype, mode)


def _in_steps_of(step: float, values: Array) -> Array:
    return np.trunc(values / step) * step


def _of_turns(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """The card multiplies by 1 / (2 pi) in float32, so a large angle loses its phase."""
    single = np.dtype(np.float32)

    def evaluate(x: Array) -> Array:
        turns = rounded((x * float(np.float32(0.5 / np.pi)), None), single, "rz").astype(float)
        return _in_steps_of(2.0**-23, function(2 * np.pi * (turns - np.rint(turns))))

    return evaluate


# Each errs in the way that the ISA describes, and within its bound: absolutely for a sine, a cosine
# and a logarithm near 1, and otherwise by truncating.
_APPROXIMATE: dict[str, Callable[..., Array]] = {
    "sin": _of_turns(np.sin),
    "cos": _of_turns(np.cos),
    "lg2": lambda x: np.where(abs(np.log2(x)) < 1, _in_steps_of(2.0**-23, np.log2(x)), np.log2(x)),
    "ex2": np.exp2,
    "tanh": np.tanh,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


def _approximate(instruction: Instruction) -> Callable[..., Array]:
    dtype = instruction.type.dtype
    if instruction.opcode == "div":  # by a reciprocal. Only `full` scales a huge divisor first.
        smallest = 0 if instruction.has("full") else limits(dtype)[0]

        def divide(a: Array, b: Array) -> Array:
            fraction, exponent = np.frexp(b)
            reciprocal = np.ldexp(np.reciprocal(fraction).astype(float), -exponent)
            return (a * reciprocal * (abs(reciprocal) >= smallest)).astype(dtype)

        return divide
    function = _APPROXIMATE[instruction.opcode]

    def evaluate(x: Array) -> Array:
        exact = function(x.astype(np.float64))
        nearest = rounded((exact, None), dtype, "rn")
        truncates = np.isfinite(nearest) & (dtype == np.float32)
        return np.where(truncates, rounded((exact, None), dtype, "rz"), nearest)

    return evaluate


def _extreme(instruction: Instruction) -> Callable[..., Array]:
    """A NaN is passed over, unless the instruction says otherwise. -0 is less than 0."""
    is_min, keeps_nan = instruction.opcode == "min", instruction.has("NaN")

    def choose(a: Array, b: Array) -> Array:
        first = (a < b if is_min else a > b) | ((a == b) & (np.signbit(a) == is_min))
        return np.where(first | np.isnan(a if keeps_nan else b), a, b)

    def by_size(a: Array, b: Array) -> Array:
        size = choose(abs(a), abs(b))
        return np.where(np.signbit(a) != np.signbit(b), -size, size)

    return by_size if instruction.has("xorsign") else choose


def _sign_bit(a: Array) -> tuple[Array, Array]:
    bits = a.view(unsigned(8 * a.itemsize))
    return bits, np.array(1 << 8 * a.itemsize - 1, bits.dtype)


_SIGNS: dict[str, Callable[..., Array]] = {
    "neg": lambda a: np.bitwise_xor(*_sign_bit(a)).view(a.dtype),
    "abs": np.abs,
    "copysign": lambda sign, size: np.copysign(size, sign),
}


def clamped(values: Array, instruction: Instruction) -> Array:
    """By the modifiers `sat` and `relu`."""
    zero, one = values.dtype.type(0), values.dtype.type(1)
    if instruction.has("sat"):
        return np.where(values > zero, np.minimum(values, one), zero)
    return np.where(values < zero, zero, values) if instruction.has("relu") else values


def _arithmetic(instruction: Instruction) -> Step:
    opcode, type = instruction.opcode, instruction.type
    if len(instruction.types) > 1 or (opcode in ("min", "max") and len(instruction.operands) > 2):
        raise UnknownForm
    if opcode in _SIGNS:
        function = _SIGNS[opcode]
    elif opcode in ("min", "max"):
        function = _extreme(instruction)
    elif instruction.has("approx", "full"):
        function = _approximate(instruction)
    else:
        function = _correctly_rounded(instruction)

    def modified(*operands: Array) -> Array:
        if instruction.has("ftz"):
            return clamped(flushed(function(*map(flushed, operands))), instruction)
        return clamped(function(*operands), instruction)

    whole = on_each_half(modified if instruction.has("ftz", "sat", "relu") else function, type)
    return operation(
        instruction, whole, modifiers="rn rz rm rp approx full ftz sat relu NaN xorsign abs"
    )


def _test(instruction: Instruction) -> Step:
    smallest = limits(instruction.type.dtype)[0]
    tests: dict[str, Callable[[Array], Array]] = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "number": lambda a: ~np.isnan(a),
        "notanumber": np.isnan,
        "normal": lambda a: np.isfinite(a) & ((abs(a) >= smallest) | (a == 0)),
        "subnormal": lambda a: (abs(a) < smallest) & (a != 0),
    }
    test = instruction.modifiers[0]
    return operation(instruction, tests[test], modifiers=test)


TABLE: Table = {
    **dict.fromkeys((*_NATIVE, *_APPROXIMATE, *_SIGNS, "fma", "mad", "min", "max"), _arithmetic),
    "testp": _test,
}
