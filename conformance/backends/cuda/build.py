"""Compiles device code with g++, so that each load, store and integer overflow calls a hook."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ropespec.conformance.backends.cuda import toolchain
from ropespec.conformance.backends.cuda.geometry import SHARED_BYTES
from ropespec.conformance.backends.cuda.source import Source
from ropespec.conformance.backends.cuda.toolchain import ToolError, cached, run, symbols
from ropespec.conformance.finding import MissingKernel
from ropespec.spec.validation import InputError

DYNAMIC_SHARED = "ropespec_dynamic_shared"
ENTRY_PREFIX = "ropespec_entry_"

_NO_KERNEL = "has no such kernel"
_HERE = Path(__file__).resolve().parent
_PRELUDE = _HERE / "device" / "prelude.h"
_LIBRARY = ("-fPIC", "-fvisibility=hidden", "-U_FORTIFY_SOURCE", "-std=c++17")
_RUNTIME = (*_LIBRARY, "-O2", "-shared", "-Wl,-soname,libropespec_emulator.so")
_DEVICE = (*_LIBRARY, "-w", "-fsigned-char", "-fno-extern-tls-init", "-fno-threadsafe-statics")
_CHECKED = (
    # Enough to inline, but not to move or drop an access, or to copy a barrier.
    *("-Og", "-fno-tree-dce", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-plt"),
    "-ffunction-sections",
    "-fno-gnu-unique",  # or two modules with the same template would share its static variables
    *("-gdwarf-4", "-g1"),  # addr2line misreads the first file's name in version 5
    "-fsanitize=thread,alignment,bounds-strict,return,unreachable",
    "-fsanitize=signed-integer-overflow,integer-divide-by-zero,shift-exponent",
    "-fsanitize-coverage=trace-pc",
    "--param=tsan-instrument-func-entry-exit=0",
    "--param=tsan-distinguish-volatile=1",
)
_LINKED = (
    *("-shared", "-fPIC", "-Wl,-z,defs,-Bsymbolic"),
    "-Wl,--gc-sections",  # drops host code, and with it any call to CUDA's runtime
    # The runtime defines no wrapper for the allocators, so that using one fails to link.
    *(f"-Wl,--wrap={name}" for name in ("memcpy", "memmove", "memset", "__assert_fail")),
    *(f"-Wl,--wrap={name}" for name in ("malloc", "_Znwm", "_Znam")),
)

_RESPELT = {
    r"(?<![\w:])[\w:]++\s*(<[^;{}()]*?>\s*)?<<<[^;]*?>>>": "ropespec_host_launch",
    # NVRTC has no <stdint.h>, so source for it declares these. The host's are `long`.
    r"\blong\s+long\b(?=[a-z\s]*\b(u?int64|u?intptr|size|ptrdiff)_t\s*;)": "long",
    r"(?:(?<=int64_t = )|(?<=int64_t = unsigned ))long long\b": "long",
}
_NOT_EMULATED = {
    r"#\s*include\s*[<\"](torch|ATen|c10|pybind11)/": (
        "torch's C++ API (build the extension, and check its Python function)"
    ),
    r"\b(__)?asm(__)?\s*(\w+\s*)?\(\s*\"[^\"]": "inline PTX",
    r"cooperative_groups/|this_(grid|cluster)|coalesced_": "this part of cooperative groups",
    r"\bwmma\b|<mma\.h>": "tensor-core code",
    r"#\s*include\s*[<\"](cub|thrust|cute|cutlass)/": "a CUB, Thrust or CUTLASS header",
    r"#\s*include\s*<cuda/(?!std/)": "this part of libcu++",
    r"cuda_(pipeline|awbarrier|fp[468])\w*\.h": "this toolkit header",
    r"\btex[123]D|\bsurf[123]D": "texture memory",
    r"\bmalloc\s*\(|\bnew\s+\w": "allocation on the device",
}


@dataclass(frozen=True)
class Build:
    runtime: Path
    library: Path
    files: tuple[Path, ...]  # the user's own: the source, and the headers that it includes


def build(source: Source) -> Build:
    """Reads the preprocessed text, so that an edit to a header also leads to a new build."""
    toolchain.require_compiler()
    options = (*_DEVICE, *source.host_options())
    entries = (_entry(str(number), name) for number, name in enumerate(source.name_expressions))
    headers = tuple(_header_options(source.path))
    files: tuple[Path, ...] = (source.path,)
    try:
        command = ("g++", *options, *headers, "-E", "-x", "c++", "-")
        text = run(*command, text="".join(entries))
        # A line marker with the flag 1 alone enters a file that is not a system header.
        entered = map(Path, re.findall(r'^# 1 "(.*)" 1$', text, re.MULTILINE))
        own = (path.resolve() for path in entered if path.is_file() and _HERE not in path.parents)
        files = tuple(dict.fromkeys([source.path, *own]))
        runtime = _runtime()
        library = cached(
            [text, runtime.name, Path(__file__).read_text(), *options],
            lambda target: _compile(_for_the_host(text), options, runtime, target),
        )
    except ToolError as error:
        problem = _explain(str(error), files)
        raise (MissingKernel if _NO_KERNEL in problem else InputError)(problem) from error
    return Build(runtime, library, files)


def _header_options(path: Path) -> Iterator[str]:
    """libcu++ comes before the prelude, where it still takes g++ for a host compiler."""
    toolkit = toolchain.toolkit_headers()
    for folder in (_PRELUDE.parent, toolkit, toolkit / "cccl"):
        yield f"-idirafter{folder}"
    text = path.read_text(errors="replace")
    standard = re.findall(r"^\s*#\s*include\s*<(cuda/std/\w+)>", text, re.MULTILINE)
    for header in (*standard, _PRELUDE, path):
        yield from ("-include", str(header))


def _runtime() -> Path:
    files = sorted((_HERE / "runtime").iterdir())
    units = [path for path in files if path.suffix == ".cpp"]
    return cached(
        [*_RUNTIME, *(path.read_text() for path in files)],
        lambda target: run("g++", *_RUNTIME, *units, "-o", target),
    )


def _for_the_host(text: str) -> str:
    """Respells what is right for CUDA's compilers and wrong for g++. Line numbers are kept."""
    for pattern, spelling in _RESPELT.items():
        text = re.sub(pattern, partial(_on_as_many_lines, spelling), text)
    return text


def _on_as_many_lines(spelling: str, found: re.Match[str]) -> str:
    return spelling + "\n" * found[0].count("\n")


def _compile(text: str, options: tuple[str, ...], runtime: Path, target: Path) -> None:
    unit = target.with_suffix(".o")
    command = ("g++", *options, "-c", "-x", "c++-cpp-output", "-", "-o", str(unit))
    run(*command, text=text)  # only to learn the names of the extern "C" kernels
    kernels = [s.name for s in symbols(unit) if s.kind == "FUNC" and s.exported and s.defined]
    entries = (_entry(name, name) for name in kernels if not name.startswith("_Z"))
    run(*command, *_CHECKED, text=text + "".join(entries))
    arrays = [s.name for s in symbols(unit) if s.kind == "TLS" and not s.defined]
    shared = "".join(_dynamic_shared_memory(arrays))
    run("g++", *_LINKED, unit, runtime, "-x", "c++", "-", "-o", target, text=shared)


def _entry(key: str, expression: str) -> str:
    """The key is a name expression's number, or the name of an extern "C" kernel."""
    return (
        '# 1 "name_expressions"\nextern "C" __attribute__((visibility("default"))) const '
        f"ropespec::Entry {ENTRY_PREFIX}{key} = ropespec::Thunk<({expression})>::value;\n"
    )


def _dynamic_shared_memory(arrays: Iterable[str]) -> Iterator[str]:
    """Every `extern __shared__` array starts at the same address."""
    yield f"__thread char {DYNAMIC_SHARED}[{SHARED_BYTES}] __attribute__((aligned(1 << 16)));\n"
    for number, name in enumerate(arrays):
        alias = f'__attribute__((alias("{DYNAMIC_SHARED}")))'
        yield f'extern __thread char array{number}[{SHARED_BYTES}] asm("{name}") {alias};\n'
    yield f'extern "C" char* {DYNAMIC_SHARED}_address() {{ return {DYNAMIC_SHARED}; }}\n'


def _explain(output: str, files: tuple[Path, ...]) -> str:
    lines = output.splitlines() or ["no message"]
    first = next((line for line in lines if re.search("rror: |undefined ref", line)), lines[0])
    first = first.replace(f"{files[0].parent}/", "")[:300]
    if first.startswith("name_expressions:"):
        return f"{files[0].name} {_NO_KERNEL}: {first.partition('error: ')[2]}"
    if "ropespec_host_launch" in first:
        return f"{files[0].name}: a kernel that launches another cannot be emulated"
    for path in files:
        # Comments are blanked, and their line breaks kept.
        code = re.sub(
            r"//[^\n]*|/\*.*?\*/",
            lambda comment: "\n" * comment[0].count("\n"),
            path.read_text(errors="replace"),
            flags=re.DOTALL,
        )
        for pattern, feature in _NOT_EMULATED.items():
            if found := re.search(pattern, code):
                line = code.count("\n", 0, found.start()) + 1
                return f"{path.name}, line {line}: {feature} cannot be emulated (g++: {first})"
    if found := re.search(r"'(__\w+)' was not declared|no arguments to '(__\w+)'", first):
        return f"{found[1] or found[2]} cannot be emulated, or is misspelt (g++: {first})"
    return f"{files[0].name} does not compile for emulation: {first}"
