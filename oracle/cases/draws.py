"""Pseudo-random inputs from SHAKE-256, so that no library's version can change them."""

import math
from hashlib import shake_256

import numpy as np

from ropespec.oracle.evaluate.arrays import Floats, Integers


def _bits(seed: str, shape: tuple[int, ...]) -> Integers:
    """53 random bits for each element."""
    stream = shake_256(seed.encode()).digest(8 * math.prod(shape))
    bits: Integers = (np.frombuffer(stream, "<u8") >> np.uint64(11)).view(np.int64)
    return bits.reshape(shape)


def uniform(seed: str, shape: tuple[int, ...]) -> Floats:
    """From -1 up to 1."""
    values: Floats = np.multiply(_bits(seed, shape), 2.0**-52)
    values -= 1
    return values


def below(seed: str, shape: tuple[int, ...], limit: int) -> Integers:
    return _bits(seed, shape) % limit


def shuffled(seed: str, values: Integers) -> Integers:
    """Each row in an order of its own."""
    return np.take_along_axis(values, np.argsort(_bits(seed, values.shape), kind="stable"), -1)
