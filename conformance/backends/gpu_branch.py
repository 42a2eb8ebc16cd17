"""Finds code that a kernel runs only on a GPU, which a check on the CPU has then never seen.

A call is made as usual, and again while the kernel is told that its tensors are on a GPU. A kernel
that only reads the device, to place a tensor or for autocast, does the same work both times.
"""

import ast
import inspect
import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cache
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ropespec.conformance.backends.patching import is_kernels, replaced
from ropespec.conformance.backends.pretending import pretending

# Gives a function that makes the same call each time, and returns all that shows of it.
Start = Callable[[], Callable[[], object]]

# These move or re-lay a tensor, and compute nothing.
_NEUTRAL = ("to", "cuda", "cpu", "contiguous", "__get__")


def untaken_branch(start: Start) -> str | None:
    """Where the kernel asks for the device, if on a GPU it would then do something else."""
    on_gpu, call = _Observer(), start()
    with warnings.catch_warnings(action="ignore"):  # those of a path that is not judged
        with pretending(on_gpu.asked):
            on_gpu.outcome(call)
        if not on_gpu.asked and not (flags := on_gpu.flags()):
            return None
        # Each is made twice, since a cache may be keyed by the device.
        with pretending(on_gpu.asked):
            flags = on_gpu.flags()
            with ExitStack() as stack:
                for module, name in flags:
                    stack.enter_context(replaced(module, name, True))
                call = start()
                _, there = on_gpu.outcome(call), on_gpu.outcome(call)
        on_cpu, call = _Observer(), start()
        _, here = on_cpu.outcome(call), on_cpu.outcome(call)
    return None if here == there else next(iter(on_gpu.asked), None) or flags[0][1]


@dataclass(eq=False)
class _Observer(TorchFunctionMode):
    asked: dict[str, None] = field(default_factory=dict)  # the lines that read the device
    _modules: set[str] = field(default_factory=set)
    _operations: list[str] = field(default_factory=list)

    def outcome(self, call: Callable[[], object]) -> object:
        self._operations = []
        with suppress(Exception), self:
            return call(), self._operations
        return None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "")
        if isinstance(result, torch.Tensor) and name not in _NEUTRAL:
            self._operations.append(name)
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_code is not _Observer.outcome.__code__:
            if is_kernels(frame):
                self._modules.add(frame.f_globals.get("__name__", ""))
            frame = frame.f_back
        return result

    def flags(self) -> list[tuple[Any, str]]:
        """Globals such as `HAS_CUDA`, which asked when their module was imported."""
        modules = filter(None, map(sys.modules.get, sorted(self._modules)))
        return [(m, name) for m in modules for name in _flags(m) if vars(m).get(name) is False]


@cache
def _flags(module: Any) -> list[str]:
    try:
        source = inspect.getsource(module)
    except (OSError, TypeError):
        return []
    nodes = ast.walk(ast.parse(source)) if "cuda.is_available" in source else ()
    return [
        target.id
        for node in nodes
        if isinstance(node, ast.Assign) and "cuda.is_available" in ast.unparse(node.value)
        for target in node.targets
        if isinstance(target, ast.Name)
    ]
