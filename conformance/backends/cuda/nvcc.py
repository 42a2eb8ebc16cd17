"""Finds nvcc, runs it, and caches what it builds."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from ropespec.spec.validation import InputError

# These change what nvcc or its host compiler does.
_ENVIRONMENT = (
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
)
_SYSTEM_FOLDERS = (Path("/usr/include"), Path("/usr/lib"))


@dataclass(frozen=True)
class Built:
    path: Path
    files: tuple[Path, ...]  # the source and its headers, less the toolkit's and the system's


def find_nvcc() -> Path:
    """Where CUDA_HOME or CUDA_PATH says, on PATH, in the usual place, or from NVIDIA's wheels."""
    if home := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        if not (named := Path(home, "bin/nvcc")).is_file():
            raise InputError(f"CUDA_HOME or CUDA_PATH is {home}, which has no bin/nvcc")
        return named
    wheels = getattr(find_spec("nvidia"), "submodule_search_locations", None) or ()
    places = [
        *map(Path, filter(None, [shutil.which("nvcc")])),
        Path("/usr/local/cuda/bin/nvcc"),
        *(place for folder in wheels for place in Path(folder).glob("cu*/bin/nvcc")),
    ]
    if found := next((place for place in places if place.is_file()), None):
        return found
    raise InputError(
        "compiling CUDA needs nvcc (no GPU or driver): install ropespec's `cuda` extra, "
        "or set CUDA_HOME to a toolkit"
    )


def version() -> str:
    done = subprocess.run([find_nvcc(), "--version"], capture_output=True, text=True, check=True)
    return "".join(re.findall(r", V([\d.]+)", done.stdout))


def build(source: Path, options: Sequence[str], suffix: str) -> Built:
    """Compiles one file, as `options` say: with `-ptx`, `-c` or `-shared`.

    nvcc lists the files that it read. While none of them changes, it is not run again.
    """
    source = source.absolute()
    recipe = _digest([*_compilers(), str(source), suffix, *options])
    listing = cache_folder() / f"{recipe}.json"
    with suppress(OSError, ValueError):
        built = _product(recipe, json.loads(listing.read_bytes()), suffix)
        if built.path.is_file():
            return built
    with _scratch() as scratch:
        draft, rule = Path(scratch, f"draft{suffix}"), Path(scratch, "rule")
        print(f"ropespec: compiling {source.name} with nvcc...", file=sys.stderr, flush=True)
        start = time.time()
        _run(source.name, [*options, "-MD", "-MF", rule, source, "-o", draft])
        end, read = time.time(), _prerequisites(rule)
        if any(start < Path(file).stat().st_mtime < end for file in read):  # edited meanwhile
            return build(source, options, suffix)
        built = _product(recipe, read, suffix)
        draft.replace(built.path)  # by a rename, so that processes may race
        rule.write_text(json.dumps(read))
        rule.replace(listing)
    print(f"ropespec: compiled {source.name} in {end - start:.0f} s", file=sys.stderr, flush=True)
    return built


def saved(name: str, text: str) -> Path:
    """Source that ropespec writes, in a file whose path depends only on what it holds."""
    path = cache_folder() / _digest([text]) / name
    if not path.is_file():
        with _scratch() as scratch:
            Path(scratch, name).write_bytes(os.fsencode(text))
            path.parent.mkdir(exist_ok=True)
            Path(scratch, name).replace(path)
    return path


def link(objects: Sequence[Built], options: Sequence[str]) -> Built:
    """A shared library of what `build` made with `-c`."""
    arguments = ["-shared", *(str(each.path) for each in objects), *options]
    library = cache_folder() / f"{_digest([*_compilers(), *arguments])}.so"
    if not library.is_file():
        with _scratch() as scratch:
            _run("the library", [*arguments, "-o", draft := Path(scratch, library.name)])
            draft.replace(library)
    return Built(library, tuple(dict.fromkeys(file for each in objects for file in each.files)))


def _run(subject: str, arguments: Sequence[str | Path]) -> None:
    done = subprocess.run(
        [find_nvcc(), *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    if done.returncode:
        raise InputError(f"nvcc cannot build {subject}:\n{done.stdout.strip()}")


def _prerequisites(rule: Path) -> list[str]:
    """Of a makefile's rule, in which nvcc writes one on each line."""
    lines = os.fsdecode(rule.read_bytes()).partition(" : ")[2].splitlines()
    names = (re.sub(r"\\(.)", r"\1", line.removesuffix("\\").strip()) for line in lines)
    # A #line directive may name a file that does not exist.
    return [name for name in dict.fromkeys(names) if Path(name).is_file()]


def _product(recipe: str, read: Sequence[str], suffix: str) -> Built:
    files = [Path(file).absolute() for file in read]
    name = _digest([recipe, *(sha256(file.read_bytes()).hexdigest() for file in files)])
    toolkit = [file.parent for file in files if file.name == "cuda_runtime.h"]
    foreign = tuple(f"{folder}{os.sep}" for folder in (*toolkit, *_SYSTEM_FOLDERS))
    own = tuple(file for file in files if not str(file).startswith(foreign))
    return Built(cache_folder() / f"{name}{suffix}", own)


def _compilers() -> list[str]:
    """Tells one installation from another, without running it."""
    if not (host := shutil.which("g++")):
        raise InputError("nvcc needs the C++ compiler g++, which is not on PATH")
    programs = find_nvcc().resolve(), Path(host).resolve()
    return [
        *(f"{each} {each.stat().st_size} {each.stat().st_mtime_ns}" for each in programs),
        *(os.environ.get(name, "") for name in _ENVIRONMENT),
    ]


def _digest(ingredients: Iterable[str]) -> str:
    return sha256(os.fsencode("\0".join(ingredients))).hexdigest()[:32]


def _scratch() -> TemporaryDirectory[str]:
    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return TemporaryDirectory(dir=folder)
    except OSError as error:
        raise InputError(
            f"cannot cache builds in {folder}: {error.strerror}; set ROPESPEC_CACHE"
        ) from None


def cache_folder() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("ROPESPEC_CACHE") or caches / "ropespec").absolute() / "cuda"
