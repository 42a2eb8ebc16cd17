"""Proves a theorem: its lemmas, then each claim, then that no claim is empty."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from sympy import And, Not, Symbol
from sympy.logic.boolalg import Boolean

from ropespec.proofs.solving.evaluate import Undecided, holds
from ropespec.proofs.solving.identity import is_identity
from ropespec.proofs.solving.solver import STEPS, solve
from ropespec.proofs.solving.translate import Untranslatable
from ropespec.proofs.solving.witness import find_witness, guess_witness
from ropespec.proofs.terms import Point, relaxed, split_angles
from ropespec.proofs.theorem import Claim, Enumeration, Example, Theorem, is_step

Verdict = Literal["proved", "refuted", "unknown"]
Method = Literal["sympy", "Arb", "Z3", "enumeration"]


@dataclass(frozen=True)
class Obligation:
    """Formulas that cannot all hold if the claim is true, and what Z3 said of them."""

    name: str
    formulas: tuple[Boolean, ...]
    status: str


@dataclass(frozen=True)
class ClaimResult:
    """What became of one claim."""

    claim: Claim | Enumeration
    verdict: Verdict
    reason: str = ""
    counterexample: Example | None = None
    # A point that meets the assumptions, so they are satisfiable, and breaks the false twin.
    twin_counterexample: Example | None = None
    obligations: tuple[Obligation, ...] = ()
    trusted: frozenset[str] = frozenset()
    # What settled it. Z3 is asked about every `Claim`, but some reach it with nothing left to show.
    method: Method = "Z3"


@dataclass(frozen=True)
class Result:
    theorem: Theorem
    verdict: Verdict
    reason: str = ""
    # Proving stops at the first claim that is refuted.
    outcomes: tuple[ClaimResult, ...] = ()
    lemmas: tuple["Result", ...] = ()

    @property
    def trusted(self) -> frozenset[str]:
        """The part of the trusted base that the proof and its lemmas were given."""
        return frozenset().union(
            *(outcome.trusted for outcome in self.outcomes),
            *(lemma.trusted for lemma in self.lemmas),
        )

    @property
    def method(self) -> str:
        settled_by = {outcome.method for outcome in self.outcomes}
        trusted = {name for outcome in self.outcomes for name in outcome.trusted}
        used = {
            "sympy": "sympy" in settled_by or "angle-sum" in trusted,
            "Arb": "enclosure" in trusted,
            "Z3": "Z3" in settled_by,
            "induction": any(is_step(outcome.claim.name) for outcome in self.outcomes),
            "enumeration": "enumeration" in settled_by,
        }
        return ", ".join(name for name, applies in used.items() if applies) or "none"


def prove(theorem: Theorem, steps: int = STEPS) -> Result:
    """`steps` is Z3's resource limit for one attempt at one obligation."""
    return next(prove_all([theorem], steps))


def prove_all(theorems: Iterable[Theorem], steps: int = STEPS) -> Iterator[Result]:
    """A lemma is proved once in a call. Nothing is kept from one call to the next."""
    results: dict[Theorem, Result] = {}

    def result_of(theorem: Theorem) -> Result:
        if theorem not in results:
            results[theorem] = _prove(theorem, result_of, steps)
        return results[theorem]

    return map(result_of, theorems)


def _prove(theorem: Theorem, result_of: Callable[[Theorem], Result], steps: int) -> Result:
    try:
        claims = theorem.claims()
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        return Result(theorem, "unknown", f"its claims cannot be built: {error}")
    lemmas = tuple(map(result_of, theorem.used_lemmas(claims)))
    outcomes: list[ClaimResult] = []
    for claim in claims:
        if isinstance(claim, Enumeration):
            trusted = frozenset(claim.trusted)
            outcomes.append(replace(_enumerate(claim), method="enumeration", trusted=trusted))
        else:
            outcomes.append(_check(claim, {lemma.id for lemma in theorem.lemmas}, steps))
        if outcomes[-1].verdict == "refuted":
            reason = f"{claim.name}: {outcomes[-1].reason}"
            return Result(theorem, "refuted", reason, tuple(outcomes), lemmas)
    doubts = [
        *(f"lemma {of.theorem.id} is {of.verdict}" for of in lemmas if of.verdict != "proved"),
        *(f"{of.claim.name}: {of.reason}" for of in outcomes if of.verdict != "proved"),
        *([] if claims else ["it claims nothing"]),
    ]
    verdict: Verdict = "unknown" if doubts else "proved"
    return Result(theorem, verdict, "; ".join(doubts), tuple(outcomes), lemmas)


def _enumerate(claim: Enumeration) -> ClaimResult:
    try:
        if (counterexample := claim.search(claim.goal)) is not None:
            return ClaimResult(claim, "refuted", "it has a counterexample", counterexample)
        against_twin = claim.search(claim.twin)
    except Undecided:
        return ClaimResult(claim, "unknown", "Arb could not decide it at one of its points")
    if against_twin is None:
        return ClaimResult(claim, "unknown", "its false twin has no counterexample")
    return ClaimResult(claim, "proved", twin_counterexample=against_twin)


def _check(claim: Claim, lemma_ids: set[str], steps: int) -> ClaimResult:
    if unlisted := {fact.source for fact in claim.by if fact.kind == "lemma"} - lemma_ids:
        return ClaimResult(
            claim, "unknown", f"it uses {', '.join(sorted(unlisted))} without listing it"
        )
    try:
        outcome = _discharge(claim, steps)
        if outcome.verdict != "proved":
            return outcome
        against_twin = _counterexample(claim, claim.twin)
    except Untranslatable as error:
        return ClaimResult(claim, "unknown", str(error))
    if against_twin is None:
        reason = (
            "it may be empty: no point was found that meets its assumptions and breaks its twin"
        )
        return replace(outcome, verdict="unknown", reason=reason)
    return _credited(replace(outcome, twin_counterexample=against_twin))


def _credited(outcome: ClaimResult) -> ClaimResult:
    """Names what settled a proved claim, where that was not Z3."""
    goal = outcome.claim.goal
    if is_identity(goal):
        rewritten = outcome.trusted & {"angle-sum"} if split_angles(goal) != goal else frozenset()
        return replace(outcome, method="sympy", trusted=rewritten)
    if not goal.free_symbols and "enclosure" in outcome.trusted and holds(goal, {}):
        return replace(outcome, method="Arb", trusted=frozenset({"enclosure"}))
    return outcome


def _discharge(claim: Claim, steps: int) -> ClaimResult:
    asides = [fact.formula for fact in claim.by if fact.kind == "aside"]
    problems = {
        f"{claim.name}.aside-{k}": (relaxed(Not(part)),) for k, part in enumerate(asides, 1)
    }
    main = (*claim.premises, *(fact.formula for fact in claim.by), Not(claim.goal))
    problems[claim.name] = tuple(map(relaxed, main)) if claim.over_reals else main
    trusted = frozenset(fact.source for fact in claim.by if fact.kind == "trusted")
    obligations: tuple[Obligation, ...] = ()
    for name, formulas in problems.items():
        answer = solve(formulas, steps, linear=True)
        # Nonlinear search is slowest on a false goal, which a guess often refutes at once.
        if answer.status != "unsat" and _guess_against(claim) is None:
            answer = solve(formulas, steps)
        trusted |= answer.trusted
        if answer.status == "unsat":
            obligations += (Obligation(name, formulas, "unsat"),)
            continue
        obligations += (Obligation(name, formulas, answer.status),)
        found = _counterexample(claim, claim.goal, answer.model)
        if found is not None:
            reason = "it has a counterexample"
            return ClaimResult(claim, "refuted", reason, found, None, obligations, trusted)
        failure = "gave up on" if answer.status == "unknown" else "could not derive"
        reason = f"Z3 {failure} {name}, and no counterexample was confirmed"
        return ClaimResult(claim, "unknown", reason, obligations=obligations, trusted=trusted)
    return ClaimResult(claim, "proved", obligations=obligations, trusted=trusted)


def _guess_against(claim: Claim) -> Point | None:
    return guess_witness(And(*claim.given, Not(claim.goal)), claim.where, claim.near)


def _counterexample(claim: Claim, goal: Boolean, suggested: Point | None = None) -> Example | None:
    point = find_witness(And(*claim.given, Not(goal)), claim.where, claim.near, suggested)
    if point is None:
        return None
    return {
        str(key if isinstance(key, Symbol) else key(*value.variables)): str(
            value if isinstance(key, Symbol) else value.expr
        )
        for key, value in point.items()
    }
