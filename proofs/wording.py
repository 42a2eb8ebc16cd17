"""A theorem's goals as text."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from sympy import And, Expr, Implies, Symbol

from ropespec.proofs.folded import Folded, FoldedName
from ropespec.proofs.goals import Goal
from ropespec.proofs.printing import ROTATION_INPUTS, Style, is_rotation, written
from ropespec.proofs.theorem import Theorem, is_step
from ropespec.spec.attention import p_k, p_q
from ropespec.spec.clause import Clause

_PAPER_NAMES = {p_q: "m", p_k: "n"}


@dataclass(frozen=True)
class WrittenGoal:
    name: str
    formula: str
    given: tuple[str, ...]
    where: tuple[str, ...]


def written_goals(theorem: Theorem, goals: Sequence[Goal]) -> tuple[WrittenGoal, ...]:
    terms = [term for goal in goals for term in goal.terms]
    folded = _folded(terms)
    symbols = {symbol for term in terms for symbol in term.free_symbols}
    taken = {symbol.name for symbol in symbols.union(*(term.values for term in folded))}
    style = Style(
        renamed={} if taken & set(_PAPER_NAMES.values()) else _PAPER_NAMES,
        variants=_variants({term.name for term in folded}, theorem.clauses),
    )
    clauses = _clauses_under(theorem)
    return tuple(_written(_with_hypothesis(goal, goals), style, clauses) for goal in goals)


def _with_hypothesis(goal: Goal, goals: Sequence[Goal]) -> Goal:
    """What only an induction's step is given is part of its goal, and no assumption."""
    bases = [other for other in goals if other.name == f"{goal.name.removesuffix('step')}base"]
    if not (is_step(goal.name) and bases):
        return goal
    of_base = set(map(written, bases[0].given))
    if not (hypothesis := [part for part in goal.given if written(part) not in of_base]):
        return goal
    return replace(
        goal,
        formula=Implies(And(*hypothesis), goal.formula, evaluate=False),
        given=tuple(part for part in goal.given if part not in hypothesis),
    )


def _written(goal: Goal, style: Style, clauses: set[Clause]) -> WrittenGoal:
    style = replace(style, stated=_common_inputs(goal))
    where, specified = [], []
    for symbol, value in {**style.stated, **goal.where}.items():
        name, text = written(symbol, style), written(value, style)
        definitions = [clause.defines[symbol] for clause in clauses if symbol in clause.defines]
        if name == text or definitions == [value]:
            specified.append(name)
        else:
            where.append(f"{name} = {text}")
    return WrittenGoal(
        goal.name,
        written(goal.formula, style),
        (goal.domain,) if goal.domain else tuple(written(part, style) for part in goal.given),
        (*where, *([f"{', '.join(specified)} as specified"] if specified else [])),
    )


def _folded(terms: Iterable[Expr]) -> set[Folded]:
    return {part for term in terms for part in term.atoms(Folded)}


def _common_inputs(goal: Goal) -> dict[Symbol, Expr]:
    """The inputs that have one value throughout the goal, which is then stated only once."""
    values: dict[Symbol, list[Expr]] = defaultdict(list)
    taken = {symbol for term in goal.terms for symbol in term.free_symbols}
    folded = _folded(goal.terms)
    for term in folded:
        taken |= set(ROTATION_INPUTS if is_rotation(term) else ())
        for symbol, value in term.values.items():
            values[symbol].append(value)
    names = {term.name.text for term in folded}
    return {
        symbol: found[0]
        for symbol, found in sorted(values.items(), key=lambda item: item[0].name)
        if len(found) > 1 and len(set(found)) == 1 and symbol not in taken
        if symbol.name not in names
    }


def _variants(names: set[FoldedName], clauses: tuple[Clause, ...]) -> dict[FoldedName, list[str]]:
    """For each folded symbol, the clauses of its own that some namesake was read without.

    A symbol that has no such namesake is marked if the theorem as a whole defines it otherwise.
    """
    lookups = {name: name.lookup for name in names if name.lookup}
    variants = {}
    for name, lookup in lookups.items():
        namesakes = [other for each, other in lookups.items() if each.text == name.text]
        own = [c for c in lookup.sources if any(c not in other.clauses for other in namesakes)]
        if all(other.clauses == lookup.clauses != clauses for other in namesakes):
            own = [c for c in lookup.sources if _has_rival(c, set(clauses) - set(lookup.clauses))]
        variants[name] = [clause.id for clause in own]
    return variants


def _has_rival(clause: Clause, others: Iterable[Clause]) -> bool:
    return any(clause.defines.keys() & other.defines.keys() for other in others)


def _clauses_under(theorem: Theorem) -> set[Clause]:
    return set(theorem.clauses).union(*map(_clauses_under, theorem.lemmas))
