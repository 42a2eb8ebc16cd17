"""What the citation of a theorem or a clause says."""

from collections.abc import Sequence

from ropespec.proofs.catalogue import about, reference
from ropespec.proofs.citation import Citation, CitedFormula
from ropespec.proofs.hashing import digest, pin
from ropespec.proofs.printing import written
from ropespec.proofs.prove import Result
from ropespec.proofs.report import names, versions
from ropespec.proofs.wording import WrittenGoal, written_goals
from ropespec.spec.clause import Clause

# To fit a review comment: the characters of formulas that are shown, and the theorems named.
_ROOM = 700
_MOST_THEOREMS = 8


def theorem_citation(result: Result, version: str, full: bool = False) -> Citation:
    theorem = result.theorem
    pinned = pin([theorem])[theorem.id]
    goals = written_goals(theorem, pinned.goals)
    shared = [part for part in goals[0].given if all(part in goal.given for goal in goals)]
    assumed = "; ".join(shared)
    if not full and len(assumed) > _ROOM / 2:
        assumed, shared = "", []
    formulas = [_formula(goal, shared) for goal in goals]
    shown = formulas if full else _fitted(formulas, _ROOM - len(assumed))
    own = any(len(goal.given) > len(shared) for goal in goals)
    return Citation(
        theorem.id,
        theorem.statement,
        (("", assumed),) if assumed else (),
        (
            ("Method", result.method),
            ("Clauses", names(clause.id for clause in theorem.clauses)),
            ("Lemmas", names(lemma.id for lemma in pinned.lemmas)),
            ("Trusted facts", names(sorted(result.trusted))),
        ),
        versions(version),
        pinned.digest,
        f"ropespec prove {theorem.id} --expect {pinned.digest}",
        formulas=tuple(shown),
        in_full="" if shown == formulas else f"ropespec cite {theorem.id} --full",
        goals_assume_more=own,
    )


def clause_citation(clause: Clause, version: str, full: bool = False) -> Citation:
    formulas = [
        CitedFormula("", f"{name} = {written(value)}") for name, value in clause.defines.items()
    ]
    shown = formulas if full else _fitted(formulas, _ROOM)
    theorems = about(clause.id)
    named = theorems if full else theorems[:_MOST_THEOREMS]
    more = f", and {len(theorems) - len(named)} more" if named != theorems else ""
    return Citation(
        clause.id,
        clause.text,
        (),
        (("Theorems that read it", names(named) + more),),
        f"ropespec {version}",
        digest(clause),
        f"ropespec prove {reference(clause)} --expect {digest(clause)}",
        formulas=tuple(shown),
        in_full=""
        if shown == formulas and not more
        else f"ropespec cite {reference(clause)} --full",
        is_clause=True,
    )


def _formula(goal: WrittenGoal, shared: Sequence[str]) -> CitedFormula:
    given = tuple(part for part in goal.given if part not in shared)
    return CitedFormula(goal.name, goal.formula, given, goal.where)


def _fitted(formulas: Sequence[CitedFormula], room: int) -> list[CitedFormula]:
    """As much as fits. Whatever is left out is counted, so no goal seems to assume less."""
    shown: list[CitedFormula] = []
    for formula in formulas:
        fitting = (each for each in _ever_shorter(formula) if each.length <= room)
        if chosen := next(fitting, None):
            shown.append(chosen)
            room -= chosen.length
    if left_out := len(formulas) - len(shown):
        shown.append(CitedFormula("", "", remark=f"{left_out} not shown"))
    return shown


def _ever_shorter(formula: CitedFormula) -> list[CitedFormula]:
    def counted(parts: Sequence[str], noun: str) -> list[str]:
        return [f"{len(parts)} {noun}{'s' * (len(parts) > 1)}"] if parts else []

    where, given = counted(formula.where, "definition"), counted(formula.given, "assumption")
    return [
        formula,
        *(
            CitedFormula(
                formula.name, formula.text, kept, remark=f"with {' and '.join(hidden)} not shown"
            )
            for kept, hidden in ((formula.given, where), ((), given + where))
            if hidden
        ),
    ]
