"""Launch CUDA source from Python: on a GPU through CuPy, or emulated on the CPU."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from ropespec.conformance.backends.cuda.module import Function, Module, untraced
from ropespec.conformance.backends.cuda.source import Source
from ropespec.conformance.backends.ptx import LaunchError
from ropespec.conformance.finding import MissingKernel
from ropespec.spec.validation import InputError, listed

__all__ = ["Function", "LaunchError", "Module", "load"]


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
    folders = Path(caller).parent, Path.cwd()
    places = dict.fromkeys((folder / path).resolve() for folder in folders)
    found = next((place for place in places if place.is_file()), None)
    if found is None:
        raise MissingKernel(f"no such file: {' or '.join(map(str, places))}")
    names = _strings("name_expressions", name_expressions or ())
    return Module(Source(found, _strings("options", options), names))


def _strings(name: str, values: object) -> tuple[str, ...]:
    return tuple(map(str, listed(name, values)))
