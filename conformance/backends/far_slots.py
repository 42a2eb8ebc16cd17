"""Has an eager kernel write its tokens to the last blocks of a vast, contiguous cache.

It first gets a trial with a small cache. If its tokens arrive there, they must in the vast one. If
they do not, the kernel does something that cannot be followed, and nothing is claimed.
"""

import dis
import re
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from math import gcd
from typing import Any

import numpy as np
from sympy import nextprime

from ropespec.conformance import frameworks
from ropespec.conformance.backends.base import Trace
from ropespec.conformance.backends.patching import package_of
from ropespec.conformance.backends.rations import OutOfRations
from ropespec.conformance.backends.vast_memory import TRIAL_ELEMENTS, VastMemory
from ropespec.conformance.finding import DECLINES, Unavailable, Violation
from ropespec.conformance.frameworks.base import Framework
from ropespec.oracle.cases.limits import DryRun
from ropespec.spec.call.parameters import CACHES
from ropespec.spec.call.stages.cache import CacheWrite
from ropespec.spec.storage.memory import OVERFLOW

_FEWEST_BLOCKS = 100
# The libraries' words for an index that does not fit.
_WRAPPED = re.compile(r"out of (bounds|range)|without overflow|overflow was encountered")
_IN_DOUBT = (
    "its offsets wrap at 32 bits in a small cache, and JAX cannot be run with a vast one: "
    "index by block and slot, or declare max_slots={}"
)


@dataclass(frozen=True)
class _Blocks:
    """The sizes of cache that are tried, in blocks."""

    few: int
    most: int
    least_elements: int  # of one block, among the caches
    most_elements: int

    @classmethod
    def of(cls, trace: Trace, plan: DryRun) -> "_Blocks":
        caches = [trace.arguments[name] for name in trace.case.signature.among(CACHES)]
        elements = [int(np.prod(cache.shape[1:])) for cache in caches]
        most = plan.most_blocks(min(elements), trace.sizes.block_size)
        # In exactly 2^32 elements, an offset that wraps below 0 counts back to the right place.
        most -= any(most * each == 2**32 for each in elements)
        # A prime, so that no other axis is taken for the blocks'.
        few = int(nextprime(max(TRIAL_ELEMENTS // min(elements), _FEWEST_BLOCKS)))
        return cls(few, most, min(elements), max(elements))


def far_slots(trace: Trace, plan: DryRun) -> None:
    framework, blocks = frameworks.owner_of(trace.arguments["slots"]), _Blocks.of(trace, plan)
    assert framework is not None
    if blocks.most > blocks.few:
        # JAX's arrays cannot be written in place.
        (_by_tracing if framework.name == "jax" else _by_writing)(trace, framework, blocks)


def _by_writing(trace: Trace, framework: Framework, blocks: _Blocks) -> None:
    long_shapes = set[object]()

    def serves(count: int) -> bool | None:
        is_trial = count == blocks.few
        return _unless_it_raises(lambda: _arrives(trace, framework, count, is_trial, long_shapes))

    if serves(blocks.few):
        served = serves(blocks.most)
        trace.dry_run = served is not None
        if served is False:
            _report(trace, blocks, 2**31 // blocks.most_elements, serves)


def _by_tracing(trace: Trace, framework: Framework, blocks: _Blocks) -> None:
    """It can show a fault, but never that there is none."""

    def serves(count: int) -> bool | None:
        return _unless_it_raises(lambda: _traces(trace, framework, count))

    if not serves(blocks.few):
        return
    served, safe = serves(blocks.most), (2**31 - 1) // blocks.most_elements
    if served is False:
        trace.dry_run = True
        _report(trace, blocks, safe, serves)
    elif served and safe < blocks.most and _wraps_round(trace, framework, blocks.least_elements):
        raise Unavailable(_IN_DOUBT.format(safe * trace.sizes.block_size))


def _report(trace: Trace, blocks: _Blocks, safe: int, serves: Callable[[int], bool | None]) -> None:
    size = trace.sizes.block_size
    slots, elements = blocks.most * size, blocks.least_elements // size
    cache = f"a cache of {slots:,} slots, of {elements:,} elements each"
    message = f"in {cache}, tokens do not arrive in the last slots, as they do in a small one"
    if safe < blocks.most and serves(safe):
        message += f"; max_slots={safe * size} would be safe"
    trace.violations.append(Violation(OVERFLOW.id, message))


def _unless_it_raises(attempt: Callable[[], bool | None]) -> bool | None:
    try:
        return attempt()
    except (*DECLINES, OutOfRations):
        return None
    except Exception as error:
        return False if _WRAPPED.search(str(error)) and not _is_kernels_own(error) else None


def _is_kernels_own(error: Exception) -> bool:
    """Whether its code raised it with `raise` or `assert`, as a check of the cache's size would."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    in_a_framework = package_of(frame) in frameworks.NAMES
    return not in_a_framework and dis.opname[frame.f_code.co_code[frame.f_lasti]] == "RAISE_VARARGS"


def _traces(trace: Trace, framework: Framework, blocks: int) -> bool:
    """That computes nothing, but raises where an axis is too long for the dtype of its index."""
    assert trace.call is not None
    given, caches = trace.arguments, trace.case.signature.caches
    framework.trace(trace.call, given, {name: (blocks, *given[name].shape[1:]) for name in caches})
    return True


def _wraps_round(trace: Trace, framework: Framework, block: int) -> bool:
    """Whether slots that lie 2^32 elements past a small cache's own are taken for those.

    Only XLA is given such slots, since it keeps every access in bounds. It is no proof of a fault,
    as the kernel may index a larger cache in another way.
    """
    blocks, beyond = int(nextprime(_FEWEST_BLOCKS)), 2**32 // gcd(block, 2**32)
    # With 64 bits enabled, JAX itself narrows the indices of a small array.
    in_32_bits = trace.arguments["slots"].dtype == np.int32
    if not in_32_bits or (blocks + beyond) * trace.sizes.block_size >= 2**31:
        return False
    assert trace.call is not None
    arguments = _moved(trace, framework, np.zeros, blocks, blocks + beyond)
    with suppress(Exception):  # it may refuse them
        return _holds_the_tokens(trace, arguments, trace.call(arguments))
    return False


def _arrives(
    trace: Trace, framework: Framework, blocks: int, is_trial: bool, long_shapes: set[object]
) -> bool | None:
    """Whether just the tokens' slots are written, in caches of this many blocks.

    None if that cannot be told, or if a trial shows that a vast cache would cost gigabytes.
    """
    assert trace.call is not None
    memory, tail = VastMemory(), None
    arguments = _moved(trace, framework, memory.zeros, blocks, blocks)
    with ExitStack() as stack:
        if framework.name == "torch":
            from ropespec.conformance.backends.cache_tail import CacheTail

            tail = CacheTail(memory, blocks, trace.sizes.blocks, long_shapes, is_trial)
            stack.enter_context(tail.following())
        with memory.rations.imposed():
            returned = trace.call(arguments)
    if tail and tail.gave_up:
        return None
    if is_trial and (not tail or tail.exported) and not memory.was_spared:
        return None
    return _holds_the_tokens(trace, arguments, returned)


def _moved(
    trace: Trace, framework: Framework, zeros: Callable[..., Any], blocks: int, end: int
) -> dict[str, Any]:
    """The arguments with empty caches, and the case's own blocks moved to just before `end`."""
    signature, given, sizes = trace.case.signature, trace.arguments, trace.sizes
    slots = framework.to_numpy(given["slots"])
    arrays = {name: framework.to_numpy(given[name]).copy() for name in signature.data}
    arrays["slots"] = slots + (slots >= 0) * (end - sizes.blocks) * sizes.block_size
    for name in signature.caches:
        cache = framework.to_numpy(given[name])
        arrays[name] = zeros((blocks, *cache.shape[1:]), cache.dtype)
    return {**given, **{name: framework.from_numpy(each) for name, each in arrays.items()}}


def _holds_the_tokens(trace: Trace, arguments: dict[str, Any], returned: Any) -> bool:
    """Whether the caches' last blocks are written in just the case's own slots."""
    signature, sizes = trace.case.signature, trace.sizes
    stage, slots = signature.stage(CacheWrite), frameworks.to_numpy(trace.arguments["slots"])
    assert stage is not None
    results = trace.case.invocation(sizes).results_in(returned, arguments)
    expected, arrived = sorted(slots[slots >= 0].tolist()), []
    for name, cache in zip(signature.caches, results[-len(signature.caches) :], strict=True):
        last = frameworks.to_numpy(cache[-sizes.blocks :])
        by_slot = np.moveaxis(last, stage.entry_axis if name in CACHES else 1, 1)
        entries = by_slot.astype(np.float32).reshape(sizes.blocks * sizes.block_size, -1)
        arrived.append(np.flatnonzero(entries.any(-1)).tolist() == expected)
    return all(arrived)
