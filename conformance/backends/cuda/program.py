"""`Program`: a build that is loaded into this process."""

import ctypes
import re
from pathlib import Path

from ropespec.conformance.backends.cuda import abi
from ropespec.conformance.backends.cuda.build import DYNAMIC_SHARED, ENTRY_PREFIX, Build, build
from ropespec.conformance.backends.cuda.regions import Area, dense
from ropespec.conformance.backends.cuda.source import Source
from ropespec.conformance.backends.cuda.toolchain import run, symbols


class Program:
    def __init__(self, source: Source, built: Build) -> None:
        self._built = built
        self._texts = [path.read_bytes() for path in built.files]
        # By its soname, the library binds to the first runtime that this process loaded.
        ctypes.CDLL(str(built.runtime))
        library = ctypes.CDLL(str(built.library))
        self.launch = library.ropespec_launch
        self.launch.restype = ctypes.c_bool
        self._shared_address = library[f"{DYNAMIC_SHARED}_address"]
        self._shared_address.restype = ctypes.c_void_p

        every = symbols(built.library, demangle=True)
        table = {symbol.name: symbol for symbol in every}
        self.kernels: dict[str, abi.Entry] = {}
        for name in table:
            if (key := name.removeprefix(ENTRY_PREFIX)) != name:
                called = source.name_expressions[int(key)] if key.isdigit() else key
                self.kernels[called] = abi.Entry.in_dll(library, name)
        landmark = ctypes.cast(self._shared_address, ctypes.c_void_p).value or 0
        self.image = landmark - table[f"{DYNAMIC_SHARED}_address"].offset
        self._image_size = max(s.offset + s.size for s in every if s.kind == "OBJECT")
        self._dynamic = table[DYNAMIC_SHARED]
        self._static = [
            symbol
            for symbol in every
            if symbol.kind == "TLS" and symbol.size and symbol.offset != self._dynamic.offset
        ]
        self._places: dict[int, str] = {}

    @property
    def stale(self) -> bool:
        return self._texts != [path.is_file() and path.read_bytes() for path in self._built.files]

    def areas(self, dynamic_bytes: int) -> list[Area]:
        """Shared memory, dynamic first, and then `__device__` and `__constant__` variables."""
        start = self._shared_address()  # which differs between OS threads
        areas = [Area("dynamic shared memory", dense(start, dynamic_bytes, shared=True))]
        for symbol in self._static:
            begin = start - self._dynamic.offset + symbol.offset
            guard = symbol.name.startswith(("guard variable", "__tls_guard"))  # g++'s own flags
            region = dense(begin, symbol.size, shared=not guard, constant=guard)
            areas.append(Area(f"the shared variable {symbol.name.rpartition('::')[2]}", region))
        return [*areas, Area("the module's variables", dense(self.image, self._image_size))]

    def place(self, pc: int) -> str:
        """The line of the user's source, and the lines from which it was called."""
        if pc not in self._places:
            frames = run("addr2line", "-i", "-e", self._built.library, hex(pc - self.image))
            own = [
                f"{Path(path).name}, line {line}"
                for path, line in re.findall(r"^(.*):(\d+)", frames, re.MULTILINE)
                if Path(path).resolve() in self._built.files
            ]
            self._places[pc] = ", called from ".join(dict.fromkeys(own)) or "an unknown line"
        return self._places[pc]


_programs: dict[Source, Program] = {}


def program_for(source: Source) -> Program:
    """Cheap after the first time, since wrappers may call `load` for every launch."""
    if source not in _programs or _programs[source].stale:
        _programs[source] = Program(source, build(source))
    return _programs[source]
