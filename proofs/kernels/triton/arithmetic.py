"""The meaning of the IR's operations on one lane's numbers.

Integers are exact. Each operation that could wrap leaves a check that it does not, under the
conditions in which its result is used: a wrap in a lane that is masked off does no harm.
"""

import re
from typing import Any

from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.formulas import (
    FALSE,
    TRUE,
    Formula,
    at_least,
    every,
    inside,
    negation,
    some,
)
from ropespec.proofs.kernels.polynomial import UNDEFINED, ZERO, Poly, exact, poly
from ropespec.proofs.kernels.symbolic.integers import Given, Integers, compare
from ropespec.proofs.kernels.symbolic.memory import Check
from ropespec.proofs.kernels.symbolic.reals import FUNCTIONS, Real, either, real, reciprocal
from ropespec.proofs.kernels.triton.ir import Op

_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_WORDS = {"addi": "sum", "subi": "difference", "muli": "product", "shli": "shift", "trunci": "cast"}


class Arithmetic:
    def __init__(self, integers: Integers, generalised: bool) -> None:
        self._integers, self._generalised = integers, generalised
        self.checks: list[Check] = []

    def apply(self, name: str, op: Op, parts: list[Any], given: Given) -> Any:
        if "f" in op.element:
            return self._real(name, op, parts)
        if isinstance(parts[0], Formula) or op.element == "i1":
            return self._logic(name, op, parts, given)
        return self._integer(name, op, parts, given)

    def _real(self, name: str, op: Op, parts: list[Any]) -> Any:
        first = parts[0]
        if name == "extern_elementwise":
            symbol = re.search(r'symbol = "__nv_(?:fast_)?(\w+?)f?"', op.text)
            if not symbol or not all(isinstance(part, Real) for part in parts):
                raise _refusal(op)
            name = symbol[1]
        if (name := name.removeprefix("precise_")) in FUNCTIONS:
            return Real("function", name, *parts)
        if name in ("extf", "truncf"):
            return first
        if name in ("cos", "sin"):
            return Real(name, first)
        if name == "sitofp" and isinstance(first, Poly):
            return real(first)
        if name == "uitofp" and isinstance(first, Formula):
            return either(first, real(1), real(0))
        if name in ("divf", "fdivide"):
            return first * reciprocal(parts[1])
        if name == "negf":
            return -first
        if name in ("addf", "subf"):
            return first + (parts[1] if name == "addf" else -parts[1])
        if name in ("mulf", "fma"):
            return first * parts[1] + parts[2] if name == "fma" else first * parts[1]
        raise _refusal(op)

    def _logic(self, name: str, op: Op, parts: list[Any], given: Given) -> Any:
        if name == "cmpi" and isinstance(parts[0], Poly):
            predicate = op.text.split()[0].rstrip(",")
            if predicate[0] == "u":
                self._unsigned(op, parts, given)
            return self._integers.settled(compare(_RELATIONS[predicate[-2:]], *parts))
        if not isinstance(parts[0], Formula):
            raise _refusal(op)
        if name == "extui":
            return self._integers.choose(parts[0], poly(1), ZERO)
        if name in ("andi", "ori"):
            return every(parts) if name == "andi" else some(parts)
        if name == "xori":
            return every([some(parts), negation(every(parts))])
        raise _refusal(op)

    def _integer(self, name: str, op: Op, parts: list[Poly], given: Given) -> Poly:
        left, right, integers = parts[0], parts[-1], self._integers
        if name.endswith("ui"):
            self._unsigned(op, parts, given)
        if name in ("extsi", "extui"):
            return left
        if name in ("minsi", "maxsi"):
            return integers.extreme(name == "maxsi", left, right, given)
        if name in ("divsi", "remsi", "divui", "remui"):
            return self._truncated(op, left, right, given)[name.startswith("rem")]
        if name in ("addi", "subi", "muli", "trunci"):
            results = {"addi": left + right, "subi": left - right, "muli": left * right}
            return self.fit(op, results.get(name, left), given, _WORDS[name])
        if right.constant is None or right.constant < 0:
            raise _refusal(op)
        constant = int(right.constant)
        if name in ("shli", "shrsi", "shrui") and constant < _bits(op):
            if name == "shli":
                return self.fit(op, left * 2**constant, given, "shift")
            return integers.divide(left, poly(2**constant), given)[0]
        if name in ("andi", "ori", "xori") and constant:
            # The constant's bits must be one run, and those of the other operand are cut out.
            low = constant & -constant
            if (constant + low).bit_count() == 1:
                above = integers.divide(left, poly(low), given)[0]
                common = integers.divide(above, poly(constant // low + 1), given)[1] * low
                return {"andi": common, "ori": left + right - common}.get(
                    name, left + right - 2 * common
                )
        raise _refusal(op)

    def _truncated(self, op: Op, top: Poly, bottom: Poly, given: Given) -> tuple[Poly, Poly]:
        """Division rounds towards zero, and by zero is undefined even in a masked lane."""
        integers = self._integers
        if not integers.shows((), at_least(bottom, 1)):
            raise NotUnderstood(f"a divisor that may not be positive ({op.line})")
        down = integers.divide(top, bottom, given)
        if integers.shows(given, at_least(top, 0)):
            return down
        if self._generalised:  # between two constexprs it rounds down
            raise NotUnderstood(f"a division of what may be negative ({op.line})")
        quotient = integers.choose(
            at_least(top, 0), down[0], -integers.divide(-top, bottom, given)[0]
        )
        return quotient, top - quotient * bottom

    def fit(self, op: Op, result: Poly, given: Given, what: str) -> Poly:
        bits = _bits(op)
        if bits < 32 and self._generalised:  # a constexpr would take the narrow type
            raise _refusal(op)
        fits = inside(result, -(2 ** (bits - 1)), 2 ** (bits - 1))
        self.checks.append(Check(given, fits, f"an int{bits} {what}, {result}, wraps", op.line))
        return result

    def _unsigned(self, op: Op, parts: list[Poly], given: Given) -> None:
        """Integers are read as signed, which an unsigned operation agrees with from 0 up."""
        fits = every(at_least(part, 0) for part in parts)
        self.checks.append(Check(given, fits, "a negative integer is read as unsigned", op.line))


def as_integer(op: Op, value: object) -> Poly:
    if not isinstance(value, Poly):
        raise _refusal(op)
    return value


def constant_of(op: Op) -> Any:
    text = op.text.partition(" : ")[0].strip().removeprefix("dense<").removesuffix(">")
    if text in ("true", "false"):
        return TRUE if text == "true" else FALSE
    if "f" not in op.element and re.fullmatch(r"-?\d+", text):
        return poly(int(text))
    if re.fullmatch(r"-?\d+\.\d*([eE][-+]?\d+)?", text):
        return real(exact(float(text)))
    if re.fullmatch(r"0x[\dA-F]{4,16}", text):  # an infinity or a NaN
        return real(UNDEFINED)
    raise _refusal(op)


def _bits(op: Op) -> int:
    return int(op.element.removeprefix("i"))


def _refusal(op: Op) -> NotUnderstood:
    return NotUnderstood(f"this use of {op.name} is not understood ({op.line})")
