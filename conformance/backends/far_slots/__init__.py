"""Whether eager code's offsets hold in a vast, contiguous cache.

The kernel is called with one, if it can be. If not, its offsets are watched in a small cache, which
can show that they would wrap, though not that a vast cache is indexed in the same way.
"""

from functools import cache

from ropespec.conformance.backends.base import Trace
from ropespec.conformance.backends.far_slots.caches import Caches
from ropespec.conformance.backends.far_slots.growth import safe_blocks
from ropespec.conformance.backends.far_slots.vast_call import Outcome, VastCall
from ropespec.conformance.finding import Violation
from ropespec.oracle.cases.capabilities import FEWEST_SLOTS
from ropespec.oracle.cases.limits import DryRun
from ropespec.spec.storage.memory import OVERFLOW

_SERVED = (Outcome.ARRIVED, Outcome.TRACED)


def far_slots(trace: Trace, plan: DryRun) -> None:
    caches = Caches.of(trace)
    call, most = VastCall(caches), _most_blocks(caches, plan)
    if most <= call.trial_blocks:
        return
    outcome, blocks = cache(call.outcome), most
    if outcome(call.trial_blocks) in _SERVED:
        # A kernel that refuses a cache is held to the next size down.
        sizes = (min(most, each) for each in (most, call.safe * 17 // 16, call.safe))
        blocks = next((each for each in sizes if outcome(each) != Outcome.REFUSED), 0)
        if blocks and outcome(blocks) == Outcome.ASTRAY:
            mended = call.safe < blocks and outcome(call.safe) in _SERVED
            trace.violations.append(_astray(caches, blocks, call.safe if mended else None))
        trace.dry_run = bool(trace.violations) or outcome(most) == Outcome.ARRIVED
        if not blocks or outcome(blocks) in (Outcome.ARRIVED, Outcome.ASTRAY):
            return
    safe, cause = safe_blocks(caches, blocks)
    if safe < blocks:
        slots = min(safe, call.safe) * trace.sizes.block_size
        limit = f", or declare max_slots={slots}" * (slots >= FEWEST_SLOTS)
        fix = f"index the cache by block and slot{limit}"
        trace.doubt = f"{cause}, and it cannot be run with a vast one: {fix}"


def _most_blocks(caches: Caches, plan: DryRun) -> int:
    most = plan.most_blocks(min(caches.block_elements), caches.trace.sizes.block_size)
    # In exactly 2^32 elements, an offset that wraps below 0 counts back to the right place.
    return most - any(most * each == 2**32 for each in caches.block_elements)


def _astray(caches: Caches, blocks: int, safe: int | None) -> Violation:
    size = caches.trace.sizes.block_size
    elements = min(caches.block_elements) // size
    where = f"a cache of {blocks * size:,} slots, of {elements:,} elements each"
    message = f"in {where}, tokens do not arrive in the last slots, as they do in a small one"
    advice = f"; max_slots={safe * size} would be safe" if safe else ""
    return Violation(OVERFLOW.id, message + advice)
