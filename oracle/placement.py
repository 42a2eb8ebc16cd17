"""Where tokens go: their elements in a paged cache, and their positions among parallel ranks."""

from collections.abc import Sequence

import numpy as np

from ropespec.oracle.evaluate.arrays import Integers
from ropespec.oracle.evaluate.indices import Indices
from ropespec.spec.rotation import d, p
from ropespec.spec.storage.addressing import page_size, slot
from ropespec.spec.storage.cache import CACHE_LAYOUTS, SLOT, n_pages, pack, part_start
from ropespec.spec.storage.context_parallel import CONTEXT_PARALLEL, cp_rank, cp_size, whole_length
from ropespec.spec.storage.layout import H, boundary, channel, head, offset, token


def cache_shape(
    layout: str, blocks: int, block_size: int, heads: int, width: int, x: int = 1
) -> tuple[int, ...]:
    """`x` channels stay together in a split cache. MLA's `width` is that of a whole entry."""
    indices = Indices((), {n_pages: blocks, page_size: block_size, H: heads, d: width, pack: x})
    return tuple(map(indices, CACHE_LAYOUTS[layout].shape))


def cache_index(
    layout: str,
    slots: Integers,
    block_size: int,
    heads: int,
    width: int,
    x: int = 1,
    latent: int = 0,
) -> tuple[Integers, ...]:
    """Selects [slot, head, channel] from a cache. In MLA's, `latent` channels come before these."""
    which = np.ix_(np.asarray(slots, np.int64), np.arange(heads), np.arange(width))
    known = dict(zip((slot, head, channel), which, strict=True))
    indices = Indices([SLOT], {**known, page_size: block_size, pack: x, part_start: latent})
    shape = (len(slots), heads, width)
    return tuple(np.broadcast_to(indices(each), shape) for each in CACHE_LAYOUTS[layout].index)


def context_positions(lengths: Sequence[int] | Integers, rank: int, size: int) -> Integers:
    """The place of each of a rank's tokens in its whole sequence. `lengths` count every rank's."""
    whole = np.asarray(lengths, np.int64)
    if (whole % (2 * size)).any():
        raise ValueError(f"{size} ranks need lengths that are multiples of {2 * size}")
    sequence = np.repeat(np.arange(len(whole)), whole // size)
    known = {
        token: np.arange(len(sequence)),
        boundary: (whole.cumsum() - whole)[sequence],
        whole_length: whole[sequence],
        offset: 0,
        cp_rank: rank,
        cp_size: size,
    }
    return np.asarray(Indices([CONTEXT_PARALLEL], known)(p))
