"""A proof about a kernel as terminal lines, JSON, SMT-LIB files and a citation."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from ropespec.proofs.citation import Citation
from ropespec.proofs.kernels import wording
from ropespec.proofs.kernels.claims import (
    assumptions,
    computes_table,
    coverage,
    fused_signature,
    in_words,
    not_for_all_slots,
    reach_of,
    statement_of,
)
from ropespec.proofs.kernels.evidence import OBLIGATIONS, Suspect
from ropespec.proofs.kernels.expected import clauses_of
from ropespec.proofs.kernels.results import Counterexample, KernelLabel, Proof, Tested
from ropespec.proofs.kernels.stages import stage_clauses
from ropespec.spec.clause import Clause

_METHODS = {
    "eager": "eager PyTorch",
    "triton": "Triton",
    "triton-ptx": "Triton, from its PTX",
    "cuda": "CUDA",
    "none": "no proof",
}
# What a default check's verdict makes of a proof, and the word for it.
_AFTER_CHECK = {"pass": "proved", "fail": "refuted", "undecided": "unknown"}
_CHECK_WORDS = {"pass": "tested", "fail": "failed", "undecided": "unknown"}
_DECLINED = "Declined, and so not covered"
_MOST_FILES = 8  # that are named beside a hash
# Of a Rope's clauses, those that say where a table's entries go and what is done with them.
_APPLIED = ("rotation", "window", "pairing", "output", "table.", "axes", "positions", "angle.")
_COMPUTED = (*_APPLIED, "ladder", "angle", "table", "scaling.")


@dataclass(frozen=True)
class Verification:
    kernel: KernelLabel
    version: str
    proof: Proof
    tested: Tested | None  # a kernel is checked once its obligations are proved

    @property
    def verdict(self) -> str:
        """A proof counts only if a default check passes too."""
        if self.proof.verdict != "proved":
            return self.proof.verdict
        return _AFTER_CHECK[self.tested.verdict] if self.tested else "unknown"

    @property
    def clauses(self) -> list[Clause]:
        every = (clause for one in self.proof.evidence.covered for clause in clauses_of(one))
        used = _COMPUTED if computes_table(self.proof) else _APPLIED
        rotation = [clause for clause in dict.fromkeys(every) if clause.id.startswith(used)]
        signature = fused_signature(self.proof)
        return [*rotation, *(stage_clauses(signature) if signature else ())]

    @property
    def digest(self) -> str:
        """Changes with the kernel's source, the clauses, or what the proof covers."""
        parts = [*sorted(self.proof.sources.values()), *(c.digest for c in self.clauses)]
        return sha256("\n".join([*parts, *coverage(self.proof)]).encode()).hexdigest()[:16]

    @property
    def versions(self) -> str:
        return ", ".join(filter(None, [f"ropespec {self.version}", self.proof.tools]))


def _call(suspect: Suspect) -> str:
    invocation = suspect.invocation
    tuned = f", the autotuner's configs[{suspect.tuning}]" * (suspect.tuning is not None)
    call = wording.call(invocation, "; ") + tuned + wording.answered(suspect.answers)
    return f"{wording.sizes(suspect.sizes, invocation)}; {call}"


def _counterexample_lines(found: Counterexample) -> Iterator[tuple[str, str]]:
    suspect = found.suspect
    yield "at", _call(suspect)
    yield "what", suspect.what + (f" ({suspect.line})" if suspect.line else "")
    yield "replay", found.replay
    if found.safe:
        yield (
            "safe",
            f"with these strides, everything is proved up to {in_words(found.safe)}",
        )


def _heading(verification: Verification) -> Iterator[str]:
    proof, tested = verification.proof, verification.tested
    reach = reach_of(proof) if verification.verdict == "proved" else ""
    if tested and tested.verdict != "pass":
        reach = f", since a default check {'fails' if tested.verdict == 'fail' else 'is undecided'}"
    yield f"{verification.kernel.name}: {verification.verdict}{reach} ({_METHODS[proof.method]})"
    if limits := ", ".join(f"{name}={value}" for name, value in verification.kernel.limits.items()):
        yield f"  within {limits}".replace("'", '"')


def lines(verification: Verification) -> list[str]:
    proof, shown = verification.proof, list(_heading(verification))
    first, *others = proof.obligations
    if first.reason and all(result.reason == first.reason for result in others):
        return shown + _wrapped(first.reason, "  ") + _listed(_DECLINED, proof.evidence.declined)
    told = set()
    for result in proof.obligations:
        shown.append(f"  {result.verdict:8} {result.name:9} {statement_of(proof, result.name)}")
        if reason := result.reason:
            shown += _wrapped("for the same reason" if reason in told else reason, "      ")
            told.add(reason)
        for found in result.counterexamples:
            for label, text in _counterexample_lines(found):
                shown += _wrapped(text, f"      {label:7}")
    if tested := verification.tested:
        shown += _wrapped(tested.summary, f"  {_CHECK_WORDS[tested.verdict]:8} {'check':9} ")
        shown += [f"      rerun  {tested.command}"] * (tested.verdict != "pass")
    shown += _listed(_DECLINED, proof.evidence.declined)
    if any(result.verdict == "proved" for result in proof.obligations):
        shown += _listed("Covers", coverage(proof)) + _listed("Assumes", assumptions(proof))
    if proof.verdict == "proved" and proof.evidence.only_at_shapes:
        shown += _listed("Not proved for all sizes", [proof.evidence.only_at_shapes])
    if proof.verdict == "proved" and (reason := not_for_all_slots(proof)):
        shown += _listed("Not proved for all slot mappings", [reason])
    if verification.verdict == "proved":
        shown.append(f"  Hash {verification.digest}, over {_files(proof)}")
    return shown


def _listed(heading: str, items: Iterable[str]) -> list[str]:
    shown = [line for item in items for line in _wrapped(item, "    - ")]
    return [f"  {heading}:", *shown] if shown else []


def _wrapped(text: str, lead: str) -> list[str]:
    """An element's index stays on one line."""
    glued = re.sub(r"\[.*?\]", lambda index: index[0].replace(" ", "\N{NBSP}"), text)
    wrapper = textwrap.TextWrapper(
        100, lead, " " * len(lead), break_long_words=False, break_on_hyphens=False
    )
    return [line.replace("\N{NBSP}", " ") for line in wrapper.wrap(glued)]


def _files(proof: Proof) -> str:
    named = [f"{Path(file).name} (SHA-256 {sha[:16]})" for file, sha in proof.sources.items()]
    if (more := len(named) - _MOST_FILES) > 1:
        named[_MOST_FILES:] = [f"and {more} more, which --json lists"]
    return ", ".join(named) or "no source file"


def document(verifications: Iterable[Verification]) -> dict[str, Any]:
    return {"format": 1, "kernels": list(map(_entry, verifications))}


def _entry(verification: Verification) -> dict[str, Any]:
    proof = verification.proof
    return {
        "name": verification.kernel.name,
        "verdict": verification.verdict,
        "method": proof.method,
        "obligations": [
            {
                "name": result.name,
                "verdict": result.verdict,
                "statement": statement_of(proof, result.name),
                "reason": result.reason or None,
                "counterexample": next(map(_example, result.counterexamples), None),
                "other_counterexamples": list(map(_example, result.counterexamples[1:])),
            }
            for result in proof.obligations
        ],
        "check": verification.tested and asdict(verification.tested),
        "limits": dict(verification.kernel.limits),
        "covers": coverage(proof),
        "not_for_all_sizes": proof.evidence.only_at_shapes or None,
        "not_for_all_slots": not_for_all_slots(proof) or None,
        "declined": list(proof.evidence.declined),
        "assumptions": assumptions(proof),
        "clauses": [clause.id for clause in verification.clauses],
        "sources": dict(proof.sources),
        "hash": verification.digest if verification.verdict == "proved" else None,
        "versions": verification.versions,
        "command": verification.kernel.command,
    }


def _example(found: Counterexample) -> dict[str, Any]:
    suspect, invocation = found.suspect, found.suspect.invocation
    return {
        "sizes": dict(suspect.sizes),
        "heads": {name: invocation.heads_of(name) for name in invocation.signature.data},
        "head_dim": invocation.rope.head_dim,
        "rotary_dim": invocation.rope.rotary_dim,
        "strides": wording.strides(invocation),
        "dtype": invocation.dtype,
        "backward": bool(invocation.gradient),
        "autotuner_config": suspect.tuning,
        "surroundings": dict(suspect.answers),
        "what": suspect.what,
        "line": suspect.line or None,
        "replay": found.replay,
        "safe_up_to": found.safe and dict(found.safe),
    }


def certificates(verification: Verification) -> dict[str, str]:
    """A file for each query that a proved obligation may rest on, by file name."""
    files, counts = {}, Counter[str]()
    stem = re.sub(r"[^\w.-]", "_", verification.kernel.name, flags=re.ASCII)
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
    claims = "; ".join(statement_of(proof, result.name) for result in proof.obligations)
    labelled = {
        "Covered": coverage(proof),
        "Declined": proof.evidence.declined,
        "": [text.replace("`", "").removesuffix(".") for text in assumptions(proof)],
    }
    given = "positions" if computes_table(proof) else "tables"
    return Citation(
        f"kernel.{verification.kernel.name}",
        f"For all real data and {given}, in the calls that are covered: {claims}.",
        tuple((label, text) for label, texts in labelled.items() for text in texts),
        (
            ("Method", _METHODS[proof.method]),
            ("Clauses", ", ".join(clause.id for clause in verification.clauses)),
            ("Source", _files(proof)),
        ),
        verification.versions,
        verification.digest,
        verification.kernel.command,
    )
