"""`ropespec explain`."""

from pathlib import Path
from typing import Annotated

import typer

from ropespec.cli.check import MODEL_HELP
from ropespec.cli.common import check_writable, write_bytes


def explain(
    model: Annotated[str, typer.Argument(help=MODEL_HELP, show_default=False)],
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the spectrum, score and budget.")
    ] = None,
) -> None:
    """Show a model's resolved parameters, spectrum and precision limits."""
    from ropespec.oracle.explain.plot import picture
    from ropespec.oracle.explain.text import explanation
    from ropespec.spec.config.reader import read_model

    check_writable(plot)
    resolved = read_model(model)
    print(explanation(resolved))
    if plot:
        write_bytes(plot, picture(resolved, plot.suffix[1:] or "png"))
