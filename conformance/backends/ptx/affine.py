"""`Affine`: an integer register that is a constant, plus a block's term, plus a thread's term.

Most addresses are of that form, and from one turn of a loop to the next only the constant changes.
So their arithmetic, and the check of their bounds, need not look at each thread.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ropespec.conformance.backends.ptx.syntax import Array, DataType

_remembered = lru_cache(maxsize=512)  # a term has at most 256 KiB, and most have 1 KiB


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
    _array: Array | None = None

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

    def range_as(self, type: DataType) -> tuple[int, int] | None:
        """The least and the greatest number that this type reads, if all threads wrap alike."""
        of_block, of_thread, least = self.of_block, self.of_thread, type.least
        low = self.constant + of_block.low + of_thread.low
        high = self.constant + of_block.high + of_thread.high
        if not least <= low <= high <= type.most:
            wrapped = (low - least) >> type.bits << type.bits
            return (low - wrapped, high - wrapped) if high - wrapped <= type.most else None
        return low, high

    def read_as(self, type: DataType) -> "Affine | None":
        """With a sum that is the very number that this type reads, if there is one."""
        if not (bounds := self.range_as(type)):
            return None
        constant = bounds[0] - self.of_block.low - self.of_thread.low
        return self if constant == self.constant else self.moved(constant - self.constant)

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


@dataclass(frozen=True)
class Footprint:
    """Where the terms of an address take the threads, in words from the lowest of them."""

    lowest: int  # the least sum of the terms
    extent: int  # in bytes, up to the end of the last word
    parts: tuple[Array, Array]  # a column for the blocks and a row for the threads

    @cached_property
    def pattern(self) -> Array:
        column, row = self.parts
        return column + row


@lru_cache(maxsize=64)
def footprint(of_block: Term, of_thread: Term, mask: bytes | None, width: int) -> Footprint | None:
    """Of the threads that a row of booleans picks. None unless they are whole words apart."""
    of_thread = _among(of_thread, mask) if mask else of_thread
    column, row = _steps(of_block, width), _steps(of_thread, width)
    if column is None or row is None:
        return None
    lowest = of_block.low + of_thread.low
    return Footprint(lowest, of_block.high + of_thread.high - lowest + width, (column, row))


@_remembered
def _among(term: Term, mask: bytes) -> Term:
    return term if term is ZERO else Term(term.values[:, np.frombuffer(mask, bool)])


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
