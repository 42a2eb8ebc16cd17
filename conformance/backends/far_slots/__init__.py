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
    if sizes[0] <= call.trial_blocks:
        return
    outcome = cache(call.outcome)
    if outcome(call.trial_blocks) in _SERVED:
        if astray := next((each for each in sizes if outcome(each) == Outcome.ASTRAY), None):
            mended = caches.safe < astray and outcome(caches.safe) in _SERVED
            trace.violations.append(_astray(caches, astray, mended))
        trace.dry_run = bool(astray) or outcome(sizes[0]) == Outcome.ARRIVED
        if astray:
            return
        sizes = [each for each in sizes if outcome(each) in (Outcome.TRACED, Outcome.UNKNOWN)]
    if sizes:
        trace.doubt = doubt_about(caches, sizes)


def _astray(caches: Caches, blocks: int, mended: bool) -> Violation:
    size, where = caches.trace.sizes.block_size, caches.described(blocks)
    fault = "tokens do not arrive in the last slots, as they do in a small one"
    if caches.framework.traces:
        fault = f"an axis is too long for {caches.framework.name}, or for the dtype of its index"
    advice = f"; max_slots={caches.safe * size} would be safe" * mended
    return Violation(OVERFLOW.id, f"in {where}, {fault}{advice}")
