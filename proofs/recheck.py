"""Holds a stored citation's hash to the theorem or clause as it is now."""

from dataclasses import dataclass

from ropespec.proofs.catalogue import THEOREMS, reference
from ropespec.proofs.first_release import (
    ERRATA,
    Released,
    as_released,
    changed_formulas,
    is_reworded,
    released,
)
from ropespec.proofs.hashing import digest
from ropespec.proofs.theorem import Theorem
from ropespec.spec.clause import Clause


@dataclass(frozen=True)
class Recheck:
    expected: str
    matches: bool
    notes: tuple[str, ...]


def recheck(cited: Theorem | Clause, expected: str) -> Recheck:
    """No hash shows that a citation was copied faithfully, so the notes give today's words."""
    wanted, now, then = expected.strip().lower(), digest(cited), as_released(cited)
    if wanted == now:
        matches, notes = True, [f"The hash {now} matches."]
    elif then and wanted == then.hash:
        matches, notes = _of_first_release(cited, then)
    else:
        matches, notes = False, [f"The hash does not match: expected {expected!r}, found {now}."]
    notes.append(f"The statement: {cited.statement}")
    if wanted != now:
        notes.append(f"For a current citation, run: ropespec cite {reference(cited)}")
    return Recheck(expected, matches, tuple(notes))


def _of_first_release(cited: Theorem | Clause, then: Released) -> tuple[bool, list[str]]:
    left_out = (
        "the statement" if isinstance(cited, Clause) else "the statement or the trusted facts"
    )
    notes = [f"The hash {then.hash} is from the first release, and did not cover {left_out}."]
    changes, reworded = changed_formulas(cited, then), is_reworded(cited)
    if not (changes or reworded or _erratum(cited)):
        return True, [*notes, "It matches, and the statement that was printed with it stands."]
    if changes:
        notes.append(f"It no longer matches: {'; '.join(changes)}.")
    else:
        notes.append("Its formulas stand, but it does not vouch for the words printed with it.")
    if reworded:
        notes.append("The statement was reworded. Rely on the old one only as far as it agrees.")
    return False, [*notes, *_erratum(cited)]


def revision_notes(cited: Theorem | Clause) -> list[str]:
    """The first release's citations are re-checked by id alone, which must not pass in silence."""
    if not (is_reworded(cited) or _erratum(cited)):
        return []
    warning = f"If you hold a citation of {cited.id} from the first release, it is out of date."
    return [f"{warning} The statement is now: {cited.statement}", *_erratum(cited)]


def retirement(name: str) -> str | None:
    """What to tell someone who names a theorem that the first release had, and this one lacks."""
    if name in THEOREMS or name not in released("theorems"):
        return None
    hash_then = released("theorems")[name].hash
    retired = f"{name} (hash {hash_then} in the first release) is retired, and is no longer proved."
    return f"{retired} {ERRATA.get(name, '')}".strip()


def _erratum(cited: Theorem | Clause) -> list[str]:
    known = isinstance(cited, Theorem) and cited.id in ERRATA
    return [f"Erratum to that release: {ERRATA[cited.id]}"] if known else []
