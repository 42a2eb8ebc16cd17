"""The theorems that bear on a failure. Checking never imports the proofs, so this adds them."""

from dataclasses import replace
from functools import cache

from ropespec.conformance.finding import Finding, Violation
from ropespec.conformance.report import Report
from ropespec.conformance.report.wording import clauses
from ropespec.spec.budget.screen import SCREEN

# Many theorems read these clauses, and their order says nothing of which one a reviewer wants.
_FOREMOST = {
    "ladder": "distinct-positions",
    "angle": "relative-position",
    "table": "relative-position",
    "rotation": "relative-position",
    "rotation.reverse": "reverse-direction",
    "scaling.blend": "blend-between",
    "qk-norm.rms": "qk-norm-size",
    "qk-norm.layer": "qk-norm-size",
    "quantised": "saturation",
    "budget.element": "budget-element",
    "budget.score": "budget-score",
}


def with_theorems(report: Report) -> Report:
    return replace(report, findings=tuple(map(cited, report.findings)))


def cited(finding: Finding) -> Finding:
    if not (violation := finding.violation):
        return finding
    return replace(finding, theorems=_theorems(violation.clause, violation.follows))


@cache
def _theorems(broken: str, follows: tuple[str, ...]) -> tuple[str, ...]:
    """For each clause that a failure names, one theorem about it that fits the case."""
    from ropespec.proofs.catalogue import THEOREMS, about  # a run that passes never needs them

    def strangeness(theorem: str) -> int:
        known = ("budget.", "library.", "angle", "table", "ladder", *follows)
        return sum(c is SCREEN or not c.id.startswith(known) for c in THEOREMS[theorem].clauses)

    named = filter(about, clauses(Violation(broken, "", follows=follows)))
    chosen = (_FOREMOST.get(clause) or min(about(clause), key=strangeness) for clause in named)
    return tuple(dict.fromkeys(chosen))
