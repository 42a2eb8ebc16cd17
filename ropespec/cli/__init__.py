"""The command line. Each command loads what it needs when it runs, so `--help` stays quick."""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

from ropespec.cli import vectors
from ropespec.cli.audit import audit
from ropespec.cli.check import check
from ropespec.cli.common import BAD_INPUT, complain
from ropespec.cli.detect import detect
from ropespec.cli.diff import diff
from ropespec.cli.explain import explain
from ropespec.cli.prove import cite, prove
from ropespec.cli.verify import verify
from ropespec.spec.validation import InputError
from ropespec.version import __version__

app = typer.Typer(
    help="Check RoPE kernels against an executable, proved specification.",
    epilog="Exit status: 0 conforms or proved; 1 does not; 2 bad usage or input; 3 undecided.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (check, detect, verify, prove, cite, explain, audit, diff):
    app.command(short_help=command.__doc__)(command)
app.add_typer(vectors.app, name="vectors")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"ropespec {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def _skip_last_collection() -> None:
    """Spares a slow search through all of sympy's objects."""
    if "triton" not in sys.modules:  # whose bindings would then print a page about leaks
        gc.freeze()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # whose encoding may lack a user's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    atexit.register(_skip_last_collection)
    try:
        app()
    except InputError as error:
        complain(str(error))
        sys.exit(BAD_INPUT)
