"""Pseudo-random inputs from SHAKE-256, so that no library's version can change them."""

import math
from hashlib import shake_256

import numpy as np
from numpy.typing import NDArray

from ropespec.oracle.evaluate.arrays import Floats, Integers


def _words(seed: str, shape: tuple[int, ...]) -> NDArray[np.uint64]:
    stream = shake_256(seed.encode()).digest(8 * math.prod(shape))
    return np.frombuffer(stream, "<u8").reshape(shape)


def _top_bits(words: NDArray[np.uint64]) -> Integers:
    """The top 53 bits of each word, which a float64 holds exactly."""
    return np.asarray(words >> np.uint64(11)).view(np.int64)


def _bits(seed: str, shape: tuple[int, ...]) -> Integers:
    return _top_bits(_words(seed, shape))


def uniform(seed: str, shape: tuple[int, ...]) -> Floats:
    """From -1 up to 1."""
    return _centred(_bits(seed, shape))


def uniform_rows(seed: str, shape: tuple[int, ...]) -> Floats:
    """As `uniform`, from one word for each row and one for each column: multiply-shift hashing."""
    rows, columns = _words(f"{seed}/rows", (*shape[:-1], 1)), _words(f"{seed}/columns", shape[-1:])
    return _centred(_top_bits(rows * (columns | np.uint64(1))))


def _centred(bits: Integers) -> Floats:
    values: Floats = np.multiply(bits, 2.0**-52)
    values -= 1
    return values


def below(seed: str, shape: tuple[int, ...], limit: int) -> Integers:
    return _bits(seed, shape) % limit


def shuffled(seed: str, values: Integers) -> Integers:
    """Each row in an order of its own."""
    return np.take_along_axis(values, np.argsort(_bits(seed, values.shape), kind="stable"), -1)
