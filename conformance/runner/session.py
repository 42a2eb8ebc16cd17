"""`Session`: all of a run that touches the user's code, and what may cross a pipe to reach it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:  # the worker is started before anything heavy is loaded
    from ropespec.conformance.diagnosis.result import Diagnosis
    from ropespec.conformance.finding import Finding
    from ropespec.conformance.report import Report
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
    model: Model | None  # of its declaration
    target: str  # the arguments of `ropespec check` that name it


class Session(Protocol):
    """Kernels are numbered in the order of their summaries."""

    def summaries(self) -> list[KernelSummary]: ...
    def run(self, kernel: int, case: str | Case) -> Finding: ...
    def diagnose(self, kernel: int, findings: Sequence[Finding]) -> tuple[Diagnosis, ...]: ...


class ProcessLostError(Exception):
    """The kernel took its process with it."""

    def __init__(self, message: str, hung: bool = False) -> None:
        super().__init__(message)
        self.hung = hung
