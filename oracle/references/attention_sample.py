"""Chooses the [batch, head, token] rows on which a large call of attention is judged."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.oracle.evaluate.arrays import Integers

# The oracle's work is a count of products: queries times keys times channels.
_WORK = 2**18
_FEW_SCORES = 2**13
_MOST_ROWS = 16  # for one key head
# Other key heads are tried only this far in, where a causal query sees few keys.
_EARLY = (64, 16, 128)


def is_sampled(shape: tuple[int, ...], keys: int) -> bool:
    """Whether a call whose queries have this shape is too large to judge whole."""
    scores = math.prod(shape[:3]) * keys
    return scores > _FEW_SCORES and scores * shape[3] > _WORK


def work_of(token: int, shape: tuple[int, ...], keys: int, causal: bool) -> int:
    """About what one query costs."""
    return shape[3] * (keys - shape[2] + token + 1 if causal else keys)


def rows_at(row: Any, head: Any, token: Any) -> Integers:
    return np.stack(np.broadcast_arrays(row, head, token), -1).reshape(-1, 3)


def block_edges(last: int) -> list[int]:
    """Tokens from `last` down: itself, and those on either side of each power of two."""
    powers = (2**k for k in reversed(range(last.bit_length())))
    return list(dict.fromkeys([last, *(edge - step for edge in powers for step in (0, 1))]))


def sample_rows(
    shape: tuple[int, ...], served: Integers, keys: int, causal: bool
) -> list[Integers]:
    """Groups of rows that each share their keys. The first starts with the call's very last row.

    Rotating a key head's keys is most of the work, so few key heads are tried.
    """
    batch, _, tokens, _ = shape
    key_heads, sharing = served.shape
    work = partial(work_of, shape=shape, keys=keys, causal=causal)

    last_tokens = {(batch - 1, key_heads - 1): tokens - 1}
    others = (0, 0), (batch // 2, key_heads // 2), (0, key_heads - 1)
    for place, early in zip(others, _EARLY, strict=True):
        token = min(early, tokens - 1)
        if len(last_tokens) == 1 or work(token) <= _WORK // 8:
            last_tokens.setdefault(place, token)

    groups = []
    for (row, key_head), last in last_tokens.items():
        count = min(max(_WORK // len(last_tokens) // work(last), 2), _MOST_ROWS)
        # The group's last head and its first, and then the rest from both ends.
        turns = np.arange(count)
        heads = served[key_head, np.where(turns % 2, turns // 2, ~(turns // 2)) % sharing]
        chosen = rows_at(row, heads, np.resize(block_edges(last), count))
        groups.append(np.unique(chosen, axis=0)[::-1])
    return groups


def scan_rows(got: NDArray[Any]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which rows are finite, and which all zeros. By their bits, as 16-bit floats are slow."""
    signed = np.dtype(f"i{got.itemsize}")
    largest = np.empty(got.shape[:3], signed)
    for at in np.ndindex(got.shape[:2]):
        largest[at] = (got[at].view(signed) & np.iinfo(signed).max).max(-1)
    return largest < np.array(np.inf, got.dtype).view(signed), largest == 0


def first_and_last(suspect: NDArray[np.bool_]) -> list[Integers]:
    """Of the rows that a scan picked out, each in a group of its own."""
    rows = np.argwhere(suspect)
    return [rows[:1], rows[-1:]][: len(rows)]
