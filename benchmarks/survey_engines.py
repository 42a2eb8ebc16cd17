"""Checks the RoPE kernels of released engines, and writes docs/survey.md."""

import json
import subprocess
import sys
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

import typer
from survey.engines.kernels import Surveyed
from survey.engines.projects import PROJECTS
from survey.engines.results import Result, page, store

HERE = Path(__file__).resolve().parent
PAGE, REPORTS = HERE.parent / "docs" / "survey.md", HERE.parent / "build" / "survey"


def report_of(kernel: Surveyed) -> Path:
    return REPORTS / f"{kernel.id}.json"


def check(kernel: Surveyed) -> None:
    """In a process of its own, since an isolated package stays so."""
    report = report_of(kernel)
    report.unlink(missing_ok=True)
    options = "--device", "cpu", "--timeout", "900", "--json", report
    command = sys.executable, "-m", "ropespec", "check", *kernel.arguments, *options
    with report.with_suffix(".txt").open("w", encoding="utf-8") as text:
        subprocess.run(command, cwd=HERE, stdout=text, stderr=subprocess.STDOUT, check=False)


def main(
    globs: Annotated[list[str] | None, typer.Argument(help="Such as 'vllm_cuda.*'.")] = None,
    resume: Annotated[bool, typer.Option(help="Keep the reports in build/survey.")] = False,
) -> None:
    """Check these kernels, or all. The others keep their stored results."""
    listed = [(project, kernel) for project in PROJECTS for kernel in project.kernels]
    chosen = [(p, k) for p, k in listed if any(fnmatchcase(k.id, glob) for glob in globs or ["*"])]
    if not chosen:
        raise typer.BadParameter(f"the kernels are {', '.join(k.id for _, k in listed)}")
    REPORTS.mkdir(parents=True, exist_ok=True)
    problems = []
    for project, kernel in chosen:
        report = report_of(kernel)
        if not (resume and report.exists()):
            check(kernel)
        if not report.exists():
            problems.append(f"it did not run: see {report.with_suffix('.txt')}")
            continue
        document = json.loads(report.read_text("utf-8"))
        if kernel.language in ("Triton", "CUDA") and document["kernels"][0]["ran_on"] == "cpu":
            problems.append(f"it launched no kernel: see {report.with_suffix('.txt')}")
            continue
        result = Result.of(project, kernel, document)
        store(project, kernel, result)
        print(f"{kernel.id}: {result.verdict}", flush=True)
        if not result.is_explained:
            problems.append(f"no known fault explains it: see {report.with_suffix('.txt')}")
    PAGE.write_text(page(), encoding="utf-8")
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    typer.run(main)
