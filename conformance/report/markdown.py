"""The report as Markdown, for a pull request."""

import re
from collections.abc import Iterable

from ropespec.conformance.report import wording
from ropespec.conformance.report.model import KernelResult
from ropespec.spec.validation import printable
from ropespec.version import __version__


def markdown(reports: Iterable[KernelResult]) -> str:
    blocks = [block for report in reports for block in _blocks(report)]
    return "\n\n".join([*blocks, f"Tested with ropespec {__version__}."]) + "\n"


def _blocks(report: KernelResult) -> Iterable[str]:
    yield f"### RoPE check of {_literal(report.name)}: {report.verdict}"
    # An audit's names a class, which may be the user's.
    standing = _literal(wording.standing(report)) if report.subject else wording.standing(report)
    evidence = f" {wording.evidence(report)}." if report.verdict == "pass" else ""
    yield f"{wording.tally(report)}: {standing}.{evidence}"
    for group in wording.groups(report):
        yield f"#### {_literal(group.title)}"
        yield _items(group.details())
        script = group.example.reproducer
        yield _fenced(script or report.rerun(group.example), "python" if script else "sh")
    if remarks := wording.remarks(report):
        yield _items(remarks)


def _items(entries: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- **{label}** {_literal(text)}" for label, text in entries)


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _literal(text: str) -> str:
    """A code span, in which no markup, mention or link of the user's takes effect."""
    ticks = _ticks(text, 1)
    pad = " " * ("`" in text)
    return f"{ticks}{pad}{printable(text)}{pad}{ticks}"


def _fenced(text: str, language: str) -> str:
    ticks = _ticks(text, 3)
    return "\n".join([ticks + language, *map(printable, text.splitlines()), ticks])
