"""A GGUF file's metadata, and where its tensors lie.

The gguf package gives the tensor types and decodes them. Its own reader is not used: it keeps
arrays for each word of the vocabulary, and believes whatever count a damaged file states.
"""

import re
import struct
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ropespec.spec.checkpoints.tensor import Encoding, StoredTensor, exactly, opened, size_of
from ropespec.spec.validation import InputError, whole

MAGIC = b"GGUF"
MAX_ENTRIES = 2**16  # keys, and also tensors, in one file
MAX_STRINGS = 2**22  # a large vocabulary, with its merges, has under a million
MAX_SHARDS = 1024
# Longer strings and arrays are vocabularies and templates, which are stepped over.
_KEPT = 1024

# struct's code for each type of value. The two that are missing follow.
_CODES = dict(zip((*range(8), 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_SHARD = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")


@dataclass(frozen=True)
class GgufFile:
    keys: dict[str, Any]
    tensors: dict[str, StoredTensor]


def read_gguf(path: Path) -> GgufFile:
    """A split model is read whole, from any of its files. The first has the keys."""
    given = _read_one(path)
    count = whole("split.count", given.keys.get("split.count", 1), 0, MAX_SHARDS)
    if count < 2:
        return given
    if not _SHARD.search(path.name):
        raise InputError(f"it is one of {count} files, but is not named like x-00001-of-00002.gguf")
    names = (_SHARD.sub(f"-{n + 1:05}-of-{count:05}.gguf", path.name) for n in range(count))
    files = []
    for name in names:
        try:
            files.append(_read_one(path.with_name(name)))
        except InputError as error:
            raise InputError(f"its part {name}: {error}") from None
    return GgufFile(files[0].keys, {k: v for file in files for k, v in file.tensors.items()})


def _read_one(path: Path) -> GgufFile:
    with opened(path) as file:
        if file.read(4) != MAGIC:
            raise InputError("not a GGUF file: it does not start with the letters GGUF")
        header = _GgufHeader(file)
        if (version := header.unpack("I")) not in (2, 3):
            raise InputError(
                f"GGUF version {version} is not supported: only 2 and 3, little-endian"
            )
        tensor_count, key_count = (header.count(MAX_ENTRIES, what) for what in ("tensors", "keys"))
        keys: dict[str, Any] = {}
        for _ in range(key_count):
            if (name := header.name()) in keys:
                raise InputError(f"damaged: the key {name} appears twice")
            keys[name] = header.value(header.unpack("I"))
        entries = [header.tensor() for _ in range(tensor_count)]
        alignment = whole("general.alignment", keys.get("general.alignment", 32))
        data = -(-file.tell() // alignment) * alignment
    encodings = _encodings()
    tensors = {
        name: StoredTensor(name, path, data + offset, shape, encodings.get(kind))
        for name, shape, kind, offset in entries
    }
    return GgufFile(keys, {name: tensor.checked(header.end) for name, tensor in tensors.items()})


@cache
def _encodings() -> dict[int, Encoding]:
    try:
        import gguf
    except ImportError:
        raise InputError(
            'reading GGUF needs the gguf package: run pip install ".[gguf]" in a clone of ropespec'
        ) from None
    return {
        kind.value: Encoding(kind.name, size, block, partial(_dequantize, kind=kind.value))
        for kind, (block, size) in gguf.GGML_QUANT_SIZES.items()
    }


def _dequantize(raw: Any, kind: int) -> Any:
    import gguf

    return gguf.dequantize(raw, gguf.GGMLQuantizationType(kind))


class _GgufHeader:
    """Reads on through the header. No length is believed until the file is seen to hold it."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.end, self.strings_left = file, size_of(file), MAX_STRINGS

    def unpack(self, code: str) -> Any:
        (value,) = struct.unpack(f"<{code}", exactly(self.file, struct.calcsize(f"<{code}")))
        # The shortest decimal that gives this float32 is, nearly always, what the config said.
        return float(str(np.float32(value))) if code == "f" else value

    def count(self, limit: int, what: str) -> int:
        count: int = self.unpack("Q")
        if count > limit:
            raise InputError(
                f"damaged or too large: it claims {count:,} {what}, of {limit:,} at most"
            )
        return count

    def skip(self, size: int) -> None:
        if self.file.tell() + size > self.end:
            raise InputError("truncated or damaged: a value runs past the end of the file")
        self.file.seek(size, 1)

    def name(self) -> str:
        return exactly(self.file, self.count(_KEPT, "bytes in a name")).decode(errors="replace")

    def value(self, kind: int) -> Any:
        if kind == _ARRAY:
            return self._array()
        if kind != _STRING:
            return self.unpack(self._code(kind))
        if (length := self.unpack("Q")) <= _KEPT:
            return exactly(self.file, length).decode(errors="replace")
        self.skip(length)
        return None

    def _array(self) -> list[Any] | None:
        kind = self.unpack("I")
        if kind == _STRING:
            count = self.count(self.strings_left, "more strings")
            self.strings_left -= count
            for _ in range(count):
                self.skip(int.from_bytes(exactly(self.file, 8), "little"))
            return None
        dtype, count = np.dtype(f"<{self._code(kind)}"), self.unpack("Q")
        if count <= _KEPT:
            return list(np.frombuffer(exactly(self.file, count * dtype.itemsize), dtype).tolist())
        self.skip(count * dtype.itemsize)
        return None

    def _code(self, kind: int) -> str:
        if kind not in _CODES:
            raise InputError(f"damaged: a value has the type {kind}, which is not allowed there")
        return _CODES[kind]

    def tensor(self) -> tuple[str, tuple[int, ...], int, int]:
        name, axes = self.name(), self.unpack("I")
        if axes > 4:
            raise InputError(f"damaged: {name} claims {axes:,} axes")
        sizes = [self.unpack("Q") for _ in range(axes)]  # the fastest axis first
        return name, tuple(reversed(sizes)), self.unpack("I"), self.unpack("Q")
