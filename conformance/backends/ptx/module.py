"""`PtxModule`: the kernels and the variables in a PTX file. Each is read when it is first used."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ropespec.conformance.backends.ptx.buffers import TensorView
from ropespec.conformance.backends.ptx.flow import BasicBlock, basic_blocks
from ropespec.conformance.backends.ptx.parsing import (
    FunctionText,
    Listing,
    declared,
    element_size,
    immediate,
)
from ropespec.conformance.backends.ptx.syntax import Instruction, Variable, leaves

_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_FUNCTION = re.compile(
    r"\.(?P<kind>entry|func)\s*(?:\((?P<results>[^)]*)\))?\s*(?P<name>[\w$]+)\s*"
    r"(?:\((?P<parameters>[^)]*)\))?(?P<directives>[^{;]*)(?P<end>[{;])"
)
_VARIABLE = re.compile(
    r"^(?:\.(?:visible|extern|weak|common)\s+)*\.(global|const|shared)\b([^=;]*)(?:=([^;]*))?;",
    re.MULTILINE,
)
_BRACE = re.compile("[{}]")


@dataclass(frozen=True, eq=False)
class Entry:
    """A kernel."""

    name: str
    parameters: tuple[Variable, ...]
    instructions: tuple[Instruction, ...]
    max_threads: int  # in a block, by `__launch_bounds__`

    @property
    def parameter_sizes(self) -> list[int]:
        return [parameter.size for parameter in self.parameters]

    @cached_property
    def static_shared_bytes(self) -> int:
        used = {part for each in self.instructions for part in leaves(each.operands)}
        return sum(v.size for v in used if isinstance(v, Variable) and v.space == "shared")

    @cached_property
    def blocks(self) -> list[BasicBlock]:
        return basic_blocks(self.instructions)


class PtxModule:
    def __init__(self, text: str, sources: Sequence[Path] = ()) -> None:
        self.sources = sources  # the files of the build that it came from
        files = re.findall(r'^\s*\.file\s+(\d+)\s+"([^"]*)"', text, re.MULTILINE)
        self._files = {int(number): path for number, path in files}
        self._functions: dict[str, FunctionText] = {}
        self.entries: list[str] = []
        outside = self._read_functions(_COMMENT.sub(r"\1", text))
        self._variables: dict[str, Variable] = {}
        self._initialisers: dict[str, tuple[int, list[str]]] = {}
        for space, declaration, values in _VARIABLE.findall(outside):
            for variable in declared(declaration, space):
                self._variables[variable.name] = variable
                words = re.findall(r"[^\s{},]+", values)
                self._initialisers[variable.name] = element_size(declaration), words
        self._kernels: dict[str, Entry] = {}
        self.contents: dict[str, NDArray[np.uint8]] = {}  # of the variables that have been used
        self.views: list[TensorView] = []  # of the same

    def _read_functions(self, text: str) -> str:
        """Gives the text that is outside them."""
        outside, end = [], 0
        while found := _FUNCTION.search(text, end):
            outside.append(text[end : found.start()])
            end, depth = found.end(), int(found["end"] == "{")
            if not depth:  # it is only declared here
                continue
            for brace in _BRACE.finditer(text, end):
                if not (depth := depth + (1 if brace[0] == "{" else -1)):
                    end = brace.end()
                    break
            heading = (found[part] or "" for part in ("results", "parameters", "directives"))
            results, parameters, directives = heading
            body = text[found.end() : end - 1]
            self._functions[found["name"]] = FunctionText(results, parameters, directives, body)
            self.entries += [found["name"]] * (found["kind"] == "entry")
        return "\n".join([*outside, text[end:]])

    def kernel(self, name: str) -> Entry:
        if name not in self._kernels:
            function = self._functions[name]
            parameters = declared(function.parameters, "param")
            listing = Listing(self._functions, self._variables, self._files)
            listing.add(name, {parameter.name: parameter for parameter in parameters})
            bounds = re.search(r"\.(?:max|req)ntid\s+([\d,\s]+)", function.directives)
            threads = prod(map(int, bounds[1].split(","))) if bounds else 1024
            instructions = tuple(listing.instructions)
            self._kernels[name] = Entry(name, tuple(parameters), instructions, threads)
        return self._kernels[name]

    def initialiser(self, name: str) -> list[str]:
        """A variable's first values, as they are written."""
        return self._initialisers[name][1]

    def variable(self, name: str) -> NDArray[np.uint8]:
        """The bytes of a `__device__` or `__constant__` variable. They last between launches."""
        if name not in self.contents:
            size = self._variables[name].size
            # Aligned as any access to it may need.
            room = np.zeros(size + 32, np.uint8)
            content = self.contents[name] = room[-room.ctypes.data % 32 :][:size]
            label = f"the variable {plain_name(name)}"
            self.views.append(TensorView.dense(label, content.ctypes.data, size))
            width, words = self._initialisers[name]
            first = b"".join(self._bytes(word, width) for word in words)
            content[: len(first)] = np.frombuffer(first, np.uint8)
        return self.contents[name]

    def _bytes(self, word: str, width: int) -> bytes:
        if not (number := immediate(word)):  # an address, such as generic(table)+4
            name, _, offset = re.sub(r"generic|[()]", "", word).partition("+")
            start = self.variable(name).ctypes.data if name in self._variables else 0
            return (start + int(offset or 0)).to_bytes(width, "little")
        if isinstance(number.value, int):
            return (number.value % 256**width).to_bytes(width, "little")
        return number.value.astype(f"<f{width}").tobytes()


def plain_name(name: str) -> str:
    """The last identifier of a mangled name, which follows its own length."""
    ends = (name[-size:] for size in range(1, len(name)) if name[:-size].endswith(str(size)))
    return next(ends, name) if name.startswith("_Z") else name
