"""Finds, in small caches, the size at which a kernel's offsets would outgrow their dtype.

An array holds offsets if its largest value moves with the tokens, by a whole amount for each block.
A cache that is longer by some blocks then shows how fast it grows.
"""

from collections.abc import Collection, Iterator
from contextlib import nullcontext
from operator import itemgetter

import numpy as np

from ropespec.conformance.backends.far_slots.caches import Caches
from ropespec.conformance.backends.far_slots.observer import EXACT_UP_TO, Largest
from ropespec.conformance.backends.far_slots.watching import observed
from ropespec.conformance.backends.launch_sample import LaunchSample, Sampling
from ropespec.conformance.tracebacks import describe
from ropespec.oracle.cases.capabilities import FEWEST_SLOTS

# Blocks. It is a prime, so that a value which is no offset seldom moves by a multiple of it.
_SHIFT = 101
# An offset may count bytes, of float32 at most, across both K and V.
_MOST_PER_ELEMENT = 8


def doubt_about(caches: Caches, blocks: int, sampling: Sampling | None) -> str:
    """Why offsets may not hold in this many blocks, if there is a reason."""
    with sampling(LaunchSample()) if sampling else nullcontext():
        narrow, hidden = _in_small_caches(caches)
    limits = [(most, _described(each)) for most, each in sorted(narrow)]
    hidden = "it launches a kernel" if sampling else hidden
    if hidden:
        limits.append((caches.safe, f"its offsets cannot be watched in a small cache ({hidden})"))
    most, cause = min(limits, key=itemgetter(0), default=(blocks, ""))
    if most >= blocks:
        return ""
    slots = caches.advised_slots(min(most, caches.safe))
    declare = f", or declare max_slots={slots}" * (slots >= FEWEST_SLOTS)
    fix = f"index the cache by block and slot{declare}"
    return f"{cause}, and could not be followed in a vast one: {fix}"


def _described(offset: Largest) -> str:
    place = f" ({offset.place})" * bool(offset.place)
    return f"its offsets are {offset.dtype} in a small cache{place}"


def _in_small_caches(caches: Caches) -> tuple[list[tuple[int, Largest]], str]:
    """Each narrow offset with the most blocks that it holds; and why others may be unseen."""
    blocks, zeros = _SHIFT + caches.trace.sizes.blocks, caches.filled_by(np.zeros)
    calls = (blocks, 0), (blocks, _SHIFT), (blocks + _SHIFT, 2 * _SHIFT)
    most_elements = _SHIFT * min(caches.block_elements) // 2
    try:
        first, last, longer = (
            observed(caches, caches.arguments(size, zeros, skipped), most_elements)
            for size, skipped in calls
        )
    except Exception as error:
        return [], describe(error)
    near, far = first.largest(), last.largest()
    offsets = {each for each, _ in _moves(caches, near - far, far - near)}
    # An array that numbers all the slots does not move, and may be compared with the tokens'.
    offsets |= {each for each in far if each.value == blocks * caches.trace.sizes.block_size - 1}
    grown = _moves(caches, offsets, longer.largest() - far)
    return [(blocks + _SHIFT + _room(each, rate), each) for each, rate in grown], last.hidden


def _moves(
    caches: Caches, before: Collection[Largest], after: Collection[Largest]
) -> Iterator[tuple[Largest, int]]:
    """The values that have moved as offsets do, each with its rate for one block."""
    blocks = 2 * _SHIFT + caches.trace.sizes.blocks
    for new in after:
        moves = (new.value - old.value for old in before if old.dtype == new.dtype)
        rate = min((move // _SHIFT for move in moves if move > 0 and not move % _SHIFT), default=0)
        if rate and new.value < _MOST_PER_ELEMENT * blocks * max(caches.block_elements):
            yield new, rate


def _room(offset: Largest, rate: int) -> int:
    """The blocks by which it can move on."""
    return (EXACT_UP_TO[offset.dtype] - offset.value) // rate
