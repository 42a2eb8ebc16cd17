"""`ropespec prove` and `ropespec cite`."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ropespec.cli.common import (
    DOES_NOT_HOLD,
    HOLDS,
    UNDECIDED,
    check_writable,
    complain,
    write_files,
    write_json,
)
from ropespec.spec.validation import one_of
from ropespec.version import __version__

if TYPE_CHECKING:
    from ropespec.proofs.prove import Result


def prove(
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="Theorems; all by default.")
    ] = None,
    smt2: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write SMT-LIB files for another solver.")
    ] = None,
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the results.")] = None,
) -> None:
    """Check the theorems about the specification."""
    from ropespec.proofs.catalogue import THEOREMS, find
    from ropespec.proofs.prove import prove_all
    from ropespec.proofs.report import certificates, document, lines

    theorems = [find(name) for name in dict.fromkeys(ids or THEOREMS)]
    # Learn of a bad path before the proofs run, and not after.
    if smt2:
        write_files(smt2, [])
    check_writable(json)
    width = max(len(theorem.id) for theorem in theorems)
    results = []
    for result in prove_all(theorems):
        results.append(result)
        print("\n".join(lines(result, width)), flush=True)
    counts = Counter(result.verdict for result in results)
    print(f"\n{counts['proved']} proved, {counts['refuted']} refuted, {counts['unknown']} unknown")
    if smt2:
        files = certificates(results)
        write_files(smt2, files.items())
        print(f"SMT-LIB files in {smt2}: {len(files)}")
    if json:
        write_json(json, document(results, __version__))
    raise typer.Exit(_status(results))


def cite(
    id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A theorem. Without one, list them all.")
    ] = None,
    format: Annotated[str, typer.Option(help="markdown, latex or comment.")] = "markdown",
) -> None:
    """Prove one theorem, and print a citation to paste into a review."""
    from ropespec.proofs.catalogue import THEOREMS, find
    from ropespec.proofs.citation import FORMATS
    from ropespec.proofs.wording import listing

    render = FORMATS[one_of("format", format, FORMATS)]
    if id is None:
        print(listing(THEOREMS.values()))
        return
    theorem = find(id)

    from ropespec.proofs.prove import prove as prove_one
    from ropespec.proofs.report import citation

    result = prove_one(theorem)
    if result.verdict == "proved":
        print(render(citation(result, __version__)))
    else:
        complain(f"{id} is {result.verdict}, so it cannot be cited: {result.reason}")
    raise typer.Exit(_status([result]))


def _status(results: Iterable["Result"]) -> int:
    verdicts = {result.verdict for result in results}
    if "refuted" in verdicts:
        return DOES_NOT_HOLD
    return UNDECIDED if "unknown" in verdicts else HOLDS
