"""Has an eager kernel write its tokens to the last blocks of a vast, contiguous cache.

It is first called in the same way with a small cache. If its tokens arrive there, they must in the
vast one. If they do not, the kernel does something that cannot be followed, and nothing is claimed.
"""

import re
import sys
from contextlib import nullcontext

import torch

from ropespec.conformance.backends.base import Trace
from ropespec.conformance.backends.cache_tail import CacheTail
from ropespec.conformance.finding import DECLINES, Violation
from ropespec.oracle.cases.limits import DryRun
from ropespec.spec.call.parameters import CACHES
from ropespec.spec.call.stages.cache import CacheWrite
from ropespec.spec.storage.memory import OVERFLOW

# Blocks of the small cache. It is a prime, so that no other axis is taken for the blocks'.
_FEW_BLOCKS = 101
# torch's words for an index that has wrapped. Any other error may be the kernel's own size check.
_WRAPPED = re.compile(r"out of (bounds|range)|without overflow")


def far_slots(trace: Trace, plan: DryRun) -> None:
    block_size = trace.sizes.block_size
    caches = [trace.arguments[name] for name in trace.case.signature.among(CACHES)]
    block = min(cache[0].numel() for cache in caches)
    most = plan.most_blocks(block, block_size)
    if most <= _FEW_BLOCKS or _arrives(trace, _FEW_BLOCKS) is not True:
        return
    arrives = _arrives(trace, most)
    trace.dry_run = arrives is not None
    if arrives is not False:
        return
    cache = f"a cache of {most * block_size:,} slots, of {block // block_size:,} elements each"
    message = f"in {cache}, tokens do not arrive in the last slots, as they do in a small one"
    safe = 2**31 // max(each[0].numel() for each in caches)
    if safe < most and _arrives(trace, safe):
        message += f"; max_slots={safe * block_size} would be safe"
    trace.violations.append(Violation(OVERFLOW.id, message))


def _arrives(trace: Trace, blocks: int) -> bool | None:
    """Whether just the tokens' slots are written, once whole blocks are put before the case's own.

    None if that cannot be told.
    """
    signature, given, sizes = trace.case.signature, trace.arguments, trace.sizes
    stage, tail = signature.stage(CacheWrite), CacheTail(blocks, sizes.blocks)
    assert stage is not None and trace.call is not None
    slots, compiles = given["slots"], "torch._dynamo" in sys.modules
    try:
        arguments = {**given, **{name: given[name].clone() for name in signature.data}}
        arguments["slots"] = slots + (slots >= 0) * (blocks - sizes.blocks) * sizes.block_size
        for name in signature.caches:
            arguments[name] = tail.zeros((blocks, *given[name].shape[1:]), given[name].dtype)
        eager = torch.compiler.set_stance("force_eager") if compiles else nullcontext()
        with eager, tail.following():
            returned = trace.call(arguments)
        results = trace.case.invocation(sizes).results_in(returned, arguments)
        expected, arrived = sorted(slots[slots >= 0].tolist()), []
        for name, cache in zip(signature.caches, results[-len(signature.caches) :], strict=True):
            by_slot = cache[-sizes.blocks :].movedim(stage.entry_axis if name in CACHES else 1, 1)
            entries = by_slot.float().reshape(sizes.blocks * sizes.block_size, -1)
            arrived.append(entries.any(-1).nonzero().flatten().tolist() == expected)
    except DECLINES:
        return None
    except Exception as error:
        return False if _WRAPPED.search(str(error)) and not tail.gave_up else None
    return None if tail.gave_up else all(arrived)
