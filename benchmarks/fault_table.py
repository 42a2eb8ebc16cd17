"""Writes the generated parts of docs/faults.md.

python benchmarks/fault_table.py              both, which runs every kernel in tests/faults
python benchmarks/fault_table.py catalogue    the list of causes alone, which runs none
"""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "faults.md"
MARKER = "<!-- The rest is written by benchmarks/fault_table.py. -->\n"
HEADING = "## The catalogue\n"

sys.path.insert(0, str(ROOT / "tests"))

from faults import survey  # noqa: E402
from faults.catalogued import entries  # noqa: E402
from faults.kernels.kinds import KINDS, UNLISTED  # noqa: E402
from faults.tolerances import TOLERANCES  # noqa: E402

from ropespec.conformance.diagnosis.catalogue import OF_STAGES  # noqa: E402


def _row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def _header(*cells: str) -> list[str]:
    return [_row(*cells), _row(*["---"] * len(cells))]


def _counts(kinds: set[str | None]) -> list[int]:
    names = [name for name, subject in survey.BY_NAME.items() if subject.kind in kinds]
    fates, tolerances = [], []
    for name in names:  # both at once, while the kernel's vectors are at hand
        fates.append(survey.fate_of_kernel(name))
        tolerances.append(survey.tolerances_rejecting(name))
    return [
        len(names),
        sum(fate.verdict == "fail" for fate in fates),
        sum(fate.right for fate in fates),
        sum(bool(fate.wrong) for fate in fates),
        *(sum(t in each[inputs] for each in tolerances) for inputs in (0, 1) for t in TOLERANCES),
    ]


def _kinds() -> list[str]:
    fixed = [f"{inputs}, {name}" for inputs in ("Usual", "All") for name in TOLERANCES]
    lines = _header("Kind", "Kernels", "Failed", "Named", "Misnamed", *fixed)
    for kind, note in KINDS.items():
        label = f"{kind} ({note})" if note else kind
        lines.append(_row(label, *_counts({kind})))
    lines.append(_row("**All kinds**", *(f"**{count}**" for count in _counts(set(KINDS)))))
    lines.append(_row("Faults in no catalogue, which must get no name", *_counts({UNLISTED})))
    lines.append(_row("**Correct kernels**, of which none should fail", *_counts({None})))
    return lines


def catalogue() -> str:
    mistakes = {mistake.id: mistake for mistake in reversed(OF_STAGES)} | entries()
    rows = (_row(f"`{id}`", each.summary, each.fix) for id, each in sorted(mistakes.items()))
    note = "Where an entry has several forms or a fitted number, the table shows one."
    return "\n".join([HEADING, note, "", *_header("Id", "Cause", "Fix"), *rows, ""])


def page() -> str:
    manual = PAGE.read_text().partition(MARKER)[0]
    return "\n".join([manual + MARKER, *_kinds(), "", catalogue()])


if __name__ == "__main__":
    if sys.argv[1:] == ["catalogue"]:
        PAGE.write_text(PAGE.read_text().partition(HEADING)[0] + catalogue())
    else:
        PAGE.write_text(page())
