"""`ropespec diff`."""

from pathlib import Path
from typing import Annotated

import typer

from ropespec.cli.check import MODEL_HELP
from ropespec.cli.common import DOES_NOT_HOLD, HOLDS, UNDECIDED, check_writable, write_json

_STATUS = {"same": HOLDS, "different": DOES_NOT_HOLD, "undecided": UNDECIDED}


def diff(
    a: Annotated[str, typer.Argument(help=MODEL_HELP, show_default=False)],
    b: Annotated[str, typer.Argument(help="The other model, in any format.", show_default=False)],
    json: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the comparison as JSON.")
    ] = None,
) -> None:
    """Say whether two models have the same RoPE, and weights that suit it."""
    from ropespec.oracle.diff import compare

    check_writable(json)
    comparison = compare.diff(a, b)
    print(comparison)
    if json:
        write_json(json, comparison.to_json())
    raise typer.Exit(_STATUS[comparison.verdict])
