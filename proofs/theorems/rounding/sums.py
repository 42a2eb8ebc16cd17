"""Sums and maxima over channels, keys or queries, which a solver cannot be given whole."""

from dataclasses import replace

from sympy import Add, Dummy, Expr, diff

from ropespec.proofs.folded import notation
from ropespec.proofs.terms import Point, equal, one_term, reals, substitute, within
from ropespec.proofs.theorem import Claim
from ropespec.proofs.theorems.rounding.recipe import Recipe
from ropespec.spec.attention import visible

errors, bounds = reals("errors_so_far bounds_so_far")


@notation("{0}[{1} := {2}]")
def closed(term: Expr, reduction: Expr, value: Expr) -> Expr:
    """The term with a value for its sum or its maximum."""
    return substitute(term, dict.fromkeys(term.atoms(reduction), value))


@notation("empty({0})")
def empty(term: Expr, reduction: Expr) -> Expr:
    """The term with its sums taken over nothing."""
    return closed(term, reduction, 0)


@notation("each({0})")
def each(term: Expr, reduction: Expr) -> Expr:
    """What one more channel, key or query adds to a term that is linear in its sums."""
    sums = {call: Dummy(real=True) for call in term.atoms(reduction)}
    linear = term.xreplace(sums)
    if any(diff(linear, one).has(*sums.values()) for one in sums.values()):
        raise ValueError(f"{term} is not linear in its sums")
    return one_term(term, reduction) - empty(term, reduction)


@notation("summand({0})")
def inside(term: Expr, reduction: Expr) -> Expr:
    """What the term's one sum or maximum is taken over, or 0 if it has none."""
    return Add(*(call.args[0] for call in term.atoms(reduction)))


def step(recipe: Recipe, name: str, error: Expr, near: Point | None = None) -> Claim:
    """Adding one term keeps a sum of errors within the sum of their bounds."""
    claim = recipe.claim(f"{name}-step", error, near)
    return replace(
        claim,
        goal=within(errors + error, bounds + recipe.allowed),
        twin=within(errors + error, bounds + recipe.allowed / 8),
        given=(within(errors, bounds), *claim.given),
        near={**claim.near, errors: 0, bounds: 0},
    )


def counting(name: str, count: Expr, reduction: Expr) -> Claim:
    """For a visible key or query, the count goes up by one."""
    (so_far,) = reals("count_so_far")
    counted = so_far + each(count, reduction)
    return Claim(
        f"{name}-step",
        equal(counted, so_far + 1),
        twin=equal(counted, so_far),
        given=(equal(visible, 1),),
        near={visible: 1},
    )


def summed_by_terms(recipe: Recipe, name: str, *parts: Expr, near: Point | None = None) -> Claim:
    """The step, for an error whose parts the triangle inequality bounds well enough."""
    recipe.covers(*map(recipe.bound, parts))
    return step(recipe, name, Add(*parts), near)
