"""Results as terminal lines, JSON, SMT-LIB files and citations."""

from collections.abc import Iterable, Sequence
from typing import Any

import sympy

from ropespec.proofs.citation import Citation
from ropespec.proofs.prove import Result
from ropespec.proofs.solving.smtlib import smtlib
from ropespec.proofs.solving.solver import solver_version
from ropespec.proofs.theorem import Example
from ropespec.proofs.wording import assumed, digest, digests, written


def lines(result: Result, width: int) -> list[str]:
    shown = [f"{result.verdict:8} {result.theorem.id:{width}}  {result.method}"]
    if result.verdict != "proved":
        shown.append(f"    {result.reason}")
    if (example := _counterexample(result)) is not None:
        shown.append(f"    {', '.join(f'{k} = {v}' for k, v in example.items()) or 'at any point'}")
    return shown


def document(results: Sequence[Result], version: str) -> dict[str, Any]:
    hashes = digests(result.theorem for result in results if result.verdict == "proved")
    entries = [_entry(result, hashes.get(result.theorem.id)) for result in results]
    return {"format": 1, "versions": _versions(version), "theorems": entries}


def certificates(results: Iterable[Result]) -> dict[str, str]:
    """A file for each obligation of the theorems and of their lemmas, by file name."""
    files = {}
    for result in _with_lemmas(results).values():
        theorem = result.theorem
        for outcome in result.outcomes:
            for obligation in outcome.obligations:
                comment = (
                    f"ropespec theorem {theorem.id}, obligation {obligation.name}.\n"
                    f"{theorem.statement}\n"
                    "Asserted: the assumptions, instances of lemmas and trusted facts, the negated "
                    "goal, and what is known of each |term| that stands for a function's value. "
                    "So unsat means that the goal holds.\n"
                    f"Lemmas: {_names(lemma.id for lemma in theorem.lemmas)}. "
                    f"Trusted facts: {_names(sorted(outcome.trusted))}."
                )
                text = smtlib(obligation.formulas, obligation.status, comment)
                files[f"{theorem.id}.{obligation.name}.smt2"] = text
    return files


def citation(result: Result, version: str) -> Citation:
    theorem = result.theorem
    names_by_assumption: dict[str, list[str]] = {}
    for outcome in result.outcomes:
        name = outcome.claim.name
        label = f"{name} of the induction" if name.endswith("step") else name
        names_by_assumption.setdefault(assumed(outcome.claim), []).append(label)
    shared = len(names_by_assumption) == 1
    return Citation(
        theorem.id,
        theorem.statement,
        tuple(
            ("" if shared else ", ".join(names), text)
            for text, names in names_by_assumption.items()
            if text
        ),
        (
            ("Method", result.method),
            ("Clauses", _names(clause.id for clause in theorem.clauses)),
            ("Lemmas", _names(lemma.id for lemma in theorem.lemmas)),
            ("Trusted facts", _names(sorted(result.trusted))),
        ),
        _versions(version),
        digest(theorem),
        f"ropespec prove {theorem.id}",
    )


def _entry(result: Result, hash_if_proved: str | None) -> dict[str, Any]:
    theorem = result.theorem
    return {
        "id": theorem.id,
        "verdict": result.verdict,
        "method": result.method,
        "statement": theorem.statement,
        "reason": result.reason or None,
        "counterexample": _counterexample(result),
        "hash": hash_if_proved,
        "clauses": [clause.id for clause in theorem.clauses],
        "lemmas": [lemma.id for lemma in theorem.lemmas],
        "trusted": sorted(result.trusted),
        "claims": [
            {
                "name": outcome.claim.name,
                "verdict": outcome.verdict,
                "assumptions": assumed(outcome.claim),
                "goal": written(outcome.claim.goal),
                "twin": written(outcome.claim.twin),
                "twin_counterexample": outcome.twin_counterexample,
            }
            for outcome in result.outcomes
        ],
    }


def _with_lemmas(results: Iterable[Result]) -> dict[str, Result]:
    found: dict[str, Result] = {}
    for result in results:
        found |= {**_with_lemmas(result.lemmas), result.theorem.id: result}
    return found


def _counterexample(result: Result) -> Example | None:
    return result.outcomes[-1].counterexample if result.outcomes else None


def _versions(version: str) -> str:
    return f"ropespec {version}, {solver_version()}, sympy {sympy.__version__}"


def _names(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"
