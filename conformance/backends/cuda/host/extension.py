"""Builds a torch extension as `torch.utils.cpp_extension.load` does, for tensors on the CPU."""

import re
import shlex
import sysconfig
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from importlib.util import module_from_spec, spec_from_file_location
from inspect import signature
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.utils import cpp_extension

from ropespec.conformance.backends.cuda.host import loaded
from ropespec.conformance.backends.cuda.host.library import (
    FOLDER,
    compiled,
    linked,
    supplement,
    symbols,
)
from ropespec.spec.validation import InputError

_TORCH = Path(torch.__file__).parent
_STANDARD = "-std=c++20"
# The mangled names of at::TensorBase::data_ptr<T>, const_data_ptr<T> and mutable_data_ptr<T>.
_TYPED_POINTER = rb"_ZNK2at10TensorBase\d+(?:const_|mutable_)?data_ptrI\w+"
# Each dispatch key of the GPU, and the CPU's that is sent on to it.
_KEYS = {"CUDA": "CPU", "AutogradCUDA": "AutogradCPU"}


@dataclass(frozen=True)
class Extension:
    """The fields are named after the arguments of torch's function."""

    name: str
    sources: Sequence[Path]
    extra_cflags: Sequence[str]
    extra_cuda_cflags: Sequence[str]
    extra_ldflags: Sequence[str]
    extra_include_paths: Sequence[str]
    is_python_module: bool

    def load(self, others: Mapping[str, Any]) -> Any:
        """`others` are that function's remaining arguments, for which emulation has no use."""
        if unknown := others.keys() - signature(cpp_extension.load).parameters.keys():
            raise InputError(f"torch.utils.cpp_extension.load has no argument {min(unknown)}")
        if torch.cuda.is_available():
            own: dict[str, Any] = vars(self) | {"sources": [*map(str, self.sources)]}
            return cpp_extension.load(**own, **others)
        objects = [compiled(source, self._options(source)) for source in self.sources]
        typed = symbols(objects, _TYPED_POINTER)
        objects.append(supplement("torch_overrides.cpp", "WRAP", typed))
        wraps = [f"-Xlinker=--wrap={name}" for name in typed]
        before = {key: _operators(key) for key in _KEYS}
        known = set(torch._C._dispatch_get_all_op_names())
        library = linked(objects, [*wraps, *self._libraries()], self._import)
        loaded.modules.add(self.name)
        loaded.operators.update(set(torch._C._dispatch_get_all_op_names()) - known)
        for key in _KEYS:
            for operator in _operators(key) - before[key]:
                _send_on(operator, key)
                loaded.operators.add(operator)
        return library

    def _options(self, source: Path) -> list[str]:
        folders = [
            FOLDER / "include",
            *cpp_extension.include_paths(),
            sysconfig.get_path("include"),
        ]
        options = [
            f"-DTORCH_EXTENSION_NAME={self.name}",
            "-DTORCH_API_INCLUDE_EXTENSION_H",
            f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
            *(f"-I{Path(folder).absolute()}" for folder in self.extra_include_paths),
            *(f"-isystem={folder}" for folder in folders),
        ]
        # torch_overrides.cpp needs host code that is not optimised. Device code always is.
        if source.suffix != ".cu":
            host = [word for word in _words(self.extra_cflags) if not word.startswith("-O")]
            return [*options, *(_passed("-Xcompiler", word) for word in (_STANDARD, *host))]
        given = _words(self.extra_cuda_cflags)
        standard = [] if any(re.match("--?std", word) for word in given) else [_STANDARD]
        return [*options, *cpp_extension.COMMON_NVCC_FLAGS, *standard, *given, "-Xcompiler=-O0"]

    def _libraries(self) -> Iterator[str]:
        yield from (f"-L{_TORCH / 'lib'}", f"-Xlinker=-rpath={_TORCH / 'lib'}")
        yield from ("-lc10", "-ltorch_cpu", "-ltorch", "-ltorch_python")
        for word in _words(self.extra_ldflags):
            if word.startswith("-Wl,"):
                yield f"-Xlinker={word.removeprefix('-Wl,')}"
            else:
                yield _passed("-Xcompiler", word) if re.match("-[^lL]", word) else word

    def _import(self, path: str) -> ModuleType | str:
        if not self.is_python_module:
            torch.ops.load_library(path)  # type: ignore[no-untyped-call]
            return path
        specification = spec_from_file_location(self.name, path)
        assert specification and specification.loader
        module = module_from_spec(specification)
        specification.loader.exec_module(module)
        return module


def _words(flags: Sequence[str]) -> list[str]:
    """torch joins flags into a command for the shell."""
    return shlex.split(" ".join(flags))


def _passed(option: str, word: str) -> str:
    """nvcc reads a comma as the end of an option that it passes on, and gives that to a shell."""
    return f"{option}=" + re.sub(r'([,"\\])', r"\\\1", shlex.quote(word))


def _operators(key: str) -> set[str]:
    return set(torch._C._dispatch_get_registrations_for_dispatch_key(key))


def _send_on(name: str, key: str) -> None:
    """Has the CPU's tensors reach an operator's CUDA kernel, even if it has one for the CPU."""
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    operator: Any = reduce(getattr, (namespace, packet, overload or "default"), torch.ops)
    keys = torch.DispatchKeySet(getattr(torch.DispatchKey, key))

    def kernel(*arguments: object, **keywords: object) -> object:
        return operator.redispatch(keys, *arguments, **keywords)

    with warnings.catch_warnings(action="ignore"):  # that a kernel is overridden
        _registry(namespace).impl(operator, kernel, _KEYS[key])  # type: ignore[no-untyped-call]


@cache
def _registry(namespace: str) -> torch.library.Library:
    """Its registrations last as long as it does."""
    return torch.library.Library(namespace, "IMPL")  # type: ignore[no-untyped-call]
