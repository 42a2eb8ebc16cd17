"""The one way from cases to a `Report`: for the command line, `ropespec.check` and pytest.

It works through a session, and never touches a kernel itself.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from ropespec.conformance.finding import Finding
from ropespec.conformance.report import Report
from ropespec.conformance.runner.known import KnownFailures
from ropespec.conformance.runner.not_tested import not_tested
from ropespec.conformance.runner.options import RunOptions
from ropespec.conformance.runner.session import Causes, KernelSummary, ProcessLostError, Session
from ropespec.oracle.cases.case import Case, matches
from ropespec.spec.validation import InputError

Progress = Callable[[Sequence[str], str], Iterable[str]]

# Each loss costs a new worker, and a kernel that dies this often has failed anyway.
_LOSSES_ALLOWED = 3


def _silently(cases: Sequence[str], label: str) -> Iterable[str]:
    return cases


@dataclass
class Driver:
    """Takes one kernel of a session through its cases."""

    session: Session
    kernel: int
    summary: KernelSummary
    options: RunOptions
    known: KnownFailures
    _losses: dict[str, ProcessLostError] = field(default_factory=dict)
    _stand_ins: dict[str, Case] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.summary.report.name

    @property
    def selected(self) -> list[str]:
        select = self.options.select
        return [case for case in self.summary.cases if not select or matches(case, select)]

    def run(self, case: str) -> list[Finding]:
        """The case's finding. If it is declined, those of the cases that stand in for it follow."""
        findings, waiting = [], deque[str | Case]([case])
        while waiting:
            each = waiting.popleft()
            finding = self._run_one(each)
            findings.append(finding if each is case else replace(finding, stands_for=case))
            if finding.status == "unsupported":
                with suppress(ProcessLostError):  # the claims then stay untested
                    others = self.session.stand_ins(self.kernel, each)
                    self._stand_ins |= {other.id: other for other in others}
                    waiting += others
            elif finding.case in self._losses:
                break
        return findings

    def _run_one(self, case: str | Case) -> Finding:
        try:
            finding = self.session.run(self.kernel, case)
        except ProcessLostError as loss:
            finding = Finding(case.id if isinstance(case, Case) else case, "crash", str(loss))
            self._losses[finding.case] = loss
        return self.known.excuse(self.name, finding)

    def report(self, cases: Sequence[str], progress: Progress = _silently) -> Report:
        """Runs these cases, and names the causes of their failures."""
        findings = self._run_all(progress(cases, self.name))
        not_run = len(cases) - sum(not finding.stands_for for finding in findings)
        gaps = {
            "that -k leaves out": len(self.summary.cases) - len(cases),
            "that were not run, after the kernel hung or kept dying": not_run,
        }
        causes, stale = self._diagnose(findings), tuple(self.known.now_passing(self.name, findings))
        if self.options.fuzz and not not_run:
            from ropespec.conformance.runner.fuzz import fuzz  # Hypothesis is slow to import

            findings += fuzz(self.summary, self.options, partial(self.session.run, self.kernel))
        report = self.summary.report
        left = report.not_tested or not_tested(self.summary, findings)
        return replace(
            report,
            findings=tuple(findings),
            not_tested=(*(f"{count} cases {why}" for why, count in gaps.items() if count), *left),
            diagnoses=causes.diagnoses,
            advice=causes.advice,
            stale=stale,
        )

    def _run_all(self, cases: Iterable[str]) -> list[Finding]:
        findings, losses = [], 0
        for case in cases:
            findings += self.run(case)
            if findings[-1].failed and (loss := self._losses.get(findings[-1].case)):
                losses += 1
                if loss.hung or losses >= _LOSSES_ALLOWED:
                    break
        return findings

    def _diagnose(self, findings: Sequence[Finding]) -> Causes:
        survived = [finding for finding in findings if finding.case not in self._losses]
        if any(finding.failed for finding in survived):
            with suppress(ProcessLostError):  # the failures stand, with no cause named
                causes = self.session.diagnose(self.kernel, survived, [*self._stand_ins.values()])
                return replace(causes, advice=None) if self._losses else causes
        return Causes()


def drivers_for(session: Session, options: RunOptions, known: KnownFailures) -> list[Driver]:
    return [Driver(session, *each, options, known) for each in enumerate(session.summaries())]


def drive(
    session: Session, options: RunOptions, known: KnownFailures, progress: Progress = _silently
) -> list[Report]:
    """A report for each kernel that has a selected case."""
    drivers = drivers_for(session, options, known)
    reports = [d.report(d.selected, progress) for d in drivers if d.selected or not options.select]
    if not reports:
        raise InputError(f"no case matches {options.select!r}")
    cases = {driver.name: driver.summary.cases for driver in drivers}
    unused = (*known.unmatched(cases), *known.strangers(list(cases)))
    return [*reports[:-1], replace(reports[-1], stale=(*reports[-1].stale, *unused))]
