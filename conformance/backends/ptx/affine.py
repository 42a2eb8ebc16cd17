"""`Affine`: an integer register that is a constant, plus a block's term, plus a thread's term.

Most addresses are of that form, and from one turn of a loop to the next only the constant changes.
So their arithmetic, and the check of their bounds, need not look at each thread.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from ropespec.conformance.backends.ptx.syntax import Array, DataType

_remembered = lru_cache(maxsize=1024)  # a term has at most 256 KiB, and most have 1 KiB


class Term:
    """A row or a column of int64. It is known by its identity, so work on it can be remembered."""

    __slots__ = ("high", "low", "values")

    def __init__(self, values: Array) -> None:
        self.values = values
        self.low, self.high = extremes(values)


def extremes(values: Array) -> tuple[int, int]:
    """On a small array, this is several times as fast as `min` and `max`."""
    return values.item(values.argmin()), values.item(values.argmax())


ZERO = Term(np.zeros((1, 1), np.int64))


@dataclass(slots=True, eq=False)
class Affine:
    """The register holds the low bits of the sum, so sums and products may wrap freely."""

    constant: int
    of_block: Term = ZERO
    of_thread: Term = ZERO
    _array: Array | None = field(default=None, repr=False)

    @classmethod
    def of(cls, values: Array) -> "Affine | None":
        """None if they vary along both axes."""
        blocks, threads = values.shape
        if blocks > 1 and threads > 1:
            return None
        if blocks == threads:
            return cls(int.from_bytes(values.tobytes(), "little", signed=True), _array=values)
        term = _term(values.tobytes(), values.itemsize, blocks)
        return cls(0, term, ZERO, values) if blocks > 1 else cls(0, ZERO, term, values)

    @property
    def low(self) -> int:
        return self.constant + self.of_block.low + self.of_thread.low

    @property
    def high(self) -> int:
        return self.constant + self.of_block.high + self.of_thread.high

    def plus(self, other: "Affine") -> "Affine":
        return Affine(
            self.constant + other.constant,
            _sum(self.of_block, other.of_block),
            _sum(self.of_thread, other.of_thread),
        )

    def moved(self, distance: int) -> "Affine":
        return Affine(self.constant + distance, self.of_block, self.of_thread)

    def scaled(self, factor: int) -> "Affine":
        return Affine(
            _signed(self.constant * factor, 64),
            _multiple(self.of_block, factor),
            _multiple(self.of_thread, factor),
        )

    def times(self, other: "Affine", bits: int) -> "Affine | None":
        """Right in so many low bits. None unless one factor is the same in all threads."""
        if other.of_block is other.of_thread is ZERO:
            return self.scaled(_signed(other.constant, bits))
        if self.of_block is self.of_thread is ZERO:
            return other.scaled(_signed(self.constant, bits))
        return None

    def read_as(self, type: DataType) -> "Affine | None":
        """With a sum that is the very number that this type reads, if all threads wrap alike."""
        least, bits = type.least, type.bits
        wraps = (self.low - least) >> bits
        if wraps != (self.high - least) >> bits:
            return None
        return self.moved(-wraps << bits) if wraps else self

    def array(self, dtype: np.dtype[Any]) -> Array:
        """Its low bits, in a dtype of any kind."""
        if self._array is None or self._array.itemsize != dtype.itemsize:
            constant = _signed(self.constant, 64)
            if self.of_block is ZERO:
                self._array = _narrowed(self.of_thread, constant, dtype.itemsize)
            else:
                self._array = _narrowed(self.of_block, constant, dtype.itemsize)
                if self.of_thread is not ZERO:
                    self._array = self._array + _narrowed(self.of_thread, 0, dtype.itemsize)
        return self._array.view(dtype)


@_remembered
def among(term: Term, mask: bytes) -> Term:
    """A thread's term, in the threads that a row of booleans picks."""
    return term if term is ZERO else Term(term.values[:, np.frombuffer(mask, bool)])


@lru_cache(maxsize=32)
def distances(of_block: Term, of_thread: Term, unit: int) -> Array | None:
    """Of each sum from the least, if they are all whole units."""
    column, row = _steps(of_block, unit), _steps(of_thread, unit)
    return None if column is None or row is None else column + row


@_remembered
def _steps(term: Term, unit: int) -> Array | None:
    above = term.values - term.low
    return None if np.count_nonzero(above & unit - 1) else above >> unit.bit_length() - 1


@_remembered
def _term(content: bytes, itemsize: int, blocks: int) -> Term:
    return Term(np.frombuffer(content, f"i{itemsize}").astype(np.int64).reshape(blocks, -1))


@_remembered
def _sum(a: Term, b: Term) -> Term:
    return b if a is ZERO else a if b is ZERO else Term(a.values + b.values)


@_remembered
def _multiple(term: Term, factor: int) -> Term:
    return term if term is ZERO or factor == 1 else Term(term.values * _signed(factor, 64))


@_remembered
def _narrowed(term: Term, constant: int, itemsize: int) -> Array:
    return (term.values + constant).astype(f"u{itemsize}")


def _signed(number: int, bits: int) -> int:
    half = 1 << bits - 1
    return number if -half <= number < half else (number + half) % (2 * half) - half
