"""The summary for a terminal: plain text that fits one screen."""

import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ropespec.conformance.reports import wording
from ropespec.conformance.reports.wording import Theorems, no_theorems
from ropespec.spec.validation import printable

if TYPE_CHECKING:
    from ropespec.conformance.report import Report

_WIDTH = 100
_LABEL = 12
_GROUPS_SHOWN = 2


def summary(report: "Report", theorems: Theorems = no_theorems) -> str:
    lines = [
        printable(f"{report.verdict.upper()} {report.name}: {wording.tally(report)}"),
        f"  {printable(wording.standing(report))}",
    ]
    if report.verdict == "pass":
        lines.append(f"  {wording.evidence(report)}")
    for rank, group in enumerate(wording.groups(report)):
        example = group.example
        if rank >= _GROUPS_SHOWN and not example.reproducer:
            lines += labelled([("also", f"{group.title}: {group.details(theorems)[0][1]}")])
            continue
        lines += ["", f"  {printable(group.title)}", *labelled(group.details(theorems))]
        # Neither is wrapped or indented past its label, so that it can be copied.
        if example.reproducer:
            lines += ["  reproducer", *map(printable, example.reproducer.splitlines())]
        else:
            lines.append(f"  {'rerun':<{_LABEL}}{printable(report.rerun(example))}")
    return "\n".join([*lines, *[""] * bool(report.failures), *labelled(wording.remarks(report))])


def labelled(entries: Iterable[tuple[str, str]]) -> list[str]:
    return [
        line
        for label, text in entries
        for line in textwrap.wrap(
            printable(text),
            _WIDTH,
            initial_indent=f"  {label:<{_LABEL}}",
            subsequent_indent=" " * (_LABEL + 2),
            max_lines=5,
            break_on_hyphens=False,
        )
    ]
