"""The summary for a terminal: plain text that fits one screen."""

import textwrap
from collections.abc import Iterable

from ropespec.conformance.report import wording
from ropespec.conformance.report.model import KernelResult
from ropespec.spec.validation import printable

_WIDTH = 100
_LABEL = 12
_GROUPS_SHOWN = 2
_WHOLE = ("cause", "fix", "pattern", "also")  # a diagnosis may mislead if it is cut short


def summary(report: KernelResult) -> str:
    lines = [
        printable(f"{report.verdict.upper()} {report.name}: {wording.tally(report)}"),
        f"  {printable(wording.standing(report))}",
    ]
    if report.verdict == "pass":
        lines.append(f"  {wording.evidence(report)}")
    for rank, group in enumerate(wording.groups(report)):
        if rank < _GROUPS_SHOWN or group.example.reproducer:
            lines += ["", f"  {printable(group.title)}", *failure(report, group)]
        else:
            lines += labelled([("also", f"{group.title}: {group.details()[0][1]}")])
    return "\n".join([*lines, *[""] * bool(report.failures), *labelled(wording.remarks(report))])


def failure(report: KernelResult, group: wording.Group) -> list[str]:
    """The cause, the evidence, and how to see it again."""
    lines, example = labelled(group.details()), group.example
    # Neither is wrapped or indented past its label, so that it can be copied.
    if example.reproducer:
        return [*lines, "  reproducer", *map(printable, example.reproducer.splitlines())]
    return [*lines, f"  {'rerun':<{_LABEL}}{printable(report.rerun(example))}"]


def labelled(entries: Iterable[tuple[str, str]]) -> list[str]:
    return [
        line
        for label, text in entries
        for line in textwrap.wrap(
            printable(text),
            _WIDTH,
            initial_indent=f"  {label:<{_LABEL}}",
            subsequent_indent=" " * (_LABEL + 2),
            max_lines=None if label in _WHOLE else 7,
            break_on_hyphens=False,
        )
    ]
