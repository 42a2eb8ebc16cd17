"""What is stored of each kernel's report, and the page that is written from that."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from survey.engines.faults import Kind
from survey.engines.kernels import Project, Surveyed
from survey.engines.projects import PROJECTS

STORED = Path(__file__).with_name("stored")
UNTRACED = "untraced"


@dataclass(frozen=True)
class Result:
    verdict: str
    stages: list[str]
    passed: int
    declined: int
    faults: dict[str, int]  # how many cases each of them failed

    @classmethod
    def of(cls, project: Project, kernel: Surveyed, document: Mapping[str, Any]) -> "Result":
        (report,) = document["kernels"]
        counts = Counter(finding["status"] for finding in report["findings"])
        faults = Counter(
            next((f.id for f in project.faults if f.explains(kernel.id, finding)), UNTRACED)
            for finding in report["findings"]
            if finding["status"] in ("fail", "crash")
        )
        passed, declined = counts["pass"], counts["unsupported"]
        return cls(report["verdict"], report["stages"], passed, declined, dict(faults))

    @property
    def is_explained(self) -> bool:
        return self.verdict != "undecided" and UNTRACED not in self.faults


def read_results(project: Project) -> dict[str, Result]:
    file = STORED / f"{project.id}.json"
    stored = json.loads(file.read_text("utf-8")) if file.exists() else {}
    return {k.id: Result(**stored[k.id]) for k in project.kernels if k.id in stored}


def store(project: Project, kernel: Surveyed, result: Result) -> None:
    """One line for each kernel."""
    results = read_results(project) | {kernel.id: result}
    ids = (k.id for k in project.kernels if k.id in results)
    lines = ",\n".join(f' "{id}": {json.dumps(asdict(results[id]))}' for id in ids)
    (STORED / f"{project.id}.json").write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


def page() -> str:
    stored = {id: each for project in PROJECTS for id, each in read_results(project).items()}
    ran = {k: stored[k.id] for project in PROJECTS for k in project.kernels if k.id in stored}
    template = Path(__file__).with_name("page.md").read_text("utf-8")
    languages = Counter(kernel.language for kernel in ran)
    return template.format(
        kernels=len(ran),
        projects=sum(bool(read_results(project)) for project in PROJECTS),
        languages=", ".join(f"{count} in {name}" for name, count in languages.most_common()),
        fused=sum(bool(result.stages) for result in ran.values()),
        passing=sum(result.verdict == "pass" for result in ran.values()),
        results="\n".join(_results(ran)),
        **{kind.name: "\n".join(_faults(kind)) for kind in Kind},
    )


def _faults(kind: Kind) -> Iterator[str]:
    yield "| Fault | What goes wrong | Confirmed by |\n|---|---|---|"
    for project in PROJECTS:
        for fault in project.faults:
            if fault.kind is kind:
                yield f"| `{fault.id}` | {fault.text} | {fault.evidence} |"


def _results(ran: Mapping[Surveyed, Result]) -> Iterator[str]:
    for project in PROJECTS:
        if rows := [_row(k, ran[k]) for k in project.kernels if k in ran]:
            yield f"\n### {project.name} {project.version}\n"
            yield "| Kernel | In | Fused with | Flags | Passed | Declined | Failed |"
            yield "|---|---|---|---|---|---|---|"
            yield from rows


def _row(kernel: Surveyed, result: Result) -> str:
    failed = ", ".join(f"{count} `{fault}`" for fault, count in result.faults.items())
    cells = (
        *(f"`{kernel.name}`", kernel.language, ", ".join(result.stages)),
        *(kernel.flags and f"`{kernel.flags}`", result.passed, result.declined),
        failed or {"pass": "none"}.get(result.verdict, result.verdict),
    )
    return f"| {' | '.join(map(str, cells))} |"
