"""Calls a kernel at sizes that real use reaches, to find an offset that wraps only there.

The tensors are placeholders and only a sample of the grid runs, so no value is judged.
"""

from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch

from ropespec.conformance.backends.base import Trace
from ropespec.conformance.backends.bisection import first_failure
from ropespec.conformance.backends.launch_sample import Sampling
from ropespec.conformance.backends.placeholders import Placeholders
from ropespec.conformance.finding import TooLarge, Violation
from ropespec.conformance.interim import announce
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.limits import DryRun, Shape
from ropespec.spec.call.invocation import Sizes
from ropespec.spec.call.parameters import COUNTS, SCALES
from ropespec.spec.call.strides import Strides
from ropespec.spec.storage.memory import GRID, OVERFLOW, RACE

# Elements of a call in which no count can wrap, even one of bytes. Its tensors are still so large
# that they are placeholders.
_MODEST = 3 * 2**27
# Of a cache beside many tokens, so that an offset that wraps is one of the tokens'.
_FEW_SLOTS = 2**15
_UNDONE = Violation(
    OVERFLOW.id,
    "the launches stop short of the end of a result, which they reach in a smaller call: "
    "compute the launcher's counts in 64 bits",
)

_SPREAD = {
    Strides.SPREAD: "a batch",
    Strides.SPREAD_FAR: "a batch",
    Strides.SPREAD_HEADS: "one head-major sequence",
}


def dry_run(trace: Trace, sampling: Sampling, notes_reach: bool = False) -> None:
    """Fails the case if a call within the kernel's limits goes astray.

    `notes_reach` is for a backend whose launchers have counts that can wrap.
    """
    plan = trace.case.probe.dry_run
    if plan is None or any(v.clause != RACE.id for v in trace.violations) or not trace.call:
        return
    trace.dry_run = True
    if plan.cache_elements:
        _into_a_vast_cache(trace, plan, sampling)
        return

    @cache
    def sample(shape: Shape, tokens: int) -> tuple[Violation | None, int | None]:
        (rows, strides), packed = shape, trace.case.signature.packed
        batch, length = plan.sizes(rows, tokens)
        sizes = Sizes(
            batch, batch * length if packed else length, plan.heads, plan.kv_heads, length
        )
        sizes = replace(_staged(trace, sizes), blocks=_FEW_SLOTS // trace.sizes.block_size)
        return _sample(trace, sizes, strides, sampling)

    modest = _MODEST // (plan.heads * trace.case.rope.head_dim)
    signature, passes = trace.case.signature, 2 if trace.case.probe.conditions.gradient else 1
    results = len(signature.data) * passes + len(signature.caches)

    def attempt(shape: Shape, tokens: int) -> Violation | None:
        violation, reached = sample(shape, tokens)
        short = notes_reach and reached is not None and reached < results and tokens > modest
        if violation or not short:
            return violation
        # The sample need not see a tensor's end, but then it does not in a smaller call either.
        return _UNDONE if (reached or 0) < (sample(shape, modest)[1] or 0) else None

    def described(violation: Violation, shape: Shape, count: int, when: str) -> Violation:
        (rows, strides), heads = shape, f"{plan.heads} heads of {trace.case.rope.head_dim}"
        batch, tokens = plan.sizes(rows, count)
        call = f"{batch:,} sequences" if batch > 1 else "one sequence"
        call += f" of {tokens:,} token{'s' * (tokens > 1)}"
        call += f", {strides}" * (strides != Strides.CONTIGUOUS)
        return replace(violation, message=f"{when} {call}, with {heads}: {violation.message}")

    safe = plan.limits.max_tokens
    faults = (described(v, each, safe, "at") for each in plan.shapes if (v := attempt(each, safe)))
    if not (violation := next(faults, None)):
        return
    announce(violation)
    for shape in (*plan.shapes, *plan.others):
        if safe and (largest := attempt(shape, safe)):
            first = first_failure(partial(attempt, shape), 1, safe)
            violation = described(attempt(shape, first) or largest, shape, first, "from")
            safe = first - 1
    message = f"{violation.message}; max_tokens={safe} would be safe"
    trace.violations.append(replace(violation, message=message, detail=TooLarge(safe)))


def _into_a_vast_cache(trace: Trace, plan: DryRun, sampling: Sampling) -> None:
    """A few tokens go to the last slots of a contiguous cache."""
    # Most kernels have no cache, and need not load these.
    from ropespec.conformance.backends.far_slots import far_slots
    from ropespec.conformance.backends.far_slots.caches import Caches

    tokens, block_size = 2 * trace.sizes.block_size, trace.sizes.block_size
    small = _staged(
        trace, Sizes(1, min(tokens, plan.limits.max_tokens), plan.heads, plan.kv_heads, tokens)
    )
    caches = Caches(trace, plan)

    @cache
    def attempt(blocks: int) -> Violation | None:
        return _sample(trace, replace(small, blocks=blocks), Strides.CONTIGUOUS, sampling)[0]

    sizes = caches.sizes_to_try()
    most = next(filter(attempt, sizes), sizes[0])
    if not (largest := attempt(most)):
        # That finds only wraps, and only in launches. Whatever else goes wrong shows in the cache.
        far_slots(trace, plan, sampling)
        return
    announce(
        replace(largest, message=f"at a cache of {most * block_size:,} slots: {largest.message}")
    )
    first = first_failure(attempt, min(2, most), most)
    violation, safe = attempt(first) or largest, caches.advised_slots(first - 1)
    message = f"from {caches.described(first)}: {violation.message}; max_slots={safe} would be safe"
    trace.violations.append(replace(violation, message=message))


def _staged(trace: Trace, sizes: Sizes[int]) -> Sizes[int]:
    return replace(sizes, block_size=trace.sizes.block_size, latent=trace.sizes.latent)


def sized(violation: Violation, case: Case) -> Violation:
    """Says what real call a case with spread data stands for."""
    what = _SPREAD.get(case.probe.conditions.strides)
    if what is None or violation.clause != OVERFLOW.id:
        return violation
    example = "about 524,288 tokens with 32 heads of 128"
    message = f"from {what} of 2^31 elements, or {example}: {violation.message}"
    return replace(violation, message=message)


def _sample(
    trace: Trace, sizes: Sizes[int], strides: Strides, sampling: Sampling
) -> tuple[Violation | None, int | None]:
    """What went astray; and how many tensors were written to their far half, if that is known."""
    assert trace.call is not None
    placeholders, finished = Placeholders(), False
    tensors = _enlarged(trace, sizes, strides, placeholders)
    # Missing values and an outgrown config can upset a correct kernel in other ways than these.
    with sampling(placeholders.sample) as violations, placeholders, suppress(Exception):
        data = trace.case.signature.data
        leaves = [
            tensors[name].requires_grad_() for name in data if trace.case.probe.conditions.gradient
        ]
        tensors |= {name: leaf.clone() for name, leaf in zip(data, leaves, strict=False)}
        returned = trace.call(tensors)
        if leaves:
            outputs = [returned] if isinstance(returned, torch.Tensor) else list(returned)
            torch.autograd.grad(outputs, leaves, [torch.empty_like(each) for each in outputs])
        finished = True
    sample = placeholders.sample
    known = (finished or sample.empty_grid) and not (sample.cut_short or violations)
    astray = (violation for violation in violations if violation.clause in (OVERFLOW.id, GRID.id))
    return next(astray, None), len(sample.reached) if known else None


def _enlarged(
    trace: Trace, sizes: Sizes[int], strides: Strides, placeholders: Placeholders
) -> dict[str, Any]:
    invocation = replace(trace.case.invocation(sizes), strides=strides)
    tensors = {name: placeholders.of(each) for name, each in invocation.operands().items()}
    # Placeholders read as zeros, which suits the other indices, and the weights.
    tensors |= {name: trace.arguments[name] for name in trace.case.signature.among(SCALES)}
    if "cu_seqlens" in tensors:
        length = sizes.tokens // sizes.batch
        tensors["cu_seqlens"] = torch.arange(sizes.batch + 1, dtype=torch.int32) * length
    if (slots := tensors.get("slots")) is not None:  # from the last one down, in the far half
        size = sizes.blocks * sizes.block_size
        below = torch.arange(slots.numel()).view(slots.shape) % max(size // 2 - 1, 1)
        tensors["slots"] = size - 1 - below
    constants = invocation.constants()
    return tensors | {name: constants[name] for name in trace.case.signature.among(COUNTS)}
