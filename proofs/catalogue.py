"""Every theorem, by id. Importing this loads no solver and builds no formula."""

from difflib import get_close_matches
from importlib import import_module
from pkgutil import walk_packages

import ropespec.proofs.theorems
from ropespec.proofs.theorem import Theorem
from ropespec.spec.catalogue import all_clauses
from ropespec.spec.clause import Clause
from ropespec.spec.validation import InputError

# Names a clause whose id is also a theorem's.
_CLAUSE_PREFIX = "clause:"


def _collect() -> dict[str, Theorem]:
    """Finds the theorems in the modules themselves, so that none can be left off a list."""
    package = ropespec.proofs.theorems
    found: dict[str, Theorem] = {}
    for module in walk_packages(package.__path__, f"{package.__name__}."):
        for member in vars(import_module(module.name)).values():
            if isinstance(member, Theorem) and member.build.__module__ == module.name:
                if member.id in found:
                    raise ValueError(f"two theorems have the id {member.id}")
                found[member.id] = member
    return found


THEOREMS = _collect()


def about(clause_id: str) -> tuple[str, ...]:
    """The ids of the theorems whose claims read the clause."""
    return tuple(
        theorem.id
        for theorem in THEOREMS.values()
        if any(clause.id == clause_id for clause in theorem.clauses)
    )


def theorems_of(cited: Theorem | Clause) -> list[Theorem]:
    """The theorem itself, or those about the clause."""
    return [cited] if isinstance(cited, Theorem) else [THEOREMS[name] for name in about(cited.id)]


def reference(cited: Theorem | Clause) -> str:
    """What to type to name it."""
    shadowed = isinstance(cited, Clause) and cited.id in THEOREMS
    return _CLAUSE_PREFIX + cited.id if shadowed else cited.id


def find(name: str) -> Theorem | Clause:
    if name in THEOREMS:
        return THEOREMS[name]
    if clause := all_clauses().get(name.removeprefix(_CLAUSE_PREFIX)):
        return clause
    wanted, ids = name.lower(), [*THEOREMS, *all_clauses()]
    near = [
        *get_close_matches(wanted, ids, cutoff=0.75),
        *(known for known in ids if wanted and wanted in known),
    ] or get_close_matches(wanted, ids)
    advice = f"did you mean {' or '.join(list(dict.fromkeys(near))[:3])}? " if near else ""
    raise InputError(
        f"unknown theorem or clause {name!r}: {advice}"
        "`ropespec cite` lists them all, and `--search WORDS` finds some"
    )
