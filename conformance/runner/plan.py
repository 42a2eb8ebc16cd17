"""What a run will try on a kernel, and what it tries in place of a case that is declined."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from ropespec.conformance.finding import Finding
from ropespec.conformance.harness.case import CalledCase, call_case, gpu_branch, run_case
from ropespec.conformance.kernel import Kernel
from ropespec.conformance.runner import declines
from ropespec.conformance.runner.claims import Claims
from ropespec.conformance.runner.compiled_pass import CompiledPass
from ropespec.conformance.runner.judging import Unjudged
from ropespec.conformance.runner.options import RunOptions
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.conditions import Mode
from ropespec.oracle.cases.limits import Limits
from ropespec.oracle.suite.limiting import made_contiguous, with_usual_choices
from ropespec.oracle.suite.models import hands_over_window, imposed, with_fourth_axis
from ropespec.oracle.suite.selection import cases_for
from ropespec.spec.call.parameters import DATA
from ropespec.spec.config import Layer, Model
from ropespec.spec.precision import TIGHTEST
from ropespec.spec.rope import CONVENTIONS
from ropespec.spec.validation import InputError

# Bytes of results. More take as long to send to another process as to judge.
_WORTH_SENDING = 2**24
# Bytes of a table. More take that process far longer to draw again than to judge.
_WORTH_DRAWING = 2**23


@dataclass
class Plan:
    kernel: Kernel
    model: Model | None
    thorough: bool
    _best_grade: str = TIGHTEST  # that the kernel can still get: no later case tries a tighter one
    # The kinds of call in which a branch for the GPU has been looked for.
    _searched: set[object] = field(default_factory=set)
    _compiled: CompiledPass = field(default_factory=CompiledPass)

    @cached_property
    def cases(self) -> tuple[Case, ...]:
        """Calls of a model's size come last: meanwhile, the judge catches up with the others."""
        return tuple(sorted(self._cases_within(None), key=lambda c: c.large and c.probe.many_heads))

    @cached_property
    def claims(self) -> Claims:
        return Claims(self.kernel, self.model)

    @property
    def unplanned(self) -> tuple[str, ...]:
        """The claims that no case bears on."""
        planned = {claim for case in self.cases for claim in self.claims.of(case)}
        return tuple(claim for claim in self.claims.declared() if claim not in planned)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was assumed."""
        if not self.model:
            return ()
        notes = (note for layer in self.model.layers for note in _notes(self.kernel, layer))
        return (*self.model.assumptions, *dict.fromkeys(notes))

    def run(self, case: Case) -> Finding:
        return self._finished(call_case(self.kernel, case))

    def call(self, case: Case) -> Finding | Unjudged:
        """Leaves the judging to another process, unless more calls depend on its finding."""
        called = call_case(self.kernel, case)
        calls = called.calls
        if (
            not called.finished
            or self._is_unsearched(case)
            or self._compiled.is_due(self.kernel, case, calls[0].ran_on)
            or sum(result.nbytes for call in calls for result in call.results) > _WORTH_SENDING
            or sum(part.nbytes for part in called.vectors[-1].inputs.table) > _WORTH_DRAWING
        ):
            return self._finished(called)
        return Unjudged(replace(called, vectors=()), self.claims.of(case), self._best_grade)

    def _finished(self, called: CalledCase) -> Finding:
        case = called.case
        finding = replace(called.judged(self._best_grade), claims=self.claims.of(case))
        if finding.error and finding.failed and (refused := self._refused_strides(case)):
            message = f"strides in {' or '.join(refused)} are refused: {finding.message}"
            return replace(finding, status="unsupported", message=message, error=None)
        if finding.status == "pass" and finding.elements:
            finding = self._compiled.follow(self.kernel, case, finding)
        if finding.status == "pass" and finding.elements:
            self._best_grade = finding.grade or self._best_grade
            return replace(finding, doubt=self._untaken_branch(case))
        return finding

    def stand_ins(self, declined: Case) -> list[Case]:
        """Cases that ask the same of the kernel, in calls that it may accept."""
        if declined.probe.conditions.mode == Mode.COMPILED:  # which says nothing of its limits
            return []
        if served := self._served.get(declined.id):
            return served
        names = self._strided(declined)
        # First without the strides that few kernels take, and then without any.
        names = [name for name in names if name not in DATA] or names
        outside = declined.id in self._served
        if outside or not declined.probe.mixed:
            return []
        if declined.probe.choices and set(names) <= set(DATA):  # such as its block size
            return [with_usual_choices(declined)]
        return [made_contiguous(declined, names)] if names else []

    @cached_property
    def _served(self) -> dict[str, list[Case]]:
        limits = declines.shown_limits(self.kernel, self.model, self.cases)
        return declines.stand_ins(self.cases, self._cases_within(limits), limits)

    def _cases_within(self, limits: Limits | None) -> tuple[Case, ...]:
        kernel = self.kernel
        try:
            cases = cases_for(
                kernel.signature, kernel.capabilities, self.model, self.thorough, limits
            )
        except InputError as error:
            raise InputError(f"kernel {kernel.name}: {error}") from None
        return tuple(c for c in cases if all(_can_run(kernel, step) for step in (*c.before, c)))

    def _strided(self, case: Case) -> list[str]:
        return list(filter(case.probe.conditions.is_strided, self.kernel.signature.tensors))

    def _refused_strides(self, case: Case) -> list[str]:
        """To raise on a strided table or index is to decline. It shows in that the call works
        without those strides."""
        names = [name for name in self._strided(case) if name not in DATA]
        if names and run_case(self.kernel, made_contiguous(case, names)).error:
            return []
        return names

    def _is_unsearched(self, case: Case) -> bool:
        """A branch for the GPU may depend on the call too, so each kind is looked at once."""
        kernel, probe = self.kernel, case.probe
        if kernel.device != "cpu" or "device" in kernel.stated or case.large or case.before:
            return False
        plain = probe.conditions.mode == Mode.PLAIN and not probe.dry_run
        return plain and _kind_of_call(case) not in self._searched

    def _untaken_branch(self, case: Case) -> str | None:
        if not self._is_unsearched(case):
            return None
        self._searched.add(_kind_of_call(case))
        place = gpu_branch(self.kernel, case)
        return place and (
            f"on a GPU it would run other code ({place}), which was not tested: "
            'run it on one, or declare device="cpu" to test this path alone'
        )


def plan_for(kernel: Kernel, options: RunOptions) -> Plan:
    """Every case, whatever the options select."""
    return Plan(kernel, options.read_model() or kernel.model, options.thorough)


def _kind_of_call(case: Case) -> object:
    return case.dtype, case.probe.tokens == 1, bool(case.probe.conditions.gradient)


def _can_run(kernel: Kernel, case: Case) -> bool:
    conditions, on_gpu = case.probe.conditions, kernel.device.startswith("cuda")
    if conditions.stray:  # a correct kernel may assert on a GPU, which would fail every later case
        return not on_gpu
    return conditions.mode in kernel.framework.modes and (on_gpu or conditions.mode != Mode.TF32)


def _notes(kernel: Kernel, layer: Layer) -> Iterator[str]:
    signature, capabilities, rope = kernel.signature, kernel.capabilities, layer.rope
    sliced = hands_over_window(layer, signature, capabilities)
    if sliced:
        yield f"the kernel is handed only the {rope.rotary_dim} channels that MLA rotates"
    elif rope.rotary_dim < rope.head_dim and not capabilities.partial:
        yield "the model is partial rotary, which the kernel does not claim"
    if rope.scaling.rope_type not in capabilities.scalings and signature.scope.computes_table:
        yield f"the model uses {rope.scaling.rope_type}, which the kernel does not claim"
    if rope.axes and not capabilities.axes and signature.takes("positions"):
        yield "the model's positions have several axes, which the kernel does not claim"
    if with_fourth_axis(rope, capabilities) != rope:
        yield "the kernel has a fourth axis, for which the caller must repeat the model's first"
    if signature.data and not layer.heads:
        yield "the config gives no head counts, so the suite's own were used"
    held_to = imposed(layer, signature, capabilities)
    for name in CONVENTIONS:
        theirs, ours = getattr(rope, name), getattr(capabilities, name)
        if name in held_to:
            yield f"the kernel declares the {name} {ours}, and is held to the model's, {theirs}"
        elif theirs != ours and name != "dialect" and not (sliced and name == "window"):
            yield f"the model's {name} is {theirs}; the kernel is held to its own, {ours}"
