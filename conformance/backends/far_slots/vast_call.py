"""Has eager code write its tokens to the last blocks of a vast cache, at little cost.

It first gets a trial with a small cache. If its tokens arrive there, they must in the vast one. If
they do not, the kernel does something that cannot be followed.
"""

import dis
import re
import traceback
from contextlib import ExitStack
from enum import Enum, auto

from sympy import nextprime

from ropespec.conformance import frameworks
from ropespec.conformance.backends.far_slots.caches import Caches
from ropespec.conformance.backends.far_slots.rations import OutOfRations
from ropespec.conformance.backends.far_slots.vast_memory import TRIAL_ELEMENTS, VastMemory
from ropespec.conformance.backends.patching import package_of
from ropespec.conformance.finding import DECLINES

_FEWEST_BLOCKS = 100
# The libraries' words for an index that does not fit.
_WRAPPED = re.compile(
    r"out of (bounds|range)|outside the supported range"
    r"|without overflow|overflow was encountered|result in overflow"
)


class Outcome(Enum):
    ARRIVED = auto()
    ASTRAY = auto()
    TRACED = auto()  # nothing was computed, and the library had no objection to the sizes
    REFUSED = auto()  # by the kernel itself
    UNKNOWN = auto()


class VastCall:
    def __init__(self, caches: Caches) -> None:
        self._caches, self._long_shapes = caches, set[object]()
        # A prime, so that no other axis is taken for the blocks'.
        few = max(TRIAL_ELEMENTS // min(caches.block_elements), _FEWEST_BLOCKS)
        self.trial_blocks = int(nextprime(few))

    def outcome(self, blocks: int) -> Outcome:
        """The trial must come first."""
        caches = self._caches
        try:
            if caches.framework.traces:
                caches.framework.trace(caches.call, caches.trace.arguments, caches.shapes(blocks))
                return Outcome.TRACED
            if caches.trace.ran_on == "cpu":
                return self._followed(blocks)
            arguments = caches.arguments(blocks, lambda own, shape: own.new_zeros(shape))
            return _arrival(caches, arguments, caches.call(arguments))
        except OutOfRations:
            return Outcome.UNKNOWN
        except Exception as error:
            if caches.framework.is_poisoned():  # a stray access on a GPU, which fails the case
                raise
            if is_refusal(error):
                return Outcome.REFUSED
            return Outcome.ASTRAY if _WRAPPED.search(str(error)) else Outcome.UNKNOWN

    def _followed(self, blocks: int) -> Outcome:
        """Unknown too if a trial shows that a vast cache would cost gigabytes."""
        caches, is_trial = self._caches, blocks == self.trial_blocks
        memory, tail = VastMemory(), None
        arguments = caches.arguments(blocks, caches.filled_by(memory.zeros))
        with ExitStack() as stack:
            if caches.framework.name == "torch":
                from ropespec.conformance.backends.far_slots.cache_tail import CacheTail

                kept = caches.trace.sizes.blocks
                tail = CacheTail(memory, blocks, kept, self._long_shapes, is_trial)
                stack.enter_context(tail.following())
            with memory.rations.imposed():
                returned = caches.call(arguments)
        if tail and tail.gave_up:
            return Outcome.UNKNOWN
        if is_trial and (not tail or tail.exported) and not memory.was_spared:
            return Outcome.UNKNOWN
        return _arrival(caches, arguments, returned)


def _arrival(caches: Caches, arguments: dict[str, object], returned: object) -> Outcome:
    return Outcome.ARRIVED if caches.hold_the_tokens(arguments, returned) else Outcome.ASTRAY


def is_refusal(error: Exception) -> bool:
    """A decline, or the kernel's own `raise` or `assert`, such as a check of the cache's size."""
    if isinstance(error, DECLINES):
        return True
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    in_a_library = package_of(frame) in (*frameworks.NAMES, "ropespec")
    return not in_a_library and dis.opname[frame.f_code.co_code[frame.f_lasti]] == "RAISE_VARARGS"
