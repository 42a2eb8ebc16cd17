"""The sentences that every form of report shares."""

import math
from collections import Counter
from dataclasses import dataclass

from ropespec.conformance.diagnosis.result import Diagnosis
from ropespec.conformance.finding import Element, Finding, Violation
from ropespec.conformance.report.layers import layer_map
from ropespec.conformance.report.model import KernelResult
from ropespec.spec.budget.rounding import NORM

_STATUS_WORDS = {
    "pass": "passed",
    "fail": "failed",
    "crash": "crashed",
    "unsupported": "declined",
    "known": "known to fail",
    "observed": "observed",
}
# Every case follows these, so naming them would only bury the one that sets a case apart.
_ALWAYS = ("angle", "table", "window.leading", "output.same")


def _word_for_observed(report: KernelResult) -> str:
    """What an audit sees and cannot judge is always a doubt."""
    return "undecided" if report.subject else "observed"


def tally(report: KernelResult) -> str:
    counts = report.counts
    words = _STATUS_WORDS | {"observed": _word_for_observed(report)}
    parts = [f"{counts[status]} {word}" for status, word in words.items() if counts[status]]
    return ", ".join(parts) or "no cases"


def standing(report: KernelResult) -> str:
    if report.subject:
        return f"{report.subject}, ran on {report.ran_on}"
    grade = f"grade {report.grade}" if report.grade else "no grade"
    limits = ", ".join(f"{name}={value}" for name, value in report.limits.items()).replace("'", '"')
    fused = f" with {' + '.join(report.stages)}" * bool(report.stages)
    where = f"{report.scope} scope{fused}, ran on {report.ran_on}"
    return f"{where}, {grade} (needs {report.precision})" + f", within {limits}" * bool(limits)


def evidence(report: KernelResult) -> str | None:
    passed = [finding for finding in report.findings if finding.status == "pass"]
    elements = sum(finding.elements for finding in passed)
    if not elements:
        return None
    vague = sum(finding.uninformative for finding in passed)
    worst = max(finding.ratio for finding in passed)
    return f"{elements:,} elements within budget (worst {worst:.3f} of it), {vague:,} uninformative"


def where(element: Element) -> str:
    place = f"{element.output}[{', '.join(map(str, element.index))}]"
    if element.slot is not None:
        place += f" in slot {element.slot:,}" + "," * bool(element.position)
    if not element.position:
        return place
    position = ", ".join(f"{p:.12g}" for p in element.position)
    pair = "" if element.pair is None else f", pair {element.pair}"
    return (
        f"{place} at position {position if len(element.position) == 1 else f'({position})'}{pair}"
    )


def numbers(violation: Violation, element: Element) -> str:
    what = "norm " if violation.clause == NORM.id else ""
    values = f"got {what}{element.got:.9g}, expected {element.expected:.9g}"
    if not element.budget:
        return f"{values} exactly"
    ratio = f"{element.ratio:.3g}" if math.isfinite(element.ratio) else "infinite"
    return f"{values}, budget {element.budget:.3g}: error over budget {ratio}"


def clauses(violation: Violation) -> list[str]:
    """The broken rule, and then the clauses that give this case its expected value."""
    return [
        violation.clause,
        *(c for c in violation.follows if c not in (*_ALWAYS, violation.clause)),
    ]


def details(finding: Finding) -> list[tuple[str, str]]:
    """Labelled lines that describe one failure."""
    lines = [("what", finding.message)]
    if violation := finding.violation:
        if element := violation.element:
            lines += [("where", where(element)), ("values", numbers(violation, element))]
        broken, *others = clauses(violation)
        lines.append(("clause", broken + (f", applied to {', '.join(others)}" if others else "")))
    if finding.theorems:
        lines.append(("theorems", ", ".join(finding.theorems)))
    return lines


@dataclass(frozen=True)
class Group:
    """Failures that read as one, with the first of them as the example."""

    findings: list[Finding]
    diagnosis: Diagnosis | None = None

    @property
    def example(self) -> Finding:
        return self.findings[0]

    @property
    def title(self) -> str:
        others = len(self.findings) - 1
        return self.example.case + (f" (and {others} more)" if others else "")

    def details(self) -> list[tuple[str, str]]:
        lines = details(self.example)
        if not (diagnosis := self.diagnosis):
            return lines
        if not diagnosis.id:
            return [("pattern", diagnosis.summary), *lines]
        return [("cause", f"{diagnosis.summary} [{diagnosis.id}]"), ("fix", diagnosis.fix), *lines]


def groups(report: KernelResult) -> list[Group]:
    """By cause where one was found, and otherwise by the rule that is broken."""
    left = {finding.case: finding for finding in report.failures}
    found = []
    for diagnosis in report.diagnoses:
        if findings := [left.pop(case) for case in diagnosis.cases if case in left]:
            found.append(Group(findings, diagnosis))
    by_rule: dict[str, list[Finding]] = {}
    for finding in left.values():
        rule = finding.violation.clause if finding.violation else ""
        by_rule.setdefault("fuzz" if finding.reproducer else rule, []).append(finding)
    return found + [Group(findings) for findings in by_rule.values()]


def remarks(report: KernelResult) -> list[tuple[str, str]]:
    """Labelled lines on everything that is neither a pass nor a failure."""
    lines = layer_map(report.layers)
    if report.verdict == "undecided" and not report.subject:
        lines += [("undecided", doubt) for doubt in report.doubts]
    lines += [("limit", report.advice)] if report.advice else []
    for status, label in (("unsupported", "declined"), ("known", "known")):
        reasons = Counter(f.message for f in report.findings if f.status == status)
        lines += [(label, f"{count} x {reason}") for reason, count in reasons.most_common(2)]
    observed: dict[str, list[Finding]] = {}
    for finding in report.findings:
        if finding.status == "observed":
            observed.setdefault(finding.message, []).append(finding)
    label = _word_for_observed(report)
    lines += [(label, f"{what}, in {Group(alike).title}") for what, alike in observed.items()][:2]
    lines += [("stale", entry) for entry in report.stale]
    lines += [("note", note) for note in report.notes]
    return lines + [("not tested", "; ".join(report.not_tested))] * bool(report.not_tested)
