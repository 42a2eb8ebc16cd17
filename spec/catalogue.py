"""Every clause of the specification, by id."""

from functools import cache
from importlib import import_module
from pkgutil import walk_packages

import ropespec.spec
from ropespec.spec.clause import Clause


@cache
def all_clauses() -> dict[str, Clause]:
    """Finds the clauses in the modules themselves, so that none can be left off a list."""
    found: dict[str, Clause] = {}
    for module in walk_packages(ropespec.spec.__path__, "ropespec.spec."):
        for member in vars(import_module(module.name)).values():
            for clause in member.values() if isinstance(member, dict) else [member]:
                if isinstance(clause, Clause) and found.setdefault(clause.id, clause) is not clause:
                    raise ValueError(f"two clauses have the id {clause.id}")
    return dict(sorted(found.items()))
