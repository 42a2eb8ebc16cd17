"""Follows the cos/sin table through torch's operations, to find where a rotation ends.

Some models go on to multiply a rotated query by a learned gain, or by a temperature that depends
on its position. That is no part of RoPE, and would hide it, so such a product is left out.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary


class RotationStage(IntEnum):
    TABLE = 0
    TERM = 1  # a product of data with a cosine or a sine
    ROTATED = 2
    CHANGED = 3  # by an operation that is not followed


@dataclass(frozen=True)
class Mark:
    stage: RotationStage
    # The constant that was left out after the rotation, and how many channels it multiplied.
    factor: float = 1.0
    width: int = 0
    changed_by: str = ""


_PRODUCTS = frozenset({"mul", "rmul", "imul", "multiply"})
_QUOTIENTS = frozenset({"div", "truediv", "itruediv"})
_SUMS = frozenset({"add", "radd", "iadd", "sub", "rsub", "isub", "addcmul"})
# These take no more than a dtype or a shape from any tensor but their first.
_OF_THE_FIRST = frozenset({"to", "type_as", "expand_as", "view_as", "reshape_as"})
_MOVES = _OF_THE_FIRST | {
    *("get", "getitem", "setitem", "copy", "clone", "contiguous", "detach", "neg", "where"),
    *("float", "double", "half", "bfloat16", "type", "cpu", "cuda"),
    *("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "transpose", "permute"),
    *("cat", "concat", "stack", "split", "chunk", "unbind", "narrow", "flip", "roll", "pad"),
    *("expand", "repeat", "repeat_interleave", "index_select", "index_copy", "gather"),
    *("view_as_real", "view_as_complex", "complex", "real", "imag", "conj"),
}

# Given an operation's name, the function and its arguments: a result in its place, or None.
Intercept = Callable[[str, Callable[..., Any], Sequence[Any], dict[str, Any]], torch.Tensor | None]


def tensors_in(values: Any) -> Iterator[torch.Tensor]:
    if isinstance(values, torch.Tensor):
        yield values
    elif isinstance(values, tuple | list):
        for value in values:
            yield from tensors_in(value)


class Dataflow(TorchFunctionMode):
    """A kernel that is not made of torch's operations leaves its result unmarked."""

    def __init__(self, intercept: Intercept, baseline: bool) -> None:
        super().__init__()
        self.marks: Any = WeakIdKeyDictionary()
        self._intercept, self._baseline = intercept, baseline

    def mark_of(self, value: object) -> Mark | None:
        mark: Mark | None = self.marks.get(value) if isinstance(value, torch.Tensor) else None
        return mark

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name, kwargs = getattr(func, "__name__", "").strip("_"), kwargs or {}
        if (result := self._intercept(name, func, args, kwargs)) is not None:
            return result
        operands = list(tensors_in(args[:1] if name in _OF_THE_FIRST else [args, *kwargs.values()]))
        marks = list(filter(None, map(self.mark_of, operands)))
        if not marks or name.startswith("new_") or name.endswith("_like"):
            return func(*args, **kwargs)
        if name in _PRODUCTS | _QUOTIENTS and len(args) == 2:
            in_place = func.__name__ in (f"{name}_", "__imul__", "__itruediv__")
            kept = self._without_gain(name, in_place, *args)
            if kept is not None:
                return kept
        result = func(*args, **kwargs)
        mark = _mark_after(name, operands, marks)
        for tensor in tensors_in(args[0] if name == "setitem" else result):
            self.marks[tensor] = mark
        return result

    def _without_gain(
        self, name: str, in_place: bool, first: Any, second: Any
    ) -> torch.Tensor | None:
        """The operand as it is, if this product only scales it."""
        commutes = name in _PRODUCTS and not in_place
        for value, gain in [(first, second), *[(second, first)] * commutes]:
            if not (mark := self.mark_of(value)):
                continue
            constant = isinstance(gain, int | float) and gain > 0
            if mark.stage == RotationStage.TABLE:
                # An amplitude that a layer puts into the table belongs to the rotation.
                left_out = constant and self._baseline
            else:
                left_out = mark.stage == RotationStage.ROTATED and (
                    constant or self._is_gain(gain, value)
                )
            if left_out:
                if constant:
                    factor = mark.factor * (gain if name in _PRODUCTS else 1 / gain)
                    mark = replace(mark, factor=factor, width=value.shape[-1])
                dtype = torch.result_type(first, second)
                kept: torch.Tensor = value if in_place else value.to(dtype, copy=True)
                self.marks[kept] = mark
                return kept
        return None

    def _is_gain(self, gain: object, value: torch.Tensor) -> bool:
        """Signs and masks may be part of a rotation, and a second table is a second rotation."""
        mark = self.mark_of(gain)
        return (
            isinstance(gain, torch.Tensor)
            and not (gain.is_complex() or (mark and mark.stage != RotationStage.CHANGED))
            and torch.broadcast_shapes(gain.shape, value.shape) == value.shape  # type: ignore[no-untyped-call]
            and bool((gain > 0).all())
        )


def _mark_after(name: str, operands: Sequence[torch.Tensor], marks: Sequence[Mark]) -> Mark:
    latest = max(marks, key=lambda mark: mark.stage)
    tables = sum(mark.stage == RotationStage.TABLE for mark in marks)
    if name in (*_PRODUCTS, "addcmul") and 0 < tables < len(operands):
        whole = name == "addcmul" or any(operand.is_complex() for operand in operands)
        return Mark(RotationStage.ROTATED if whole else RotationStage.TERM)
    if name in _SUMS and latest.stage == RotationStage.TERM:
        return Mark(RotationStage.ROTATED)
    if latest.stage == RotationStage.ROTATED and name not in _MOVES and name not in _SUMS:
        return Mark(RotationStage.CHANGED, changed_by=name)
    return latest
