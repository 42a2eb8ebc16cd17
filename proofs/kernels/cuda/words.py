"""What the bytes of a register, or of memory, hold for all inputs.

A byte is a plain number if it depends on no input, and else a part of a `Content`. So packing,
shifts by whole bytes and vector accesses need no rules of their own: a word is read as a number
only if it is all the bytes of one, in their order.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import ml_dtypes  # noqa: F401  (gives NumPy the name bfloat16)
import numpy as np
from numpy.typing import NDArray

from ropespec.proofs.kernels.polynomial import UNDEFINED, Poly, Undefined, exact, poly
from ropespec.spec.precision import FLOAT8

FLOAT_SIZES = {"float64": 8, "float32": 4, "float16": 2, "bfloat16": 2} | dict.fromkeys(FLOAT8, 1)
INTEGER = "integer"


class Content:
    """A real number in a float format, or the low bytes of an integer in two's complement."""

    __slots__ = ("kind", "term", "word")

    def __init__(self, term: Poly, kind: str, size: int) -> None:
        self.term, self.kind = term, kind
        self.word: Word = tuple([(self, number) for number in range(size)])


class SlotTable(Content):
    """An integer that depends on one token's slot alone. It has no term, but a table.

    That has its bytes in each of the run's `Mappings`. A byte that is the same in all is plain.
    """

    __slots__ = ("table", "token")

    def __init__(self, token: int, table: NDArray[np.uint8]) -> None:
        self.kind, self.token, self.table = "slot", token, table


@dataclass(frozen=True)
class Lost:
    """A byte of which nothing is known. That is harmless until something depends on it."""

    origin: str


UNWRITTEN = Lost("a value that nothing has written")

Byte = int | tuple[Content, int] | Lost
Word = tuple[Byte, ...]  # from the lowest byte


class NoPolynomial(Exception):
    """A word is not a number of the kind that is asked for, or a result has no polynomial."""


def is_plain(word: Word) -> bool:
    return type(word[0]) is int and all(type(byte) is int for byte in word)


def lost_in(word: Word) -> Lost | None:
    return next((byte for byte in word if isinstance(byte, Lost)), None)


@lru_cache(maxsize=2**16)
def plain(number: int, size: int) -> Word:
    return tuple((number % 256**size).to_bytes(size, "little"))


def number_in(word: Word, signed: bool = False) -> int:
    if not is_plain(word):
        raise NoPolynomial
    return int.from_bytes(word, "little", signed=signed)  # type: ignore[arg-type]


def from_real(term: Poly | Undefined, kind: str) -> Word:
    size = FLOAT_SIZES[kind]
    return Content(term, kind, size).word if isinstance(term, Poly) else (UNWRITTEN,) * size


def real_in(word: Word, kind: str) -> Poly:
    top = word[-1]
    if type(top) is tuple:
        content = top[0]
        if content.kind == kind and content.word == word:
            return content.term
        # A bfloat16 is the upper half of a float32.
        if (content.kind, kind) == ("bfloat16", "float32") and word == (0, 0, *content.word):
            return content.term
        if (content.kind, kind) == ("float32", "bfloat16") and word == content.word[2:]:
            return content.term
    elif is_plain(word) and isinstance(constant := _constant(word, kind), Poly):
        return constant
    raise NoPolynomial


def cell_in(word: Word, kind: str) -> Poly | Undefined:
    """As `real_in`, for an element of a tensor, which may be unwritten or hold a NaN."""
    if UNWRITTEN in word:
        return UNDEFINED
    return _constant(word, kind) if is_plain(word) else real_in(word, kind)


@lru_cache(maxsize=2**14)
def _constant(word: tuple[int, ...], kind: str) -> Poly | Undefined:
    return exact(float(np.frombuffer(bytes(word), kind)[0]))


def from_integer(term: Poly, size: int) -> Word:
    constant = term.constant
    return Content(term, INTEGER, size).word if constant is None else plain(int(constant), size)


def tabulated_words(table: NDArray[Any], tokens: Sequence[int]) -> list[Word]:
    """One for each column. The rows are the mappings."""
    by_byte = np.ascontiguousarray(table).view(np.uint8).reshape(*table.shape, -1)
    plain_bytes = np.where((by_byte == by_byte[0]).all(0), by_byte[0].astype(int), -1).tolist()
    contents = map(SlotTable, tokens, by_byte.swapaxes(0, 1))
    return [
        tuple([(content, at) if byte < 0 else byte for at, byte in enumerate(word)])
        for content, word in zip(contents, plain_bytes, strict=True)
    ]


def tokens_in(words: Iterable[Word]) -> set[int]:
    """Those on whose slots they depend. There are none if they depend on anything else."""
    tokens = set()
    for word in words:
        for byte in word:
            if type(byte) is tuple and type(byte[0]) is SlotTable:
                tokens.add(byte[0].token)
            elif type(byte) is not int:
                return set()
    return tokens


def is_integer(word: Word) -> bool:
    """Whether it is one that depends on the positions, or the low bytes of one."""
    low = word[0]
    return type(low) is tuple and low[0].kind == INTEGER and low[0].word[: len(word)] == word


def residue_in(word: Word) -> Poly:
    """The integer, but for a multiple of the word's range. Sums and products need no more."""
    if is_integer(word):
        return word[0][0].term  # type: ignore[index]
    return poly(number_in(word, signed=True))


@dataclass(frozen=True)
class Positions:
    """The unknowns in an integer are positions or offsets. Each is from 0 to `largest`."""

    largest: int

    def span(self, term: Poly) -> tuple[int, int]:
        """Bounds on its values, both included."""
        start = int(term.terms.get((), 0))
        reach = [int(f) * self.largest ** len(names) for names, f in term.terms.items() if names]
        return start + sum(min(r, 0) for r in reach), start + sum(max(r, 0) for r in reach)

    def integer_in(self, word: Word, signed: bool) -> Poly:
        """Raises `NoPolynomial` if it wraps for some positions and not for others."""
        term, count = residue_in(word), 256 ** len(word)
        low, high = ((end + signed * count // 2) // count for end in self.span(term))
        if low != high:
            raise NoPolynomial
        return term - low * count if low else term
