"""Calls a kernel at sizes that real use reaches, to find an offset that wraps only there.

The tensors are placeholders and only a sample of the grid runs, so no value is judged.
"""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cache, partial

import torch

from ropespec.conformance.backends.base import Trace
from ropespec.conformance.backends.placeholders import Placeholders
from ropespec.conformance.finding import TooLarge, Violation
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.limits import DryRun, Shape
from ropespec.spec.call.invocation import Sizes
from ropespec.spec.call.strides import Strides
from ropespec.spec.storage.memory import GRID, OVERFLOW, RACE

# Has launches on placeholders sampled, and gives the list that their violations will be put in.
Sampling = Callable[[Placeholders], AbstractContextManager[list[Violation]]]

# Elements of a call in which no count can wrap, even one of bytes.
_MODEST = 2**27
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


def dry_run(trace: Trace, sampling: Sampling) -> None:
    """Fails the case if a call within the kernel's limits goes astray."""
    plan = trace.case.probe.dry_run
    if plan is None or any(v.clause != RACE.id for v in trace.violations) or not trace.call:
        return
    trace.dry_run = True

    sample = cache(partial(_sample, trace, plan, sampling))
    modest = _MODEST // (plan.heads * trace.case.rope.head_dim)
    results = len(trace.case.signature.data) * (2 if trace.case.probe.conditions.gradient else 1)

    def attempt(shape: Shape, tokens: int) -> Violation | None:
        violation, reached = sample(shape, tokens)
        if violation or reached is None or reached >= results or tokens <= modest:
            return violation
        # The sample need not see a tensor's end, but then it does not in a smaller call either.
        return _UNDONE if reached < (sample(shape, modest)[1] or 0) else None

    safe = plan.limits.max_tokens
    if not any(attempt(shape, safe) for shape in plan.shapes):
        return
    found = []
    for shape in (*plan.shapes, *plan.others):
        if safe and (largest := attempt(shape, safe)):
            first = bisect_left(range(safe), True, 1, key=partial(_fails, attempt, shape))
            found.append((shape, first, attempt(shape, first) or largest))
            safe = first - 1
    (rows, strides), first, violation = found[-1]
    batch, tokens = plan.sizes(rows, first)
    call = f"{batch:,} sequences" if batch > 1 else "one sequence"
    call += f" of {tokens:,} token{'s' * (tokens > 1)}"
    call += f", {strides}" * (strides != Strides.CONTIGUOUS)
    heads = f"{plan.heads} heads of {trace.case.rope.head_dim}"
    message = f"from {call}, with {heads}: {violation.message}; max_tokens={safe} would be safe"
    trace.violations.append(replace(violation, message=message, detail=TooLarge(safe)))


def _fails(attempt: Callable[[Shape, int], Violation | None], shape: Shape, tokens: int) -> bool:
    return attempt(shape, tokens) is not None


def sized(violation: Violation, case: Case) -> Violation:
    """Says what real call a case with spread data stands for."""
    what = _SPREAD.get(case.probe.conditions.strides)
    if what is None or violation.clause != OVERFLOW.id:
        return violation
    example = "about 524,288 tokens with 32 heads of 128"
    message = f"from {what} of 2^31 elements, or {example}: {violation.message}"
    return replace(violation, message=message)


def _sample(
    trace: Trace, plan: DryRun, sampling: Sampling, shape: Shape, tokens: int
) -> tuple[Violation | None, int | None]:
    """What went astray; and how many tensors were written to their far half, if that is known."""
    assert trace.call is not None
    placeholders, finished = Placeholders(), False
    tensors = _enlarged(trace, plan, shape, tokens, placeholders)
    # Missing values and an outgrown config can upset a correct kernel in other ways than these.
    with sampling(placeholders) as violations, placeholders, suppress(Exception):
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
    reach = placeholders.reach
    known = (finished or reach.empty_grid) and not (reach.cut_short or violations)
    astray = (violation for violation in violations if violation.clause in (OVERFLOW.id, GRID.id))
    return next(astray, None), len(reach.tensors) if known else None


def _enlarged(
    trace: Trace, plan: DryRun, shape: Shape, most: int, placeholders: Placeholders
) -> dict[str, torch.Tensor]:
    (rows, strides), packed = shape, trace.case.signature.packed
    batch, tokens = plan.sizes(rows, most)
    sizes = Sizes(batch, batch * tokens if packed else tokens, plan.heads, plan.kv_heads, tokens)
    invocation = replace(trace.case.invocation(sizes), strides=strides)
    tensors = {name: placeholders.of(each) for name, each in invocation.operands().items()}
    if "cu_seqlens" in tensors:  # placeholders read as zeros, which suits the other indices
        tensors["cu_seqlens"] = torch.arange(batch + 1, dtype=torch.int32) * tokens
    return tensors
