"""`Program`: the PTX that nvcc makes of a `Source`, with the types of its kernels' parameters."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ropespec.conformance.backends import ptx
from ropespec.conformance.backends.cuda import nvcc
from ropespec.conformance.backends.cuda.arguments import ParameterType
from ropespec.conformance.backends.cuda.source import Source
from ropespec.conformance.finding import MissingKernel
from ropespec.spec.validation import InputError

_OPTIONS = (
    "-ptx",
    "-arch=compute_90",
    "-lineinfo",
    "-w",
    "--expt-relaxed-constexpr",
    "--extended-lambda",
)
# What NVRTC has built in, or CuPy gives it.
_HEADERS = ("<cassert>", "<cstdint>", "<cstring>", f'"{Path(__file__).with_name("signature.h")}"')
_NAMES = "name_expressions"


@dataclass(frozen=True)
class Compiled:
    entry: str  # the kernel's name in the PTX
    parameters: tuple[ParameterType, ...]


class Program:
    def __init__(self, source: Source) -> None:
        names = list(source.name_expressions)
        built = _build(source, names)
        self.module = ptx.PtxModule(built.path.read_text(), built.files)
        # The extern "C" kernels are known only now.
        if plain := [name for name in self.module.entries if not name.startswith("_Z")]:
            names = list(dict.fromkeys([*names, *plain]))
            self.module = ptx.PtxModule(_build(source, names).path.read_text(), built.files)
        self.kernels = {name: self._compiled(number) for number, name in enumerate(names)}
        self._texts = {path: path.read_bytes() for path in built.files}

    def _compiled(self, number: int) -> Compiled:
        (entry,) = self.module.initialiser(f"ropespec_kernel_{number}")
        rows = self.module.variable(f"ropespec_signature_{number}").view(np.uint32)
        fields = rows.reshape(-1, 3)[:-1].tolist()
        return Compiled(entry, tuple(ParameterType(bool(p), chr(k), size) for p, k, size in fields))

    @property
    def stale(self) -> bool:
        return any(
            not path.is_file() or path.read_bytes() != was for path, was in self._texts.items()
        )


def _build(source: Source, names: Sequence[str], renamed: Sequence[str] = ()) -> nvcc.Built:
    lines = [
        *(f"#include {header}" for header in _HEADERS),
        *(f"#define {name} own_{name}" for name in renamed),
        f'#include "{source.path}"',
        f'#line 1 "{_NAMES}"',
        *(
            f"__device__ void* ropespec_kernel_{number} = (void*)({name}); "
            f"__device__ auto ropespec_signature_{number} = ropespec::signature({name});"
            for number, name in enumerate(names)
        ),
    ]
    unit = nvcc.saved(source.path.with_suffix(".cu").name, "\n".join(lines) + "\n")
    try:
        return nvcc.build(unit, [*_OPTIONS, *source.nvcc_options()], ".ptx")
    except InputError as error:
        # NVRTC has no <stdint.h>, so source for it declares those types, and not as the host does.
        declared = re.findall(r'invalid redeclaration of type name "(\w+)"', str(error))
        if declared and not renamed:
            return _build(source, names, sorted(set(declared)))
        first = re.search(r"^(.*)\(\d+\): error: (.*)", str(error), re.MULTILINE)
        if first and first[1] == _NAMES:
            raise MissingKernel(f"{source.path.name} has no such kernel: {first[2]}") from None
        raise


_programs: dict[Source, Program] = {}


def program_for(source: Source) -> Program:
    """Cheap after the first time, since wrappers may call `load` for every launch."""
    if source not in _programs or _programs[source].stale:
        _programs[source] = Program(source)
    return _programs[source]
