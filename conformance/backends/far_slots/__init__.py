"""Whether the offsets that a kernel computes hold in a vast, contiguous cache.

The kernel is called with one, if it can be. If not, its offsets are watched in a small cache, which
can show that they would wrap, though not that a vast cache is indexed in the same way.
"""

from collections.abc import Callable
from functools import cache

from ropespec.conformance.backends.base import Trace
from ropespec.conformance.backends.bisection import first_failure
from ropespec.conformance.backends.far_slots.caches import Caches
from ropespec.conformance.backends.far_slots.growth import doubt_about
from ropespec.conformance.backends.far_slots.vast_call import Outcome, VastCall
from ropespec.conformance.backends.launch_sample import Sampling
from ropespec.conformance.finding import Violation
from ropespec.oracle.cases.capabilities import FEWEST_SLOTS
from ropespec.oracle.cases.limits import DryRun
from ropespec.spec.storage.memory import OVERFLOW

_SERVED = (Outcome.ARRIVED, Outcome.TRACED)


def far_slots(trace: Trace, plan: DryRun, sampling: Sampling | None = None) -> None:
    """`sampling` is for a kernel that launches Triton or CUDA."""
    caches = Caches(trace, plan)
    call, sizes = VastCall(caches, sampling), caches.sizes_to_try()
    if sizes[0] <= call.trial_blocks:
        return
    outcome = cache(call.outcome)
    if outcome(call.trial_blocks) in _SERVED:
        in_the_largest = outcome(sizes[0])
        if in_the_largest == Outcome.REFUSED:
            refused = first_failure(
                lambda each: outcome(each) == Outcome.REFUSED, call.trial_blocks + 1, sizes[0]
            )
            sizes = [refused - 1, *(each for each in sizes if each < refused - 1)]
        astray = next((each for each in sizes if outcome(each) == Outcome.ASTRAY), None)
        trace.dry_run |= bool(astray) or in_the_largest == Outcome.ARRIVED
        if astray:
            trace.violations.append(_astray(caches, astray, outcome))
            return
        sizes = [each for each in sizes if outcome(each) in (Outcome.TRACED, Outcome.UNKNOWN)]
    if sizes:
        trace.doubt = doubt_about(caches, max(sizes), sampling)


def _astray(caches: Caches, blocks: int, outcome: Callable[[int], Outcome]) -> Violation:
    fault = "the last slots do not hold the right tokens, as they do in a small one"
    if caches.framework.traces:
        fault = f"an axis is too long for {caches.framework.name}, or for the dtype of its index"
    message, safe = f"in {caches.described(blocks)}, {fault}", caches.safe
    while (slots := caches.advised_slots(safe)) >= FEWEST_SLOTS:
        if safe < blocks and outcome(safe) in _SERVED:
            return Violation(OVERFLOW.id, f"{message}; max_slots={slots} would be safe")
        safe //= 2
    return Violation(OVERFLOW.id, message)
