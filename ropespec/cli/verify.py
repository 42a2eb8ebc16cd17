"""`ropespec verify`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ropespec.cli.check import (
    MODEL_HELP,
    TARGET_HELP,
    ConvertedWeights,
    HeadDims,
    MaxBatch,
    MaxPosition,
    MaxTokens,
    widths_in,
)
from ropespec.cli.common import (
    DOES_NOT_HOLD,
    HOLDS,
    UNDECIDED,
    check_writable,
    complain,
    progress,
    tidy_on_sigterm,
    write_files,
    write_json,
)
from ropespec.spec.validation import number, one_of, printable

_TIMEOUT = 300  # seconds. A kernel is proved again for each answer that it asks for.


@tidy_on_sigterm()
def verify(
    target: Annotated[str, typer.Argument(help=TARGET_HELP, show_default=False)],
    like: Annotated[
        str | None, typer.Option(metavar="PRESET", help="Take the signature of a known project.")
    ] = None,
    model: Annotated[str | None, typer.Option("--model", metavar="MODEL", help=MODEL_HELP)] = None,
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the results.")] = None,
    smt2: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write SMT-LIB files for another solver.")
    ] = None,
    cite: Annotated[bool, typer.Option("--cite", help="Print a citation of each proof.")] = False,
    format: Annotated[
        str, typer.Option(help="For --cite: markdown, latex or comment.")
    ] = "markdown",
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="For each proof, and each case of its check.")
    ] = _TIMEOUT,
    head_dims: HeadDims = None,
    max_tokens: MaxTokens = None,
    max_batch: MaxBatch = None,
    max_position: MaxPosition = None,
    converted_weights: ConvertedWeights = False,
) -> None:
    """Prove an eager PyTorch, Triton or CUDA kernel, for all data."""
    from ropespec.conformance.runner.options import RunOptions
    from ropespec.proofs.citation import FORMATS
    from ropespec.proofs.kernels import report
    from ropespec.verification.run import verify_target

    render = FORMATS[one_of("format", format, FORMATS)]
    declared = widths_in(head_dims), max_tokens, max_batch, max_position, converted_weights or None
    options = RunOptions(model, None, False, None, 0, *declared)
    seconds = number("--timeout", timeout, low=0.1, high=1e6)
    check_writable(json)
    if smt2:
        write_files(smt2, [])
    verifications: list[report.Verification] = []
    for verification in verify_target(target, like, options, seconds, progress):
        if cite and verification.verdict == "proved":
            text = render(report.citation(verification)).splitlines()
        else:
            text = report.lines(verification)
            if cite:
                complain(
                    f"{verification.kernel.name} is {verification.verdict}, so it cannot be cited"
                )
        print("\n" * bool(verifications) + "\n".join(map(printable, text)), flush=True)
        verifications.append(verification)
    if smt2:
        files = {n: text for each in verifications for n, text in report.certificates(each).items()}
        write_files(smt2, files.items())
        print(f"SMT-LIB files in {smt2}: {len(files)}", file=sys.stderr if cite else sys.stdout)
    if json:
        write_json(json, report.document(verifications))
    verdicts = {verification.verdict for verification in verifications}
    if "refuted" in verdicts:
        raise typer.Exit(DOES_NOT_HOLD)
    raise typer.Exit(UNDECIDED if "unknown" in verdicts else HOLDS)
