"""`ropespec.suite`: the cases of `ropespec check`, as pytest items with the same ids."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from ropespec.citations import cited
from ropespec.conformance.finding import Finding
from ropespec.conformance.report import Report
from ropespec.conformance.report.text import failure, labelled
from ropespec.conformance.report.wording import Group
from ropespec.conformance.runner.driver import Driver, drivers_for
from ropespec.conformance.runner.known import KnownFailures
from ropespec.conformance.runner.local import LocalSession
from ropespec.conformance.runner.options import ModelSource, RunOptions
from ropespec.conformance.targets import kernel_of
from ropespec.pytest_plugin import CLAIMED, DOUBTS, JUDGED, KERNEL, RAN_ON, STATUS
from ropespec.spec.validation import InputError, printable


def suite(
    kernel: Callable[..., Any],
    *,
    like: str | None = None,
    model: ModelSource | None = None,
    vectors: str | os.PathLike[str] | None = None,
    select: str | None = None,
    thorough: bool = False,
    known: str | os.PathLike[str] | None = None,
    head_dims: Sequence[int] | None = None,
    max_tokens: int | None = None,
    max_batch: int | None = None,
    max_position: int | None = None,
    converted_weights: bool | None = None,
) -> Callable[..., None]:
    """Assign the result to a name that starts with `test_`. The options are those of `check`."""
    declared = head_dims, max_tokens, max_batch, max_position, converted_weights
    options = RunOptions(model, select, thorough, Path(vectors) if vectors else None, 0, *declared)
    session = LocalSession([kernel_of(kernel, like)], options)
    (driver,) = drivers_for(session, options, KnownFailures.read(known))
    if not driver.selected:
        raise InputError(f"no case fits {driver.name}" + (f" and {select!r}" if select else ""))
    for stale in driver.known.unmatched({driver.name: driver.summary.cases}):
        warnings.warn(stale, stacklevel=2)
    items = _Items(driver)

    @pytest.mark.parametrize("case", driver.selected)
    def test(case: str, request: pytest.FixtureRequest) -> None:
        items.run(case, request)

    return test


@dataclass
class _Items:
    """Turns each finding of one suite into its item's outcome."""

    driver: Driver
    _report: Report | None = None
    _misdeclared: bool = False

    def run(self, case: str, request: pytest.FixtureRequest) -> None:
        if self._misdeclared:
            pytest.skip("the kernel's declaration is wrong: see its first failure")
        try:
            self._conclude(self.driver.run(case), request)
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

    def _explained(self, finding: Finding, request: pytest.FixtureRequest) -> str:
        """A cause shows in which cases fail and which pass, so the first failure has the driver
        run all that pytest has selected. An item's own outcome never depends on that run."""
        if request.config.getoption("maxfail"):  # the later cases may be meant not to run
            self._report = self.driver.report([finding.stands_for or finding.case])
        elif self._report is None:
            own = (i for i in request.session.items if getattr(i, "obj", None) is request.function)
            selected = {item.callspec.params["case"] for item in own}  # type: ignore[attr-defined]
            self._report = self.driver.report([c for c in self.driver.selected if c in selected])
        causes = (each for each in self._report.diagnoses if finding.case in each.cases)
        group = Group([cited(finding)], next(causes, None))
        stand_in = [("stand-in", finding.case)] * bool(finding.stands_for)
        advice = [("limit", self._report.advice)] if self._report.advice else []
        return "\n".join([*failure(self._report, group), *labelled(stand_in + advice)]).lstrip()
