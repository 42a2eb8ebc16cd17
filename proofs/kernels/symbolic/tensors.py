"""torch's operations, each as a formula for one element. One that is not listed is refused."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial, reduce
from itertools import product
from math import prod
from operator import add
from typing import Any

import torch

from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.eager.operations import Complex
from ropespec.proofs.kernels.expected import Index
from ropespec.proofs.kernels.formulas import (
    Formula,
    at_least,
    below,
    equal,
    every,
    inside,
    negation,
)
from ropespec.proofs.kernels.isolation import source_line
from ropespec.proofs.kernels.polynomial import ZERO, Poly, exact, poly
from ropespec.proofs.kernels.schemas import FILLED, check_cast
from ropespec.proofs.kernels.symbolic.integers import Given, Integers, also, compare
from ropespec.proofs.kernels.symbolic.memory import Content, View, ranging, tagged
from ropespec.proofs.kernels.symbolic.reals import Real, either, real, reciprocal

Arguments = Mapping[str, Any]
Rule = Callable[[Arguments, torch.Tensor], Content]

_WHOLE = frozenset({torch.bool, torch.int32, torch.int64})
_MOST_TERMS = 8  # of a sum


def _wave(function: str, angle: Any) -> Real:
    if isinstance(angle, Complex):
        raise NotUnderstood(f"{function} of a complex number")
    return Real(function, angle)


def _quotient(top: Any, bottom: Any) -> Any:
    if isinstance(bottom, Complex):
        raise NotUnderstood("a division of complex numbers")
    return top * reciprocal(bottom)


# The arguments that each takes, and what it makes of one element of each.
_ELEMENT_WISE: dict[str, tuple[tuple[str, ...], Callable[..., Any]]] = {
    "clone": (("self",), lambda x: x),
    "_to_copy": (("self",), lambda x: x),
    "copy": (("src",), lambda x: x),
    "fill": (("value",), lambda x: x),
    "neg": (("self",), lambda x: -x),
    "add": (("self", "other", "alpha"), lambda x, y, alpha: x + y * alpha),
    "sub": (("self", "other", "alpha"), lambda x, y, alpha: x + -y * alpha),
    "rsub": (("self", "other", "alpha"), lambda x, y, alpha: y + -x * alpha),
    "mul": (("self", "other"), lambda x, y: x * y),
    "div": (("self", "other"), _quotient),
    "addcmul": (("self", "tensor1", "tensor2", "value"), lambda x, y, z, by: x + y * z * by),
    "cos": (("self",), partial(_wave, "cos")),
    "sin": (("self",), partial(_wave, "sin")),
    "complex": (("real", "imag"), lambda x, y: Complex(x.real, y.real)),
    "polar": (
        ("abs", "angle"),
        lambda size, angle: size * Complex(Real("cos", angle.real), Real("sin", angle.real)),
    ),
}
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
# On integers and truth values, which are 0 or 1. Each says whether it takes the greater.
_EXTREMES = {
    **dict.fromkeys(("maximum", "bitwise_or", "logical_or"), True),
    **dict.fromkeys(("minimum", "bitwise_and", "logical_and"), False),
}
_REDUCTIONS = {"max": True, "amax": True, "any": True, "min": False, "amin": False, "all": False}


@dataclass(frozen=True)
class Formulas:
    """An element is a polynomial if it is whole, and else a `Real`, or a `Complex` of two."""

    integers: Integers
    view: Callable[[torch.Tensor], View]
    size: Callable[[Any], Poly]
    # To be run once the sizes' range is known. Each raises if torch might.
    deferred: list[Callable[[], None]]

    def rule(self, name: str, func: Any, given: Arguments) -> Rule:
        rules: dict[str, Rule] = {
            **{each: partial(self._element_wise, each) for each in _ELEMENT_WISE},
            **{each: partial(self._filled, value) for each, value in {**FILLED, "zero": 0}.items()},
            **{each: partial(self._compared, sign) for each, sign in _RELATIONS.items()},
            **{each: partial(self._extreme, each) for each in _EXTREMES},
            **{each: partial(self._reduced, each) for each in _REDUCTIONS},
            **dict.fromkeys(("bitwise_not", "logical_not"), self._negated),
            **dict.fromkeys(("clamp", "clamp_min", "clamp_max"), self._clamped),
            "floor_divide": partial(self._divided, 0),
            "remainder": partial(self._divided, 1),
            "scalar_tensor": lambda given, result: self._operand(given["s"], result),
            "arange": self._counted,
            "where": self._chosen,
            **dict.fromkeys(("cat", "stack"), self._joined),
            "repeat": self._repeated,
            "flip": self._flipped,
            "roll": self._rolled,
            **dict.fromkeys(("slice_backward", "select_backward"), self._among_zeros),
            **dict.fromkeys(("index", "index_select", "embedding"), self._looked_up),
            "gather": self._gathered,
            "sum": self._summed,
            **dict.fromkeys(("mm", "bmm"), self._multiplied),
        }
        if given.get("rounding_mode") == "floor":
            name = "floor_divide"
        if name in rules and given.get("rounding_mode") != "trunc":
            return rules[name]
        if not any("Tensor" in str(returned.type) for returned in func._schema.returns):
            raise NotUnderstood(f"a tensor's value reaches Python through {func}")
        raise NotUnderstood(f"the operation {func} is not understood at symbolic sizes")

    def hold_to_memory(self, view: View) -> None:
        """For a view whose strides the kernel chose."""

        def owned(index: Index, known: Given) -> Formula:
            return view.buffer.owns(view.buffer.digits(self.integers, view.address(index), known))

        self._require(view.shape, owned, "as_strided may reach outside its tensor")

    def _elements(self, tensor: torch.Tensor, dtype: torch.dtype) -> Content:
        """By the tensor's own index, and converted."""
        if _is_inexact(tensor.dtype):
            check_cast(tensor.dtype, dtype, "an operation")
        view = self.view(tensor)
        return lambda index, known: _as(dtype, view.read(self.integers, index, known))

    def _operand(self, value: Any, result: torch.Tensor) -> Content:
        """Broadcast to the result's shape."""
        dtype = result.dtype
        if not torch.is_tensor(value):
            if isinstance(value, float | complex) and not _is_inexact(dtype):
                raise NotUnderstood(f"{value} as an integer")
            if isinstance(value, complex):
                number: Any = Complex(real(exact(value.real)), real(exact(value.imag)))
            else:
                number = real(exact(value)) if isinstance(value, float) else self.size(value)
            return lambda *_: _as(dtype, number)
        return self._broadcast(value, dtype, self._shape(result))

    def _broadcast(self, tensor: torch.Tensor, dtype: torch.dtype, shape: Index) -> Content:
        elements, own = self._elements(tensor, dtype), self._shape(tensor)
        # A size that is 1 only for some B and S would be broadcast only there.
        sizes = zip(own[::-1], shape[::-1], strict=False)
        alike = every(equal(size, wanted) for size, wanted in sizes if size.constant != 1)
        self._require((), lambda *_: alike, f"a shape {own} that is broadcast to {shape}")

        def read(index: Index, known: Given) -> Any:
            axes = zip(index[len(index) - len(own) :], own, strict=True)
            return elements(tuple(ZERO if size.constant == 1 else at for at, size in axes), known)

        return read

    def _integers(self, result: torch.Tensor, *values: Any) -> list[Content]:
        """The operands of what only integers may do. torch may narrow one to another's type."""
        dtypes = [value.dtype for value in values if torch.is_tensor(value)]
        if others := {*dtypes, result.dtype} - _WHOLE:
            raise NotUnderstood(f"a comparison or a rounding of {min(map(str, others))}")
        parts = [self._operand(value, result) for value in values]
        for part in parts:
            self._hold_to_type(part, result, torch.int32 if torch.int32 in dtypes else torch.int64)
        return parts

    def _shape(self, tensor: torch.Tensor) -> Index:
        return tuple(map(self.size, tensor.shape))

    def _held(self, source: Content, result: torch.Tensor) -> Content:
        if not _is_inexact(result.dtype):
            self._hold_to_type(source, result, result.dtype)
        return source

    def _hold_to_type(self, source: Content, of: torch.Tensor, dtype: torch.dtype) -> None:
        if dtype not in _WHOLE:
            raise NotUnderstood(f"a tensor of {dtype}")
        ends = (0, 2) if dtype == torch.bool else (torch.iinfo(dtype).min, -torch.iinfo(dtype).min)
        self._hold_within(source, of, *ends, what=f"{dtype} may overflow")

    def _hold_within(self, source: Content, of: torch.Tensor, *ends: Any, what: str) -> None:
        self._require(self._shape(of), lambda *at: inside(source(*at), *ends), what)

    def _require(self, shape: Index, claim: Callable[[Index, Given], Formula], what: str) -> None:
        line = source_line()

        def check() -> None:
            variables, known = ranging(shape, "index", tagged(""), ())
            if not self.integers.shows(known, claim(tuple(variables.values()), known)):
                raise NotUnderstood(f"{what} ({line})")

        self.deferred.append(check)

    def _either(self, when: Formula, known: Given, then: Any, otherwise: Any) -> Any:
        """Each arm is a function of what is known there."""
        for claim, arm in ((when, then), (negation(when), otherwise)):
            if self.integers.shows(known, claim):
                return arm(known)
        one, other = then(also(known, when)), otherwise(also(known, negation(when)))
        if isinstance(one, Complex):
            return Complex(either(when, one.real, other.real), either(when, one.imag, other.imag))
        return (self.integers.choose if isinstance(one, Poly) else either)(when, one, other)

    def _element_wise(self, name: str, given: Arguments, result: torch.Tensor) -> Content:
        names, formula = _ELEMENT_WISE[name]
        parts = [self._operand(given[key], result) for key in names]
        return self._held(lambda *at: formula(*(part(*at) for part in parts)), result)

    def _filled(self, value: Any, given: Arguments, result: torch.Tensor) -> Content:
        return self._held(self._operand(given.get("fill_value", value), result), result)

    def _compared(self, relation: str, given: Arguments, result: torch.Tensor) -> Content:
        left, right = self._integers(result, given["self"], given["other"])
        return lambda *at: self.integers.choose(
            compare(relation, left(*at), right(*at)), poly(1), ZERO
        )

    def _extreme(self, name: str, given: Arguments, result: torch.Tensor) -> Content:
        if not name.endswith("imum"):
            _hold_to_truths(name, given["self"], given["other"])
        left, right = self._integers(result, given["self"], given["other"])
        return lambda index, known: self.integers.extreme(
            _EXTREMES[name], left(index, known), right(index, known), known
        )

    def _negated(self, given: Arguments, result: torch.Tensor) -> Content:
        _hold_to_truths("a negation", given["self"])
        (truth,) = self._integers(result, given["self"])
        return lambda *at: 1 - truth(*at)

    def _clamped(self, given: Arguments, result: torch.Tensor) -> Content:
        ends = [end for end in ("min", "max") if given.get(end) is not None]
        first, *bounds = self._integers(result, given["self"], *(given[end] for end in ends))

        def source(index: Index, known: Given) -> Any:
            value = first(index, known)
            for end, bound in zip(ends, bounds, strict=True):
                value = self.integers.extreme(end == "min", value, bound(index, known), known)
            return value

        return source

    def _divided(self, part: int, given: Arguments, result: torch.Tensor) -> Content:
        """The floor of the quotient, or the remainder."""
        top, bottom = self._integers(result, given["self"], given["other"])
        self._hold_within(bottom, result, 1, 2**63, what="a divisor may not be positive")
        return lambda index, known: self.integers.divide(
            top(index, known), bottom(index, known), known
        )[part]

    def _reduced(self, name: str, given: Arguments, result: torch.Tensor) -> Content:
        tensor = given["self"]
        if not torch.is_tensor(result) or result.ndim or _is_inexact(tensor.dtype):
            raise NotUnderstood(f"{name} of real numbers, or along an axis")
        if name in ("any", "all"):
            _hold_to_truths(name, tensor)
        shape, elements = self._shape(tensor), self._elements(tensor, tensor.dtype)
        filled = every(at_least(size, 1) for size in shape)
        self._require((), lambda *_: filled, f"{name} of what may be empty")
        value = cache(lambda: self.integers.extreme_of(_REDUCTIONS[name], shape, elements))
        return lambda *_: value()

    def _counted(self, given: Arguments, result: torch.Tensor) -> Content:
        start, step = self.size(given.get("start", 0)), self.size(given.get("step", 1))
        return self._held(lambda index, _: _as(result.dtype, start + index[0] * step), result)

    def _chosen(self, given: Arguments, result: torch.Tensor) -> Content:
        truth = self._broadcast(given["condition"], torch.bool, self._shape(result))
        arms = [self._operand(given[key], result) for key in ("self", "other")]

        def source(index: Index, known: Given) -> Any:
            when = at_least(truth(index, known), 1)
            return self._either(when, known, *(partial(arm, index) for arm in arms))

        return self._held(source, result)

    def _moved(
        self, given: Arguments, result: torch.Tensor, origin: Callable[[Index, Given], Index]
    ) -> Content:
        elements = self._elements(given.get("self", given.get("weight")), result.dtype)
        return lambda index, known: elements(origin(index, known), known)

    def _repeated(self, given: Arguments, result: torch.Tensor) -> Content:
        shape = self._shape(given["self"])

        def origin(index: Index, known: Given) -> Index:
            own = zip(index[len(index) - len(shape) :], shape, strict=True)
            return tuple(self.integers.divide(at, size, known)[1] for at, size in own)

        return self._moved(given, result, origin)

    def _flipped(self, given: Arguments, result: torch.Tensor) -> Content:
        shape, axes = self._shape(result), [axis % result.ndim for axis in given["dims"]]

        def origin(index: Index, _: Given) -> Index:
            return tuple(shape[n] - 1 - at if n in axes else at for n, at in enumerate(index))

        return self._moved(given, result, origin)

    def _rolled(self, given: Arguments, result: torch.Tensor) -> Content:
        if not given["dims"]:
            raise NotUnderstood("a roll with no axis")
        shape, shifts = self._shape(result), list(map(self.size, given["shifts"]))

        def origin(index: Index, known: Given) -> Index:
            at = list(index)
            for shift, axis in zip(shifts, given["dims"], strict=True):
                at[axis] = self.integers.divide(at[axis] - shift, shape[axis], known)[1]
            return tuple(at)

        return self._moved(given, result, origin)

    def _joined(self, given: Arguments, result: torch.Tensor) -> Content:
        axis, tensors = given["dim"] % result.ndim, given["tensors"]
        if len({tensor.ndim for tensor in tensors}) > 1:
            raise NotUnderstood("a concatenation of tensors that differ in rank")
        stacked = tensors[0].ndim < result.ndim
        lengths = [poly(1) if stacked else self.size(tensor.shape[axis]) for tensor in tensors]
        parts = [self._elements(tensor, result.dtype) for tensor in tensors]

        def source(index: Index, known: Given, number: int = 0) -> Any:
            at = index[axis] - sum(lengths[:number], ZERO)
            own = partial(parts[number], (*index[:axis], *[at] * (not stacked), *index[axis + 1 :]))
            if number == len(parts) - 1:
                return own(known)
            later = partial(source, index, number=number + 1)
            return self._either(below(at, lengths[number]), known, own, later)

        return source

    def _among_zeros(self, given: Arguments, result: torch.Tensor) -> Content:
        """The gradient of a slice, or of one index."""
        part, axis = given["grad_output"], given["dim"] % result.ndim
        elements, sliced = self._elements(part, result.dtype), part.ndim == result.ndim
        start, step = self.size(given["start" if sliced else "index"]), given.get("step", 1)
        length = self.size(part.shape[axis]) if sliced else poly(1)

        def source(index: Index, known: Given) -> Any:
            from_end = self.integers.extreme(True, start + self.size(result.shape[axis]), ZERO, ())
            first = self.integers.choose(below(start, 0), from_end, start)
            at, between = self.integers.divide(index[axis] - first, self.size(step), known)
            own = partial(elements, (*index[:axis], *[at] * sliced, *index[axis + 1 :]))
            when = every([inside(at, 0, length), equal(between, 0)])
            return self._either(when, known, own, lambda _: _as(result.dtype, ZERO))

        return source

    def _indices(self, tensor: Any, shape: Index, stop: Poly) -> Content:
        if tensor is None or tensor.dtype not in (torch.int32, torch.int64):
            raise NotUnderstood("an index that is not made of adjacent tensors of integers")
        elements = self._elements(tensor, tensor.dtype)
        self._hold_within(elements, tensor, 0, stop, what="an index may be out of range")
        return self._broadcast(tensor, tensor.dtype, shape)

    def _looked_up(self, given: Arguments, result: torch.Tensor) -> Content:
        base = self._shape(given.get("self", given.get("weight")))
        tensors, axis = given.get("index", given.get("indices")), given.get("dim", 0) % len(base)
        if isinstance(tensors, list | tuple):
            axis = [tensor is None for tensor in tensors].index(False)
            tensors = tensors[axis:]
        else:
            tensors = [tensors]
        end = axis + result.ndim - len(base) + len(tensors)
        shape = self._shape(result)[axis:end]
        rows = [self._indices(each, shape, base[axis + n]) for n, each in enumerate(tensors)]

        def origin(index: Index, known: Given) -> Index:
            return (*index[:axis], *(row(index[axis:end], known) for row in rows), *index[end:])

        return self._moved(given, result, origin)

    def _gathered(self, given: Arguments, result: torch.Tensor) -> Content:
        axis = given["dim"] % result.ndim
        row = self._indices(given["index"], self._shape(result), self._shape(given["self"])[axis])
        return self._moved(
            given, result, lambda at, known: (*at[:axis], row(at, known), *at[axis + 1 :])
        )

    def _summed(self, given: Arguments, result: torch.Tensor) -> Content:
        tensor = given["self"]
        axes = sorted(axis % tensor.ndim for axis in given.get("dim") or range(tensor.ndim))
        elements, terms = self._elements(tensor, result.dtype), self._terms(tensor, axes)

        def source(index: Index, known: Given) -> Any:
            def term(steps: Index) -> Any:
                at = list(index)
                for axis, step in zip(axes, steps, strict=True):
                    at[axis : axis + given.get("keepdim", False)] = [step]
                return elements(tuple(at), known)

            return reduce(add, map(term, terms))

        if given.get("dtype") and not _is_inexact(result.dtype):
            raise NotUnderstood("a sum of integers with a dtype")
        return self._held(source, result)

    def _multiplied(self, given: Arguments, result: torch.Tensor) -> Content:
        left, right = (self._elements(given[key], result.dtype) for key in ("self", "mat2"))
        terms = self._terms(given["self"], [-1])

        def source(index: Index, known: Given) -> Any:
            *batch, row, column = index
            products = (
                left((*batch, row, at), known) * right((*batch, at, column), known)
                for (at,) in terms
            )
            return reduce(add, products)

        return self._held(source, result)

    def _terms(self, tensor: torch.Tensor, axes: list[int]) -> list[Index]:
        lengths = [int(self.size(tensor.shape[axis]).constant or 0) for axis in axes]
        if not 0 < prod(lengths) <= _MOST_TERMS:
            raise NotUnderstood(f"a sum that may have over {_MOST_TERMS} terms")
        return [tuple(map(poly, steps)) for steps in product(*map(range, lengths))]


def is_element_wise(name: str) -> bool:
    return name in _ELEMENT_WISE or name == "zero"


def _is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def _as(dtype: torch.dtype, value: Any) -> Any:
    if isinstance(value, Complex) or not _is_inexact(dtype):
        return value
    check_cast(dtype, dtype, "an operation")
    return Complex(real(value), real(0)) if dtype.is_complex else real(value)


def _hold_to_truths(name: str, *values: Any) -> None:
    if not all(torch.is_tensor(value) and value.dtype == torch.bool for value in values):
        raise NotUnderstood(f"{name} of what are not truth values")
