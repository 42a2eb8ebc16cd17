"""What has become of the theorems and clauses that the first release let users cite.

Its hashes left out the words, so one of them vouches for a citation only while the words and the
formulas are both unchanged. `first_release.json` was written by commit a957749, and never changes.
"""

import json
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from sympy import Symbol

from ropespec.proofs.hashing import HASH_DIGITS, short_hash
from ropespec.proofs.theorem import Claim, Enumeration, Theorem
from ropespec.spec.catalogue import all_clauses
from ropespec.spec.clause import Clause

# What a holder of that release's citation must be told: why the theorem was retired, or where its
# statement said more than was proved.
ERRATA: dict[str, str] = {}


@dataclass(frozen=True)
class Released:
    """Its hash as that release printed it, and the hashes of its words and of each claim."""

    hash: str
    words: str
    clauses: list[str]
    claims: list[str]


@cache
def released(kind: str) -> dict[str, Released]:
    """That release's "theorems" or "clauses", by id."""
    table = json.loads(files(__package__).joinpath("first_release.json").read_text("utf-8"))
    return {name: Released(**entry) for name, entry in table[kind].items()}


def as_released(cited: Theorem | Clause) -> Released | None:
    return released("clauses" if isinstance(cited, Clause) else "theorems").get(cited.id)


def is_reworded(cited: Theorem | Clause) -> bool:
    then = as_released(cited)
    return then is not None and then.words != short_hash(cited.statement)


def changed_formulas(cited: Theorem | Clause, then: Released) -> list[str]:
    """What no longer stands as that release had it. Claims that were added since do no harm."""
    now = {name: clause.digest[:HASH_DIGITS] for name, clause in all_clauses().items()}
    changes = [
        f"the clause {name} has changed"
        for name in then.clauses
        if now.get(name) != released("clauses")[name].hash
    ]
    claims = () if isinstance(cited, Clause) else cited.claims()
    if gone := set(then.claims) - set(map(_claim_hash, claims)):
        changes.append(f"{len(gone)} of its {len(then.claims)} claims changed")
    return changes


def _claim_hash(claim: Claim | Enumeration) -> str:
    """As that release computed it."""
    formulas = [claim.goal, *(claim.premises if isinstance(claim, Claim) else ())]
    numbered = {Symbol(str(k)): formula for k, formula in enumerate(formulas)}
    return Clause(claim.name, "", numbered).digest[:HASH_DIGITS]
