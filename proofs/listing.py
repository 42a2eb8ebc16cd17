"""The list of what can be cited, and searching it."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from textwrap import shorten

from ropespec.proofs.catalogue import reference
from ropespec.proofs.theorem import Theorem
from ropespec.spec.clause import Clause

_LEAST_ROOM = 40


def subject(cited: Theorem | Clause) -> str:
    """For a theorem, the folder or file of `theorems/` that holds it."""
    if isinstance(cited, Clause):
        return "clauses"
    return cited.build.__module__.removeprefix("ropespec.proofs.theorems.").split(".")[0]


def matching(citable: Iterable[Theorem | Clause], words: str) -> list[Theorem | Clause]:
    """Those that have every word, in any case, in their id, statement, subject or clauses' ids."""

    def text(cited: Theorem | Clause) -> str:
        clauses = cited.clauses if isinstance(cited, Theorem) else ()
        return " ".join([cited.id, cited.statement, subject(cited), *(c.id for c in clauses)])

    wanted = words.casefold().split()
    return [cited for cited in citable if all(word in text(cited).casefold() for word in wanted)]


def listing(citable: Sequence[Theorem | Clause], columns: int | None) -> str:
    """A line for each. With `columns`, statements are cut to fit."""
    width = max(len(reference(cited)) for cited in citable)
    lines = []
    for heading, group in groupby(citable, subject):
        lines += ["", heading.capitalize()]
        for cited in group:
            text = cited.statement
            if columns:
                text = shorten(text, max(_LEAST_ROOM, columns - width - 4), placeholder=" ...")
            lines.append(f"  {reference(cited):{width}}  {text}")
    return "\n".join(lines[1:])
