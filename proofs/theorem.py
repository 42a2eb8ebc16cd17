"""A theorem is a list of claims, built from the spec's clauses each time it is proved."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from inspect import cleandoc
from typing import Literal

from sympy import And, Expr, Implies, Symbol, true
from sympy.logic.boolalg import Boolean

from ropespec.proofs.clauses import Spec
from ropespec.proofs.folded import is_folded
from ropespec.proofs.terms import Point, equal, is_whole, substitute
from ropespec.spec.clause import Clause

# Each name, and its value as text.
Example = Mapping[str, str]


@dataclass(frozen=True)
class Fact:
    """Something that a proof leans on, and why it may."""

    formula: Boolean
    kind: Literal["trusted", "lemma", "aside"]
    source: str = ""


def aside(*formulas: Boolean) -> Fact:
    """The last formula follows from the others alone, over the reals. It gets its own proof."""
    return Fact(Implies(And(*formulas[:-1]), formulas[-1]), "aside")


@dataclass(frozen=True)
class Claim:
    """For all values of its symbols that meet `given`, `goal` holds."""

    name: str
    goal: Boolean
    _: KW_ONLY
    # A near miss, which must fail at a point that meets `given`.
    twin: Boolean
    given: tuple[Boolean, ...] = ()
    # Abbreviations. Each may use the others, but never itself.
    where: Mapping[Symbol, Expr] = field(default_factory=dict)
    by: tuple[Fact, ...] = ()
    # Prove it for real sizes too, which is more, and which solvers often find easier.
    over_reals: bool = False
    # Narrows the search for counterexamples. It plays no part in the proof.
    near: Point = field(default_factory=dict)
    # The goal in a form that is easier to read: as an equation of tuples, or before the values
    # that `given` fixes were put in. It is printed only if it comes to the same.
    general: Boolean | None = None

    @property
    def premises(self) -> tuple[Boolean, ...]:
        return (*self.given, *(equal(name, value) for name, value in self.where.items()))


@dataclass(frozen=True)
class Enumeration:
    """A claim about a finite set. Each search visits all of it, or returns a counterexample."""

    name: str
    domain: str
    goal: Boolean
    twin: Boolean
    search: Callable[[Boolean], Example | None]
    # The trusted facts that the search relies on.
    trusted: tuple[str, ...] = ()


def is_step(claim_name: str) -> bool:
    """Whether the claim is the step of an induction, whose base is named alike."""
    return claim_name.split("-")[-1] == "step"


Builder = Callable[[Spec], Iterable[Claim | Enumeration]]


@dataclass(frozen=True)
class Theorem:
    """A citable statement. Its id is never reused."""

    id: str
    statement: str
    clauses: tuple[Clause, ...]
    build: Builder
    lemmas: tuple["Theorem", ...] = ()

    def claims(self) -> tuple[Claim | Enumeration, ...]:
        return tuple(self.build(Spec(self.clauses)))

    def used_lemmas(self, claims: Iterable[Claim | Enumeration]) -> tuple["Theorem", ...]:
        """The lemmas of which one of its claims is given an instance that says something."""
        facts = (fact for claim in claims if isinstance(claim, Claim) for fact in claim.by)
        used = {fact.source for fact in facts if fact.kind == "lemma" and fact.formula != true}
        return tuple(lemma for lemma in self.lemmas if lemma.id in used)

    def instance(self, name: str, at: Point | None = None) -> Fact:
        """One of the claims as a lemma, with terms in place of its symbols."""
        point = at or {}
        if is_folded(list(point.values())):  # the claim is being built only to be printed
            return Fact(true, "lemma", self.id)
        for symbol, term in point.items():
            if symbol.is_integer and not is_whole(term):
                raise ValueError(f"{self.id} holds for integer {symbol}, and {term} may not be one")
        for claim in self.build(Spec(self.clauses)):
            if isinstance(claim, Claim) and claim.name == name:
                formula = Implies(And(*claim.premises), claim.goal)
                return Fact(substitute(formula, point), "lemma", self.id)
        raise LookupError(f"{self.id} has no claim named {name}")


def theorem(
    id: str, *clauses: Clause, lemmas: tuple[Theorem, ...] = ()
) -> Callable[[Builder], Theorem]:
    """Declare a theorem. The function's docstring is its statement."""

    def declare(build: Builder) -> Theorem:
        statement = " ".join(cleandoc(build.__doc__ or "").split())
        return Theorem(id, statement, clauses, build, lemmas)

    return declare
