"""`ropespec check`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ropespec.cli.common import DOES_NOT_HOLD, HOLDS, UNDECIDED, progress, write_json
from ropespec.spec.validation import InputError

if TYPE_CHECKING:
    from ropespec.conformance.report import Report

TARGET_HELP = "file.py (every kernel declared in it), file.py:name or package.module:name."
MODEL_HELP = "A preset's name, a config.json, a folder holding one, or a Hugging Face id."


def check(
    target: Annotated[str, typer.Argument(help=TARGET_HELP, show_default=False)],
    like: Annotated[
        str | None, typer.Option(metavar="PRESET", help="Take the signature of a known project.")
    ] = None,
    model: Annotated[str | None, typer.Option("--model", metavar="MODEL", help=MODEL_HELP)] = None,
    select: Annotated[
        str | None, typer.Option("-k", metavar="GLOB", help="Run only the cases that match.")
    ] = None,
    thorough: Annotated[
        bool, typer.Option("--thorough", help="Every probe at every setting, and torch.compile.")
    ] = False,
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every finding.")] = None,
) -> None:
    """Run the suite through a kernel."""
    from ropespec.conformance.plan import Request, plan_for
    from ropespec.conformance.report import Report
    from ropespec.conformance.runner import run_case
    from ropespec.conformance.targets import load_kernels

    request = Request(model, select, thorough)
    plans = [plan_for(kernel, request) for kernel in load_kernels(target, like)]
    if select:
        plans = [plan for plan in plans if plan.cases]
        if not plans:
            raise InputError(f"no case matches {select!r}")
    reports = [
        Report.of(plan, [run_case(plan.kernel, c) for c in progress(plan.cases, plan.kernel.name)])
        for plan in plans
    ]
    conclude(reports, json)


def conclude(reports: Sequence["Report"], json: Path | None) -> None:
    """Print the reports, write them where asked, and exit with their verdict."""
    from ropespec.conformance.reports.document import document
    from ropespec.conformance.reports.text import summary

    def theorems(clause: str) -> Sequence[str]:
        from ropespec.proofs.catalogue import about  # only a failure needs it

        return about(clause)

    print("\n\n".join(summary(report, theorems) for report in reports))
    if json:
        write_json(json, document(reports, theorems))
    verdicts = {report.verdict for report in reports}
    if "fail" in verdicts:
        raise typer.Exit(DOES_NOT_HOLD)
    raise typer.Exit(UNDECIDED if "undecided" in verdicts else HOLDS)
