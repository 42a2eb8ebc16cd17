"""Follows the values of stale loads through a launch, lane by lane, to see whether any is used.

A value is used once it is stored, or decides an address, a mask, a branch or a loop. It is dropped
only by a store's mask, by `tl.where`, or by `&` with a false: even 0 times it could be NaN.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from ropespec.conformance.backends.triton.builder import Builder
from ropespec.conformance.backends.triton.memory import AddressSpace
from ropespec.conformance.backends.triton.races import Races
from ropespec.conformance.backends.triton.values import Array, Value
from ropespec.conformance.finding import Violation

# These only move lanes about, and `Value.moved` takes the marks along.
_MOVES = ("broadcast", "splat", "unsplat", "reshape", "expand_dims", "trans", "split")
# And these work through the loads and stores below.
_ACCESSES = ("load", "store")


class TrackingBuilder(Builder):
    """An operation that has no rule here marks each lane in which any operand is marked.

    The first use is put in `uses`, and the launch runs to its end, so that its results are whole.
    """

    def __init__(
        self,
        races: Races,
        uses: list[Violation],
        grid: tuple[int, int, int],
        programs: Array,
        memory: AddressSpace,
    ) -> None:
        super().__init__(grid, programs, memory)
        self._races, self._uses = races, uses

    def __getattribute__(self, name: str) -> Any:
        if not name.startswith("create_") or name in vars(TrackingBuilder):
            return super().__getattribute__(name)
        method = self._untracked(name)
        if name.removeprefix("create_") in _MOVES or name.endswith(_ACCESSES):
            return method
        return partial(_lanewise, method)

    def _untracked(self, name: str) -> Any:
        return getattr(super(), name) if hasattr(Builder, name) else self.__getattr__(name)

    def use(self, value: Value) -> None:
        self._use(_marks(value))

    def _use(self, marks: Array) -> None:
        if not self._uses and marks.any():
            first = tuple(np.argwhere(marks)[0])
            self._uses.append(self._races.of_load(self._programs[first[0]], marks[first]))

    def create_masked_load(
        self, pointer: Value, mask: Value, other: Value | None, *_: object
    ) -> Value:
        self._use(np.maximum(_marks(pointer) * mask.data, _marks(mask)))
        before = len(self._memory.accesses)
        loaded = super().create_masked_load(pointer, mask, other)
        marks = np.zeros(loaded.data.shape, np.int64)
        if other is not None:
            marks[...] = _marks(other)
        for load in self._memory.accesses[before:]:
            marks[load.lanes] = load.addresses * self._races.stale(load)
        return replace(loaded, stale=marks)

    def create_masked_store(self, pointer: Value, value: Value, mask: Value, *_: object) -> None:
        self._use(np.maximum(np.maximum(_marks(pointer), _marks(value)) * mask.data, _marks(mask)))
        super().create_masked_store(pointer, value, mask)

    def create_select(self, condition: Value, a: Value, b: Value) -> Value:
        marks = np.maximum(_marks(condition), np.where(condition.data, _marks(a), _marks(b)))
        return replace(super().create_select(condition, a, b), stale=marks)

    def create_and(self, a: Value, b: Value) -> Value:
        settled = ((a.data == 0) & (_marks(a) == 0)) | ((b.data == 0) & (_marks(b) == 0))
        marks = np.maximum(_marks(a), _marks(b)) * ~settled
        both: Value = self._untracked("create_and")(a, b)
        return replace(both, stale=marks)

    def create_join(self, a: Value, b: Value) -> Value:
        marks = super().create_join(Value(_marks(a)), Value(_marks(b)))
        return replace(super().create_join(a, b), stale=marks.data)

    def create_cat(self, a: Value, b: Value) -> Value:
        marks = super().create_cat(Value(_marks(a)), Value(_marks(b)))
        return replace(super().create_cat(a, b), stale=marks.data)

    def create_gather(self, source: Value, indices: Value, axis: int) -> Value:
        gathered = super().create_gather(source, indices, axis)
        return replace(gathered, stale=np.maximum(_marks(gathered), _marks(indices)))

    def create_dot(self, a: Value, b: Value, sum: Value, precision: Any, *_: object) -> Value:
        factors = np.maximum(_marks(a).max(-1, keepdims=True), _marks(b).max(-2, keepdims=True))
        marks = np.maximum(factors, _marks(sum))
        return replace(super().create_dot(a, b, sum, precision), stale=marks)

    def _tile(self, tiles: Any, corner: Any, checked: Any = None) -> tuple[Value, Value]:
        for scalar in (*corner, *tiles.shape, *tiles.strides):
            self.use(scalar)
        return super()._tile(tiles, corner, checked)


def _marks(value: Value) -> Array:
    return np.zeros(value.data.shape, np.int64) if value.stale is None else value.stale


def _lanewise(operation: Callable[..., Any], *arguments: Any) -> Any:
    result = operation(*arguments)
    operands = [each for a in arguments for each in (a if isinstance(a, list) else [a])]
    marks = [each.stale for each in operands if isinstance(each, Value) and each.stale is not None]
    if not marks or not isinstance(result, Value):
        return result
    return replace(result, stale=reduce(np.maximum, marks, _marks(result)))
