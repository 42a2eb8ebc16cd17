"""`ropespec audit`."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from ropespec.cli.check import conclude
from ropespec.cli.common import check_writable
from ropespec.spec.validation import InputError

_MODEL_HELP = (
    "A folder or a Hugging Face id. From a preset or a config.json alone, a small model with "
    "random weights is built."
)


def audit(
    model: Annotated[str, typer.Argument(help=_MODEL_HELP, show_default=False)],
    dtype: Annotated[
        str | None, typer.Option(metavar="NAME", help="Load it so. By default, as it was saved.")
    ] = None,
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="Run it there. By default, on the CPU.")
    ] = None,
    random_weights: Annotated[
        bool, typer.Option("--random-weights", help="Read only its config, and shrink it.")
    ] = False,
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every finding.")] = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For a pull request.")
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A page with a heat map.")
    ] = None,
) -> None:
    """Hold every layer of a transformers model to its config."""
    check_writable(json, markdown, html)
    if not find_spec("transformers"):
        raise InputError('audit needs transformers: run pip install ".[audit]" in a clone')
    os.environ["USE_HUB_KERNELS"] = "NO"  # they are code from the hub
    from ropespec.conformance.audit.loading import audit_named

    conclude([audit_named(model, dtype, device, random_weights)], json, markdown, html)
