"""Finds, in a small cache, the size at which a kernel's offsets would outgrow their dtype.

The same tokens go to the first blocks, and then to the last. An array whose largest value has moved
by a whole amount for each block holds offsets, and would go on growing at that rate.
"""

import numpy as np

from ropespec.conformance.backends.far_slots.caches import Caches
from ropespec.conformance.backends.far_slots.observers import EXACT_UP_TO, Observer
from ropespec.conformance.tracebacks import describe

# Blocks. It is a prime, so that a value which is no offset seldom moves by a multiple of it.
_SHIFT = 101
# An offset may count bytes, of float32 at most, across both K and V.
_MOST_PER_ELEMENT = 8


def safe_blocks(caches: Caches, most: int) -> tuple[int, str]:
    """Up to `most`; and if they are fewer, why."""
    blocks = _SHIFT + caches.trace.sizes.blocks
    unseen = min(most, 2**31 // max(caches.block_elements))
    try:
        near, far = (_observed(caches, blocks, skipped, most) for skipped in (0, _SHIFT))
    except Exception as error:
        return (
            unseen,
            f"its offsets cannot be watched in a small cache ({describe(error)})",
        )
    limits = [(most, "")]
    if far.hidden:
        limits += [(unseen, f"{far.hidden} hides its offsets in a small cache")]
    bound = _MOST_PER_ELEMENT * blocks * max(caches.block_elements)
    before, after = near.maxima(), far.maxima()
    for dtype, value in after - before:
        moves = (value - old for other, old in before - after if other == dtype and old < value)
        rate = min((move // _SHIFT for move in moves if move % _SHIFT == 0), default=None)
        if rate and value < bound:
            fitting = blocks + (EXACT_UP_TO[dtype] - value) // rate
            limits += [(fitting, f"its offsets are {dtype} in a small cache")]
    return min(limits)


def _observed(caches: Caches, blocks: int, skipped: int, most: int) -> Observer:
    observer = Observer(blocks * min(caches.block_elements) // 2, 2**31 * blocks // most)
    arguments = caches.arguments(blocks, caches.filled_by(np.zeros), skipped)
    observer.call(caches.framework.name, caches.call, arguments)
    return observer
