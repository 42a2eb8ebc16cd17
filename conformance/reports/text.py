"""The summary for a terminal: plain text that fits one screen."""

import textwrap
from collections import Counter
from typing import TYPE_CHECKING

from ropespec.conformance.finding import Finding
from ropespec.conformance.reports import wording
from ropespec.conformance.reports.wording import Theorems, no_theorems, printable

if TYPE_CHECKING:
    from ropespec.conformance.report import Report

_WIDTH = 100
_LABEL = 12
_KINDS_SHOWN = 2


def summary(report: "Report", theorems: Theorems = no_theorems) -> str:
    lines = [
        printable(f"{report.verdict.upper()} {report.name}: {wording.tally(report)}"),
        f"  {printable(wording.standing(report))}",
    ]
    if report.verdict == "pass":
        lines.append(f"  {wording.evidence(report)}")
    kinds = wording.kinds_of_failure(report)
    for kind in kinds[:_KINDS_SHOWN]:
        more = f" (and {len(kind) - 1} more like it)" if len(kind) > 1 else ""
        lines += ["", f"  {kind[0].case}{more}", *failure(kind[0], report.rerun(kind[0]), theorems)]
    if rest := sum(map(len, kinds[_KINDS_SHOWN:])):
        lines.append(f"  {rest} more failures of other kinds: --json lists them all")
    if kinds:
        lines.append("")
    for status, label in (("unsupported", "declined"), ("observed", "left open")):
        reasons = Counter(f.message for f in report.findings if f.status == status)
        for reason, count in reasons.most_common(2):
            lines += _labelled(label, f"{count} x {reason}")
    for note in report.notes:
        lines += _labelled("note", note)
    if report.not_tested:
        lines += _labelled("not tested", "; ".join(report.not_tested))
    return "\n".join(lines)


def failure(finding: Finding, rerun: str | None, theorems: Theorems = no_theorems) -> list[str]:
    lines = [line for pair in wording.details(finding, theorems) for line in _labelled(*pair)]
    # A command is never wrapped, so that it can be copied.
    return [*lines, f"  {'rerun':<{_LABEL}}{printable(rerun)}"] if rerun else lines


def _labelled(label: str, text: str) -> list[str]:
    return textwrap.wrap(
        printable(text),
        _WIDTH,
        initial_indent=f"  {label:<{_LABEL}}",
        subsequent_indent=" " * (_LABEL + 2),
        max_lines=4,
        break_on_hyphens=False,
    )
