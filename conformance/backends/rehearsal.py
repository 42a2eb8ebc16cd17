"""Calls a kernel at sizes that real use reaches, to find an offset that wraps only there.

The tensors are hollow and only a sample of the grid runs, so no value is judged.
"""

import itertools
import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace

import torch

from ropespec.conformance.backends.base import Trace
from ropespec.conformance.backends.hollow import Hollow
from ropespec.conformance.finding import Violation
from ropespec.oracle.cases.call import DATA
from ropespec.oracle.cases.case import Case
from ropespec.oracle.geometry import table_axes
from ropespec.spec.storage.memory import GRID, OVERFLOW

# Has launches on hollow tensors sampled, and gives the list that their violations will be put in.
Sampling = Callable[[Hollow], AbstractContextManager[list[Violation]]]

# Heads times their width, as in Llama 2 7B. 2^31 elements are then 524,288 tokens.
_HIDDEN = 4096
# With narrower heads than real models have, that would take more heads than they have.
_NARROWEST = 64


@dataclass(frozen=True)
class Size:
    batch: int
    tokens: int


_BATCH = Size(17, 32_768)
_SEQUENCE = Size(1, 557_056)
# By the name of the probe whose call is followed. Only a thorough run has the second kind.
_REPORTED = {"long": _BATCH, "gradient": _BATCH}
_FAILED = {"many-sequences": _BATCH, "one-sequence": _SEQUENCE}
_SPREAD = {"spread": "a batch", "spread-far": "a batch", "spread-heads": "one head-major sequence"}


def rehearse(trace: Trace, sampling: Sampling) -> None:
    case = trace.case
    size = (_REPORTED | _FAILED).get(case.probe.name)
    if size is None or case.rope.head_dim < _NARROWEST or not case.call.data:
        return
    if trace.violations or not trace.call:
        return

    def attempt(tokens: int) -> Violation | None:
        return _attempt(trace, replace(size, tokens=tokens), sampling)

    if not (largest := attempt(size.tokens)):
        return
    tokens = bisect_left(range(size.tokens), True, 1, key=lambda n: attempt(n) is not None)
    violation = attempt(tokens) or largest
    rows = f"{size.batch} sequences of " if size.batch > 1 else "one sequence of "
    shape = f"{rows}{tokens:,} tokens, with {_heads(trace)} heads of {case.rope.head_dim}"
    message = f"from {shape}: {violation.message}"
    if case.probe.name in _FAILED:
        trace.violations.append(replace(violation, message=message))
    else:
        trace.limits.append(f"{message}; --thorough fails this")


def sampled(grid: Sequence[int]) -> list[tuple[int, ...]]:
    """The places at the ends and the middle of each axis."""
    return list(itertools.product(*(sorted({0, n // 2, max(n - 2, 0), n - 1}) for n in grid)))


def sized(violation: Violation, case: Case) -> Violation:
    """Says what real call a case with spread data stands for."""
    what = _SPREAD.get(case.probe.manner.memory)
    if what is None or violation.clause != OVERFLOW.id:
        return violation
    example = f"about {2**31 // _HIDDEN:,} tokens with {_HIDDEN // 128} heads of 128"
    message = f"from {what} of 2^31 elements, or {example}: {violation.message}"
    return replace(violation, message=message)


def _attempt(trace: Trace, size: Size, sampling: Sampling) -> Violation | None:
    assert trace.call is not None
    hollow = Hollow()
    tensors = {name: _enlarged(trace, name, size, hollow) for name in trace.arguments}
    # Hollow values and an outgrown config can upset a correct kernel in other ways than these.
    with sampling(hollow) as violations, hollow, suppress(Exception):
        data = trace.case.call.data
        leaves = [
            tensors[name].requires_grad_() for name in data if trace.case.probe.manner.gradient
        ]
        tensors |= {name: leaf.clone() for name, leaf in zip(data, leaves, strict=False)}
        returned = trace.call(tensors)
        if leaves:
            outputs = [returned] if isinstance(returned, torch.Tensor) else list(returned)
            torch.autograd.grad(outputs, leaves, [torch.empty_like(each) for each in outputs])
    return next((v for v in violations if v.clause in (OVERFLOW.id, GRID.id)), None)


def _heads(trace: Trace) -> int:
    return math.ceil(_HIDDEN / trace.case.rope.head_dim)


def _enlarged(trace: Trace, name: str, size: Size, hollow: Hollow) -> torch.Tensor:
    call, small = trace.case.call, trace.arguments[name]
    if name == "offsets":
        return small.new_zeros(size.batch)
    if name == "cu_seqlens":
        return torch.arange(size.batch + 1, dtype=small.dtype) * size.tokens
    sizes = {"b": size.batch, "s": size.tokens, "t": size.batch * size.tokens}
    if name in DATA:
        sizes["h"] = 1 if name == "k" and call.shared_key else _heads(trace)
        shape = [sizes.get(axis, small.shape[-1]) for axis in call.layout]
    elif name.endswith("positions"):
        per_token = [sizes["t"]] if call.layout == "thd" else [size.batch, size.tokens]
        if call.shared_table:
            per_token[0] = 1
        shape = [*small.shape[: -len(per_token)], *per_token]
    elif call.whole_cache:
        shape = [size.tokens, small.shape[-1]]
    else:
        sizes["b"] = 1 if call.shared_table else size.batch
        shape = [sizes.get(axis, small.shape[-1]) for axis in table_axes(call.layout)]
    return hollow.like(torch.empty(shape, dtype=small.dtype, device="meta"))
