"""`ropespec check`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ropespec.cli.common import (
    DOES_NOT_HOLD,
    HOLDS,
    UNDECIDED,
    check_writable,
    progress,
    tidy_on_sigterm,
    write_json,
    write_text,
)
from ropespec.spec.validation import InputError, number

if TYPE_CHECKING:
    from ropespec.conformance.report import Report

TARGET_HELP = "file.py (every kernel declared in it), file.py:name or package.module:name."
MODEL_HELP = (
    "A preset's name, a Hugging Face id, or a model's folder, config.json, params.json, GGUF or "
    "ONNX file. Add :vision or :indexer for that part."
)

# Seconds for one case. torch.compile takes much longer than anything in the default suite.
_TIMEOUT, _THOROUGH_TIMEOUT = 120, 900


def _option(flag: str, metavar: str, text: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(
        flag, metavar=metavar, help=text, show_default=False
    )
    return option


Device = Annotated[
    str | None, _option("--device", "NAME", "cpu or cuda: run there alone. By default, the best.")
]

# The limits that a declaration can state, for a function that is called through a preset.
HeadDims = Annotated[str | None, _option("--head-dims", "N,N", "The widths that it serves.")]
MaxTokens = Annotated[
    int | None, _option("--max-tokens", "N", "The most tokens in a call: 2^22 by default.")
]
MaxBatch = Annotated[int | None, _option("--max-batch", "N", "The most sequences in a call.")]
MaxPosition = Annotated[int | None, _option("--max-position", "N", "Positions are below this.")]
ConvertedWeights = Annotated[
    bool, typer.Option("--converted-weights", help="The model's weights were permuted for it.")
]


def widths_in(text: str | None) -> list[int] | None:
    try:
        return None if text is None else list(map(int, text.split(",")))
    except ValueError:
        raise InputError(f"--head-dims takes numbers such as 64,128, not {text!r}") from None


@tidy_on_sigterm()
def check(
    target: Annotated[str, typer.Argument(help=TARGET_HELP, show_default=False)],
    like: Annotated[str | None, _option("--like", "PRESET", "A known project's signature.")] = None,
    model: Annotated[str | None, _option("--model", "MODEL", MODEL_HELP)] = None,
    vectors: Annotated[Path | None, _option("--vectors", "DIR", "Run a stored set.")] = None,
    select: Annotated[str | None, _option("-k", "GLOB", "Only the cases that match.")] = None,
    thorough: Annotated[
        bool, typer.Option("--thorough", help="Every probe at every setting, and torch.compile.")
    ] = False,
    device: Device = None,
    fuzz: Annotated[int, _option("--fuzz", "N", "Also try N random calls, and shrink.")] = 0,
    known: Annotated[Path | None, _option("--known", "FILE", "Known failures, in TOML.")] = None,
    timeout: Annotated[
        float | None, _option("--timeout", "SECONDS", f"For one case: {_TIMEOUT} by default.")
    ] = None,
    json: Annotated[Path | None, _option("--json", "FILE", "Write every finding.")] = None,
    markdown: Annotated[Path | None, _option("--markdown", "FILE", "For a pull request.")] = None,
    html: Annotated[Path | None, _option("--html", "FILE", "A page with a heat map.")] = None,
    head_dims: HeadDims = None,
    max_tokens: MaxTokens = None,
    max_batch: MaxBatch = None,
    max_position: MaxPosition = None,
    converted_weights: ConvertedWeights = False,
) -> None:
    """Run the suite through a kernel."""
    from ropespec.conformance.runner.options import RunOptions
    from ropespec.conformance.runner.worker import session_in_worker

    check_writable(json, markdown, html)
    declared = widths_in(head_dims), max_tokens, max_batch, max_position, converted_weights or None
    options = RunOptions(model, select, thorough, vectors, fuzz, *declared, device)
    usual = _THOROUGH_TIMEOUT if thorough else _TIMEOUT
    seconds = number("--timeout", usual if timeout is None else timeout, low=0.1, high=1e6)
    with session_in_worker(target, like, options, seconds) as session:
        from ropespec.conformance.runner.driver import drive  # while the worker loads torch
        from ropespec.conformance.runner.known import KnownFailures

        reports = drive(session, options, KnownFailures.read(known), progress)
    conclude(reports, json, markdown, html)


def conclude(
    reports: Sequence["Report"],
    json: Path | None = None,
    markdown: Path | None = None,
    html: Path | None = None,
) -> None:
    """Print the reports, write them where asked, and exit with their verdict."""
    from ropespec.citations import with_theorems
    from ropespec.conformance.report.html import page
    from ropespec.conformance.report.json import document
    from ropespec.conformance.report.markdown import markdown as as_markdown
    from ropespec.conformance.report.text import summary

    reports = list(map(with_theorems, reports))
    print("\n\n".join(summary(report) for report in reports))
    if json:
        write_json(json, document(reports))
    if markdown:
        write_text(markdown, as_markdown(reports))
    if html:
        write_text(html, page(reports))
    verdicts = {report.verdict for report in reports}
    if "fail" in verdicts:
        raise typer.Exit(DOES_NOT_HOLD)
    raise typer.Exit(UNDECIDED if "undecided" in verdicts else HOLDS)
