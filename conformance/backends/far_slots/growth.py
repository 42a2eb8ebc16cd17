"""Finds, in a small cache, the size at which a kernel's offsets would outgrow their dtype.

The same tokens go to the first blocks, and then to the last. An array whose largest value has moved
by a whole amount for each block holds offsets, and would go on growing at that rate.
"""

from collections.abc import Iterator

import numpy as np

from ropespec.conformance.backends.far_slots.caches import Caches
from ropespec.conformance.backends.far_slots.observers import EXACT_UP_TO, Observer
from ropespec.conformance.tracebacks import describe
from ropespec.oracle.cases.capabilities import FEWEST_SLOTS

# Blocks. It is a prime, so that a value which is no offset seldom moves by a multiple of it.
_SHIFT = 101
# An offset may count bytes, of float32 at most, across both K and V.
_MOST_PER_ELEMENT = 8


def doubt_about(caches: Caches, most: int, launches: bool = False) -> str:
    """Why offsets may not hold in this many blocks, if there is a reason.

    With `launches`, a dry run has checked the native code, and only the code round it is in doubt.
    """
    limits = [(most, ""), *_limits(caches, most, launches)]
    blocks, cause = min(limits)
    slots = min(blocks, caches.safe) * caches.trace.sizes.block_size
    declare = f", or declare max_slots={slots}" * (slots >= FEWEST_SLOTS)
    fix = f"index the cache by block and slot{declare}"
    return cause and f"{cause}, and could not be followed in a vast one: {fix}"


def _limits(caches: Caches, most: int, launches: bool) -> Iterator[tuple[int, str]]:
    """The most blocks that each cause of doubt leaves safe."""
    blocks = _SHIFT + caches.trace.sizes.blocks
    elements, longest_axis = blocks * min(caches.block_elements), 2**31 * blocks // most
    near, far = (Observer(elements // 2, longest_axis) for _ in range(2))
    try:
        for observer, skipped in (near, 0), (far, _SHIFT):
            arguments = caches.arguments(blocks, caches.filled_by(np.zeros), skipped)
            observer.call(caches.framework.name, caches.call, arguments)
    except Exception as error:
        far.hidden = describe(error)
    if far.hidden and not launches:
        yield caches.safe, f"its offsets cannot be watched in a small cache ({far.hidden})"
    before, after = near.maxima(), far.maxima()
    for dtype, value in after - before:
        moves = (value - old for other, old in before - after if other == dtype and old < value)
        rate = min((move // _SHIFT for move in moves if move % _SHIFT == 0), default=None)
        if rate and value < _MOST_PER_ELEMENT * blocks * max(caches.block_elements):
            fitting = blocks + (EXACT_UP_TO[dtype] - value) // rate
            yield fitting, f"its offsets are {dtype} in a small cache"
