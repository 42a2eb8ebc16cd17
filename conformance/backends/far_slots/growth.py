"""Finds, in small caches, the size at which a kernel's offsets would outgrow their dtype.

An array holds offsets if its largest value moves with the tokens, by a whole amount for each block.
A cache that is longer by some blocks then shows how fast it grows.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from ropespec.conformance.backends.far_slots.caches import Caches
from ropespec.conformance.backends.far_slots.observer import EXACT_UP_TO, Largest, Observer
from ropespec.conformance.backends.far_slots.vast_call import is_refusal
from ropespec.conformance.backends.far_slots.watching import observed
from ropespec.conformance.tracebacks import describe
from ropespec.oracle.cases.capabilities import FEWEST_SLOTS

if TYPE_CHECKING:
    from ropespec.conformance.backends.placeholders import Placeholders

# Has a backend run the kernel's launches, and only sample those that are handed a placeholder.
Launching = Callable[["Placeholders"], AbstractContextManager[Any]]

# Blocks. It is a prime, so that a value which is no offset seldom moves by a multiple of it.
_SHIFT = 101
# An offset may count bytes, of float32 at most, across both K and V.
_MOST_PER_ELEMENT = 8


def doubt_about(caches: Caches, sizes: Sequence[int], launching: Launching | None = None) -> str:
    """Why offsets may not hold in these numbers of blocks, if there is a reason.

    With `launching`, a dry run has checked the native code, and only the code round it is in doubt.
    """
    narrow, hidden = _in_small_caches(caches, launching)
    limits = [(blocks, _described(each)) for blocks, each in narrow if blocks < max(sizes)]
    if launching and limits:  # a wrapper may choose their dtype by the size of the cache
        beyond = [each for each in sizes if each > min(limits)[0]]
        if all(_is_wide(caches, each, launching) for each in beyond):
            return ""
    if hidden and not launching and caches.safe < max(sizes):
        limits.append((caches.safe, f"its offsets cannot be watched in a small cache ({hidden})"))
    if not limits:
        return ""
    blocks, cause = min(limits)
    slots = min(blocks, caches.safe) * caches.trace.sizes.block_size
    declare = f", or declare max_slots={slots}" * (slots >= FEWEST_SLOTS)
    fix = f"index the cache by block and slot{declare}"
    return f"{cause}, and could not be followed in a vast one: {fix}"


def _described(offset: Largest) -> str:
    place = f" ({offset.place})" * bool(offset.place)
    return f"its offsets are {offset.dtype} in a small cache{place}"


def _in_small_caches(
    caches: Caches, launching: Launching | None
) -> tuple[list[tuple[int, Largest]], str]:
    """Each narrow offset with the most blocks that it holds; and why others may be unseen."""
    blocks, zeros = _SHIFT + caches.trace.sizes.blocks, caches.filled_by(np.zeros)
    calls = (blocks, 0), (blocks, _SHIFT), (blocks + _SHIFT, 2 * _SHIFT)
    try:
        with launching(_placeholders()) if launching else nullcontext():
            first, last, longer = (
                _observed(caches, caches.arguments(size, zeros, skipped)) for size, skipped in calls
            )
    except Exception as error:
        return [], describe(error)
    near, far = first.largest(), last.largest()
    offsets = {each for each, _ in _moves(caches, near - far, far - near)}
    grown = _moves(caches, offsets, longer.largest() - far)
    return [(blocks + _SHIFT + _room(each, rate), each) for each, rate in grown], last.hidden


def _is_wide(caches: Caches, blocks: int, launching: Launching) -> bool:
    """Whether a wrapper refuses placeholders of this size, or has no narrow offset beside them."""

    def largest(skipped: int) -> set[Largest]:
        placeholders = _placeholders()
        arguments = caches.arguments(blocks, placeholders.shaped, skipped)
        with launching(placeholders), placeholders:
            observer = _observed(caches, arguments)
        return observer.largest()

    try:
        near, far = largest(0), largest(_SHIFT)
    except Exception as error:
        return is_refusal(error)
    ahead = blocks - _SHIFT - caches.trace.sizes.blocks
    return all(_room(*each) >= ahead for each in _moves(caches, near - far, far - near))


def _moves(
    caches: Caches, before: set[Largest], after: set[Largest]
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


def _observed(caches: Caches, arguments: dict[str, Any]) -> Observer:
    return observed(caches, arguments, _SHIFT * min(caches.block_elements) // 2)


def _placeholders() -> "Placeholders":
    from ropespec.conformance.backends.placeholders import Placeholders  # which is torch code

    return Placeholders()
