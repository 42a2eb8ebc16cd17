"""The report as a JSON document. Users store these, so a field is never removed or redefined."""

import math
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from ropespec.conformance.finding import Finding
from ropespec.conformance.report.model import KernelResult
from ropespec.version import __version__

FORMAT = 1


def document(reports: Iterable[KernelResult]) -> dict[str, Any]:
    kernels = [
        {
            "name": report.name,
            "verdict": report.verdict,
            "grade": report.grade,
            "ran_on": report.ran_on,
            "scope": report.scope,
            "stages": list(report.stages),
            "precision": report.precision,
            "diagnoses": [diagnosis.id for diagnosis in report.diagnoses if diagnosis.id],
            "causes": [asdict(diagnosis) for diagnosis in report.diagnoses],
            "stale_known_failures": list(report.stale),
            "notes": list(report.notes),
            "limits": dict(report.limits),
            "undecided": report.doubts,
            "advice": report.advice,
            "not_tested": list(report.not_tested),
            "findings": [_finding(finding, report) for finding in report.findings],
            **({"layers": list(map(asdict, report.layers))} if report.subject else {}),
        }
        for report in reports
    ]
    return {"format": FORMAT, "ropespec": __version__, "kernels": kernels}


def _finding(finding: Finding, report: KernelResult) -> dict[str, Any]:
    entry: dict[str, Any] = {"case": finding.case, "status": finding.status}
    if finding.stands_for:
        entry["stands_for"] = finding.stands_for
    if finding.message:
        entry["message"] = finding.message
    if finding.elements:
        entry |= {
            "error_over_budget": _plain(finding.ratio),
            "elements": finding.elements,
            "uninformative": finding.uninformative,
        }
    if violation := finding.violation:
        entry["clause"], entry["follows"] = violation.clause, list(violation.follows)
        entry["theorems"] = list(finding.theorems)
        if violation.element:
            entry["worst"] = {key: _plain(v) for key, v in asdict(violation.element).items()}
    if finding.reproducer:
        entry["reproducer"] = finding.reproducer
    elif finding.failed:
        entry["rerun"] = report.rerun(finding)
    return entry


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they are written as the strings nan, inf and -inf."""
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
