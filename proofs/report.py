"""Results as terminal lines, JSON and SMT-LIB files."""

from collections.abc import Iterable, Sequence
from typing import Any

import sympy

from ropespec.proofs.hashing import Pinned, pin
from ropespec.proofs.printing import written
from ropespec.proofs.prove import Result
from ropespec.proofs.solving.smtlib import smtlib
from ropespec.proofs.solving.solver import solver_version
from ropespec.proofs.theorem import Example
from ropespec.proofs.wording import written_goals


def lines(result: Result, width: int) -> list[str]:
    shown = [f"{result.verdict:8} {result.theorem.id:{width}}  {result.method}"]
    if result.verdict != "proved":
        shown.append(f"    {result.reason}")
    if (example := _counterexample(result)) is not None:
        shown.append(f"    {', '.join(f'{k} = {v}' for k, v in example.items()) or 'at any point'}")
    return shown


def document(results: Sequence[Result], version: str) -> dict[str, Any]:
    pinned = pin(result.theorem for result in results if result.outcomes)
    entries = [_entry(result, pinned.get(result.theorem.id)) for result in results]
    return {"format": 1, "versions": versions(version), "theorems": entries}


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
                    f"Lemmas: {names(lemma.theorem.id for lemma in result.lemmas)}. "
                    f"Trusted facts: {names(sorted(outcome.trusted))}."
                )
                if outcome.method == "sympy":
                    comment += (
                        "\nsympy settled this goal as it unfolded it, so little is left here."
                    )
                text = smtlib(obligation.formulas, obligation.status, comment)
                files[f"{theorem.id}.{obligation.name}.smt2"] = text
    return files


def _entry(result: Result, pinned: Pinned | None) -> dict[str, Any]:
    theorem = result.theorem
    goals = written_goals(theorem, pinned.goals) if pinned else ()
    return {
        "id": theorem.id,
        "verdict": result.verdict,
        "method": result.method,
        "statement": theorem.statement,
        "reason": result.reason or None,
        "counterexample": _counterexample(result),
        "hash": pinned.digest if pinned and result.verdict == "proved" else None,
        "clauses": [clause.id for clause in theorem.clauses],
        "lemmas": [lemma.theorem.id for lemma in result.lemmas],
        "trusted": sorted(result.trusted),
        "claims": [
            {
                "name": outcome.claim.name,
                "verdict": outcome.verdict,
                "method": outcome.method,
                "assumptions": "; ".join(goal.given),
                "where": list(goal.where),
                "goal": goal.formula,
                "twin": written(outcome.claim.twin),
                "twin_counterexample": outcome.twin_counterexample,
            }
            for outcome, goal in zip(result.outcomes, goals, strict=False)
        ],
    }


def _with_lemmas(results: Iterable[Result]) -> dict[str, Result]:
    found: dict[str, Result] = {}
    for result in results:
        found |= {**_with_lemmas(result.lemmas), result.theorem.id: result}
    return found


def _counterexample(result: Result) -> Example | None:
    return result.outcomes[-1].counterexample if result.outcomes else None


def versions(version: str) -> str:
    return f"ropespec {version}, {solver_version()}, sympy {sympy.__version__}"


def names(ids: Iterable[str]) -> str:
    return ", ".join(ids) or "none"
