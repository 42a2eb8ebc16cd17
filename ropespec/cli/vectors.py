"""`ropespec vectors`: golden vectors, for kernels in any language."""

from pathlib import Path
from typing import Annotated

import typer

from ropespec.cli.check import MODEL_HELP, conclude
from ropespec.cli.common import DOES_NOT_HOLD, check_writable, progress, tidy_on_sigterm, write_text
from ropespec.spec.validation import InputError, one_of, printable

app = typer.Typer(help="Golden vectors, for kernels in any language.", no_args_is_help=True)

_SET_HELP = "A folder of vectors, or `core` for the set that ships with ropespec."
_Set = Annotated[Path, typer.Argument(metavar="DIR", help=_SET_HELP, show_default=False)]
_Select = Annotated[str | None, typer.Option("-k", metavar="GLOB", help="Only cases that match.")]


@app.command()
def generate(
    directory: Annotated[Path, typer.Argument(metavar="DIR", show_default=False)],
    model: Annotated[str | None, typer.Option("--model", metavar="MODEL", help=MODEL_HELP)] = None,
    select: _Select = None,
    precision: Annotated[
        str, typer.Option(metavar="PROFILE", help="The profile whose budgets are stored.")
    ] = "storage",
    thorough: Annotated[
        bool, typer.Option("--thorough", help="Every case of every form: gigabytes, without -k.")
    ] = False,
) -> None:
    """Write safetensors files and their manifest.json."""
    from ropespec.oracle.golden.entry import golden
    from ropespec.oracle.golden.freezing import read_ledger
    from ropespec.oracle.golden.selection import model_cases, standard_cases
    from ropespec.oracle.golden.writing import write_set
    from ropespec.spec.config.reader import read_model
    from ropespec.spec.precision import PROFILES

    profile = PROFILES[one_of("precision", precision, PROFILES)]
    read = None if model is None else read_model(model)
    every = model_cases(read, thorough) if read else standard_cases(thorough)
    cases = [case for case in every if not select or case.matches(select)]
    if not cases:
        raise InputError(f"no case matches {select!r}" + ": --thorough has more" * (not thorough))
    vectors = (golden(case, profile) for case in progress(cases, "generating"))
    with tidy_on_sigterm():
        written = write_set(directory, vectors, profile, read_ledger().version)
    for assumption in read.assumptions if read else ():
        print(f"note: {assumption}")
    size = sum((directory / entry.file).stat().st_size for entry in written.entries) / 1e6
    where = printable(str(directory))
    print(f"wrote {len(cases)} cases ({size:.1f} MB) to {where}, with budgets for {precision}")


@app.command()
def verify(
    directory: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="By default, the core set.")
    ] = None,
    select: _Select = None,
) -> None:
    """Recompute a set, and name each case that differs from the spec."""
    from ropespec.oracle.golden.freezing import core_drift, read_ledger
    from ropespec.oracle.golden.manifest import CORE, open_set
    from ropespec.oracle.golden.verify import differences

    stored = open_set(directory or CORE)
    entries = stored.matching(select)
    problems = list(differences(stored, progress(entries, "verifying")))
    if stored.directory == CORE and not select:
        problems += core_drift(stored)
    where = f"{printable(str(stored.directory))} (version {stored.version})"
    if not problems:
        print(f"PASS {where}: {len(entries)} cases agree with the spec, bit for bit")
        return
    print(*map(printable, problems), sep="\n")
    print(f"FAIL {where}: {len(problems)} differences in {len(entries)} cases")
    if stored.version != (version := read_ledger().version):
        print(f"This release writes version {version}. The set can still be run and judged.")
    raise typer.Exit(DOES_NOT_HOLD)


@app.command()
def judge(
    directory: _Set,
    outputs: Annotated[
        Path,
        typer.Argument(help="A folder of results, named like the vectors.", show_default=False),
    ],
    select: _Select = None,
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every finding.")] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a summary.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a page.")] = None,
) -> None:
    """Judge results that were made elsewhere. A missing result fails."""
    check_writable(json, markdown, html)
    from ropespec.conformance.stored import judge_folder

    conclude([judge_folder(directory, outputs, select, progress)], json, markdown, html)


@app.command()
def export(
    directory: _Set,
    header: Annotated[Path, typer.Argument(metavar="FILE.h", show_default=False)],
    select: _Select = None,
) -> None:
    """Write a set as one C header, with the pass rule as a function."""
    from ropespec.oracle.golden.c_export import c_header
    from ropespec.oracle.golden.manifest import open_set

    check_writable(header)
    stored = open_set(directory)
    entries = stored.matching(select)
    write_text(header, c_header(stored, progress(entries, "exporting")))
    print(f"wrote {len(entries)} cases to {printable(str(header))}")


@app.command(hidden=True)
def freeze(
    restart: Annotated[
        bool, typer.Option("--restart", help="Forget the ledger: only before the first release.")
    ] = False,
) -> None:
    """For maintainers: renew the core set, and raise the version if any vector has changed."""
    from ropespec.oracle.golden import freezing
    from ropespec.oracle.golden.selection import standard_cases

    ledger = freezing.freeze(progress(standard_cases(), "freezing"), restart)
    print(f"the vectors are at version {ledger.version}")
