"""Whether the offsets that eager code computes hold in a vast, contiguous cache.

The kernel is called with one, if it can be. If not, its offsets are watched in a small cache, which
can show that they would wrap, though not that a vast cache is indexed in the same way.
"""

from functools import cache

from ropespec.conformance.backends.base import Trace
from ropespec.conformance.backends.far_slots.caches import Caches
from ropespec.conformance.backends.far_slots.growth import doubt_about
from ropespec.conformance.backends.far_slots.vast_call import Outcome, VastCall
from ropespec.conformance.finding import Violation
from ropespec.oracle.cases.limits import DryRun
from ropespec.spec.storage.memory import OVERFLOW

_SERVED = (Outcome.ARRIVED, Outcome.TRACED)


def far_slots(trace: Trace, plan: DryRun) -> None:
    caches = Caches.of(trace)
    call, sizes = VastCall(caches), caches.sizes_to_try(plan)
    outcome, blocks = cache(call.outcome), sizes[0]
    if blocks <= call.trial_blocks:
        return
    if outcome(call.trial_blocks) in _SERVED:
        blocks = next((each for each in sizes if outcome(each) != Outcome.REFUSED), 0)
        if blocks and outcome(blocks) == Outcome.ASTRAY:
            mended = caches.safe < blocks and outcome(caches.safe) in _SERVED
            trace.violations.append(_astray(caches, blocks, mended))
        trace.dry_run = bool(trace.violations) or outcome(sizes[0]) == Outcome.ARRIVED
        if not blocks or outcome(blocks) in (Outcome.ARRIVED, Outcome.ASTRAY):
            return
    trace.doubt = doubt_about(caches, blocks)


def _astray(caches: Caches, blocks: int, mended: bool) -> Violation:
    size, where = caches.trace.sizes.block_size, caches.described(blocks)
    message = f"in {where}, tokens do not arrive in the last slots, as they do in a small one"
    advice = f"; max_slots={caches.safe * size} would be safe" * mended
    return Violation(OVERFLOW.id, message + advice)
