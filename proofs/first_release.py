"""What has become of the theorems and clauses that the first release let users cite.

Its hashes left out the words, so one of them vouches for a citation only while its words and its
formulas both stand. `first_release.json` was written by commit a957749, and never changes.
"""

import json
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files

from sympy import Symbol, true

from ropespec.proofs.hashing import HASH_DIGITS, short_hash
from ropespec.proofs.theorem import Claim, Enumeration, Theorem
from ropespec.spec.catalogue import all_clauses
from ropespec.spec.clause import Clause

# What a holder of that release's citation must be told: why the theorem was retired, or where its
# statement said more than was proved.
ERRATA = {
    "block-diagonal": "Its claims held by construction, and under the half pairing R is "
    "block-diagonal only after its channels are permuted.",
    "budget-arithmetic": "The bound was attained only in the abstract model of rounding, and not "
    "shown to be attained in any format.",
    "budget-element": "It assumed the bound on the angle, so it did not show that the budget "
    "covers the frequency's error.",
    "budget-screen": "It spoke of every budget, but was proved for one rotation of exact data.",
    "budget-shift": "It said that two rotations stay within the budget, but only the inequalities "
    "between their bounds were proved.",
    "compound-error": "It allowed any total below 1, but holds only up to 1 - 2^-64.",
    "decode-equals-prefill": "Its claim about the rotation compared a formula with itself.",
    "mla-score": "That the first d - r channels pass through unchanged was assumed, not proved.",
    "myth-invariants-suffice": "It did not show that only the reference tells such kernels apart.",
    "myth-random-decay": "It did not show that decay needs correlation or a mean other than 0.",
    "ntk-vllm": "The fastest pair is slowed only if alpha > 1.",
    "output-order": "It did not show that a query and a key keep their score.",
    "permuted-weights": "Its claim had no weights in it. The statement is false if a projection's "
    "bias, or a norm's weight, is not permuted too.",
    "prefix-cache-hit": "Its block hash left out a block's extra keys, such as an adapter or an "
    "image, and nothing was proved of the cached keys.",
    "static-scalings": "Its claims compared each formula with itself, and did not read which "
    "formulas a scaling selects.",
    "table-broadcast": "Its claims compared shapes that were equal by construction.",
    "xpos-decay-rates": "It showed that the factor on a score decays, and not that the score does.",
    "yarn-dialects": "ggml's ramp is transformers' only between the same whole ends, so it can "
    "differ where a config turns truncation off.",
}

# Rewordings that still say all that the release's statement did, by `short_hash` of the new words.
HARMLESS_REWORDINGS = {
    "blend-between": "7f874c5a7c3ee2a1",
    "budget-table-only": "d196023358cf0c9b",
    "linear-scales-positions": "8adb1fbf90402885",
    "ntk-between": "555b7c7046568218",
    "ntk-ends": "e8abf9f080811c1a",
    "pairing-permutation": "626919239488f891",
}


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
    """Whether that release's words may say something that today's do not."""
    then, words = as_released(cited), short_hash(cited.statement)
    return then is not None and words not in (then.words, HARMLESS_REWORDINGS.get(cited.id))


def changed_formulas(cited: Theorem | Clause, then: Released) -> list[str]:
    """What no longer stands as that release had it. Claims that were added since do no harm."""
    now = {name: clause.digest[:HASH_DIGITS] for name, clause in all_clauses().items()}
    changes = [
        f"the clause {name} has changed"
        for name in then.clauses
        if now.get(name) != released("clauses")[name].hash
    ]
    claims = () if isinstance(cited, Clause) else cited.claims()
    # That release hashed a goal as True if sympy had decided it.
    decided = (replace(claim, goal=true) for claim in claims)
    if gone := set(then.claims) - set(map(_claim_hash, (*claims, *decided))):
        changes.append(f"{len(gone)} of its {len(then.claims)} claims changed")
    return changes


def _claim_hash(claim: Claim | Enumeration) -> str:
    """As that release computed it."""
    formulas = [claim.goal, *(claim.premises if isinstance(claim, Claim) else ())]
    numbered = {Symbol(str(k)): formula for k, formula in enumerate(formulas)}
    return Clause(claim.name, "", numbered).digest[:HASH_DIGITS]
