"""Every theorem, by id. Importing this loads no solver and builds no formula."""

from difflib import get_close_matches
from importlib import import_module
from pkgutil import walk_packages

import ropespec.proofs.theorems
from ropespec.proofs.theorem import Theorem
from ropespec.spec.validation import InputError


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


def find(theorem_id: str) -> Theorem:
    if theorem_id in THEOREMS:
        return THEOREMS[theorem_id]
    wanted = theorem_id.lower()
    near = [
        *about(wanted),
        *get_close_matches(wanted, THEOREMS, cutoff=0.75),
        *(known for known in THEOREMS if wanted and wanted in known),
    ] or get_close_matches(wanted, THEOREMS)
    advice = f"did you mean {' or '.join(list(dict.fromkeys(near))[:3])}? " if near else ""
    raise InputError(f"unknown theorem {theorem_id!r}: {advice}`ropespec cite` lists them all")
