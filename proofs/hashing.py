"""The hash that pins a theorem or a clause: its words, its formulas, and all that they rest on."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256

from ropespec.proofs.goals import Goal, goals
from ropespec.proofs.theorem import Claim, Enumeration, Theorem
from ropespec.proofs.trusted import ADDED_BY_TRANSLATOR, TRUSTED
from ropespec.spec.clause import Clause, spell

HASH_DIGITS = 16


@dataclass(frozen=True)
class Pinned:
    """A theorem as it is now, and its hash."""

    goals: tuple[Goal, ...]
    lemmas: tuple[Theorem, ...]
    digest: str


def digest(cited: Theorem | Clause) -> str:
    if isinstance(cited, Clause):
        return short_hash([cited.text, cited.digest])
    return pin([cited])[cited.id].digest


def pin(theorems: Iterable[Theorem]) -> dict[str, Pinned]:
    """The theorems and their lemmas, by id. Each is built once."""
    found: dict[str, Pinned] = {}

    def visit(theorem: Theorem) -> Pinned:
        if theorem.id not in found:
            claims = theorem.claims()
            printed, lemmas = goals(theorem, claims), theorem.used_lemmas(claims)
            content = [
                theorem.id,
                theorem.statement,
                [clause.digest for clause in theorem.clauses],
                list(map(_proved, claims)),
                list(map(_printed, printed)),
                sorted(visit(lemma).digest for lemma in lemmas),
                [TRUSTED[name] for name in ADDED_BY_TRANSLATOR],
            ]
            found[theorem.id] = Pinned(printed, lemmas, short_hash(content))
        return found[theorem.id]

    for theorem in theorems:
        visit(theorem)
    return found


def short_hash(content: object) -> str:
    return sha256(json.dumps(content).encode()).hexdigest()[:HASH_DIGITS]


def _proved(claim: Claim | Enumeration) -> list[object]:
    """Asides and instances of lemmas are left out: each is proved, so nothing rests on its form."""
    if isinstance(claim, Enumeration):
        return [claim.name, spell(claim.goal), claim.domain, [TRUSTED[t] for t in claim.trusted]]
    formulas = (claim.goal, *claim.premises)
    trusted = (fact for fact in claim.by if fact.kind == "trusted")
    return [
        claim.name,
        spell(claim.goal),
        sorted(map(spell, claim.premises)),
        sorted({s.name for formula in formulas for s in formula.free_symbols if s.is_integer}),
        sorted({(TRUSTED[fact.source], spell(fact.formula)) for fact in trusted}),
    ]


def _printed(goal: Goal) -> list[object]:
    """Different goals can unfold to one formula, so the folded ones are pinned too."""
    where = sorted((name.name, spell(value)) for name, value in goal.where.items())
    return [spell(goal.formula), sorted(map(spell, goal.given)), where]
