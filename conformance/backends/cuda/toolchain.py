"""The programs and headers that emulation needs, and the cache of what they build."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

from ropespec.spec.validation import InputError

_PROGRAMS = ("g++", "readelf", "addr2line")


class ToolError(Exception):
    """Holds all that the tool printed."""


@dataclass(frozen=True)
class Symbol:
    name: str
    offset: int
    size: int
    kind: str  # FUNC, OBJECT, TLS...
    exported: bool
    defined: bool


def require_compiler() -> None:
    if sys.platform != "linux":
        raise InputError("emulating CUDA needs Linux, with g++")
    if missing := [name for name in _PROGRAMS if not shutil.which(name)]:
        raise InputError(
            f"emulating CUDA needs the C++ compiler g++ and binutils: {missing[0]} is not on PATH"
        )


def toolkit_headers() -> Path:
    """Where CUDA_HOME or CUDA_PATH says, or else beside nvcc or in the usual place."""
    if named := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        homes = [Path(named)]
    else:
        nvcc = shutil.which("nvcc")
        homes = [*([Path(nvcc).resolve().parent.parent] if nvcc else []), Path("/usr/local/cuda")]
    for home in homes:
        for folder in (home / "include", *sorted(home.glob("targets/*/include"))):
            if (folder / "cuda_fp16.h").is_file():
                return folder
    raise InputError(
        "emulating CUDA needs the CUDA toolkit's headers (no GPU or driver), and there are none "
        f"in {' or '.join(map(str, homes))}: install the toolkit, or set CUDA_HOME"
    )


def run(*command: str | Path, text: str = "") -> str:
    done = subprocess.run(
        command,
        input=text,
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
        env=os.environ | {"LC_ALL": "C"},
    )
    if done.returncode:
        raise ToolError(done.stderr)
    return done.stdout


def symbols(binary: Path, demangle: bool = False) -> list[Symbol]:
    table = run("readelf", "--syms", "--wide", *["--demangle"] * demangle, binary)
    rows = (line.split(maxsplit=7) for line in table.rpartition("'.symtab'")[2].splitlines())
    return [
        Symbol(
            name=row[7],
            offset=int(row[1], 16),
            size=int(row[2], 0),
            kind=row[3],
            exported=row[4:6] in (["GLOBAL", "DEFAULT"], ["WEAK", "DEFAULT"]),
            defined=row[6] != "UND",
        )
        for row in rows
        if len(row) == 8 and row[0][:-1].isdigit()
    ]


def cached(ingredients: Iterable[str], build: Callable[[Path], object]) -> Path:
    """The library built from these. It appears by a rename, so processes may race to build it."""
    key = "\0".join([_compiler_version(), *ingredients]).encode(errors="surrogateescape")
    library = _cache_folder() / f"{sha256(key).hexdigest()[:32]}.so"
    if library.exists():
        return library
    try:
        library.parent.mkdir(parents=True, exist_ok=True)
        scratch = TemporaryDirectory(dir=library.parent)
    except OSError as error:
        raise InputError(
            f"cannot cache builds in {library.parent}: {error.strerror}; set ROPESPEC_CACHE"
        ) from None
    with scratch:
        draft = Path(scratch.name, library.name)
        build(draft)
        draft.replace(library)
    return library


def _cache_folder() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("ROPESPEC_CACHE") or caches / "ropespec").absolute() / "cuda"


@cache
def _compiler_version() -> str:
    return run("g++", "--version") + run("g++", "-dumpmachine")
