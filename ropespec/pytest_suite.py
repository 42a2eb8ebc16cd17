"""`ropespec.suite`: the cases of `ropespec check`, as pytest items with the same ids."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from ropespec.citations import cited, with_theorems
from ropespec.conformance.finding import Finding
from ropespec.conformance.report import Report
from ropespec.conformance.report.text import failure, labelled, summary
from ropespec.conformance.report.wording import Group
from ropespec.conformance.runner.cpu_pass import unchecked
from ropespec.conformance.runner.driver import Driver, drivers_for
from ropespec.conformance.runner.known import KnownFailures
from ropespec.conformance.runner.local import LocalSession
from ropespec.conformance.runner.options import ModelSource, RunOptions
from ropespec.conformance.targets import kernel_of
from ropespec.pytest_plugin import CLAIMED, DOUBTS, JUDGED, KERNEL, RAN_ON, STATUS, UNCHECKED
from ropespec.spec.validation import InputError, printable

# The id of one more item, which follows the cases on a GPU.
CPU_PASS = "cpu-pass"


def suite(
    kernel: Callable[..., Any],
    *,
    like: str | None = None,
    model: ModelSource | None = None,
    vectors: str | os.PathLike[str] | None = None,
    select: str | None = None,
    thorough: bool = False,
    device: str | None = None,
    known: str | os.PathLike[str] | None = None,
    head_dims: Sequence[int] | None = None,
    max_tokens: int | None = None,
    max_batch: int | None = None,
    max_position: int | None = None,
    converted_weights: bool | None = None,
) -> Callable[..., None]:
    """Assign the result to a name that starts with `test_`. The options are those of `check`."""
    declared = head_dims, max_tokens, max_batch, max_position, converted_weights
    stored = Path(vectors) if vectors else None
    options = RunOptions(model, select, thorough, stored, 0, *declared, device)
    session = LocalSession([kernel_of(kernel, like)], options)
    (driver,) = drivers_for(session, options, KnownFailures.read(known))
    if not driver.selected:
        raise InputError(f"no case fits {driver.name}" + (f" and {select!r}" if select else ""))
    for stale in driver.known.unmatched({driver.name: driver.summary.cases}):
        warnings.warn(stale, stacklevel=2)
    items = _Items(driver)

    @pytest.mark.parametrize("case", driver.selected + [CPU_PASS] * driver.summary.on_gpu)
    def test(case: str, request: pytest.FixtureRequest) -> None:
        items.run(case, request)

    return test


@dataclass
class _Items:
    """Turns each finding of one suite into its item's outcome."""

    driver: Driver
    _report: Report | None = None
    _misdeclared: bool = False
    _findings: dict[str, list[Finding]] = field(default_factory=dict)

    def run(self, case: str, request: pytest.FixtureRequest) -> None:
        if self._misdeclared:
            pytest.skip("the kernel's declaration is wrong: see its first failure")
        if self.driver.stopped_at:
            pytest.skip(f"the CUDA context was lost at {self.driver.stopped_at}")
        try:
            if case == CPU_PASS:
                self._cpu_pass(request)
            else:
                self._findings[case] = self.driver.run(case)
                self._conclude(self._findings[case], request)
        except InputError as error:
            self._misdeclared = True
            raise pytest.fail.Exception(printable(str(error)), pytrace=False) from None

    def _conclude(self, findings: Sequence[Finding], request: pytest.FixtureRequest) -> None:
        """A declined case takes the worst outcome of those that stood in for it."""
        name, report = self.driver.name, self.driver.summary.report
        finding = max(findings, key=lambda f: (f.failed, f.status == "known", f.judged))
        # A result with no elements is not evidence that the kernel is right.
        status = "empty" if finding.status == "pass" and not finding.elements else finding.status
        properties = {KERNEL: name, STATUS: status, RAN_ON: finding.ran_on or ""}
        lists = {
            CLAIMED: [*report.unplanned, *(claim for each in findings for claim in each.claims)],
            JUDGED: [claim for each in findings if each.judged for claim in each.claims],
            DOUBTS: [each.doubt for each in findings if each.doubt],
        }
        properties |= {key: "\n".join(dict.fromkeys(items)) for key, items in lists.items()}
        request.node.user_properties += properties.items()
        if finding.failed:
            pytest.fail(self._explained(finding, request), pytrace=False)
        if finding.status == "known":
            pytest.xfail(printable(finding.message))
        if finding.status != "pass":
            pytest.skip(printable(f"{finding.status}: {finding.message}"))
        if reason := self.driver.known.reason(name, finding.case):
            message = printable(f"this known failure now passes: {reason}")
            request.applymarker(pytest.mark.xfail(reason=message, strict=False))

    def _cpu_pass(self, request: pytest.FixtureRequest) -> None:
        """Fails for what the CPU alone shows. Cases that this process has not run are run now."""
        driver, cases = self.driver, self._selected(request) or self.driver.selected
        on_gpu = [finding for case in cases for finding in self._findings.get(case, ())]
        on_gpu += driver.run_all([case for case in cases if case not in self._findings])
        findings = driver.with_cpu_pass(on_gpu)
        failed = any(f.failed and not was.failed for f, was in zip(findings, on_gpu, strict=True))
        place = next((finding.checked_on for finding in findings if finding.checked_on), "")
        gaps = printable("".join(unchecked(driver.summary, findings)))
        request.node.user_properties += {
            KERNEL: driver.name,
            STATUS: "fail" if failed else CPU_PASS,
            RAN_ON: place,
            DOUBTS: "\n".join({finding.doubt for finding in findings if finding.doubt}),
            UNCHECKED: gaps,
        }.items()
        if failed:
            pytest.fail(summary(with_theorems(driver.report_on(findings))), pytrace=False)
        if not place:
            pytest.skip(f"not tested: {gaps or 'any case'}")

    def _selected(self, request: pytest.FixtureRequest) -> list[str]:
        """The suite's cases that pytest will run."""
        own = (i for i in request.session.items if getattr(i, "obj", None) is request.function)
        selected = {item.callspec.params["case"] for item in own}  # type: ignore[attr-defined]
        return [case for case in self.driver.selected if case in selected]

    def _explained(self, finding: Finding, request: pytest.FixtureRequest) -> str:
        """A cause shows in which cases fail and which pass, so the first failure has the driver
        run all that pytest has selected. An item's own outcome never depends on that run."""
        driver = self.driver
        # The later cases may be meant not to run, or be unable to.
        if request.config.getoption("maxfail") or driver.stopped_at:
            self._report = driver.report_on(self._findings[finding.stands_for or finding.case])
        elif self._report is None:
            self._report = driver.report_on(driver.run_all(self._selected(request)))
        causes = (each for each in self._report.diagnoses if finding.case in each.cases)
        group = Group([cited(finding)], next(causes, None))
        stand_in = [("stand-in", finding.case)] * bool(finding.stands_for)
        advice = [("limit", self._report.advice)] if self._report.advice else []
        return "\n".join([*failure(self._report, group), *labelled(stand_in + advice)]).lstrip()
