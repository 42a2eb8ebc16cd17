"""`ropespec.suite`: the cases of `ropespec check`, as pytest items with the same ids."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from ropespec.conformance.reports.text import labelled
from ropespec.conformance.reports.wording import details
from ropespec.conformance.running.known import KnownFailures
from ropespec.conformance.running.request import ModelSource, Request
from ropespec.conformance.running.session import LocalSession
from ropespec.conformance.targets import kernel_of
from ropespec.oracle.cases.case import matches
from ropespec.pytest_plugin import KERNEL, RAN_ON, STATUS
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
) -> Callable[..., None]:
    """Assign the result to a name that starts with `test_`. The options are those of `check`."""
    options = Request(model, select, thorough, Path(vectors) if vectors else None)
    session = LocalSession([kernel_of(kernel, like)], options)
    (outline,) = session.outlines()
    report, failures = outline.report, KnownFailures.read(known)
    cases = [case for case in outline.cases if not select or matches(case, select)]
    if not cases:
        raise InputError(f"no case fits {report.name}" + (f" and {select!r}" if select else ""))
    for stale in failures.unmatched({report.name: outline.cases}):
        warnings.warn(stale, stacklevel=2)

    @pytest.mark.parametrize("case", cases)
    def test(case: str, request: pytest.FixtureRequest) -> None:
        finding = failures.excuse(report.name, session.run(0, case))
        # A result with no elements is not evidence that the kernel is right.
        status = "empty" if finding.status == "pass" and not finding.elements else finding.status
        properties = {KERNEL: report.name, STATUS: status, RAN_ON: finding.ran_on or ""}
        request.node.user_properties += properties.items()
        if finding.failed:
            rerun = f"  rerun       {printable(report.rerun(finding))}"
            pytest.fail("\n".join([*labelled(details(finding)), rerun]).lstrip(), pytrace=False)
        if finding.status == "known":
            pytest.xfail(printable(finding.message))
        if finding.status != "pass":
            pytest.skip(printable(f"{finding.status}: {finding.message}"))
        if reason := failures.reason(report.name, case):
            message = printable(f"this known failure now passes: {reason}")
            request.applymarker(pytest.mark.xfail(reason=message, strict=False))

    return test
