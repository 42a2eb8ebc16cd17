"""What the constructs of a rewritten kernel do, for a group of programs that run in step."""

import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from types import FunctionType, MethodType
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

from ropespec.conformance.backends.launch_sample import LaunchSample
from ropespec.conformance.backends.triton.builder import Builder
from ropespec.conformance.backends.triton.rewriting import LANGUAGE, rewritten
from ropespec.conformance.backends.triton.semantic import Semantic
from ropespec.conformance.backends.triton.values import SerialSteps, Value, agreed

# What @triton.jit makes, without TRITON_INTERPRET and with it.
JITTED = (JITFunction, InterpretedFunction)


class Enough(BaseException):
    """A sample has run for as long as it may."""


class Language:
    def __init__(self, builder: Builder, sample: LaunchSample | None, serial: SerialSteps) -> None:
        self.semantic = Semantic(builder)
        self._builder, self._sample, self._serial = builder, sample, serial
        self._conditions = 0
        self._functions: dict[Callable[..., Any], Callable[..., Any]] = {}
        self._own: dict[Any, Callable[..., Any]] = {
            range: self._range,
            tl.range: self._range,
            tl.static_range: _static_range,
            tl.static_assert: _static_assert,
            min: partial(self._extreme, min, tl.minimum),
            max: partial(self._extreme, max, tl.maximum),
            **dict.fromkeys((tl.reduce, tl.tensor.reduce), self._reduce),
            tl.core._reduce_with_indices: self._reduce_with_indices,
            **dict.fromkeys((tl.associative_scan, tl.tensor.associative_scan), self._scan),
            **dict.fromkeys((tl.multiple_of, tl.max_contiguous, tl.max_constancy), _hint),
            **dict.fromkeys((tl.condition, tl.constexpr), _hint),
            **dict.fromkeys((print, tl.static_print), lambda *_, **__: None),
        }

    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(function, MethodType):
            function, arguments = function.__func__, (function.__self__, *arguments)
        if isinstance(function, JITTED):
            return self._runnable(function.fn)(*arguments, **keywords)
        if function in self._own:
            return self._own[function](*arguments, **keywords)
        if getattr(function, "__module__", None) == libdevice.__name__:  # stubs, for any vendor
            function = getattr(cuda_libdevice, function.__name__)
        if tl.core.is_builtin(function):
            keywords["_semantic"] = self.semantic
        return _plain(function(*arguments, **keywords))

    def _runnable(self, function: Any) -> Callable[..., Any]:
        if function not in self._functions:
            names = function.__globals__ | inspect.getclosurevars(function).nonlocals
            scope = {name: _plain(value) for name, value in names.items()} | {LANGUAGE: self}
            defaults = tuple(map(_plain, function.__defaults__ or ()))
            runnable = FunctionType(rewritten(function), scope, argdefs=defaults)
            runnable.__kwdefaults__ = function.__kwdefaults__
            self._functions[function] = runnable
        return self._functions[function]

    def binary(self, name: str, left: Any, right: Any) -> Any:
        left, right = _plain(left), _plain(right)
        if isinstance(left, tl.tensor):
            return getattr(left, f"__{name}__")(right, _semantic=self.semantic)
        if isinstance(right, tl.tensor):
            return getattr(right, f"__r{name}__")(left, _semantic=self.semantic)
        return getattr(operator, f"__{name}__")(left, right)

    def unary(self, name: str, operand: Any) -> Any:
        if isinstance(operand, tl.tensor) and name != "pos":
            return getattr(operand, f"__{name}__")(_semantic=self.semantic)
        return operand if name == "pos" else getattr(operator, f"__{name}__")(_plain(operand))

    def logical(self, kind: str, *operands: Callable[[], Any]) -> Any:
        """Only a constant cuts `and` and `or` short. On tensors they act lane by lane."""
        tensors = []
        for operand in operands:
            value = _plain(operand())
            if isinstance(value, tl.tensor):
                tensors.append(value)
            elif bool(value) == (kind == "or"):
                return value
        return reduce(getattr(self.semantic, f"logical_{kind}"), tensors) if tensors else value

    def attribute(self, owner: Any, name: str) -> Any:
        if name == "value" and not hasattr(owner, name):  # of a constexpr, which is unwrapped here
            return owner
        if not isinstance(owner, tl.tensor):
            return _plain(getattr(owner, name))
        if name == "T":
            return self.semantic.permute(owner, (1, 0))
        member = getattr(owner, name)
        # With TRITON_INTERPRET set, a method such as `sum` would enter Triton's own interpreter.
        function = getattr(tl, name, None)
        return MethodType(function, owner) if isinstance(function, JITTED) else _plain(member)

    def index(self, owner: Any, key: Any) -> Any:
        if isinstance(owner, tl.tensor):
            return self.call(owner.__getitem__, list(key) if isinstance(key, tuple) else key)
        return _plain(owner[key])

    def variable(self, value: Any) -> Any:
        """A number that is assigned becomes an int32 or a float32, as it does when compiled."""
        return self.semantic.to_tensor(value, False)

    def truth(self, condition: Any) -> bool:
        if not isinstance(condition, tl.tensor):
            return bool(condition)
        if condition.numel != 1:
            raise ValueError("the truth of a block of several elements is ambiguous")
        self._builder.use(condition.handle)
        self._serial.take()
        self._conditions += 1
        if self._sample and self._conditions > self._sample.most_conditions:
            self._sample.cut_short = True
            raise Enough
        return bool(agreed(condition.handle.data != 0))

    def _range(self, *bounds: Any, step: Any = None, **_: object) -> Iterator[Any]:
        start, stop, *rest = (0, *bounds) if len(bounds) == 1 else bounds[:3]
        stride = rest[0] if rest else step
        ends = [self.semantic.to_tensor(n) for n in (start, stop, 1 if stride is None else stride)]
        for end in ends:
            self._builder.use(end.handle)
        dtype = reduce(self.semantic.integer_promote_impl, (end.dtype for end in ends))
        first, last, stride = (self.semantic.cast(end, dtype) for end in ends)
        distance = last.handle.data.astype(np.int64) - first.handle.data
        steps: Sequence[int] = range(agreed(np.maximum(-(-distance // stride.handle.data), 0)))
        if self._sample:
            steps = self._sample.steps(steps)
        self._serial.take(len(steps))
        return (self.binary("add", first, self.binary("mul", stride, n)) for n in steps)

    def _extreme(self, of_constants: Any, of_tensors: Any, *values: Any) -> Any:
        if any(isinstance(value, tl.tensor) for value in values):
            return reduce(partial(self.call, of_tensors), values)
        return of_constants(*values)

    def _reduce(self, input: Any, axis: Any, combine_fn: Any, keep_dims: bool = False) -> Any:
        """As a tree, which is how a GPU adds too. A block's sizes are powers of two."""
        if isinstance(input, tl.tensor):
            return self._reduce((input,), axis, combine_fn, keep_dims)[0]
        rank = len(input[0].shape)
        if axis is None:
            input = [self.call(tl.reshape, each, [each.numel]) for each in input]
        along = 0 if axis is None else axis % rank
        while (size := _plain(input[0].shape[along])) > 1:
            pairs = [_taken(each, along, slice(side, size, 2)) for side in (0, 1) for each in input]
            input = _several(self.call(combine_fn, *pairs))
        if keep_dims and axis is None:
            return tuple(self.call(tl.reshape, each, [1] * rank) for each in input)
        return tuple(each if keep_dims else _taken(each, along, 0) for each in input)

    def _reduce_with_indices(
        self, input: Any, axis: Any, combine_fn: Any, keep_dims: bool = False
    ) -> Any:
        shape = [_plain(size) for size in input.shape]
        indices = Value(np.indices(shape, np.int32)[axis][None])
        both = input, tl.tensor(indices, tl.block_type(tl.int32, shape))
        return self._reduce(both, axis, combine_fn, keep_dims)

    def _scan(self, input: Any, axis: Any, combine_fn: Any, reverse: bool = False) -> Any:
        if isinstance(input, tl.tensor):
            return self._scan((input,), axis, combine_fn, reverse)[0]
        along = axis % len(input[0].shape)
        order = slice(None, None, -1 if reverse else 1)
        sums, size, reach = [_taken(e, along, order) for e in input], input[0].shape[along], 1
        while reach < _plain(size):
            lanes = np.arange(_plain(size))
            earlier = [_taken(each, along, np.maximum(lanes - reach, 0)) for each in sums]
            fresh = Value((lanes >= reach).reshape(-1, *[1] * (len(input[0].shape) - along - 1)))
            longer = _several(self.call(combine_fn, *earlier, *sums))
            sums = [
                tl.tensor(self._builder.create_select(fresh, new.handle, old.handle), old.type)
                for new, old in zip(longer, sums, strict=True)
            ]
            reach *= 2
        return tuple(_taken(each, along, order) for each in sums)


def _plain(value: Any) -> Any:
    return value.value if type(value) is tl.constexpr else value


def _several(result: Any) -> Sequence[Any]:
    return [result] if isinstance(result, tl.tensor) else list(result)


def _taken(block: Any, axis: int, key: Any) -> Any:
    value = block.handle.moved(lambda data: data[(slice(None),) * (axis + 1) + (key,)])
    shape = list(value.data.shape[1:])
    return tl.tensor(value, tl.block_type(block.dtype, shape) if shape else block.dtype)


def _hint(value: Any, *_: object, **__: object) -> Any:
    return value


def _static_range(*bounds: int, step: int | None = None) -> range:
    steps = range(*bounds)
    return range(steps.start, steps.stop, step or steps.step)


def _static_assert(cond: object, msg: str = "") -> None:
    if not cond:
        raise AssertionError(f"tl.static_assert: {msg}")
