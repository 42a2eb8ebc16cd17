"""Tells the kernel's own code from that of the libraries that are trusted."""

import sysconfig
from pathlib import Path
from types import FrameType

_STANDARD = sysconfig.get_path("stdlib")
# Their caches are trusted not to change a result.
_LIBRARIES = frozenset(
    {"ropespec", "torch", "triton", "numpy", "sympy", "mpmath", "builtins", "einops", "logging"}
)


def is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    standard = file.startswith((_STANDARD, "<frozen")) and "site-packages" not in file
    return not standard and not is_library(frame.f_globals.get("__name__"))


def place(frame: FrameType) -> str:
    return f"{Path(frame.f_code.co_filename).name}, line {frame.f_lineno}"
