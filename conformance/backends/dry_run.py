"""Calls a kernel at sizes that real use reaches, to find an offset that wraps only there.

The tensors are placeholders and only a sample of the grid runs, so no value is judged.
"""

import itertools
import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace

import torch

from ropespec.conformance.backends.base import Trace
from ropespec.conformance.backends.placeholders import Placeholders
from ropespec.conformance.finding import Violation
from ropespec.oracle.cases.case import Case
from ropespec.spec.call.invocation import Sizes
from ropespec.spec.call.strides import Strides
from ropespec.spec.storage.memory import GRID, OVERFLOW

# Has launches on placeholders sampled, and gives the list that their violations will be put in.
Sampling = Callable[[Placeholders], AbstractContextManager[list[Violation]]]

# Heads times their width, as in Llama 2 7B. 2^31 elements are then 524,288 tokens.
_HIDDEN = 4096
# With narrower heads than real models have, that would take more heads than they have.
_NARROWEST = 64


_SPREAD = {
    Strides.SPREAD: "a batch",
    Strides.SPREAD_FAR: "a batch",
    Strides.SPREAD_HEADS: "one head-major sequence",
}


def dry_run(trace: Trace, sampling: Sampling) -> None:
    case, size = trace.case, trace.case.probe.dry_run
    if size is None or case.rope.head_dim < _NARROWEST or not case.signature.data:
        return
    if trace.violations or not trace.call:
        return

    def attempt(tokens: int) -> Violation | None:
        return _attempt(trace, size.batch, tokens, sampling)

    if not (largest := attempt(size.tokens)):
        return
    tokens = bisect_left(range(size.tokens), True, 1, key=lambda n: attempt(n) is not None)
    violation = attempt(tokens) or largest
    rows = f"{size.batch} sequences of " if size.batch > 1 else "one sequence of "
    shape = f"{rows}{tokens:,} tokens, with {_heads(trace)} heads of {case.rope.head_dim}"
    message = f"from {shape}: {violation.message}"
    if size.fails:
        trace.violations.append(replace(violation, message=message))
    else:
        trace.limits.append(f"{message}; --thorough fails this")


def sampled(grid: Sequence[int]) -> list[tuple[int, ...]]:
    """The places at the ends and the middle of each axis."""
    return list(itertools.product(*(sorted({0, n // 2, max(n - 2, 0), n - 1}) for n in grid)))


def sized(violation: Violation, case: Case) -> Violation:
    """Says what real call a case with spread data stands for."""
    what = _SPREAD.get(case.probe.conditions.strides)
    if what is None or violation.clause != OVERFLOW.id:
        return violation
    example = f"about {2**31 // _HIDDEN:,} tokens with {_HIDDEN // 128} heads of 128"
    message = f"from {what} of 2^31 elements, or {example}: {violation.message}"
    return replace(violation, message=message)


def _attempt(trace: Trace, batch: int, tokens: int, sampling: Sampling) -> Violation | None:
    assert trace.call is not None
    placeholders = Placeholders()
    tensors = _enlarged(trace, batch, tokens, placeholders)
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
    return next((v for v in violations if v.clause in (OVERFLOW.id, GRID.id)), None)


def _heads(trace: Trace) -> int:
    return math.ceil(_HIDDEN / trace.case.rope.head_dim)


def _enlarged(
    trace: Trace, batch: int, tokens: int, placeholders: Placeholders
) -> dict[str, torch.Tensor]:
    heads, total = _heads(trace), batch * tokens if trace.case.signature.packed else tokens
    invocation = trace.case.invocation(Sizes(batch, total, heads, heads, cache_rows=tokens))
    tensors = {name: placeholders.of(each) for name, each in invocation.operands().items()}
    if "cu_seqlens" in tensors:  # placeholders read as zeros, which suits the other indices
        tensors["cu_seqlens"] = torch.arange(batch + 1, dtype=torch.int32) * tokens
    return tensors
