"""Builds and calls a TVM FFI library, as SGLang and FlashInfer ship their launchers.

Only the headers and the library of the package `tvm_ffi` are used. Its Python would tell a launcher
that its tensors are on the CPU, and be refused.
"""

import ctypes as c
import re
from collections.abc import Callable, Sequence
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import torch

from ropespec.conformance.backends.cuda.host.library import load_library
from ropespec.conformance.finding import Unavailable, Unsupported
from ropespec.spec.validation import InputError

# The numbers of dlpack.h and tvm/ffi/c_api.h.
_CUDA = 2
_NONE, _INT, _BOOL, _FLOAT, _TENSOR, _STRING = 0, 1, 2, 3, 7, 8
_KINDS = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
_KINDS |= {"float8_e4m3fn": 10, "float8_e4m3fnuz": 11, "float8_e5m2": 12}

# How SGLang and FlashInfer word an error of CUDA's own.
_LAUNCH_FAILED = re.compile("CUDA error|failed with error")


class _DLTensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device", c.c_int * 2),
        ("ndim", c.c_int),
        ("kind", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("offset", c.c_int64),
    )

    @classmethod
    def of(cls, x: torch.Tensor) -> "_DLTensor":
        name = str(x.dtype).removeprefix("torch.")
        kind = _KINDS.get(name, _KINDS.get(name.rstrip("0123456789")))
        if kind is None:
            raise Unavailable(f"a tensor of {name} cannot be passed to a TVM FFI function")
        sizes = ((c.c_int64 * x.ndim)(*each) for each in (x.shape, x.stride()))
        device = _CUDA, x.device.index or 0
        return cls(x.data_ptr(), device, x.ndim, kind, 8 * x.itemsize, 1, *sizes)


class _Payload(c.Union):
    _fields_ = (
        ("integer", c.c_int64),
        ("real", c.c_double),
        ("tensor", c.POINTER(_DLTensor)),
        ("text", c.c_char_p),
    )


class _TVMFFIAny(c.Structure):
    _fields_ = (("type", c.c_int32), ("padding", c.c_uint32), ("payload", _Payload))

    @classmethod
    def of(cls, value: object) -> "_TVMFFIAny":
        match value:
            case None:
                return cls(_NONE)
            case int():
                return cls(_BOOL if isinstance(value, bool) else _INT, 0, _Payload(integer=value))
            case float():
                return cls(_FLOAT, 0, _Payload(real=value))
            case str():
                return cls(_STRING, 0, _Payload(text=value.encode()))
            case torch.Tensor():
                return cls(_TENSOR, 0, _Payload(tensor=c.pointer(_DLTensor.of(value))))
        raise Unavailable(f"a {type(value).__name__} cannot be passed to a TVM FFI function")

    def number(self) -> float | None:
        integer, real = self.payload.integer, self.payload.real
        numbers = {_NONE: None, _INT: integer, _BOOL: bool(integer), _FLOAT: real}
        if self.type not in numbers:
            raise Unavailable("a TVM FFI function may return only a number, or nothing")
        return numbers[self.type]  # type: ignore[no-any-return]


class _TVMFFIError(c.Structure):
    _fields_ = (
        ("header", c.c_int64 * 3),
        ("kind", c.c_int64 * 2),
        ("message", c.c_void_p),
        ("length", c.c_size_t),
    )


class FfiLibrary:
    """Its attributes are the exported functions."""

    def __init__(self, sources: Sequence[Path], options: Sequence[str], path: Path | None) -> None:
        found = PathFinder.find_spec("tvm_ffi", [str(path)] if path else None)
        if found is None or not found.submodule_search_locations:
            where = path or "this environment"
            raise InputError(f"there is no package tvm_ffi in {where}: install apache-tvm-ffi")
        root = Path(next(iter(found.submodule_search_locations))).absolute()
        ffi = f"-I{root}/include", f"-L{root}/lib", "-ltvm_ffi", f"-Xlinker=-rpath={root}/lib"
        self._library = load_library(sources, [*options, *ffi])

    def __getattr__(self, name: str) -> Callable[..., float | None]:
        return partial(self._call, self._library[f"__tvm_ffi_{name}"])

    def _call(self, function: Any, *arguments: object) -> float | None:
        packed = (_TVMFFIAny * len(arguments))(*map(_TVMFFIAny.of, arguments))
        if not function(None, packed, len(arguments), c.byref(result := _TVMFFIAny())):
            return result.number()
        error = c.POINTER(_TVMFFIError)()
        self._library.TVMFFIErrorMoveFromRaised(c.byref(error))
        text = c.string_at(error.contents.message, error.contents.length)
        message = " ".join(text.decode(errors="replace").split())
        if _LAUNCH_FAILED.search(message):
            raise RuntimeError(message)
        raise Unsupported(f"the launcher refuses it: {message}")
