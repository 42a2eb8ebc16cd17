"""The standard model, held against 16-bit arithmetic as NumPy and ml_dtypes carry it out."""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from sympy import Function, Max, Rational, lambdify
from sympy.logic.boolalg import Boolean

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import substitute
from ropespec.proofs.theorem import Enumeration, Example, theorem
from ropespec.proofs.theorems.rounding.formats import exact, off, rounds
from ropespec.spec.budget.rounding import COMPUTE
from ropespec.spec.precision import BFLOAT16, FLOAT16, PROFILES, Format

Array = Any  # NumPy is imported only when a search runs
# Each entry is two lists of operands, every pair of which is tried.
Operands = Iterator[tuple[Array, Array]]

_ROWS_AT_ONCE = 32


def _significands(format: Format) -> Array:
    import numpy

    return numpy.arange(1, 2, 2 * format.roundoff)


def _factors(format: Format) -> Operands:
    significands = _significands(format)
    for exponent in (0, *range(format.min_exponent - format.digits - 2, format.min_exponent + 1)):
        yield (
            significands * 2.0 ** (exponent // 2),
            significands * 2.0 ** (exponent - exponent // 2),
        )


def _terms(format: Format) -> Operands:
    significands = _significands(format)
    subnormals = (significands - 1) * format.smallest_normal
    for sign in (1, -1):
        for gap in range(format.digits + 3):
            yield significands, sign * significands * 2.0**-gap
        yield subnormals, sign * subnormals


def _search(
    format: Format,
    operation: Callable[[Array, Array], Array],
    operands: Callable[[Format], Operands],
    formula: Boolean,
) -> Example | None:
    import ml_dtypes
    import numpy

    def binade(values: Array) -> Array:
        exponent_bits = numpy.uint64(0x7FF << 52)
        return (values.view(numpy.uint64) & exponent_bits).view(numpy.float64)

    dtype = ml_dtypes.bfloat16 if format == BFLOAT16 else numpy.float16
    # Before sympy 1.14, Max does not broadcast a constant against an array.
    elementwise = formula.replace(Max, Function("maximum"))
    meets = lambdify((exact, off), elementwise, [{"binade": binade}, "numpy"])
    for lefts, right in operands(format):
        for left in lefts.reshape(-1, _ROWS_AT_ONCE, 1):
            true = operation(left, right)  # at most 25 bits, so float64 holds it
            with numpy.errstate(under="ignore"):
                got = operation(left.astype(dtype), right.astype(dtype)).astype(numpy.float64)
            met = meets(true, got - true)
            if not met.all():
                row, column = numpy.argwhere(~met)[0]
                found = {"left": left[row, 0], "right": right[column], "got": got[row, column]}
                return {name: float(value).hex() for name, value in found.items()}
    return None


@theorem("sixteen-bit-operations")
def sixteen_bit_operations(spec: Spec) -> Iterator[Enumeration]:
    """In float16 and bfloat16, as NumPy and ml_dtypes compute them, products and sums meet the
    standard model with the budget's constants. Every pair of significands is tried at each
    exponent listed. That other exponents and signs round alike, short of overflow, is IEEE 754's
    rule and is not checked."""
    model = rounds(COMPUTE, exact, off)
    for format in (FLOAT16, BFLOAT16):
        values = PROFILES["storage"].values(format)
        eps, eta = (Rational(values[constant]) for constant in (COMPUTE.eps, COMPUTE.eta))
        goal = substitute(model, {COMPUTE.eps: eps, COMPUTE.eta: eta})
        yield Enumeration(
            f"{format.name}-products",
            "normal factors whose exponents add up to 0, or to any value from the least normal "
            "exponent down to where every product vanishes",
            goal,
            substitute(model, {COMPUTE.eps: eps, COMPUTE.eta: eta / 2}),
            partial(_search, format, operator.mul, _factors),
        )
        yield Enumeration(
            f"{format.name}-sums",
            "a term in [1, 2) and one of either sign, at each exponent down to where it is lost; "
            "and two subnormal terms",
            goal,
            substitute(model, {COMPUTE.eps: eps / 2, COMPUTE.eta: eta}),
            partial(_search, format, operator.add, _terms),
        )
