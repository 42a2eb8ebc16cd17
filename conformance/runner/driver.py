"""The one way from cases to a `Report`: for the command line, `ropespec.check` and pytest.

It works through a session, and never touches a kernel itself.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile

from ropespec.conformance.finding import Finding
from ropespec.conformance.report import Report
from ropespec.conformance.runner import cpu_pass
from ropespec.conformance.runner.judging import BackgroundJudge, Unjudged
from ropespec.conformance.runner.known import KnownFailures
from ropespec.conformance.runner.not_tested import not_tested
from ropespec.conformance.runner.options import RunOptions
from ropespec.conformance.runner.session import (
    Causes,
    ContextLostError,
    KernelSummary,
    ProcessLostError,
    Session,
)
from ropespec.oracle.cases.case import Case, matches
from ropespec.spec.validation import InputError

Progress = Callable[[Sequence[str], str], Iterable[str]]
Pending = Finding | Future[Finding]

# Each loss costs a new worker, and a kernel that dies this often has failed anyway.
_LOSSES_ALLOWED = 3
_NO_MORE = "nothing more can run on the GPU in this process"
_WAY_OUT = "`ropespec check` starts a new one, and with --device cpu it locates a stray access"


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
    stopped_at: str | None = None  # the case that found the CUDA context unusable for good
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
        return self._run_in_turn([(case, ())])

    def run_all(self, cases: Sequence[str], progress: Progress = _silently) -> list[Finding]:
        going = takewhile(lambda _: not self.stopped_at, progress(cases, self.name))
        return self._run_in_turn((case, cases[done:]) for done, case in enumerate(going, 1))

    def _run_in_turn(self, cases: Iterable[tuple[str, Sequence[str]]]) -> list[Finding]:
        """Each case comes with those that follow it."""
        started, losses = list[tuple[Pending, str | None]](), 0
        with BackgroundJudge() as judge:
            for case, then in cases:
                started += self._start(case, then, judge)
                last, _ = started[-1]
                if isinstance(last, Finding) and (loss := self._losses.get(last.case)):
                    counts = self.known.excuse(self.name, last).failed
                    losses += counts
                    if counts and (loss.hung or losses >= _LOSSES_ALLOWED):
                        break
            return [self._settled(*each) for each in started]

    def _start(
        self, case: str, then: Sequence[str], judge: BackgroundJudge
    ) -> Iterator[tuple[Pending, str | None]]:
        """Each finding, with the declined case that it stands for."""
        waiting = deque[str | Case]([case])
        while waiting:
            each = waiting.popleft()
            stands_for = None if each is case else case
            answer = self._start_one(each, () if stands_for else then)
            if isinstance(answer, Unjudged):
                yield judge.submit(answer), stands_for
                continue
            yield answer, stands_for
            if answer.case in self._losses:
                break
            if answer.status == "unsupported":
                with suppress(ProcessLostError):  # the claims then stay untested
                    others = self.session.stand_ins(self.kernel, each)
                    self._stand_ins |= {other.id: other for other in others}
                    waiting += others

    def _settled(self, pending: Pending, stands_for: str | None) -> Finding:
        finding = pending if isinstance(pending, Finding) else pending.result()
        return replace(self.known.excuse(self.name, finding), stands_for=stands_for)

    def _start_one(self, case: str | Case, then: Sequence[str]) -> Finding | Unjudged:
        name = case.id if isinstance(case, Case) else case
        try:
            return self.session.start(self.kernel, case, then)
        except ContextLostError as loss:
            self._losses[name], self.stopped_at = loss, name
            # The doubt stands if the crash is a known failure, since cases are left over.
            if loss.blamed:
                finding = Finding(name, "crash", f"{loss}: {_NO_MORE}. {_WAY_OUT}", doubt=_NO_MORE)
            else:
                finding = Finding(name, "unsupported", str(loss), doubt=_NO_MORE)
        except ProcessLostError as loss:
            message = f"{loss}; --timeout allows longer" if loss.hung else str(loss)
            self._losses[name], finding = loss, _after(loss, name, message)
        return finding

    def with_cpu_pass(
        self, findings: Sequence[Finding], progress: Progress = _silently
    ) -> list[Finding]:
        """The same findings, with what the CPU adds to those that a GPU gave."""
        due = {f.case: f for f in findings if f.interpretable and self.summary.cpu_pass}
        for case in progress(list(due), f"{self.name}, on the CPU") if due else ():
            try:
                on_cpu = self.session.run_on_cpu(self.kernel, self._stand_ins.get(case, case))
            except ProcessLostError as loss:  # which says nothing against a kernel for a GPU
                due[case] = cpu_pass.combined(due[case], _after(loss, case, str(loss)))
                break
            due[case] = cpu_pass.combined(due[case], self.known.excuse(self.name, on_cpu))
        return [due.get(finding.case, finding) for finding in findings]

    def report(self, cases: Sequence[str], progress: Progress = _silently) -> Report:
        """Runs these cases, and names the causes of their failures."""
        findings, fuzzed = self.run_all(cases, progress), []
        not_run = len(cases) - sum(not finding.stands_for for finding in findings)
        why = "the CUDA context was lost" if self.stopped_at else "the kernel hung or kept dying"
        gaps = {
            "that -k leaves out": len(self.summary.cases) - len(cases),
            f"that were not run, after {why}": not_run,
        }
        if not (not_run or self.stopped_at):
            if self.options.fuzz:
                from ropespec.conformance.runner.fuzz import fuzz  # Hypothesis is slow to import

                fuzzed = fuzz(self.summary, self.options, partial(self.session.run, self.kernel))
            findings = self.with_cpu_pass(findings, progress)
        report = self.report_on(findings, fuzzed)
        left_out = (f"{count} cases {why}" for why, count in gaps.items() if count)
        return replace(report, not_tested=(*left_out, *report.not_tested))

    def report_on(self, planned: Sequence[Finding], fuzzed: Sequence[Finding] = ()) -> Report:
        summary, findings, causes = self.summary, (*planned, *fuzzed), self._diagnose(planned)
        return replace(
            summary.report,
            findings=findings,
            notes=(*summary.report.notes, *cpu_pass.checked(findings)),
            not_tested=(
                *cpu_pass.unchecked(summary, findings),
                *(summary.report.not_tested or not_tested(summary, findings)),
            ),
            diagnoses=causes.diagnoses,
            advice=causes.advice,
            stale=tuple(self.known.now_passing(self.name, planned)),
        )

    def _diagnose(self, findings: Sequence[Finding]) -> Causes:
        survived = [finding for finding in findings if finding.case not in self._losses]
        if any(finding.failed for finding in survived):
            with suppress(ProcessLostError):  # the failures stand, with no cause named
                causes = self.session.diagnose(self.kernel, survived, [*self._stand_ins.values()])
                return replace(causes, advice=None) if self._losses else causes
        return Causes()


def _after(loss: ProcessLostError, case: str, message: str) -> Finding:
    """A crash, unless the case had already found a fault."""
    if loss.found is None:
        return Finding(case, "crash", message)
    message = f"{loss.found.message}; the search for a safe limit was cut short: {message}"
    return Finding.failure(case, replace(loss.found, message=message))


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
