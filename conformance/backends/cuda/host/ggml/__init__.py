"""Builds ggml's rope.cu, with the part of ggml that makes its graphs."""

import ctypes
from collections.abc import Sequence
from pathlib import Path

from ropespec.conformance.backends.cuda.host.library import load_library
from ropespec.spec.validation import InputError

_FOLDER = Path(__file__).parent
_FILES = (
    *("ggml-cuda/rope.cu", "ggml.c", "ggml-quants.c", "ggml-alloc.c", "ggml-threading.cpp"),
    *("ggml-backend.cpp", "ggml-backend-meta.cpp"),
)
_OPTIONS = "-use_fast_math", "-D_GNU_SOURCE"  # as in its CMakeLists.txt


def load_ggml(path: Path, options: Sequence[str]) -> ctypes.CDLL:
    root = path.absolute()
    sources = [root / "src" / file for file in _FILES]
    if missing := next((source for source in sources if not source.is_file()), None):
        raise InputError(f"{path} is not the folder of ggml 1.0: there is no {missing}")
    folders = (f"-I{each}" for each in (root / "src", root / "include", _FOLDER))
    return load_library([*sources, _FOLDER / "backend.cu"], [*folders, *_OPTIONS, *options])
