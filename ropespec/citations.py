"""The theorems that bear on a failure. Checking never imports the proofs, so this adds them."""

from dataclasses import replace
from functools import cache

from ropespec.conformance.finding import Finding, Violation
from ropespec.conformance.report import Report
from ropespec.conformance.report.wording import clauses
from ropespec.spec.budget.screen import SCREEN


def with_theorems(report: Report) -> Report:
    return replace(report, findings=tuple(map(cited, report.findings)))


def cited(finding: Finding) -> Finding:
    if not (violation := finding.violation):
        return finding
    return replace(finding, theorems=_theorems(violation.clause, violation.follows))


@cache
def _theorems(broken: str, follows: tuple[str, ...]) -> tuple[str, ...]:
    """For each clause that a failure names, the first theorem about it that fits the case."""
    from ropespec.proofs.catalogue import THEOREMS, about  # a run that passes never needs them

    def strangeness(theorem: str) -> int:
        known = ("budget.", "library.", "angle", "table", "ladder", *follows)
        return sum(c is SCREEN or not c.id.startswith(known) for c in THEOREMS[theorem].clauses)

    candidates = filter(None, map(about, clauses(Violation(broken, "", follows=follows))))
    return tuple(dict.fromkeys(min(ids, key=strangeness) for ids in candidates))
