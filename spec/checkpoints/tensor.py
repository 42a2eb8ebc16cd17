"""A tensor that stays in its file, and is read a few rows at a time."""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO

import ml_dtypes  # noqa: F401 (teaches NumPy the names of bfloat16 and float8)
import numpy as np
from numpy.typing import NDArray

from ropespec.spec.validation import InputError

_RUN_ENTRIES = 2**16


@dataclass(frozen=True)
class Encoding:
    """Each `block` numbers of a row take `size` bytes. Without `decode`, the name is a dtype."""

    name: str
    size: int
    block: int = 1
    decode: Callable[[NDArray[np.uint8]], NDArray[Any]] | None = field(default=None, compare=False)

    @classmethod
    def of(cls, dtype: str) -> "Encoding":
        return cls(dtype, np.dtype(dtype).itemsize)


@dataclass(frozen=True)
class StoredTensor:
    """Seen as a matrix whose rows run along the last axis. A vector is a single column."""

    name: str
    source: Path | bytes = field(repr=False)
    offset: int
    shape: tuple[int, ...]
    encoding: Encoding | None  # None if the numbers cannot be read
    transposed: bool = False

    @property
    def _stored_shape(self) -> tuple[int, int]:
        if len(self.shape) < 2:
            return math.prod(self.shape), 1
        return math.prod(self.shape[:-1]), self.shape[-1]

    @property
    def rows(self) -> int:
        return self._stored_shape[self.transposed]

    @property
    def columns(self) -> int:
        return self._stored_shape[not self.transposed]

    def checked(self, end: int) -> "StoredTensor":
        """Itself, if it is whole within the first `end` bytes of its file."""
        if encoding := self.encoding:
            if self.shape and self.shape[-1] % encoding.block:
                raise InputError(f"damaged: the rows of {self.name} are not whole blocks")
            if self._stored_shape[1] % encoding.block:  # a quantised vector
                return replace(self, encoding=None)
        size = math.prod(self.shape) // encoding.block * encoding.size if encoding else 0
        if min(self.offset, *self.shape, 0) < 0 or self.offset + size > end:
            raise InputError(f"truncated or damaged: {self.name} does not lie within the file")
        return self

    def runs(self, stop: int) -> Iterator[range]:
        """The rows up to `stop`, a few at a time."""
        step = max(1, _RUN_ENTRIES // self.columns)
        return (range(row, min(row + step, stop)) for row in range(0, stop, step))

    def read(self, rows: range, columns: int | None = None) -> NDArray[np.float64]:
        """Some consecutive rows, or their first `columns` columns."""
        first = range(min(columns or self.columns, self.columns))
        return self._block(first, rows).T if self.transposed else self._block(rows, first)

    def _block(self, rows: range, columns: range) -> NDArray[np.float64]:
        encoding = self.encoding
        assert encoding and columns.start % encoding.block == 0
        stride = self._stored_shape[1] // encoding.block * encoding.size
        start = self.offset + columns.start // encoding.block * encoding.size
        raw = np.zeros((len(rows), -(-len(columns) // encoding.block) * encoding.size), np.uint8)
        with opened(self.source) as file:
            runs = [(rows.start, raw)] if raw.shape[1] == stride else zip(rows, raw, strict=True)
            for row, run in runs:
                file.seek(start + row * stride)
                run[:] = np.frombuffer(exactly(file, run.size), np.uint8).reshape(run.shape)
        with np.errstate(all="ignore"):  # any bytes at all may be there
            values = encoding.decode(raw) if encoding.decode else raw.view(encoding.name)
            return values[:, : len(columns)].astype(np.float64)


@contextmanager
def opened(source: Path | bytes) -> Iterator[BinaryIO]:
    if isinstance(source, bytes):
        yield io.BytesIO(source)
        return
    try:
        if source.exists() and not source.is_file():  # opening a pipe could wait for ever
            raise InputError(f"{source} is not a regular file")
        with source.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot read {source}: {error.strerror}") from None


def size_of(file: BinaryIO) -> int:
    here, size = file.tell(), file.seek(0, io.SEEK_END)
    file.seek(here)
    return size


def exactly(file: BinaryIO, count: int) -> bytes:
    content = file.read(count)
    if len(content) < count:
        raise InputError("truncated: the file ends too soon")
    return content


def beside(path: Path, name: object) -> Path:
    """A file that another one names. It may not lead out of that one's folder."""
    relative = Path(name) if isinstance(name, str) and name.isprintable() else Path()
    if not relative.parts or relative.is_absolute() or ".." in relative.parts:
        raise InputError(f"{path.name} names {name!r:.80}, which is not a file in its folder")
    return path.parent / relative
