"""A proof about a kernel as terminal lines, JSON, SMT-LIB files and a citation."""

import re
import sys
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from ropespec.proofs.citation import Citation
from ropespec.proofs.kernels.evidence import OBLIGATIONS, Suspect
from ropespec.proofs.kernels.expected import clauses_of
from ropespec.proofs.kernels.instance import Instance
from ropespec.proofs.kernels.prove import Counterexample, Proof
from ropespec.proofs.solving.solver import solver_version
from ropespec.spec.clause import Clause

_METHODS = {
    "eager": "eager PyTorch, by exact polynomials",
    "triton": "Triton, from its IR and its wrapper",
    "none": "not attempted",
}
_PRECONDITIONS = {
    "positions": "Every position is a row of the cache.",
    "offsets": "Every sequence ends within the cache, which has at least S rows.",
    "cu_seqlens": "cu_seqlens starts at 0, never falls, and ends at the number of tokens.",
}
# Of a Rope's clauses, those that say where a table's entries go and what is done with them.
_APPLIED = ("rotation", "window", "pairing", "output", "table.", "axes", "positions", "angle.")


@dataclass(frozen=True)
class Verification:
    name: str
    command: str  # that makes this proof again
    version: str
    proof: Proof

    @property
    def verdict(self) -> str:
        return self.proof.verdict

    @property
    def clauses(self) -> list[Clause]:
        every = (clause for one in self.proof.evidence.covered for clause in clauses_of(one))
        return [clause for clause in dict.fromkeys(every) if clause.id.startswith(_APPLIED)]

    @property
    def digest(self) -> str:
        """Changes with the kernel's source, the clauses, or what the proof covers."""
        parts = [*sorted(self.proof.sources.values()), *(c.digest for c in self.clauses)]
        return sha256("\n".join([*parts, *coverage(self.proof)]).encode()).hexdigest()[:16]

    @property
    def versions(self) -> str:
        used = ["torch", "triton"] if self.proof.method == "triton" else ["torch"]
        found = [f"{name} {sys.modules[name].__version__}" for name in used]
        return ", ".join([f"ropespec {self.version}", solver_version(), *found])


def _sizes(sizes: Mapping[str, int], instance: Instance) -> str:
    letters = {"S": "T"} if instance.packed else {}
    return ", ".join(f"{letters.get(name, name)} = {size:,}" for name, size in sizes.items())


def _limits(limits: Mapping[str, int]) -> str:
    return " and ".join(f"{most:,} {name}" for name, most in limits.items())


def coverage(proof: Proof) -> list[str]:
    """Exactly the calls that the verdict speaks for."""
    manners: dict[str, list[str]] = {}
    for one in proof.evidence.covered:
        shape = _sizes(dict(one.sizes), one) or f"any sizes up to {_limits(proof.limits)}"
        manners.setdefault(f"{one.layout}, {one.geometry}, {shape}", []).append(one.manner)
    return [f"{shape}: {'; '.join(each)}" for shape, each in manners.items()]


def assumptions(proof: Proof) -> list[str]:
    if not proof.evidence.covered:
        return []
    instance = next(iter(proof.evidence.covered))
    found = [
        "Arithmetic is over the reals, and a change of precision is the identity. Rounding is "
        "left to `ropespec check`.",
        f"The table is any real numbers in {instance.table} form, so its angles are not judged.",
        *(_PRECONDITIONS[name] for name in instance.others if name in _PRECONDITIONS),
        "Arguments do not overlap in memory. Globals and the environment are as in this run.",
    ]
    if proof.method == "triton":
        found.append(
            "The wrapper does with any size what it does with torch's symbolic one, and Triton's "
            "later stages keep the meaning of its IR. Nothing ran on a GPU."
        )
    else:
        found.append("The function does with any CPU tensor what it does with a traced one.")
    return [*found, *proof.evidence.assumptions]


def _call(suspect: Suspect) -> str:
    instance = suspect.instance
    return f"{_sizes(suspect.sizes, instance)}; {instance.geometry}; {instance.manner}"


def _counterexample_lines(found: Counterexample) -> Iterator[tuple[str, str]]:
    suspect = found.suspect
    yield "at", _call(suspect)
    yield "what", suspect.what + (f" ({suspect.line})" if suspect.line else "")
    yield "replay", found.replay
    if found.safe:
        yield "safe", f"with these strides, everything is proved up to {_limits(found.safe)}"


def lines(verification: Verification) -> list[str]:
    proof = verification.proof
    shown = [f"{verification.name}: {proof.verdict} ({_METHODS[proof.method]})"]
    told = set()
    for outcome in proof.outcomes:
        shown.append(f"  {outcome.verdict:8} {outcome.name:9} {OBLIGATIONS[outcome.name]}")
        if outcome.reason and outcome.reason not in told:
            told.add(outcome.reason)
            shown += _wrapped(outcome.reason, "      ")
        for found in outcome.counterexamples:
            for label, text in _counterexample_lines(found):
                shown += _wrapped(text, f"      {label:7}")
    sections = {"Declined, and so not covered": list(proof.evidence.declined)}
    if any(outcome.verdict == "proved" for outcome in proof.outcomes):
        sections |= {"Covers": coverage(proof), "Assumes": assumptions(proof)}
    for heading, items in sections.items():
        shown += [f"  {heading}:"] * bool(items)
        shown += [line for item in items for line in _wrapped(item, "    - ")]
    if proof.verdict == "proved":
        shown.append(f"  Hash {verification.digest}, over {_files(proof)}")
    return shown


def _wrapped(text: str, lead: str) -> list[str]:
    return textwrap.wrap(text, 100, initial_indent=lead, subsequent_indent=" " * len(lead))


def _files(proof: Proof) -> str:
    named = [f"{Path(file).name} (SHA-256 {sha[:16]})" for file, sha in proof.sources.items()]
    return ", ".join(named) or "no source file"


def document(verifications: Iterable[Verification]) -> dict[str, Any]:
    return {"format": 1, "kernels": list(map(_entry, verifications))}


def _entry(verification: Verification) -> dict[str, Any]:
    proof = verification.proof
    return {
        "name": verification.name,
        "verdict": proof.verdict,
        "method": proof.method,
        "obligations": [
            {
                "name": outcome.name,
                "verdict": outcome.verdict,
                "statement": OBLIGATIONS[outcome.name],
                "reason": outcome.reason or None,
                "counterexample": next(map(_example, outcome.counterexamples), None),
                "other_counterexamples": list(map(_example, outcome.counterexamples[1:])),
            }
            for outcome in proof.outcomes
        ],
        "covers": coverage(proof),
        "declined": list(proof.evidence.declined),
        "assumptions": assumptions(proof),
        "clauses": [clause.id for clause in verification.clauses],
        "sources": dict(proof.sources),
        "hash": verification.digest if proof.verdict == "proved" else None,
        "versions": verification.versions,
        "command": verification.command,
    }


def _example(found: Counterexample) -> dict[str, Any]:
    suspect, instance = found.suspect, found.suspect.instance
    return {
        "sizes": dict(suspect.sizes),
        "heads": dict(instance.heads),
        "head_dim": instance.rope.head_dim,
        "rotary_dim": instance.rope.rotary_dim,
        "strides": instance.strides,
        "dtype": instance.dtype,
        "backward": instance.gradient,
        "what": suspect.what,
        "line": suspect.line or None,
        "replay": found.replay,
        "safe_up_to": found.safe and dict(found.safe),
    }


def certificates(verification: Verification) -> dict[str, str]:
    """A file for each query that a proved obligation may rest on, by file name."""
    files, counts = {}, Counter[str]()
    stem = re.sub(r"[^\w.-]", "_", verification.name, flags=re.ASCII)
    for query, obligation in verification.proof.evidence.queries.items():
        counts[obligation] += 1
        purpose = OBLIGATIONS.get(obligation, "the runs of the wrapper cover every size")
        name = f"{stem}.{obligation}.{counts[obligation]:04}.smt2"
        files[name] = query.as_file(
            [
                f"ropespec verify {stem}: one step towards showing that",
                f"{purpose}.",
                "Asserted: its hypotheses, the definitions of its unknowns, and its negated goal.",
            ]
        )
    return files


def citation(verification: Verification) -> Citation:
    proof = verification.proof
    claims = "; ".join(OBLIGATIONS[outcome.name] for outcome in proof.outcomes)
    declined = "; ".join(proof.evidence.declined)
    return Citation(
        f"kernel.{verification.name}",
        f"For all real data and tables, in the calls that are covered: {claims}.",
        tuple(("", text.replace("`", "")) for text in assumptions(proof)),
        (
            *(("Covers", text) for text in coverage(proof)),
            *([("Declined", declined)] if declined else []),
            ("Method", _METHODS[proof.method]),
            ("Clauses", ", ".join(clause.id for clause in verification.clauses)),
            ("Source", _files(proof)),
        ),
        verification.versions,
        verification.digest,
        verification.command,
    )
