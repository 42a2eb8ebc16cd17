"""Has a kernel write its tokens to the last blocks of a vast cache, at little cost.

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
from ropespec.conformance.backends.launch_sample import LaunchSample, Sampling
from ropespec.conformance.backends.patching import package_of
from ropespec.conformance.finding import DECLINES

_FEWEST_BLOCKS = 100
# The libraries' words for an index that does not fit.
_WRAPPED = re.compile(
    r"out of (bounds|range)|outside the supported range"
    r"|without overflow|overflow was encountered|result in overflow"
)
# torch's functions that raise for a kernel: its assertions, and the call of an operator in C++.
_RELAYS = ("_check_with", "_assert", "redispatch")
# What pybind11 makes of a failed TORCH_CHECK, and of an argument too large for its parameter.
_FROM_A_LAUNCHER = (RuntimeError, ValueError, IndexError, TypeError)


class Outcome(Enum):
    ARRIVED = auto()
    ASTRAY = auto()
    TRACED = auto()  # nothing was computed, and the library had no objection to the sizes
    REFUSED = auto()  # by the kernel itself
    UNKNOWN = auto()


class VastCall:
    def __init__(self, caches: Caches, sampling: Sampling | None) -> None:
        """`sampling` is for a kernel that launches Triton or CUDA."""
        self._caches, self._sampling, self._long_shapes = caches, sampling, set[object]()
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
            if self._sampling or caches.trace.ran_on == "cpu":
                return self._followed(blocks)
            arguments = caches.in_use(blocks, lambda own, shape: own.new_zeros(shape))
            return _arrival(caches, arguments, caches.call(arguments))
        except (OutOfRations, MemoryError, OSError):
            return Outcome.UNKNOWN
        except Exception as error:
            if caches.framework.is_poisoned():  # a stray access on a GPU, which fails the case
                raise
            if _is_refusal(error, launches=bool(self._sampling)):
                return Outcome.REFUSED
            return Outcome.ASTRAY if _WRAPPED.search(str(error)) else Outcome.UNKNOWN

    def _followed(self, blocks: int) -> Outcome:
        """Unknown too if a trial shows that a vast cache would cost gigabytes."""
        caches, is_trial = self._caches, blocks == self.trial_blocks
        memory, tail = VastMemory(), None
        arguments = caches.in_use(blocks, caches.filled_by(memory.zeros))
        sample = LaunchSample(memory.holds, memory.copy, close=True)
        with ExitStack() as stack:
            if self._sampling:
                stack.enter_context(self._sampling(sample))
            if caches.framework.name == "torch":
                from ropespec.conformance.backends.far_slots.cache_tail import CacheTail

                kept = caches.trace.sizes.blocks
                tail = CacheTail(memory, blocks, kept, self._long_shapes, is_trial)
                stack.enter_context(tail.following())
            with memory.rations.imposed():
                returned = caches.call(arguments)
        if tail and tail.gave_up:
            return Outcome.UNKNOWN
        unfollowed = self._sampling or not tail or tail.exported
        if is_trial and unfollowed and not memory.was_spared:
            return Outcome.UNKNOWN
        outcome = _arrival(caches, arguments, returned)
        return Outcome.UNKNOWN if outcome == Outcome.ASTRAY and sample.cut_short else outcome


def _arrival(caches: Caches, arguments: dict[str, object], returned: object) -> Outcome:
    return Outcome.ARRIVED if caches.hold_the_tokens(arguments, returned) else Outcome.ASTRAY


def _is_refusal(error: Exception, launches: bool) -> bool:
    """A decline, or the kernel's own check, such as one of the cache's size."""
    if isinstance(error, DECLINES):
        return True
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    if package_of(frame) in (*frameworks.NAMES, "ropespec"):
        return frame.f_code.co_name in _RELAYS
    is_raised = dis.opname[frame.f_code.co_code[frame.f_lasti]] == "RAISE_VARARGS"
    return is_raised or (launches and isinstance(error, _FROM_A_LAUNCHER))
