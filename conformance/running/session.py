"""Everything in a run that touches the user's code. The command line keeps it in a worker."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ropespec.conformance.diagnosis import Diagnosis, diagnose
from ropespec.conformance.finding import Finding
from ropespec.conformance.kernel import Kernel
from ropespec.conformance.report import Report
from ropespec.conformance.runner import run_case
from ropespec.conformance.running.drive import Outline
from ropespec.conformance.running.plan import plan_for
from ropespec.conformance.running.request import Request
from ropespec.oracle.cases.case import Case


class LocalSession:
    def __init__(self, kernels: Sequence[Kernel], request: Request) -> None:
        self.kernels, self.request = kernels, request
        self.plans = [self._plan(kernel) for kernel in kernels]
        self.cases = [{case.id: case for case in plan.cases} for plan in self.plans]

    def _plan(self, kernel: Kernel) -> Any:
        if not self.request.vectors:
            return plan_for(kernel, self.request)
        from ropespec.conformance.stored import stored_plan  # a check need not load the formats

        return stored_plan(kernel, self.request.vectors)

    def outlines(self) -> list[Outline]:
        return [
            Outline(
                Report(
                    kernel.name,
                    kernel.call.scope,
                    kernel.precision.name,
                    f"ropespec check {kernel.command}{self.request.flags}",
                    findings=(),
                    notes=tuple(plan.notes),
                    not_tested=tuple(plan.not_tested),
                ),
                tuple(cases),
                kernel.call,
                kernel.claims,
                kernel.model,
                kernel.command,
            )
            for kernel, plan, cases in zip(self.kernels, self.plans, self.cases, strict=True)
        ]

    def run(self, kernel: int, case: str | Case) -> Finding:
        if isinstance(case, Case):
            return run_case(self.kernels[kernel], case)
        finding: Finding = self.plans[kernel].run(self.cases[kernel][case])
        return finding

    def diagnose(self, kernel: int, findings: Sequence[Finding]) -> tuple[Diagnosis, ...]:
        if self.request.vectors:  # a mistake is reproduced from the spec, not from stored numbers
            return ()
        cases = [self.cases[kernel][finding.case] for finding in findings]
        with np.errstate(all="ignore"):  # wrong results are often not finite
            return diagnose(self.kernels[kernel], cases, findings)

    def poisoned(self) -> bool:
        """After an illegal access, every later CUDA call in the process fails."""
        try:
            if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
                torch.cuda.synchronize()
        except RuntimeError:
            return True
        return False
