"""What a run will try on a kernel, and what it leaves untested."""

from collections.abc import Iterator
from dataclasses import dataclass

from ropespec.conformance.finding import Finding
from ropespec.conformance.harness.case import run_case
from ropespec.conformance.kernel import Kernel
from ropespec.conformance.runner.options import RunOptions
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.conditions import Mode
from ropespec.oracle.scopes import rules_for
from ropespec.oracle.suite.selection import cases_for
from ropespec.spec.config import Model
from ropespec.spec.precision import FORMATS, TIGHTEST
from ropespec.spec.rope import CONVENTIONS
from ropespec.spec.scalings import SCALINGS
from ropespec.spec.validation import InputError


@dataclass
class Plan:
    kernel: Kernel
    cases: tuple[Case, ...]
    notes: tuple[str, ...]  # what was assumed
    not_tested: tuple[str, ...]
    _best_grade: str = TIGHTEST  # that the kernel can still get: no later case tries a tighter one

    def run(self, case: Case) -> Finding:
        finding = run_case(self.kernel, case, self._best_grade)
        if finding.status == "pass" and finding.grade:
            self._best_grade = finding.grade
        return finding


def plan_for(kernel: Kernel, options: RunOptions) -> Plan:
    """Every case, whatever the options select."""
    model = options.read_model() or kernel.model
    try:
        cases = cases_for(kernel.signature, kernel.capabilities, model, options.thorough)
    except InputError as error:
        raise InputError(f"kernel {kernel.name}: {error}") from None
    cases = [case for case in cases if all(_can_run(kernel, c) for c in (*case.before, case))]
    notes = tuple(_notes(kernel, model)) if model else ()
    return Plan(kernel, tuple(cases), notes, tuple(_gaps(kernel, model, options, cases)))


def _can_run(kernel: Kernel, case: Case) -> bool:
    conditions, on_gpu = case.probe.conditions, kernel.device.startswith("cuda")
    if conditions.stray:  # a correct kernel may assert on a GPU, which would fail every later case
        return not on_gpu
    return conditions.mode in kernel.framework.modes and (on_gpu or conditions.mode != Mode.TF32)


def _gaps(
    kernel: Kernel, model: Model | None, options: RunOptions, cases: list[Case]
) -> Iterator[str]:
    signature, capabilities = kernel.signature, kernel.capabilities
    scope, rules = signature.scope, rules_for(signature)
    yield from rules.untested()
    if not scope.has_tokens:
        return
    if model:
        yield f"any parameters but those of {model.name}"
    elif scope.computes_table and (
        others := [s for s in SCALINGS if s not in capabilities.scalings]
    ):
        yield f"scalings {', '.join(others)}"
    if not model:
        yield f"heads wider than {max((case.rope.head_dim for case in cases), default=0)}"
    if not model and not capabilities.partial:
        yield "partial rotary"
    dtypes = {case.dtype for case in cases}
    if others := [name for name in FORMATS if name not in dtypes]:
        yield ", ".join(others)
    if signature.data and not (capabilities.backward and rules.checks_gradients):
        yield "gradients"
    if capabilities.contiguous:
        yield "strided data"
    if not capabilities.empty:
        yield "calls with no tokens"
    if scope.computes_table or signature.whole_cache:
        yield f"positions past {max((case.probe.reach for case in cases), default=1) - 1:,}"
    if not options.thorough:
        compiling = "torch.compile and " * (Mode.COMPILED in kernel.framework.modes)
        yield f"{compiling}tensors past 2^31 elements (--thorough)"


def _notes(kernel: Kernel, model: Model) -> Iterator[str]:
    yield from model.assumptions
    capabilities, notes = kernel.capabilities, []
    for layer in model.layers:
        rope = layer.rope
        sliced = layer.mla and capabilities.window != "trailing"
        if sliced:
            notes.append(
                f"the kernel is handed only the {rope.rotary_dim} channels that MLA rotates"
            )
        elif rope.rotary_dim < rope.head_dim and not capabilities.partial:
            notes.append("the model is partial rotary, which the kernel does not claim")
        if (
            rope.scaling.rope_type not in capabilities.scalings
            and kernel.signature.scope.computes_table
        ):
            notes.append(
                f"the model uses {rope.scaling.rope_type}, which the kernel does not claim"
            )
        if rope.axes and not capabilities.axes and kernel.signature.takes("positions"):
            notes.append("the model's positions have several axes, which the kernel does not claim")
        for name in CONVENTIONS:
            theirs, ours = getattr(rope, name), getattr(capabilities, name)
            if theirs != ours and name != "dialect" and not (sliced and name == "window"):
                notes.append(
                    f"the model's {name} is {theirs}; the kernel is held to its own, {ours}"
                )
    yield from dict.fromkeys(notes)
