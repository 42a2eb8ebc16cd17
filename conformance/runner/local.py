"""A session in this process. The command line keeps one in a worker."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ropespec.conformance.diagnosis import Diagnosis, diagnose
from ropespec.conformance.finding import Finding
from ropespec.conformance.harness.case import run_case
from ropespec.conformance.kernel import Kernel
from ropespec.conformance.report import Report
from ropespec.conformance.runner.framework_hint import check_framework
from ropespec.conformance.runner.options import RunOptions
from ropespec.conformance.runner.plan import plan_for
from ropespec.conformance.runner.session import KernelSummary
from ropespec.oracle.cases.case import Case


class LocalSession:
    def __init__(self, kernels: Sequence[Kernel], options: RunOptions) -> None:
        self.kernels, self.options = kernels, options
        self.plans = [self._plan(kernel) for kernel in kernels]
        self.cases = [{case.id: case for case in plan.cases} for plan in self.plans]
        self._taken: set[tuple[int, str]] = set()  # each kernel, and the dtypes it has been given

    def _plan(self, kernel: Kernel) -> Any:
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
                    not_tested=tuple(plan.not_tested),
                ),
                tuple(cases),
                kernel.signature,
                kernel.capabilities,
                kernel.model,
                kernel.command,
            )
            for kernel, plan, cases in zip(self.kernels, self.plans, self.cases, strict=True)
        ]

    def run(self, kernel: int, case: str | Case) -> Finding:
        if isinstance(case, Case):
            return run_case(self.kernels[kernel], case)
        planned = self.cases[kernel][case]
        finding: Finding = self.plans[kernel].run(planned)
        if finding.status != "unsupported" and (kernel, planned.dtype) not in self._taken:
            self._taken.add((kernel, planned.dtype))
            if finding.error:
                check_framework(self.kernels[kernel], planned.dtype, self.options)
        return finding

    def diagnose(self, kernel: int, findings: Sequence[Finding]) -> tuple[Diagnosis, ...]:
        if self.options.vectors:  # a mistake is reproduced from the spec, not from stored numbers
            return ()
        cases = [self.cases[kernel][finding.case] for finding in findings]
        with np.errstate(all="ignore"):  # wrong results are often not finite
            return diagnose(self.kernels[kernel], cases, findings)

    def poisoned(self) -> bool:
        """After an illegal access, every later CUDA call in the process fails."""
        return any(kernel.framework.is_poisoned() for kernel in self.kernels)
