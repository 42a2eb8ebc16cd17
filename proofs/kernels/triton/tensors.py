"""The torch operations that a Triton wrapper may use, each as a formula for one element."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.expected import Index
from ropespec.proofs.kernels.formulas import below, inside, negation
from ropespec.proofs.kernels.isolation import source_line
from ropespec.proofs.kernels.polynomial import ZERO, Poly, exact
from ropespec.proofs.kernels.schemas import FILLED
from ropespec.proofs.kernels.triton.integers import Given, Integers, also
from ropespec.proofs.kernels.triton.memory import Content, View, ranging, tagged
from ropespec.proofs.kernels.triton.reals import Real, either, real

Arguments = Mapping[str, Any]
Rule = Callable[[Arguments, torch.Tensor], Content]

# The arguments that each takes, and what it makes of one element of each.
_ELEMENT_WISE: dict[str, tuple[tuple[str, ...], Callable[..., Any]]] = {
    "clone": (("self",), lambda x: x),
    "_to_copy": (("self",), lambda x: x),
    "copy": (("src",), lambda x: x),
    "fill": (("value",), lambda x: x),
    "zero": ((), lambda: real(0)),
    "neg": (("self",), lambda x: -x),
    "add": (("self", "other", "alpha"), lambda x, y, alpha: x + y * alpha),
    "sub": (("self", "other", "alpha"), lambda x, y, alpha: x - y * alpha),
    "mul": (("self", "other"), lambda x, y: x * y),
    "cos": (("self",), lambda x: Real("cos", x)),
    "sin": (("self",), lambda x: Real("sin", x)),
}


@dataclass(frozen=True)
class Formulas:
    integers: Integers
    view: Callable[[torch.Tensor], View]
    size: Callable[[Any], Poly]
    # To be run once the sizes' range is known. Each raises if torch might.
    deferred: list[Callable[[], None]]

    def rule(self, name: str, func: Any) -> Rule:
        rules: dict[str, Rule] = {
            "cat": self._joined,
            "stack": self._joined,
            "repeat": self._repeated,
            "arange": self._counted,
            **dict.fromkeys(("index", "index_select", "embedding"), self._gathered),
        }
        if name in _ELEMENT_WISE:
            return lambda given, result: self._element_wise(name, given, result)
        if name in FILLED:
            return lambda given, result: self._operand(
                given.get("fill_value", FILLED[name]), result
            )
        if name in rules:
            return rules[name]
        if not any("Tensor" in str(returned.type) for returned in func._schema.returns):
            raise NotUnderstood(f"a tensor's value reaches Python through {func}")
        raise NotUnderstood(f"the operation {func} is not understood beside a Triton kernel")

    def _operand(self, value: Any, result: torch.Tensor) -> Content:
        """Broadcast to the result's shape."""
        if not torch.is_tensor(value):
            number = exact(value) if isinstance(value, float) else self.size(value)
            if not result.is_floating_point() and not isinstance(value, int | torch.SymInt):
                raise NotUnderstood(f"{value} as an integer")
            return lambda *_: real(number) if result.is_floating_point() else number
        view = self.view(value)

        def read(index: Index, given: Given) -> Any:
            own = zip(index[len(index) - len(view.shape) :], view.shape, strict=True)
            at = tuple(ZERO if size.constant == 1 else each for each, size in own)
            return view.read(self.integers, at, given)

        self._hold_to_broadcast(view, result)
        return read

    def _hold_to_broadcast(self, view: View, result: torch.Tensor) -> None:
        """A size that is 1 only for some B and S would be broadcast only there."""
        for own, size in zip(view.shape[::-1], result.shape[::-1], strict=False):
            if own.constant != 1 and own != self.size(size):
                raise NotUnderstood(f"a size {own} that is broadcast to {self.size(size)}")

    def _element_wise(self, name: str, given: Arguments, result: torch.Tensor) -> Content:
        names, formula = _ELEMENT_WISE[name]
        parts = [self._operand(given[key], result) for key in names]

        def source(index: Index, known: Given) -> Any:
            return formula(*(part(index, known) for part in parts))

        if not result.is_floating_point():
            self._hold_to_type(source, result)
        return source

    def _hold_to_type(self, source: Content, result: torch.Tensor) -> None:
        if result.dtype not in (torch.int32, torch.int64):
            raise NotUnderstood(f"a tensor of {result.dtype}")
        limits = torch.iinfo(result.dtype)
        self._require(source, result, limits.min, limits.max + 1, f"{result.dtype} may overflow")

    def _require(self, source: Content, of: torch.Tensor, least: Any, stop: Any, what: str) -> None:
        shape, line = tuple(map(self.size, of.shape)), source_line()

        def check() -> None:
            variables, given = ranging(shape, "index", tagged(""), ())
            value = source(tuple(variables.values()), given)
            if not self.integers.shows(given, inside(value, least, stop)):
                raise NotUnderstood(f"{what} ({line})")

        self.deferred.append(check)

    def _counted(self, given: Arguments, result: torch.Tensor) -> Content:
        start, step = self.size(given.get("start", 0)), self.size(given.get("step", 1))

        def source(index: Index, known: Given) -> Poly:
            return start + index[0] * step

        self._hold_to_type(source, result)
        return source

    def _repeated(self, given: Arguments, result: torch.Tensor) -> Content:
        view = self.view(given["self"])

        def source(index: Index, known: Given) -> Any:
            own = zip(index[len(index) - len(view.shape) :], view.shape, strict=True)
            at = tuple(self.integers.divide(each, size, known)[1] for each, size in own)
            return view.read(self.integers, at, known)

        return source

    def _joined(self, given: Arguments, result: torch.Tensor) -> Content:
        axis, views = given["dim"] % result.ndim, list(map(self.view, given["tensors"]))
        if len({len(view.shape) for view in views}) > 1 or not result.is_floating_point():
            raise NotUnderstood("a concatenation of integers, or of tensors that differ in rank")
        stacked = len(views[0].shape) < result.ndim

        def source(index: Index, known: Given, rest: list[View] = views) -> Real:
            view, at = rest[0], index[axis]
            length = 1 if stacked else view.shape[axis]
            own = index[:axis] + index[axis + 1 :] if stacked else index
            first: Real = view.read(self.integers, own, also(known, below(at, length)))
            if len(rest) == 1:
                return first
            later = (*index[:axis], at - length, *index[axis + 1 :])
            others = source(later, also(known, negation(below(at, length))), rest[1:])
            return either(below(at, length), first, others)

        return source

    def _gathered(self, given: Arguments, result: torch.Tensor) -> Content:
        """By one tensor of indices, along one axis."""
        indices = given.get("index", given.get("indices"))
        axis = given.get("dim", 0)
        if isinstance(indices, list | tuple):
            axis, indices = (
                len(indices) - 1,
                indices[-1] if not any(map(torch.is_tensor, indices[:-1])) else None,
            )
        if indices is None or indices.dtype not in (torch.int32, torch.int64) or not indices.ndim:
            raise NotUnderstood("an index that is not one tensor of integers")
        base, rows = self.view(given.get("self", given.get("weight"))), self.view(indices)
        axis %= len(base.shape)
        end = axis + len(rows.shape)

        def row(index: Index, known: Given) -> Any:
            return rows.read(self.integers, index, known)

        def source(index: Index, known: Given) -> Any:
            at = (*index[:axis], row(index[axis:end], known), *index[end:])
            return base.read(self.integers, at, known)

        self._require(row, indices, 0, base.shape[axis], "an index may be out of range")
        return source
