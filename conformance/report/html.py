"""The report as one self-contained HTML page, with a heat map of error over budget."""

import html
import math
from collections.abc import Iterable, Iterator
from importlib.resources import files
from string import Template

from ropespec.conformance.finding import PAIR_BANDS, UNTRIED, Heat, hottest
from ropespec.conformance.report import wording
from ropespec.conformance.report.model import KernelResult
from ropespec.spec.validation import printable
from ropespec.version import __version__

# Upper ends of the colour classes: blues within the budget, and reds beyond it.
_STEPS = (0.01, 0.1, 0.5, 1, 10, 1e3, 1e5, math.inf)


def page(reports: Iterable[KernelResult]) -> str:
    frame = Template(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    body = "\n".join(part for report in reports for part in _section(report))
    return frame.substitute(body=body, version=__version__)


def _text(text: str) -> str:
    return html.escape(printable(text))


def _section(report: KernelResult) -> Iterator[str]:
    verdict = f'<span class="verdict {report.verdict}">{report.verdict}</span>'
    yield f"<section><h2>{verdict} {_text(report.name)}</h2>"
    evidence = f" {wording.evidence(report)}." if report.verdict == "pass" else ""
    yield f"<p>{_text(f'{wording.tally(report)}: {wording.standing(report)}.{evidence}')}</p>"
    for group in wording.groups(report):
        yield f"<h3>{_text(group.title)}</h3>{_entries(group.details())}"
        command = group.example.reproducer or report.rerun(group.example)
        yield "<pre>" + "\n".join(map(_text, command.splitlines())) + "</pre>"
    yield from _heat_map(hottest(finding.heat for finding in report.findings))
    yield _entries(wording.remarks(report))
    yield f"<details><summary>All {len(report.findings)} cases</summary><table class=cases>"
    yield "<tr><th>Case<th>Status<th>Error over budget<th>Message"
    for finding in report.findings:
        ratio = f"{finding.ratio:.3g}" if finding.elements else ""
        cells = finding.case, finding.status, ratio, finding.message
        yield f"<tr class={finding.status}>" + "".join(f"<td>{_text(cell)}" for cell in cells)
    yield "</table></details></section>"


def _entries(entries: Iterable[tuple[str, str]]) -> str:
    return "<dl>" + "".join(f"<dt>{label}<dd>{_text(text)}" for label, text in entries) + "</dl>"


def _heat_map(heat: Heat) -> Iterator[str]:
    tried = [bits for bits, row in enumerate(heat) if row.max() > UNTRIED]
    if not tried:
        return
    yield "<h3>Largest error over budget, by position and pair</h3>"
    yield "<p>Each head's pairs are spread over the width. A blank cell was not tried.</p>"
    yield "<div class=scroll><table class=heat>"
    half = PAIR_BANDS // 2
    yield f"<tr><th>position<th colspan={half} class=left>fastest pair<th colspan={half}>slowest"
    for bits in range(tried[-1] + 1):
        span = str(bits) if bits < 2 else f"{2 ** (bits - 1):,} to {2**bits - 1:,}"
        yield f"<tr><th>{span}" + "".join(map(_cell, heat[bits]))
    yield "</table></div><p class=legend>"
    for rank, step in enumerate(_STEPS):
        label = f"up to {step:,g}" if math.isfinite(step) else "more"
        yield f'<span><i class="h{rank}"></i>{label}</span>'
    yield "</p>"


def _cell(ratio: float) -> str:
    if ratio == UNTRIED:
        return "<td>"
    rank = next(rank for rank, step in enumerate(_STEPS) if ratio <= step)
    return f'<td class="h{rank}" title="{ratio:.3g}">'
