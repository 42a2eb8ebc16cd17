"""The command line. Each command loads what it needs when it runs, so `--help` stays quick."""

import sys

import typer

from ropespec.cli.common import BAD_INPUT, complain

app = typer.Typer(
    help="Check RoPE kernels against an executable, proved specification.",
    epilog="Exit status: 0 conforms or proved; 1 does not; 2 bad usage or input; 3 undecided.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def main() -> None:
    from ropespec.spec.validation import InputError

    try:
        app()
    except InputError as error:
        complain(str(error))
        sys.exit(BAD_INPUT)
