"""Builds and loads a shared library of host and device code."""

import atexit
import ctypes
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import torch

from ropespec.conformance.backends.cuda import nvcc
from ropespec.conformance.backends.cuda.host import allocations, loaded
from ropespec.conformance.backends.cuda.host.server import Server
from ropespec.conformance.backends.cuda.module import untraced
from ropespec.spec.validation import InputError

Loaded = TypeVar("Loaded")

FOLDER = Path(__file__).parent
_POSITION_INDEPENDENT = ("-c", "-Xcompiler", "-fPIC")
_NO_RUNTIME = ("-cudart", "none", "-cudadevrt", "none")

_ARCHITECTURE = r"(?:-arch|-code|-gencode|--gpu-architecture|--gpu-code|--generate-code)"
# Options that choose a card, a runtime or a form for the code, which emulation chooses itself.
_REPLACED_WITH_VALUE = re.compile(
    rf"{_ARCHITECTURE}|--?(?:cudart|cudadevrt|compress-mode|default-stream)|-Xfatbin"
)
_REPLACED = re.compile(r"-G|--device-debug|-l(?:cuda|cudart|cudart_static|c10_cuda|torch_cuda)")

_CUDA_FUNCTION = rb"(?:cu|cuda|cublas|cudnn|nvrtc)[A-Z]\w+"

_server = Server()


class EmulatedLibrary(ctypes.CDLL):
    """What goes wrong in a launch is raised when the function that made it returns."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        plain: Any = self._FuncPtr

        class HostFunction(plain):  # type: ignore[misc]
            _flags_, _restype_ = plain._flags_, plain._restype_

            def __call__(self, *arguments: object) -> object:
                return untraced(self._call)(*arguments)

            def _call(self, *arguments: object) -> object:
                with _server.called_through_ctypes():
                    return super().__call__(*arguments)

        self._FuncPtr = HostFunction


def load_library(sources: Sequence[Path], options: Sequence[str]) -> ctypes.CDLL:
    if torch.cuda.is_available():
        if not any(re.match(_ARCHITECTURE, option) for option in options):
            options = ["-arch=native", *options]
        objects = [nvcc.build(each, [*_POSITION_INDEPENDENT, *options], ".o") for each in sources]
        return ctypes.CDLL(str(nvcc.link(objects, options).path))
    allocations.watch_data_ptr()
    return linked([compiled(each, options) for each in sources], options, EmulatedLibrary)


def compiled(source: Path, options: Sequence[str]) -> nvcc.Built:
    """With its device code as plain PTX for an H100."""
    target = (
        "compute_90a" if any(re.search("(sm|compute)_90a", o) for o in options) else "compute_90"
    )
    ours = [f"-gencode=arch={target},code={target}", "-lineinfo", "-Xfatbin=-compress=false"]
    # Or two builds of one source would share the static variables of their templates.
    ours += ["-Xcompiler", "-fno-gnu-unique"]
    return nvcc.build(source, [*_POSITION_INDEPENDENT, *ours, *_kept(options)], ".o")


def linked(
    objects: Sequence[nvcc.Built], options: Sequence[str], load: Callable[[str], Loaded]
) -> Loaded:
    """Links them with the stand-in runtime, and loads that."""
    runtime = _runtime()
    if absent := [name for name in symbols(objects, _CUDA_FUNCTION) if not hasattr(runtime, name)]:
        objects = [*objects, supplement("absent.cpp", "ABSENT", absent)]
    library = nvcc.link(objects, [runtime._name, *_NO_RUNTIME, *_kept(options)])
    loaded.sources[str(library.path.resolve())] = library.files
    try:
        with _server.called_through_ctypes():  # its constructors may call the runtime
            return load(str(library.path))
    except (OSError, ImportError) as error:
        reason = re.search(r"undefined symbol: (\w+)", str(error.__cause__ or error))
        if reason is None:
            raise
        raise InputError(
            f"the build uses {reason[1]}, which is in none of its sources or libraries; "
            "if only a GPU's libraries have it, it cannot be emulated"
        ) from None


def symbols(objects: Sequence[nvcc.Built], pattern: bytes) -> list[str]:
    """The names in their string tables that match."""
    entry = re.compile(rb"\0(%s)(?=\0)" % pattern)
    return sorted({n.decode() for each in objects for n in entry.findall(each.path.read_bytes())})


def supplement(file: str, macro: str, names: Sequence[str]) -> nvcc.Built:
    """Builds a file of ours, in which NAMES applies the macro to each name."""
    listed = " ".join(f"{macro}({name})" for name in names)
    options = [*_POSITION_INDEPENDENT, "-std=c++17", f"-DNAMES={listed}"]
    return nvcc.build(FOLDER / file, options, ".o")


def _kept(options: Sequence[str]) -> Iterator[str]:
    words = iter(options)
    for word in words:
        name, joined, _ = word.partition("=")
        if not _REPLACED_WITH_VALUE.fullmatch(name):
            yield from [] if _REPLACED.fullmatch(word) else [word]
        elif not joined:
            next(words, None)


@cache
def _runtime() -> ctypes.CDLL:
    """Its symbols have a version of their own, so that those of a real libcudart do not match."""
    built = nvcc.build(FOLDER / "runtime.cpp", [*_POSITION_INDEPENDENT, "-std=c++17"], ".o")
    path = nvcc.link([built], [*_NO_RUNTIME, "-Xlinker", "--default-symver"]).path
    runtime = ctypes.CDLL(str(path))
    runtime.ropespec_serve(_server.callback)
    atexit.register(runtime.ropespec_serve, None)
    return runtime
