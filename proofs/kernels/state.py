"""What a kernel can reach outside its arguments, before a call and after it."""

import ctypes
import dis
import functools
import inspect
import operator
import random
import re
import sys
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
import torch

from ropespec.proofs.kernels.frames import is_library
from ropespec.proofs.kernels.purity import is_pure, name_of_builtin

_CHANCE = frozenset({"random", "_random", "urandom", "secrets", "time", "datetime", "uuid"})
_ATOMS = (int, float, complex, str, bytes, type(None))
_SETTINGS = (str, bool, type(None))
_CODE = (FunctionType, MethodType, staticmethod, functools.partial)
_MOST_OBJECTS = 100_000

Getter = Callable[[], object]


class State:
    def __init__(self) -> None:
        self._watched: list[tuple[str, Getter, list[object]]] = []
        self._kept: list[object] = []  # so that no id is used again
        self._caches: dict[Any, CodeType | None] = {}  # of functools, and the code of each
        self._texts: set[str] = set()
        self._doubt: str | None = None
        self.add("Python's random generator", random.getstate)
        self.add("NumPy's random generator", lambda: str(np.random.get_state()))

    def add(self, name: str, get: Getter) -> None:
        self._watched.append((name, get, self._fingerprint(get())))

    def add_globals(self, code: CodeType, scope: Mapping[str, Any]) -> None:
        if chance := _CHANCE.intersection(code.co_names):
            self._uses(min(chance))
        for name in _settings(code, scope):
            self._uses(name)
        self.add("its code", lambda: code.co_consts)
        for name, get in _globals(code, scope):
            self.add(name, get)

    def returned(self, code: CodeType, value: object, from_inputs: Callable[[Any], bool]) -> None:
        """What a cached function returns must come from its key alone, and must never change."""
        if code in self._caches.values():
            known = len(self._kept)
            self.add(f"what {code.co_name} has cached", lambda: value)
            if any(map(from_inputs, self._kept[known:])):
                self._doubt = f"the cache of {code.co_name} keeps a tensor for the next call"

    def watches(self, value: object) -> bool:
        return any(value is each for each in self._kept)

    def clear_caches(self) -> None:
        for cache in self._caches:
            cache.cache_clear()

    def names(self, word: str) -> bool:
        """Whether any string, integer or device that the kernel can reach has this word in it."""
        texts = (text.lower() for text in self._texts)
        return any(word in text and word in re.findall(r"[a-z]+|\d+", text) for text in texts)

    def doubt(self) -> str | None:
        for name, get, before in self._watched:
            if self._fingerprint(get()) != before:
                return f"the kernel keeps state between calls: one call changes {name}"
        return self._doubt

    def reaches_triton(self) -> bool:
        """Even through a function that this call did not enter: another call may."""
        waiting = list(self._kept) if "triton" in sys.modules else []
        seen: dict[int, object] = {}
        while waiting:
            value = waiting.pop()
            if type(value).__module__.startswith("triton.runtime"):
                return True
            if id(value) not in seen:
                seen[id(value)] = value
                waiting += _callees(value)
        return False

    def _fingerprint(self, root: object) -> list[object]:
        marks: list[object] = []
        waiting, seen = [root], set()
        while waiting:
            value = waiting.pop()
            if type(value) in (str, int, torch.device):
                self._texts.add(str(value))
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
            self._uses(home)
        builtin = value.func if isinstance(value, functools.partial) else None  # called unseen
        if isinstance(builtin, BuiltinFunctionType) and not is_pure(name_of_builtin(builtin)):
            self._uses(name_of_builtin(builtin))
        marks = vars(value) if isinstance(value, FunctionType) else {}
        if "_torchdynamo_orig_callable" in marks and not marks.get("_torchdynamo_disable"):
            self._doubt = "torch.compile's code is not traced: declare the function that it wraps"
        scripted = isinstance(value, torch.jit.ScriptFunction) and str(value.inlined_graph)
        if scripted and re.search("prim::If|::is_", scripted):
            self._doubt = "what TorchScript asks is not seen: declare the function that it compiles"
        # A cache starts each call empty, so that the trace sees how its entries are made.
        if isinstance(value, functools._lru_cache_wrapper) and value not in self._caches:
            value.cache_clear()
            self._caches[value] = getattr(inspect.unwrap(value), "__code__", None)
            if self._caches[value] is None:
                self._uses("a cache of something that is not a Python function")

    def _uses(self, module: str) -> None:
        doubt = f"the kernel uses {module}, so one call does not speak for the next"
        self._doubt = self._doubt or doubt


def _globals(code: CodeType, scope: Mapping[str, Any]) -> Iterator[tuple[str, Getter]]:
    """Those that a function names, and what it may take from the modules among them."""
    for name in code.co_names:
        yield name, functools.partial(scope.get, name)
        module = _module(name, code, scope)
        if module and not is_library(module.__name__):
            for member in code.co_names:
                yield f"{name}.{member}", functools.partial(vars(module).get, member)


def _module(name: str, code: CodeType, scope: Mapping[str, Any]) -> ModuleType | None:
    """One of the globals, or one that the function imports itself."""
    imported = (step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME")
    found = sys.modules[name] if name in sys.modules and name in imported else scope.get(name)
    return found if isinstance(found, ModuleType) else None


def _settings(code: CodeType, scope: Mapping[str, Any]) -> Iterator[str]:
    """Plain values such as `sys.platform`, which a function can read without making any call."""
    modules = list(filter(None, (_module(name, code, scope) for name in code.co_names)))
    for module in modules:
        home = module.__name__
        foreign = is_library(home) or home in sys.stdlib_module_names
        for name in vars(module).keys() & code.co_names:
            value = vars(module)[name]
            if isinstance(value, ModuleType) and value not in modules:
                modules.append(value)
            plain = value is sys.modules or (type(value) in _SETTINGS and name[:2] != "__")
            if plain and foreign and home != "torch" and not is_pure(f"{home}."):
                yield f"{home}.{name}"


def _callees(value: object) -> Iterator[object]:
    """Follows code only. Data would lead to all that the process has loaded."""
    if isinstance(value, FunctionType) and not is_library(value.__module__):
        yield from (get() for _, get in _globals(value.__code__, value.__globals__))
    with_backward = isinstance(value, type) and issubclass(value, torch.autograd.Function)
    if with_backward or isinstance(value, _CODE):
        yield from filter(callable, _parts(value))


def _checksum(tensor: torch.Tensor) -> int | None:
    """A tensor's version misses a write through `.data` or NumPy."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.device.type != "cpu":
        return None
    storage = tensor.untyped_storage()
    return zlib.crc32(ctypes.string_at(storage.data_ptr(), storage.nbytes()))


def _parts(value: Any) -> Iterator[object]:
    if isinstance(value, ModuleType):  # only the members that a function names are watched
        return
    if isinstance(value, torch.Tensor):
        yield from (None if value.is_inference() else value._version, _checksum(value))
    elif isinstance(value, np.ndarray | bytearray):
        yield bytes(value.tobytes() if isinstance(value, np.ndarray) else value)
    elif isinstance(value, dict):
        yield from (*value.keys(), *value.values())
    elif isinstance(value, list | tuple | set | frozenset | deque):
        yield from value
    elif isinstance(value, ContextVar):
        yield value.get(None)
    elif isinstance(value, MethodType):
        yield from (value.__self__, value.__func__)
    elif isinstance(value, staticmethod | classmethod):
        yield value.__func__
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
        yield from (getattr(value, slot, None) for slot in getattr(type(value), "__slots__", ()))
