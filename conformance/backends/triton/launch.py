"""Runs one launch of a Triton kernel on the CPU.

Programs run in step, as one array, for as long as they take the same branches. When they part,
their stores are taken back and each group starts again. So a launch costs about as much as one
program does in Triton's own interpreter, and every program can be run.
"""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.jit import TensorWrapper, _normalize_ty, mangle_type
from triton.tools.tensor_descriptor import TensorDescriptor

from ropespec.conformance.backends.launch_sample import LaunchSample
from ropespec.conformance.backends.patching import replaced
from ropespec.conformance.backends.triton.builder import Builder
from ropespec.conformance.backends.triton.language import Enough, Language
from ropespec.conformance.backends.triton.memory import AddressSpace, BadAccess
from ropespec.conformance.backends.triton.races import Races
from ropespec.conformance.backends.triton.tracking import TrackingBuilder
from ropespec.conformance.backends.triton.values import (
    Array,
    Diverged,
    NotInterpreted,
    SerialSteps,
    source_line,
)
from ropespec.conformance.finding import Violation
from ropespec.spec.storage.memory import GRID, GRID_LIMITS

_TOGETHER = 2**17
_SCALARS = {"i1", "u1", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"}
_SCALARS |= {"fp16", "bf16", "fp32", "fp64"}


def bind(kernel: Any, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Other keywords, such as num_warps, are for the compiler."""
    signature = inspect.signature(kernel.fn)
    own = {name: value for name, value in keywords.items() if name in signature.parameters}
    bound = signature.bind(*arguments, **own)
    bound.apply_defaults()
    return dict(bound.arguments)


def grid_of(grid: Any, arguments: dict[str, Any]) -> tuple[int, ...]:
    return (*map(int, grid(arguments) if callable(grid) else grid), 1, 1)[:3]


def launch(
    kernel: Any,
    grid: Any,
    arguments: dict[str, Any],
    sample: LaunchSample | None = None,
    large: bool = False,
) -> Violation | None:
    """A large launch is declined if it would take too long."""
    x, y, z = grid_of(grid, arguments)
    for axis, (size, limit) in enumerate(zip((x, y, z), GRID_LIMITS, strict=True)):
        if size > limit and x * y * z:
            return Violation(
                GRID.id,
                f"{kernel.fn.__name__} is launched with {size:,} programs on axis {axis} of its "
                f"grid, where CUDA allows {limit:,} ({source_line()})",
            )
    memory = AddressSpace((x, y, z))

    def run(build: Callable[..., Builder]) -> None:
        serial = SerialSteps(limited=large)
        with np.errstate(all="ignore"), unpatched():
            for programs in _groups((x, y, z), sample):
                builder = partial(build, (x, y, z), memory=memory)
                _run(kernel, builder, arguments, programs, memory, sample, serial)

    try:
        run(Builder)
    except BadAccess as fault:
        return fault.violation
    except NotInterpreted:
        memory.undo(0)  # so that the launch can be made in another way
        raise
    races = Races(memory)
    if clash := races.between_stores():
        return clash
    if races.has_stale_loads():  # which is rare, so only then are their values followed
        memory.undo(0)
        uses: list[Violation] = []
        run(partial(TrackingBuilder, races, uses))
        return next(iter(uses), None)
    return None


@contextmanager
def unpatched() -> Iterator[None]:
    """Triton's own interpreter, if it has run, leaves its patches on `triton.language.core`."""
    with ExitStack() as stack:
        for name, value in list(vars(tl.core).items()):
            if getattr(value, "__module__", None) == interpreter.__name__:
                builtin = (getattr(value, "__kwdefaults__", None) or {}).get("member")
                stack.enter_context(replaced(tl.core, name, getattr(tl, name, builtin)))
        yield


def _groups(grid: tuple[int, int, int], sample: LaunchSample | None) -> Iterator[Array]:
    count = math.prod(grid)
    if sample and count:
        yield np.ravel_multi_index(tuple(np.array(sample.programs(grid)).T), grid)
    else:
        for start in range(0, count, _TOGETHER):
            yield np.arange(start, min(start + _TOGETHER, count))


def _run(
    kernel: Any,
    builder: Callable[[Array], Builder],
    arguments: dict[str, Any],
    programs: Array,
    memory: AddressSpace,
    sample: LaunchSample | None,
    serial: SerialSteps,
) -> None:
    waiting = [programs]
    while waiting:
        group, kept = waiting.pop(), len(memory.accesses)
        language = Language(builder(group), sample, serial)
        values = {
            name: _passed(name, value, _annotation(kernel, name), language, memory)
            for name, value in arguments.items()
        }
        try:
            language.call(kernel, **values)
        except Diverged as parting:
            memory.undo(kept)
            keys = np.unique(parting.keys)
            serial.take(len(keys))
            waiting += [group[parting.keys == key] for key in keys[::-1]]
        except Enough:
            pass


def _annotation(kernel: Any, name: str) -> str:
    declared = kernel.fn.__annotations__.get(name)
    return "" if declared is None else str(_normalize_ty(declared))


def _passed(
    name: str, value: Any, annotation: str, language: Language, memory: AddressSpace
) -> Any:
    """An argument as the kernel sees it. Its type is the one that Triton's launcher gives it."""
    semantic = language.semantic
    if isinstance(value, tl.constexpr):
        return value.value
    if "constexpr" in annotation:
        return value
    if isinstance(value, torch.Tensor | TensorWrapper):
        pointer = tl.str_to_ty(mangle_type(value), None)
        tensor = value.base if isinstance(value, TensorWrapper) else value
        pointee = pointer.to_ir(semantic.builder).pointee
        return tl.tensor(memory.pointer_to(name, tensor, pointee), pointer)
    if isinstance(value, bool | int | float):
        type_name = annotation if annotation in _SCALARS else _scalar_type(value)
        return semantic.scalar_constant(value, tl.str_to_ty(type_name, None))
    if isinstance(value, tuple):
        parts = [_passed(f"{name}[{i}]", v, "", language, memory) for i, v in enumerate(value)]
        return getattr(value, "_make", tuple)(parts)
    if isinstance(value, TensorDescriptor):
        base = _passed(name, value.base, "", language, memory)
        block = [tl.constexpr(size) for size in value.block_shape]
        return semantic.make_tensor_descriptor(
            base, value.shape, value.strides, block, value.padding
        )
    return value


def _scalar_type(number: float) -> str:
    """The launcher makes a constant of 1, whose type is then an int32's."""
    return "i32" if type(number) is int and number == 1 else str(mangle_type(number))
