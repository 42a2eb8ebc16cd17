"""`Session`: all of a run that touches the user's code, and what may cross a pipe to reach it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:  # the worker is started before anything heavy is loaded
    from ropespec.conformance.diagnosis.result import Diagnosis
    from ropespec.conformance.finding import Finding, Violation
    from ropespec.conformance.report import Report
    from ropespec.conformance.runner.judging import Unjudged
    from ropespec.oracle.cases.capabilities import Capabilities
    from ropespec.oracle.cases.case import Case
    from ropespec.spec.call.signature import Signature
    from ropespec.spec.config import Model


@dataclass(frozen=True)
class KernelSummary:
    """A kernel, as far as it can be told to another process."""

    report: Report  # with no findings yet
    cases: tuple[str, ...]
    signature: Signature
    capabilities: Capabilities
    model: Model | None  # whose parameters the run uses
    on_gpu: bool
    target: str  # the arguments of `ropespec check` that name it
    cpu_pass: bool = False  # what ran on a GPU is to run on the CPU too


@dataclass(frozen=True)
class Causes:
    diagnoses: tuple[Diagnosis, ...] = ()
    advice: str | None = None  # the limit to declare, if the failures all lie past one


class Session(Protocol):
    """Kernels are numbered in the order of their summaries.

    A planned case is named by its id. Any other is handed over whole, as a worker may be new.
    """

    def summaries(self) -> list[KernelSummary]: ...
    def run(self, kernel: int, case: str | Case) -> Finding: ...
    def start(self, kernel: int, case: str | Case, then: Sequence[str]) -> Finding | Unjudged:
        """As `run`, but it may leave the judging to the caller, who must then start the first of
        `then` next."""

    def run_on_cpu(self, kernel: int, case: str | Case) -> Finding: ...
    def stand_ins(self, kernel: int, declined: str | Case) -> list[Case]: ...
    def diagnose(
        self, kernel: int, findings: Sequence[Finding], others: Sequence[Case]
    ) -> Causes: ...


class ProcessLostError(Exception):
    """The kernel took its process with it."""

    def __init__(self, message: str, hung: bool = False) -> None:
        super().__init__(message)
        self.hung = hung
        self.found: Violation | None = None  # a fault that it had announced


class ContextLostError(ProcessLostError):
    """The process lives on, but its CUDA context is unusable."""

    def __init__(self, message: str, blamed: bool = False) -> None:
        super().__init__(message)
        self.blamed = blamed  # this call did it, and not an earlier one
