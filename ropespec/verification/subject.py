"""A declared kernel as the prover sees it. Replays run and are judged just as in `check`."""

from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any
from unittest.mock import patch

import torch

from ropespec.conformance.backends.base import Trace
from ropespec.conformance.calling import Caller, arguments_for
from ropespec.conformance.finding import Finding, Violation
from ropespec.conformance.kernel import Kernel, Unsupported
from ropespec.conformance.reports.wording import numbers, where
from ropespec.conformance.runner import run_vector
from ropespec.conformance.tracebacks import describe
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.probes import Manner, Probe
from ropespec.oracle.cases.suite import custom_case
from ropespec.oracle.cases.vector import vector_of
from ropespec.proofs.kernels.evidence import Declined, NotUnderstood, Suspect
from ropespec.proofs.kernels.instance import INDICES, Bound, Instance, operands
from ropespec.proofs.kernels.polynomial import poly
from ropespec.proofs.kernels.watching import call_kernel
from ropespec.spec.rotation import INPUTS, RESULT
from ropespec.spec.storage.memory import BOUNDS, GRID, OVERFLOW, RACE

# The rule that a replay must break. For the other obligations, any failure confirms.
_RULES = {
    "result": RESULT.id,
    "inputs": INPUTS.id,
    "grid": GRID.id,
    "overflow": OVERFLOW.id,
    "bounds": BOUNDS.id,
    "disjoint": RACE.id,
}
_OF_ACCESSES = (GRID.id, OVERFLOW.id, BOUNDS.id, RACE.id)
_ORDINARY = {"B": 2, "S": 5, "P": 11}
# Past this many elements a call is not computed, and only its accesses are checked.
_MOST_ELEMENTS = 2**24


@dataclass(frozen=True)
class Declared:
    kernel: Kernel
    declines: type[Exception] = Unsupported

    def bind(self, instance: Instance) -> Bound:
        case = self._case(instance, dict(instance.sizes) or _ORDINARY)
        try:
            function = Caller(self.kernel).function_for(case)
        except Unsupported as reason:
            raise Declined(str(reason)) from None
        except Exception as error:
            raise NotUnderstood(f"its constructor raises {describe(error)}") from None
        wanted = [name for name in self.kernel.parameters if name in ("rope", "config")]
        return Bound(function, arguments_for(wanted, case, {}))

    def surroundings(self) -> AbstractContextManager[object]:
        from ropespec.conformance.backends.triton.shims import imitating_cuda

        return imitating_cuda()

    def disagreement(self, instance: Instance) -> str | None:
        finding = self._replay(instance, dict(instance.sizes) or _ORDINARY)
        return None if finding.status in ("pass", "unsupported") else _told(finding)

    def confirm(self, suspect: Suspect) -> tuple[Suspect, str] | None:
        with _tuned_to(suspect.instance.tuning), suppress(NotUnderstood):
            return self._confirm(suspect)
        return None

    def _confirm(self, suspect: Suspect) -> tuple[Suspect, str] | None:
        instance, rule = suspect.instance, _RULES.get(suspect.obligation)
        if rule in _OF_ACCESSES and (violation := self._rehearsed(suspect, rule)):
            return suspect, f"in the interpreter, {violation.message}"
        forward = suspect.obligation == "values" and instance.gradient
        # One token's few small integers may agree by chance, so a larger call is tried too.
        larger = {name: max(size, _ORDINARY[name]) for name, size in suspect.sizes.items()}
        for sizes in (suspect.sizes, larger):
            for call in [replace(instance, gradient=False)] * forward + [instance]:
                if _elements(instance, sizes) > _MOST_ELEMENTS:
                    return None
                finding = self._replay(call, sizes)
                # A kernel that raises returns no result.
                broken = finding.violation.clause if finding.violation else RESULT.id
                if finding.failed and rule in (None, broken):
                    return replace(suspect, instance=call, sizes=sizes), _told(finding)
        return None

    def _case(self, instance: Instance, sizes: Any) -> Case:
        call, heads = self.kernel.call, [count for _, count in instance.heads]
        probe = Probe(
            "replay",
            "a proof's counterexample",
            batch=sizes["B"] if "B" in instance.size_names else 1,
            tokens=sizes["S"],
            heads=heads[0],
            kv_heads=heads[-1],
            positions="scattered",
            reach=max(sizes.get("P", 0), sizes["S"]) if instance.whole_cache else 1000 + sizes["S"],
            # On small integers every precision is exact, so rounding cannot confirm anything.
            data="random" if call.takes("angles") else "integers",
            manner=Manner(
                memory="transposed" if instance.memory == "head-major" else instance.memory,
                gradient="random" if instance.gradient else None,
                index_dtype=instance.index_dtype,
            ),
        )
        case = custom_case(call, instance.rope, probe, instance.dtype)
        if case is None:
            raise NotUnderstood("no real call can be made at these sizes")
        return case

    def _replay(self, instance: Instance, sizes: Any) -> Finding:
        return run_vector(Caller(self.kernel), vector_of(self._case(instance, sizes)))

    def _rehearsed(self, suspect: Suspect, rule: str | None) -> Violation | None:
        """At the full size, on memory that is never touched, with a sample of the programs."""
        from ropespec.conformance.backends.hollow import Hollow
        from ropespec.conformance.backends.triton.routing import interpreted

        instance, hollow, tensors = suspect.instance, Hollow(), {}
        sizes = {name: poly(size) for name, size in suspect.sizes.items()}
        for name, operand in operands(instance, sizes).items():
            with torch.device("meta"):
                model = operand.carve(lambda size: size.constant)
            tensors[name] = (
                _indices(suspect, name, model) if name in INDICES else hollow.like(model)
            )
        bound = self.bind(instance)
        trace = Trace(self._case(instance, _ORDINARY), tensors, "cpu")
        # Hollow values can upset a correct wrapper, so only the interpreter's word counts.
        with interpreted(trace, [], hollow) as violations, hollow, suppress(Exception):
            call_kernel(bound, instance, tensors)
        return next((violation for violation in violations if violation.clause == rule), None)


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


def _elements(instance: Instance, sizes: Any) -> int:
    rows = 1 if instance.packed else sizes["B"]
    per_token = sum(count for _, count in instance.heads) * instance.rope.head_dim
    return int(max(rows * sizes["S"] * per_token, sizes.get("P", 0) * instance.rope.rotary_dim))


def _indices(suspect: Suspect, name: str, model: torch.Tensor) -> torch.Tensor:
    """Values that meet the preconditions, and hold the counterexample's own."""
    own = {
        index: value
        for (tensor, index), value in suspect.indices.items()
        if tensor == name and all(0 <= at < n for at, n in zip(index, model.shape, strict=True))
    }
    # The sampled programs may not be the counterexample's, so every token gets its position.
    fill = max(own.values(), default=0) if name == "positions" else 0
    values = torch.full(model.shape, fill, dtype=model.dtype)
    for index, value in own.items():
        values[index] = value
    if name == "cu_seqlens":
        values[-1] = suspect.sizes["S"]
        return values.cummax(0).values
    return values


def _told(finding: Finding) -> str:
    violation = finding.violation
    if violation and violation.element:
        return f"{where(violation.element)}: {numbers(violation, violation.element)}"
    return finding.message
