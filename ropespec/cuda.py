"""Build and run CUDA source from Python: on a GPU, or emulated on the CPU where there is none."""

import ctypes
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ropespec.conformance.backends.cuda.module import Function, Module, untraced
from ropespec.conformance.backends.cuda.source import Source
from ropespec.conformance.backends.ptx import LaunchError
from ropespec.conformance.finding import MissingKernel
from ropespec.spec.validation import InputError, listed

__all__ = [
    "Function",
    "LaunchError",
    "Module",
    "load",
    "load_extension",
    "load_ggml",
    "load_library",
    "load_tvm_ffi",
    "sglang_jit",
]

File = str | os.PathLike[str]


def load(
    path: str | os.PathLike[str],
    *,
    options: Iterable[str] = (),
    name_expressions: Iterable[str] | None = None,
) -> Module:
    """Compile a .cu file. The keywords, and the result, are like those of CuPy's RawModule.

    A relative path is looked for beside the calling file, and then in the working directory.

        launch = ropespec.cuda.load("rope.cu").get_function("rope")
        launch(grid, block, (x, cos, sin, numpy.int32(heads)), shared_mem=0)
    """
    caller = sys._getframe(1).f_code.co_filename
    return untraced(_load)(path, caller, options, name_expressions)


def _load(path: object, caller: str, options: object, name_expressions: object) -> Module:
    if not isinstance(path, str | os.PathLike) or "\n" in os.fspath(path):
        raise InputError("load takes the path of a .cu file")
    names = _strings("name_expressions", name_expressions or ())
    return Module(Source(_found(path, caller), _strings("options", options), names))


def load_library(sources: File | Iterable[File], options: Iterable[str] = ()) -> ctypes.CDLL:
    """Build host and device code with these options for nvcc. Paths are found as by `load`.

    library = ropespec.cuda.load_library(["rope.cu"], ["-O3"])
    library.rope(ctypes.c_void_p(x.data_ptr()), tokens)
    """
    from ropespec.conformance.backends.cuda.host import library

    files = _sources(sources, sys._getframe(1).f_code.co_filename)
    return untraced(library.load_library)(files, _strings("options", options))


def load_extension(
    name: str,
    sources: File | Iterable[File],
    extra_cflags: Iterable[str] | None = None,
    extra_cuda_cflags: Iterable[str] | None = None,
    *,
    extra_ldflags: Iterable[str] | None = None,
    extra_include_paths: Iterable[File] | None = None,
    is_python_module: bool = True,
    **others: Any,
) -> Any:
    """`torch.utils.cpp_extension.load`, which also works without a GPU. Paths are as for `load`.

    Emulation has no use for that function's other keywords, such as `build_directory`.
    """
    from ropespec.conformance.backends.cuda.host.extension import Extension

    if not (isinstance(name, str) and name.isidentifier()):
        raise InputError(f"an extension's name must be an identifier, not {name!r}")
    files = _sources(sources, sys._getframe(1).f_code.co_filename)
    given = {
        "extra_cflags": extra_cflags,
        "extra_cuda_cflags": extra_cuda_cflags,
        "extra_ldflags": extra_ldflags,
        "extra_include_paths": extra_include_paths,
    }
    flags = {key: [*_strings(key, each or ())] for key, each in given.items()}
    extension = Extension(name, files, **flags, is_python_module=is_python_module)
    return untraced(extension.load)(others)


def load_tvm_ffi(
    sources: File | Iterable[File], options: Iterable[str] = (), *, tvm_ffi: File | None = None
) -> Any:
    """As `load_library`, for functions that are exported with TVM FFI. They take torch's tensors.

    `tvm_ffi` is the folder that holds that package, if it is not installed.
    """
    from ropespec.conformance.backends.cuda.host.tvm_ffi import FfiLibrary

    files = _sources(sources, sys._getframe(1).f_code.co_filename)
    return untraced(FfiLibrary)(
        files, _strings("options", options), Path(tvm_ffi) if tvm_ffi else None
    )


def sglang_jit(path: File, *, tvm_ffi: File | None = None) -> dict[str, object]:
    """What to give `import_isolated`, so that SGLang's wrappers build with `load_tvm_ffi`.

    `path` is the folder that holds the package sglang.
    """
    from ropespec.conformance.backends.cuda.host.sglang import jit_utilities

    return jit_utilities(Path(path), Path(tvm_ffi) if tvm_ffi else None)


def load_ggml(path: File, options: Iterable[str] = ()) -> ctypes.CDLL:
    """Build the rope.cu of the ggml in this folder, for the presets `ggml-cuda*`."""
    from ropespec.conformance.backends.cuda.host import ggml

    return untraced(ggml.load_ggml)(Path(path), _strings("options", options))


def _sources(sources: object, caller: str) -> list[Path]:
    single = isinstance(sources, str | os.PathLike)
    paths: list[Any] = [sources] if single else [*listed("sources", sources)]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError("sources must be the paths of one or more files")
    return [_found(path, caller) for path in paths]


def _found(path: File, caller: str) -> Path:
    folders = Path(caller).parent, Path.cwd()
    places = dict.fromkeys((folder / path).resolve() for folder in folders)
    found = next((place for place in places if place.is_file()), None)
    if found is None:
        raise MissingKernel(f"no such file: {' or '.join(map(str, places))}")
    return found


def _strings(name: str, values: object) -> tuple[str, ...]:
    return tuple(map(str, listed(name, values)))
