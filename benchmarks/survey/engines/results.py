"""What is stored of each kernel's report, and the page that is written from that."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from survey.engines.faults import FAULTS, Impact
from survey.engines.kernels import KERNELS, PROJECTS, Surveyed

STORE = Path(__file__).with_name("results.json")
UNTRACED = "untraced"


@dataclass(frozen=True)
class Result:
    verdict: str
    stages: list[str]
    passed: int
    declined: int
    faults: dict[str, int]  # how many cases each of them failed

    @classmethod
    def of(cls, kernel: Surveyed, document: Mapping[str, Any]) -> "Result":
        (report,) = document["kernels"]
        counts = Counter(finding["status"] for finding in report["findings"])
        faults = Counter(
            next((f.id for f in FAULTS if f.explains(kernel.id, finding)), UNTRACED)
            for finding in report["findings"]
            if finding["status"] in ("fail", "crash")
        )
        passed, declined = counts["pass"], counts["unsupported"]
        return cls(report["verdict"], report["stages"], passed, declined, dict(faults))

    @property
    def is_explained(self) -> bool:
        return self.verdict != "undecided" and UNTRACED not in self.faults


def read_results() -> dict[str, Result]:
    return {id: Result(**each) for id, each in json.loads(STORE.read_text("utf-8")).items()}


def write_results(results: Mapping[str, Result]) -> None:
    """One line for each kernel."""
    lines = (f' "{k.id}": {json.dumps(asdict(results[k.id]))}' for k in KERNELS if k.id in results)
    STORE.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def page(results: Mapping[str, Result]) -> str:
    ran = {kernel: results[kernel.id] for kernel in KERNELS if kernel.id in results}
    template = Path(__file__).with_name("page.md").read_text("utf-8")
    languages = Counter(kernel.language for kernel in ran)
    return template.format(
        kernels=len(ran),
        projects=len({kernel.project for kernel in ran}),
        languages=", ".join(f"{count} in {name}" for name, count in languages.most_common()),
        fused=sum(bool(result.stages) for result in ran.values()),
        passing=sum(result.verdict == "pass" for result in ran.values()),
        faults="\n".join(_faults(ran)),
        results="\n".join(_results(ran)),
    )


def _faults(ran: Mapping[Surveyed, Result]) -> Iterator[str]:
    for impact in Impact:
        yield f"\n### {impact.value}\n\n| Fault | What goes wrong | Confirmed by |\n|---|---|---|"
        for fault in FAULTS:
            if fault.impact is impact and any(fault.id in each.faults for each in ran.values()):
                yield f"| `{fault.id}` | {fault.text} | {fault.evidence} |"


def _results(ran: Mapping[Surveyed, Result]) -> Iterator[str]:
    for project in PROJECTS.values():
        if rows := [_row(k, result) for k, result in ran.items() if k.project == project]:
            yield f"\n### {project.name} {project.release.version}\n"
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
