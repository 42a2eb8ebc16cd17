"""What a kernel can reach outside its arguments, before a call and after it."""

import functools
import operator
import random
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

_LIBRARIES = frozenset({"ropespec", "torch", "triton", "numpy", "sympy", "mpmath", "builtins"})
_CHANCE = frozenset({"random", "_random", "secrets", "time", "datetime", "uuid"})
_ATOMS = (int, float, complex, str, bytes, type(None))
_MOST_OBJECTS = 100_000


def is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


class State:
    def __init__(self) -> None:
        self._watched: list[tuple[str, Callable[[], object], list[object]]] = []
        self._kept: list[object] = []  # so that no id is used again
        self._doubt: str | None = None
        self.reaches_triton = False
        self.add("Python's random generator", random.getstate)
        self.add("NumPy's random generator", lambda: str(np.random.get_state()))

    def add(self, name: str, get: Callable[[], object]) -> None:
        self._watched.append((name, get, self._fingerprint(get())))

    def add_globals(self, code: CodeType, scope: Mapping[str, Any]) -> None:
        """Those that a function names, and what it may take from the modules among them."""
        if {"random", "urandom"} & set(code.co_names):
            self._doubt = f"{code.co_name} draws random numbers"
        for name in code.co_names:
            self.add(name, functools.partial(scope.get, name))
            module = scope.get(name)
            if isinstance(module, ModuleType) and not is_library(module.__name__):
                for member in code.co_names:
                    self.add(f"{name}.{member}", functools.partial(vars(module).get, member))

    def doubt(self) -> str | None:
        for name, get, before in self._watched:
            if self._fingerprint(get()) != before:
                return f"the kernel keeps state between calls: one call changes {name}"
        return self._doubt

    def _fingerprint(self, root: object) -> list[object]:
        marks: list[object] = []
        waiting, seen = [root], set()
        while waiting:
            value = waiting.pop()
            if type(value) in _ATOMS:
                marks.append(repr(value))
            elif id(value) not in seen:
                seen.add(id(value))
                self._kept.append(value)
                marks.append(type(value) if isinstance(value, tuple | MethodType) else id(value))
                self._notice(value)
                waiting += _parts(value)
            if len(marks) > _MOST_OBJECTS:
                self._doubt = "the kernel can reach too many objects to watch for state"
                break
        return marks

    def _notice(self, value: object) -> None:
        home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
        if isinstance(home, str) and (home in _CHANCE or home.startswith("numpy.random")):
            self._doubt = f"the kernel uses {home}, so one call does not speak for the next"
        if type(value).__module__.startswith("triton.runtime"):
            self.reaches_triton = True


def _parts(value: Any) -> Iterator[object]:
    if isinstance(value, torch.Tensor):
        yield None if value.is_inference() else value._version
    elif isinstance(value, np.ndarray | bytearray):
        yield bytes(value.tobytes() if isinstance(value, np.ndarray) else value)
    elif isinstance(value, dict):
        yield from (*value.keys(), *value.values())
    elif isinstance(value, list | tuple | set | frozenset | deque):
        yield from value
    elif isinstance(value, MethodType):
        yield from (value.__self__, value.__func__)
    elif isinstance(value, functools.partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, FunctionType):
        yield from (value.__defaults__, value.__kwdefaults__, value.__dict__)
        # A cell's repr tells an empty one apart.
        yield from (
            cell.cell_contents for cell in value.__closure__ or () if "empty" not in repr(cell)
        )
    elif isinstance(value, Iterator):  # a counter, or a generator
        frame = getattr(value, "gi_frame", None)
        yield from (repr(value), operator.length_hint(value), frame and repr(frame.f_locals))
    elif isinstance(value, type):
        if not is_library(value.__module__):
            yield from (*vars(value).values(), *value.__bases__)
    elif isinstance(value, torch.nn.Module | SimpleNamespace) or not is_library(
        type(value).__module__
    ):
        yield from (type(value), getattr(value, "__dict__", None))
        yield from (getattr(value, slot, None) for slot in getattr(value, "__slots__", ()))
