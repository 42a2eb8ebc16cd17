"""`ropespec prove` and `ropespec cite`."""

import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from shutil import get_terminal_size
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
from ropespec.spec.validation import InputError, one_of
from ropespec.version import __version__

if TYPE_CHECKING:
    from ropespec.proofs.prove import Result
    from ropespec.proofs.theorem import Theorem


def prove(
    ids: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[ID]...", help="Theorems, or clauses for their theorems; all by default."
        ),
    ] = None,
    expect: Annotated[
        str | None,
        typer.Option(metavar="HASH", help="Exit with 1 unless ID is proved and has this hash."),
    ] = None,
    smt2: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write SMT-LIB files for another solver.")
    ] = None,
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the results.")] = None,
) -> None:
    """Check the theorems about the specification."""
    from ropespec.proofs.catalogue import THEOREMS, find, theorems_of
    from ropespec.proofs.recheck import recheck, revision_notes
    from ropespec.proofs.report import certificates, document

    names = list(dict.fromkeys(ids or ()))
    if expect is not None and len(names) != 1:
        raise InputError("--expect takes the hash of one citation, so name exactly one id")
    # Learn of a bad path before the proofs run, and not after.
    if smt2:
        write_files(smt2, [])
    check_writable(json)
    retired = [name for name in names if _explain_if_retired(name)]
    named = [find(name) for name in names if name not in retired]
    theorems = [t for cited in named for t in theorems_of(cited)] if names else THEOREMS.values()
    if expect is None and (bare := [cited.id for cited in named if not theorems_of(cited)]):
        raise InputError(f"no theorem reads the clause {bare[0]}; `ropespec cite` prints the rule")
    results = _prove_aloud(list(dict.fromkeys(theorems)))
    status, checked = DOES_NOT_HOLD if retired else _status(results), None
    if expect is None:
        notes = [note for cited in named for note in revision_notes(cited)]
    elif status == HOLDS:
        checked = recheck(named[0], expect)
        status, notes = HOLDS if checked.matches else DOES_NOT_HOLD, list(checked.notes)
    else:
        status, notes = DOES_NOT_HOLD, ["It is not proved, so the citation does not hold."]
    for note in notes:
        print(note)
    if smt2:
        files = certificates(results)
        write_files(smt2, files.items())
        print(f"SMT-LIB files in {smt2}: {len(files)}")
    if json:
        write_json(json, document(results, __version__) | {"expect": checked and asdict(checked)})
    raise typer.Exit(status)


def cite(
    id: Annotated[
        str | None,
        typer.Argument(
            metavar="[ID]", help="A theorem or a clause. Without one, list the theorems."
        ),
    ] = None,
    format: Annotated[str, typer.Option(help="markdown, latex or comment.")] = "markdown",
    full: Annotated[bool, typer.Option("--full", help="Leave no formula out.")] = False,
    search: Annotated[
        str | None,
        typer.Option(metavar="WORDS", help="List the theorems and clauses with all these words."),
    ] = None,
) -> None:
    """Print a citation of a theorem, once it is proved, or of a clause."""
    from ropespec.proofs.catalogue import find
    from ropespec.proofs.citation import FORMATS
    from ropespec.spec.catalogue import all_clauses
    from ropespec.spec.clause import Clause

    render = FORMATS[one_of("format", format, FORMATS)]
    if id is None:
        print(_listing(search))
        return
    if search is not None:
        raise InputError("give either an id or --search; put several words in quotes")
    if _explain_if_retired(id):
        raise typer.Exit(DOES_NOT_HOLD)
    cited = find(id)

    from ropespec.proofs.citing import clause_citation, theorem_citation
    from ropespec.proofs.prove import prove as prove_one

    if isinstance(cited, Clause):
        print(render(clause_citation(cited, __version__, full)))
        return
    if id in all_clauses():
        complain(f"this is the theorem; for the clause, run: ropespec cite clause:{id}")
    result = prove_one(cited)
    if result.verdict == "proved":
        print(render(theorem_citation(result, __version__, full)))
    else:
        complain(f"{id} is {result.verdict}, so it cannot be cited: {result.reason}")
    raise typer.Exit(_status([result]))


def _explain_if_retired(name: str) -> bool:
    from ropespec.proofs.recheck import retirement

    if explanation := retirement(name):
        complain(explanation)
    return bool(explanation)


def _prove_aloud(theorems: list["Theorem"]) -> list["Result"]:
    from ropespec.proofs.prove import prove_all
    from ropespec.proofs.report import lines

    if not theorems:
        return []
    results = []
    for result in prove_all(theorems):
        results.append(result)
        print("\n".join(lines(result, max(len(t.id) for t in theorems))), flush=True)
    counts = Counter(result.verdict for result in results)
    print(f"\n{counts['proved']} proved, {counts['refuted']} refuted, {counts['unknown']} unknown")
    return results


def _listing(search: str | None) -> str:
    from ropespec.proofs.catalogue import THEOREMS
    from ropespec.proofs.listing import listing, matching
    from ropespec.spec.catalogue import all_clauses

    if search is None:
        # A pipe gets whole statements, for grep.
        columns = get_terminal_size().columns if sys.stdout.isatty() else None
        hint = "Clauses can be cited too. `ropespec cite --search WORDS` finds both."
        return f"{listing(list(THEOREMS.values()), columns)}\n\n{hint}"
    if not (found := matching([*THEOREMS.values(), *all_clauses().values()], search)):
        raise InputError(f"no theorem or clause has all the words {search!r}")
    return listing(found, None)


def _status(results: Iterable["Result"]) -> int:
    verdicts = {result.verdict for result in results}
    if "refuted" in verdicts:
        return DOES_NOT_HOLD
    return UNDECIDED if "unknown" in verdicts else HOLDS
