"""Drives a session through its cases, and gathers the reports. It never touches a kernel itself."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol

from ropespec.conformance.diagnosis.result import Diagnosis
from ropespec.conformance.finding import Finding
from ropespec.conformance.report import Report
from ropespec.conformance.running.known import KnownFailures
from ropespec.conformance.running.request import Request
from ropespec.conformance.running.worker import ProcessLostError
from ropespec.oracle.cases.call import Call, Claims
from ropespec.oracle.cases.case import Case, matches
from ropespec.spec.config import Model
from ropespec.spec.validation import InputError

Progress = Callable[[Sequence[str], str], Iterable[str]]

# Each loss costs a new worker, and a kernel that dies this often has failed anyway.
_LOSSES_ALLOWED = 3


@dataclass(frozen=True)
class Outline:
    """A kernel, as far as it can be told to another process."""

    report: Report  # with no findings yet
    cases: tuple[str, ...]
    call: Call
    claims: Claims
    model: Model | None  # of its declaration
    target: str  # the arguments of `ropespec check` that name it


class Session(Protocol):
    """Kernels are numbered in the order of their outlines."""

    def outlines(self) -> list[Outline]: ...
    def run(self, kernel: int, case: str | Case) -> Finding: ...
    def diagnose(self, kernel: int, findings: Sequence[Finding]) -> tuple[Diagnosis, ...]: ...


def drive(
    session: Session,
    request: Request,
    known: KnownFailures,
    progress: Progress = lambda cases, label: cases,
) -> list[Report]:
    outlines = session.outlines()
    reports = []
    for kernel, outline in enumerate(outlines):
        selected = [c for c in outline.cases if not request.select or matches(c, request.select)]
        if selected or not request.select:
            reports.append(_report(session, kernel, outline, selected, request, known, progress))
    if not reports:
        raise InputError(f"no case matches {request.select!r}")
    cases = {outline.report.name: outline.cases for outline in outlines}
    unused = (*known.unmatched(cases), *known.strangers(list(cases)))
    return [*reports[:-1], replace(reports[-1], stale=(*reports[-1].stale, *unused))]


def _report(
    session: Session,
    kernel: int,
    outline: Outline,
    selected: list[str],
    request: Request,
    known: KnownFailures,
    progress: Progress,
) -> Report:
    name = outline.report.name
    findings: list[Finding] = []
    lost: list[str] = []
    for case in progress(selected, name):
        try:
            findings.append(known.excuse(name, session.run(kernel, case)))
        except ProcessLostError as loss:
            findings.append(known.excuse(name, Finding(case, "crash", str(loss))))
            lost.append(case)
            failed = sum(finding.failed for finding in findings if finding.case in lost)
            if findings[-1].failed and (loss.hung or failed >= _LOSSES_ALLOWED):
                break

    gaps = {
        "that -k leaves out": len(outline.cases) - len(selected),
        "that were not run, after the kernel hung or kept dying": len(selected) - len(findings),
    }
    diagnoses: tuple[Diagnosis, ...] = ()
    survived = [finding for finding in findings if finding.case not in lost]
    if any(finding.failed for finding in survived):
        with suppress(ProcessLostError):  # the failures stand, with no cause named
            diagnoses = session.diagnose(kernel, survived)
    stale = tuple(known.now_passing(name, findings))
    if request.fuzz and len(findings) == len(selected):
        from ropespec.conformance.running.fuzz import fuzz  # Hypothesis is slow to import

        findings += fuzz(outline, request, lambda case: session.run(kernel, case))
    not_run = (f"{count} cases {why}" for why, count in gaps.items() if count)
    return replace(
        outline.report,
        findings=tuple(findings),
        not_tested=(*not_run, *outline.report.not_tested),
        diagnoses=diagnoses,
        stale=stale,
    )
