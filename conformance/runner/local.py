"""A session in this process. The command line keeps one in a worker."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from ropespec.conformance.diagnosis import diagnose
from ropespec.conformance.finding import Finding
from ropespec.conformance.kernel import Kernel, on_device, redeclared
from ropespec.conformance.report import Report
from ropespec.conformance.runner.advice import limit_to_declare
from ropespec.conformance.runner.framework_hint import framework_hint, mixes_devices
from ropespec.conformance.runner.judging import Unjudged
from ropespec.conformance.runner.options import RunOptions
from ropespec.conformance.runner.plan import Plan, plan_for
from ropespec.conformance.runner.session import Causes, KernelSummary
from ropespec.conformance.runner.sticky import StickyErrors
from ropespec.oracle.cases.case import Case
from ropespec.spec.validation import InputError

if TYPE_CHECKING:
    from ropespec.conformance.stored import StoredPlan

Answer = TypeVar("Answer", bound=Finding | Unjudged)

_SPOILED_CACHE = (
    "it mixes devices, perhaps since an earlier CPU pass has left tensors in its caches: "
    "key them by device, or check it in a process of its own"
)


class LocalSession:
    made_cpu_pass: ClassVar[bool] = False  # in this process, for any kernel

    def __init__(
        self, kernels: Sequence[Kernel], options: RunOptions, sticky: StickyErrors | None = None
    ) -> None:
        self.kernels = [
            on_device(redeclared(kernel, options.declarations), options.device)
            for kernel in kernels
        ]
        self.options, self._sticky = options, sticky or StickyErrors()
        self.plans = [self._plan(kernel) for kernel in self.kernels]
        self.cases: list[dict[str, Any]] = [
            {case.id: case for case in plan.cases} for plan in self.plans
        ]
        # For each kernel and dtype that has been tried, the advice if it needs another framework.
        self._hints: list[dict[str, str | None]] = [{} for _ in kernels]

    def _plan(self, kernel: Kernel) -> "Plan | StoredPlan":
        if not self.options.vectors:
            return plan_for(kernel, self.options)
        from ropespec.conformance.stored import stored_plan  # a check need not load the formats

        return stored_plan(kernel, self.options.vectors)

    def summaries(self) -> list[KernelSummary]:
        return [
            KernelSummary(
                Report(
                    kernel.name,
                    kernel.signature.scope.name,
                    kernel.precision.name,
                    f"ropespec check {kernel.command}{self.options.flags}",
                    findings=(),
                    notes=tuple(plan.notes),
                    not_tested=() if isinstance(plan, Plan) else plan.not_tested,
                    unplanned=plan.unplanned if isinstance(plan, Plan) else (),
                    limits=kernel.capabilities.declared_limits,
                    stages=tuple(stage.name for stage in kernel.signature.stages),
                ),
                tuple(cases),
                kernel.signature,
                kernel.capabilities,
                plan.model if isinstance(plan, Plan) else None,
                kernel.device.startswith("cuda"),
                kernel.command,
                cpu_pass=kernel.device.startswith("cuda") and "device" not in kernel.stated,
            )
            for kernel, plan, cases in zip(self.kernels, self.plans, self.cases, strict=True)
        ]

    def run(self, kernel: int, case: str | Case) -> Finding:
        plan, planned = self.plans[kernel], self._case(kernel, case)
        finding = self._watched(plan.kernel, partial(plan.run, planned))
        return self._explained(kernel, planned, finding)

    def start(self, kernel: int, case: str | Case, then: Sequence[str]) -> Finding:
        """In one process, judging beside the kernel would gain nothing."""
        return self.run(kernel, case)

    def call(self, kernel: int, case: str | Case) -> Finding | Unjudged:
        """`start`, for another process."""
        plan, planned = self.plans[kernel], self._case(kernel, case)
        if not isinstance(plan, Plan):
            return self.run(kernel, case)
        answer = self._watched(plan.kernel, partial(plan.call, planned))
        if isinstance(answer, Unjudged):
            self._hints[kernel].setdefault(planned.dtype, None)
            return answer
        return self._explained(kernel, planned, answer)

    def _explained(self, kernel: int, planned: Any, finding: Finding) -> Finding:
        if finding.error and finding.failed and mixes_devices(finding.error.text):
            return self._with_mixed_devices(finding)
        return self._hinted(kernel, planned.dtype, finding)

    def _with_mixed_devices(self, crash: Finding) -> Finding:
        if self.made_cpu_pass:
            return replace(crash, status="unsupported", error=None, doubt=_SPOILED_CACHE)
        advice = 'make its tensors on the device of its arguments, or declare device="cpu"'
        return replace(crash, message=f"{crash.message}; {advice}")

    def run_on_cpu(self, kernel: int, case: str | Case) -> Finding:
        LocalSession.made_cpu_pass = True
        plan = replace(self.plans[kernel], kernel=on_device(self.kernels[kernel], "cpu"))
        return self._watched(plan.kernel, partial(plan.run, self._case(kernel, case)))

    def _watched(self, kernel: Kernel, run: Callable[[], Answer]) -> Answer:
        self._sticky.before_call(kernel.framework)
        if isinstance(answer := run(), Finding):
            self._sticky.after_case(kernel.framework, answer)
        return answer

    def stand_ins(self, kernel: int, declined: str | Case) -> list[Case]:
        plan = self.plans[kernel]
        return plan.stand_ins(self._case(kernel, declined)) if isinstance(plan, Plan) else []

    def _case(self, kernel: int, case: str | Case) -> Any:
        return case if isinstance(case, Case) else self.cases[kernel][case]

    def _hinted(self, index: int, dtype: str, finding: Finding) -> Finding:
        kernel, hints = self.kernels[index], self._hints[index]
        if finding.status != "unsupported" and dtype not in hints:
            hints[dtype] = framework_hint(kernel, dtype, self.options) if finding.error else None
        if not (finding.error and hints[dtype]):
            return finding
        message = f"{finding.message}; {hints[dtype]}"
        # Unless it takes our arrays in some dtype, every other case would only say the same.
        for other in {case.dtype for case in self.plans[index].cases} - hints.keys():
            hints[other] = framework_hint(kernel, other, self.options)
        if all(hints.values()):
            raise InputError(f"kernel {kernel.name} {message}")
        return replace(finding, message=message)

    def diagnose(self, kernel: int, findings: Sequence[Finding], others: Sequence[Case]) -> Causes:
        plan = self.plans[kernel]
        if not isinstance(plan, Plan):  # a mistake is reproduced from the spec, not from a file
            return Causes()
        by_id = self.cases[kernel] | {case.id: case for case in others}
        run = [(by_id[finding.case], finding) for finding in findings]
        with np.errstate(all="ignore"):  # wrong results are often not finite
            diagnoses = diagnose(plan.kernel, run, for_model=plan.model is not None)
            return Causes(diagnoses, limit_to_declare(plan.kernel, run, diagnoses))
