"""What a run will try on a kernel, and what it leaves untested."""

from collections.abc import Iterator
from dataclasses import dataclass

from ropespec.conformance.finding import Finding
from ropespec.conformance.kernel import Kernel
from ropespec.conformance.runner import run_case
from ropespec.conformance.running.request import Request
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.suite import cases_for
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


def plan_for(kernel: Kernel, request: Request) -> Plan:
    """Every case, whatever the request selects."""
    model = request.read_model() or kernel.model
    try:
        cases = cases_for(kernel.call, kernel.claims, model, request.thorough)
    except InputError as error:
        raise InputError(f"kernel {kernel.name}: {error}") from None
    if kernel.device.type == "cuda":
        # A correct kernel may assert on the device there, which would fail every later case.
        cases = [case for case in cases if not case.probe.manner.stray]
    else:
        cases = [case for case in cases if case.probe.manner.mode != "tf32"]
    notes = tuple(_notes(kernel, model)) if model else ()
    return Plan(kernel, tuple(cases), notes, tuple(_gaps(kernel, model, request, cases)))


def _gaps(
    kernel: Kernel, model: Model | None, request: Request, cases: list[Case]
) -> Iterator[str]:
    call, claims = kernel.call, kernel.claims
    if call.scope == "permute":
        yield "the rotation (the kernel only converts weights)"
        return
    if call.scope == "apply":
        yield "frequencies and angles (the kernel is handed its table)"
    elif call.scope == "table":
        yield "the rotation (the kernel only returns a table)"
    if model:
        yield f"any parameters but those of {model.name}"
    elif call.scope != "apply" and (others := [s for s in SCALINGS if s not in claims.scalings]):
        yield f"scalings {', '.join(others)}"
    if not model:
        yield f"heads wider than {max((case.rope.head_dim for case in cases), default=0)}"
    if not model and not claims.partial:
        yield "partial rotary"
    dtypes = {case.dtype for case in cases}
    if others := [name for name in FORMATS if name not in dtypes]:
        yield ", ".join(others)
    if call.data and (not claims.backward or call.scope == "attention"):
        yield "gradients"
    if claims.contiguous:
        yield "strided data"
    if not claims.empty:
        yield "calls with no tokens"
    if call.scope != "apply" or call.whole_cache:
        yield f"positions past {max((case.probe.reach for case in cases), default=1) - 1:,}"
    if not request.thorough:
        yield "torch.compile and tensors past 2^31 elements (--thorough)"


def _notes(kernel: Kernel, model: Model) -> Iterator[str]:
    yield from model.assumptions
    claims, notes = kernel.claims, []
    for layer in model.layers:
        rope = layer.rope
        sliced = layer.mla and claims.window != "trailing"
        if sliced:
            notes.append(
                f"the kernel is handed only the {rope.rotary_dim} channels that MLA rotates"
            )
        elif rope.rotary_dim < rope.head_dim and not claims.partial:
            notes.append("the model is partial rotary, which the kernel does not claim")
        if rope.scaling.rope_type not in claims.scalings and kernel.call.scope != "apply":
            notes.append(
                f"the model uses {rope.scaling.rope_type}, which the kernel does not claim"
            )
        if rope.axes and not claims.axes and kernel.call.takes("positions"):
            notes.append("the model's positions have several axes, which the kernel does not claim")
        for name in CONVENTIONS:
            theirs, ours = getattr(rope, name), getattr(claims, name)
            if theirs != ours and name != "dialect" and not (sliced and name == "window"):
                notes.append(
                    f"the model's {name} is {theirs}; the kernel is held to its own, {ours}"
                )
    yield from dict.fromkeys(notes)
