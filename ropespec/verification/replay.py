"""A declared kernel as the prover sees it. Replays run and are judged just as in `check`."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from ropespec.conformance.backends.base import Trace
from ropespec.conformance.backends.placeholders import Placeholders
from ropespec.conformance.finding import Finding, Unsupported, Violation
from ropespec.conformance.harness.caller import Caller
from ropespec.conformance.harness.case import run_vector
from ropespec.conformance.kernel import Kernel
from ropespec.conformance.report.wording import numbers, where
from ropespec.conformance.tracebacks import describe
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.conditions import Conditions, Mode
from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.suite.selection import custom_case
from ropespec.oracle.vector import vector_of
from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.evidence import Declined, Suspect
from ropespec.proofs.kernels.harness import BoundKernel
from ropespec.proofs.kernels.isolation import call_kernel, operands_of
from ropespec.proofs.kernels.sizes import fixed_sizes, resized
from ropespec.proofs.kernels.surroundings import AUTOCAST, GRAD_MODE, MODULE_MODE
from ropespec.spec.call.invocation import Invocation
from ropespec.spec.call.parameters import INDICES
from ropespec.spec.call.strides import Operand
from ropespec.spec.config import Model
from ropespec.spec.rotation import INPUTS, RESULT
from ropespec.spec.storage.memory import BOUNDS, GRID, OVERFLOW, RACE
from ropespec.verification.invocations import invocations_for
from ropespec.verification.served import Served

# The rule that a replay must break. For the other obligations, any failure confirms.
_RULES = {
    "result": RESULT.id,
    "inputs": INPUTS.id,
    "grid": GRID.id,
    "overflow": OVERFLOW.id,
    "bounds": BOUNDS.id,
    "disjoint": RACE.id,
}
# The answers that a real call can give too.
_MODES = {
    (GRAD_MODE, "inference_mode"): Mode.INFERENCE,
    (GRAD_MODE, "no_grad"): Mode.EVAL,
    (MODULE_MODE, "eval"): Mode.EVAL,
    (AUTOCAST, "bfloat16"): Mode.AUTOCAST,
}
_OF_ACCESSES = (GRID.id, OVERFLOW.id, BOUNDS.id, RACE.id)
# Past this many elements in a tensor, a call is not computed, and only its accesses are checked.
_MOST_ELEMENTS = 2**24
MAX_POSITION = 2**24  # unless one is declared


@dataclass(frozen=True)
class ReplayHarness:
    kernel: Kernel
    model: Model | None = None
    device: str | None = None
    declines: type[Exception] = Unsupported

    @property
    def max_position(self) -> int:
        return self.kernel.capabilities.max_position or MAX_POSITION

    def bind(self, invocation: Invocation[Any]) -> BoundKernel:
        # The case's rope has a context length, by which a kernel may size a cache.
        rope = _case(self._at_fixed_sizes(invocation)).rope
        try:
            return Caller(self.kernel).function_for(replace(invocation, rope=rope))
        except Unsupported as reason:
            raise Declined(str(reason)) from None
        except Exception as error:
            raise NotUnderstood(f"its constructor raises {describe(error)}") from None

    def stand_ins(self, for_all_sizes: bool) -> Sequence[Invocation[Any]]:
        return invocations_for(Served.as_shown(self.kernel, self.model), self.model)[for_all_sizes]

    def case_of(self, invocation: Invocation[Any]) -> Case:
        return _case(self._at_fixed_sizes(invocation), max_position=self.max_position)

    def real_call(self, invocation: Invocation[Any]) -> Finding:
        return self._replay(self.case_of(invocation))

    def disagreement(self, invocation: Invocation[Any]) -> str | None:
        finding = self.real_call(invocation)
        return None if finding.status in ("pass", "unsupported") else _told(finding)

    def confirm(self, suspect: Suspect) -> tuple[Suspect, str] | None:
        with _tuned_to(suspect.tuning), suppress(NotUnderstood):
            return self._confirm(suspect)
        return None

    @property
    def _small_sizes(self) -> dict[str, int]:
        """For a real call of what was proved at all sizes. Three sequences allow an empty one."""
        return Served.as_declared(self.kernel).sizes(
            3 if self.kernel.signature.packed else 2, 5, 11
        )

    def _at_fixed_sizes(self, invocation: Invocation[Any]) -> Invocation[int]:
        return resized(invocation, fixed_sizes(invocation) or self._small_sizes)

    def _confirm(self, suspect: Suspect) -> tuple[Suspect, str] | None:
        invocation, rule = suspect.invocation, _RULES.get(suspect.obligation)
        any_size = fixed_sizes(invocation) != suspect.sizes  # and so perhaps a vast one
        if any_size and rule in _OF_ACCESSES and (violation := self._dry_run(suspect, rule)):
            return suspect, f"in the interpreter, {violation.message}"
        if suspect.obligation == "hints":
            return self._false_hint(suspect)
        forward = suspect.obligation == "values" and invocation.gradient is not None
        mode = next(filter(None, map(_MODES.get, suspect.answers.items())), Mode.PLAIN)
        staged = bool(invocation.signature.stages)
        # One token's few small integers may agree by chance, so a larger call is tried too.
        larger = {n: max(size, self._small_sizes[n]) for n, size in suspect.sizes.items()}
        for sizes, indices in ((suspect.sizes, suspect.indices), (larger, {})):
            calls = [replace(invocation, gradient=None)] * forward + [invocation]
            for call, harsh in product(calls, (False, True) if staged else (False,)):
                sized = resized(call, sizes)
                if max(prod(each.shape) for each in sized.operands().values()) > _MOST_ELEMENTS:
                    return None
                finding = self._replay(_case(sized, indices, mode, self.max_position, harsh))
                # A kernel that raises returns no result.
                broken = finding.violation.clause if finding.violation else RESULT.id
                if finding.failed and rule in (None, broken):
                    return replace(suspect, invocation=call, sizes=sizes), _told(finding)
        return None

    def _false_hint(self, suspect: Suspect) -> tuple[Suspect, str] | None:
        from ropespec.conformance.backends.triton.hints import false_hints

        with false_hints() as found:
            self._dry_run(suspect, None)
        return (suspect, f"in the interpreter, {found[0]}") if found else None

    def _replay(self, case: Case) -> Finding:
        return run_vector(Caller(self.kernel), vector_of(case))

    def _dry_run(self, suspect: Suspect, rule: str | None) -> Violation | None:
        """At the full size, on memory that is never touched, with a sample of the programs."""
        from ropespec.conformance.backends.triton.routing import interpreted

        invocation, placeholders = resized(suspect.invocation, suspect.sizes), Placeholders()
        tensors = {
            name: self.kernel.framework.from_numpy(_indices(invocation, name, suspect.indices))
            if name in INDICES
            else placeholders.of(operand)
            for name, operand in operands_of(invocation).items()
        }
        bound = self.bind(suspect.invocation)
        trace = Trace(_case(self._at_fixed_sizes(suspect.invocation)), tensors, "cpu")
        # Missing values can upset a correct wrapper, so only the interpreter's word counts.
        with (
            interpreted(trace, [], placeholders.sample) as violations,
            placeholders,
            suppress(Exception),
        ):
            call_kernel(bound, invocation, tensors, list(invocation.upstream()))
        return next((violation for violation in violations if violation.clause == rule), None)


Elements = Mapping[tuple[str, tuple[int, ...]], int]


def _case(
    invocation: Invocation[int],
    indices: Elements | None = None,
    mode: Mode = Mode.PLAIN,
    max_position: int = MAX_POSITION,
    harsh: bool = False,
) -> Case:
    """A case whose call is this invocation. If `harsh`, its data makes eps and saturation show."""
    signature, sizes = invocation.signature, invocation.sizes
    lengths = _lengths(invocation, indices or {}) if signature.takes("cu_seqlens") else None
    rows, inexact = sizes.cache_rows, signature.takes("angles") or signature.scope.computes_table
    farthest = max([1000, *(indices or {}).values()])
    probe = Probe(
        "replay",
        "a proof's counterexample",
        batch=sizes.batch,
        tokens=max(lengths) if lengths else sizes.tokens,
        heads=sizes.heads,
        kv_heads=sizes.kv_heads,
        positions="scattered",
        reach=max(rows, sizes.tokens) if rows else min(farthest + sizes.tokens, max_position),
        # On small integers every precision is exact, so rounding cannot confirm anything.
        data="random" if inexact or signature.stages else "integers",
        conditions=Conditions(
            invocation.strides,
            mode,
            gradient=invocation.gradient,
            index_dtype=invocation.index_dtype,
            others=invocation.others,
        ),
        lengths=lengths,
        choices=_choices(invocation, indices or {}, harsh),
    )
    case = custom_case(signature, invocation.rope, probe, invocation.dtype)
    if case is None:
        raise NotUnderstood("no real call can be made at these sizes")
    return case


def _choices(
    invocation: Invocation[int], indices: Elements, harsh: bool
) -> tuple[tuple[str, Any], ...]:
    """Of a fused kernel's features."""
    sizes = invocation.sizes
    chosen = {
        **dict(invocation.numbers),
        "block": sizes.block_size if invocation.signature.cached else None,
        "latent": sizes.latent,
        "slots": tuple(slot for (tensor, _), slot in indices.items() if tensor == "slots"),
        **({"rms": "near-eps", "range": "past"} if harsh else {}),
    }
    return tuple((feature, value) for feature, value in chosen.items() if value)


def _lengths(invocation: Invocation[int], indices: Elements) -> tuple[int, ...]:
    """The counterexample's own, or else about equal ones. The second of three is then empty."""
    if any(tensor == "cu_seqlens" for tensor, _ in indices):
        return tuple(np.diff(_indices(invocation, "cu_seqlens", indices)).tolist())
    count, tokens = invocation.sizes.batch, invocation.sizes.tokens
    empty = [0] * (count > 2)
    first, *others = map(len, np.array_split(np.arange(tokens), count - len(empty)))
    return (first, *empty, *others)


def _indices(invocation: Invocation[int], name: str, indices: Elements) -> NDArray[Any]:
    """Values that meet the preconditions, and hold the counterexample's own."""
    operand: Operand[int] = invocation.operands()[name]
    own = {
        index: value
        for (tensor, index), value in indices.items()
        if tensor == name and all(0 <= at < n for at, n in zip(index, operand.shape, strict=True))
    }
    # The sampled programs may not be the counterexample's, so every token gets its position.
    fill = max(own.values(), default=0) if name == "positions" else 0
    values = np.full(operand.shape, fill, operand.dtype)
    for index, value in own.items():
        values[index] = value
    if name == "cu_seqlens":
        values[-1] = invocation.sizes.tokens
        np.maximum.accumulate(values, out=values)
    return values


def _tuned_to(choice: int | None) -> AbstractContextManager[object]:
    """Has each autotuner take that config, unless it would prune it."""
    if choice is None:
        return nullcontext()
    from triton.runtime.autotuner import Autotuner

    prune = Autotuner.prune_configs

    def narrowed(tuner: Any, keywords: Any) -> Any:
        kept, chosen = prune(tuner, keywords), tuner.configs[choice % len(tuner.configs)]
        return [chosen] if chosen in kept else kept

    return patch.object(Autotuner, "prune_configs", narrowed)


def _told(finding: Finding) -> str:
    violation = finding.violation
    if violation and violation.element:
        return f"{where(violation.element)}: {numbers(violation, violation.element)}"
    return finding.message
