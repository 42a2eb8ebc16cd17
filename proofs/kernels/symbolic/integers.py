"""Exact integers as polynomials, over sizes, lanes and unknowns that each have a definition.

Solvers give up on products of sizes. So a quotient is taken apart by long division wherever the
remainder is shown to be in range, and what is left for the solver is nearly linear.

Every definition can be met whatever the other unknowns are, so assuming one excludes nothing.
A term that was made under `given` is right only where that holds.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations, count
from typing import Any

import sympy
from sympy import Expr, Symbol

from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.expected import Index
from ropespec.proofs.kernels.formulas import (
    FALSE,
    TRUE,
    Formula,
    Model,
    at_least,
    below,
    conjuncts,
    equal,
    every,
    implies,
    inside,
    names_in,
    negation,
    same,
    some,
)
from ropespec.proofs.kernels.polynomial import ZERO, Poly, element, evaluate, poly, unknown
from ropespec.proofs.kernels.queries import Query, ask

_EFFORTS = (1, 8)  # Z3 has several tactics, and each is first given a short try
_MOST_CASES = 8  # that are split further, for one goal

Given = tuple[Formula, ...]


def also(given: Given, *formulas: Formula) -> Given:
    return conjuncts(every([*given, *formulas]))


class Integers:
    """Serves one range of sizes."""

    def __init__(
        self, sizes: Mapping[str, Poly], facts: Iterable[Formula], packed: bool, positions: int = 1
    ) -> None:
        """Positions are rows of the cache, or if there is none, below `positions`."""
        self.sizes, self.facts, self._packed = sizes, list(facts), packed
        self._rows = sizes.get("P", poly(positions))
        self.obligation = "bounds"  # the one that queries are now made for
        self.queries: dict[Query, str] = {}  # those that cannot be met
        self.divisions: dict[tuple[Poly, Poly], tuple[Poly, Poly]] = {}
        self.loads: dict[str, tuple[str, Index]] = {}
        self._definitions: dict[str, Formula] = {}
        self._numbers = count()
        self._lists: dict[tuple[int, ...], int] = {}
        # For a tensor's greatest or least element: its rank, and how it compares with each.
        self._extremes: dict[str, tuple[int, Callable[[Index], Formula]]] = {}

    def fresh(self) -> int:
        return next(self._numbers)

    def define(self, name: str, definition: Formula) -> Poly:
        self._definitions[name] = definition
        return unknown(name)

    def choose(self, condition: Formula, then: Poly, otherwise: Poly) -> Poly:
        if condition in (TRUE, FALSE) or then == otherwise:
            return then if condition == TRUE else otherwise
        name = f"(if {spelt(condition)} then {then} else {otherwise})"
        chosen = unknown(name)
        cases = [(condition, then), (negation(condition), otherwise)]
        return self.define(name, some(every([when, equal(chosen, it)]) for when, it in cases))

    def divide(self, top: Poly, bottom: Poly, given: Given) -> tuple[Poly, Poly]:
        """The floor of the quotient, and the remainder."""
        if not self.shows(given, at_least(bottom, 1)):
            raise NotUnderstood(f"a division by {bottom}, which may not be positive")
        quotient, rest = _long_division(top, bottom)
        if rest.constant is not None and bottom.constant is not None:
            more, left = divmod(rest.constant, bottom.constant)
            return quotient + more, poly(left)
        if self.shows(given, inside(rest, 0, bottom)):
            return quotient, rest
        # A constant may have been split in the wrong place, as for a head after all those of q.
        if top.terms.get((), 0) < 0:
            for more in (-1, -int(quotient.terms.get((), 0))):
                if more and self.shows(given, inside(rest - bottom * more, 0, bottom)):
                    return quotient + more, rest - bottom * more
        if (rest, bottom) not in self.divisions:
            names = f"(({rest}) div ({bottom}))", f"(({rest}) mod ({bottom}))"
            whole, part = map(unknown, names)
            exact = every([equal(rest, whole * bottom + part), inside(part, 0, bottom)])
            for name in names:
                self.define(name, implies(at_least(bottom, 1), exact))
            self.divisions[rest, bottom] = whole, part
        whole, part = self.divisions[rest, bottom]
        return quotient + whole, part

    def loaded(self, tensor: str, index: Index) -> Poly:
        """An element of positions, offsets or cu_seqlens, with the preconditions on it."""
        name = element(tensor, index)
        value, sizes = unknown(name), self.sizes
        self.loads[name] = tensor, index
        if tensor == "positions":
            return self.define(name, inside(value, 0, self._rows))
        (sequence,) = index
        if tensor == "cu_seqlens":
            first = implies(at_least(ZERO, sequence), equal(value, 0))
            last = implies(at_least(sequence, sizes["B"]), equal(value, sizes["S"]))
            return self.define(name, every([inside(value, 0, sizes["S"] + 1), first, last]))
        length = sizes["S"]
        if self._packed:
            start, stop = (self.loaded("cu_seqlens", (sequence + step,)) for step in (0, 1))
            length = stop - start
        return self.define(name, inside(value, 0, self._rows - length + 1))

    def listed(self, values: tuple[int, ...], which: Poly) -> Poly:
        """One of a list of constants, which is stated in runs of even steps."""
        if which.constant is not None and 0 <= which.constant < len(values):
            return poly(values[int(which.constant)])
        runs, start = [], 0
        while start < len(values):
            stop = min(start + 2, len(values))
            step = values[stop - 1] - values[start]
            while stop < len(values) and values[stop] - values[stop - 1] == step:
                stop += 1
            runs.append((inside(which, start, stop), (which - start) * step + values[start]))
            start = stop
        if len(runs) == 1:
            return runs[0][1]
        name = f"list{self._lists.setdefault(values, len(self._lists))}({which})"
        cases = some(every([when, equal(unknown(name), value)]) for when, value in runs)
        return self.define(name, implies(inside(which, 0, len(values)), cases))

    def extreme_of(
        self, greatest: bool, shape: Index, elements: Callable[[Index, Given], Poly]
    ) -> Poly:
        """A tensor's greatest or least element. It is one of them, and none lies beyond it."""
        name = f"{'max' if greatest else 'min'}#{self.fresh()}"
        place = tuple(unknown(f"index{axis} of {name}") for axis in range(len(shape)))

        def within(index: Index) -> Formula:
            return every(inside(at, 0, size) for at, size in zip(index, shape, strict=True))

        found = elements(place, conjuncts(within(place)))

        def bounds(index: Index) -> Formula:
            other = self._renamed(found, dict(zip(map(str, place), index, strict=True)))
            ordered = (unknown(name), other) if greatest else (other, unknown(name))
            return implies(within(index), at_least(*ordered))

        if self._can_rename(found):
            self._extremes[name] = len(shape), bounds
        attained = every([within(place), equal(unknown(name), found)])
        return self.define(name, implies(within((ZERO,) * len(shape)), attained))

    def _can_rename(self, term: Poly) -> bool:
        """Whether it is made of free unknowns, and of elements at such."""
        return all(
            all(map(self._can_rename, self.loads[name][1]))
            if name in self.loads
            else name not in self._definitions
            for name in term.names
        )

    def _renamed(self, term: Poly, values: Mapping[str, Poly]) -> Poly:
        def value_of(name: str) -> Poly:
            if name not in self.loads:
                return values.get(name, unknown(name))
            tensor, index = self.loads[name]
            return self.loaded(tensor, tuple(self._renamed(at, values) for at in index))

        return term.replace(value_of)

    def indices_in(self, model: Model) -> dict[tuple[str, tuple[int, ...]], int]:
        """The elements of positions, offsets and cu_seqlens that a model gives a value."""
        return {
            (tensor, tuple(part.at(model) for part in index)): model[name]
            for name, (tensor, index) in self.loads.items()
            if name in model
        }

    def sequence_of(self, token: Poly) -> Poly:
        name = f"sequence({token})"
        sequence = unknown(name)
        start, stop = (self.loaded("cu_seqlens", (sequence + step,)) for step in (0, 1))
        holds = every([inside(sequence, 0, self.sizes["B"]), inside(token, start, stop)])
        return self.define(name, implies(inside(token, 0, self.sizes["S"]), holds))

    def integer(self, term: Expr, at: Mapping[Symbol, Poly]) -> Poly:
        """Reads the specification's index formulas, and torch's formulas for sizes."""

        def leaf(part: Expr) -> Poly:
            kind = type(part).__name__
            if part in at:
                return at[part]
            if kind in ("FloorDiv", "CleanDiv", "Mod", "PythonMod"):
                top, bottom = (self.integer(argument, at) for argument in part.args)
                return self.divide(top, bottom, ())[kind.endswith("Mod")]
            if kind == "TruncToInt" and type(part.args[0]).__name__ == "IntTrueDiv":
                top, bottom = (self.integer(argument, at) for argument in part.args[0].args)
                if self.shows((), at_least(top, 0)):
                    return self.divide(top, bottom, ())[0]
            if kind in ("floor", "FloorToInt", "CeilToInt"):
                (ratio,), sign = part.args, -1 if kind == "CeilToInt" else 1
                exact = type(ratio).__name__ == "IntTrueDiv"  # sizes are far below 2^53
                top, bottom = ratio.args if exact else ratio.as_numer_denom()
                return (
                    self.divide(self.integer(sign * top, at), self.integer(bottom, at), ())[0]
                    * sign
                )
            if kind in ("Min", "Max"):
                best, *others = (self.integer(argument, at) for argument in part.args)
                for other in others:
                    best = self.extreme(kind == "Max", best, other, ())
                return best
            if kind == "Piecewise" and part.args[-1].cond == sympy.true:
                result = self.integer(part.args[-1].expr, at)
                for value, when in reversed(part.args[:-1]):
                    result = self.choose(self.condition(when, at), self.integer(value, at), result)
                return result
            raise NotUnderstood(f"the size {term} is not understood")

        result: Poly = evaluate(sympy.sympify(term), leaf)
        if any(factor.denominator != 1 for factor in result.terms.values()):
            raise NotUnderstood(f"the size {term} may not be whole")
        return result

    def condition(self, term: Any, at: Mapping[Symbol, Poly]) -> Formula:
        if term in (sympy.true, sympy.false):
            return TRUE if term else FALSE
        if isinstance(term, sympy.And | sympy.Or | sympy.Not):
            parts = [self.condition(part, at) for part in term.args]
            if isinstance(term, sympy.Not):
                return negation(parts[0])
            return every(parts) if isinstance(term, sympy.And) else some(parts)
        if not isinstance(term, sympy.Rel):
            raise NotUnderstood(f"the condition {term} is not understood")
        return compare(term.rel_op, self.integer(term.lhs, at), self.integer(term.rhs, at))

    def extreme(self, greatest: bool, one: Poly, other: Poly, given: Given) -> Poly:
        first = at_least(one, other) if greatest else at_least(other, one)
        if self.shows(given, first):
            return one
        second = at_least(other, one) if greatest else at_least(one, other)
        return other if self.shows(given, second) else self.choose(first, one, other)

    def settled(self, condition: Formula) -> Formula:
        """A condition on the sizes alone often has one answer throughout their range."""
        if self.sizes.keys() >= set(names_in(condition)):
            if self.shows((), condition):
                return TRUE
            if self.shows((), negation(condition)):
                return FALSE
        return condition

    def shows(self, given: Given, goal: Formula) -> bool:
        """False says nothing."""
        wanted = every(part for part in conjuncts(goal) if part not in given)
        if wanted in (TRUE, FALSE):
            return wanted == TRUE
        # Hypotheses about other unknowns only hide that the same query was answered before.
        relevant, waiting = self._closed([negation(wanted)]), [*given, *self.facts]
        while True:
            names = {name for formula in relevant for name in names_in(formula)}
            near = [formula for formula in waiting if names.intersection(names_in(formula))]
            if not near:
                return self._ask(relevant)[0] == "unsat"
            waiting = [formula for formula in waiting if formula not in near]
            relevant = self._closed([*relevant, *near])

    def example(self, formulas: Sequence[Formula], names: Iterable[str] = ()) -> Model | None:
        """Values that meet the formulas, with those of `names`; or None if there are none."""
        if FALSE in formulas:
            return None
        closed = self._closed([*self.facts, *formulas], names)
        return self._by_cases(closed, iter(range(_MOST_CASES)))

    def _by_cases(self, formulas: list[Formula], cases: Iterator[int]) -> Model | None:
        """Where Z3 gives up, the shortest disjunction is split, and each case is asked alone."""
        for effort in _EFFORTS:
            status, model = self._ask(formulas, effort)
            if status != "unknown":
                return model if status == "sat" else None
        choices = [formula for formula in formulas if formula.kind == "or"]
        if not choices or next(cases, None) is None:
            raise NotUnderstood("Z3 gave up")
        choice = min(choices, key=lambda formula: len(formula.parts))
        rest = [formula for formula in formulas if formula != choice]
        for case in choice.parts:
            if (found := self._by_cases([*rest, *conjuncts(case)], cases)) is not None:
                return found
        return None

    def _ask(self, formulas: list[Formula], effort: int = 1) -> tuple[str, Model]:
        formulas = self._closed([*formulas, *self._comparisons(formulas)])
        query, status, model = ask([*formulas, *self._congruences(formulas)], effort)
        if status == "unsat":
            self.queries.setdefault(query, self.obligation)
        return status, model

    def _closed(self, formulas: list[Formula], names: Iterable[str] = ()) -> list[Formula]:
        """With the definition of every unknown in them."""
        found = dict.fromkeys(formulas)
        waiting = [*names, *(name for formula in formulas for name in names_in(formula))]
        seen = set()
        while waiting:
            if (name := waiting.pop()) not in seen and name in self._definitions:
                seen.add(name)
                found[self._definitions[name]] = None
                waiting += names_in(self._definitions[name])
                waiting += [n for part in self.loads.get(name, ("", ()))[1] for n in part.names]
        return [formula for formula in found if formula != TRUE]

    def _comparisons(self, formulas: list[Formula]) -> list[Formula]:
        """Of each extreme with its tensor's elements, at the indices that the formulas speak of."""
        names = dict.fromkeys(name for formula in formulas for name in names_in(formula))
        indices = dict.fromkeys(self.loads[name][1] for name in names if name in self.loads)
        extremes = [self._extremes[name] for name in names if name in self._extremes]
        return [bounds(at) for rank, bounds in extremes for at in indices if len(at) == rank]

    def _congruences(self, formulas: list[Formula]) -> Iterable[Formula]:
        """One element has one value, and boundaries never fall."""
        names = dict.fromkeys(n for f in formulas for n in names_in(f) if n in self.loads)
        for one, other in combinations(names, 2):
            (tensor, here), (other_tensor, there) = self.loads[one], self.loads[other]
            if tensor == other_tensor == "cu_seqlens":
                yield implies(at_least(here[0], there[0]), at_least(unknown(one), unknown(other)))
                yield implies(at_least(there[0], here[0]), at_least(unknown(other), unknown(one)))
            elif tensor == other_tensor:
                yield implies(same(here, there), equal(unknown(one), unknown(other)))


def compare(relation: str, left: Poly, right: Poly) -> Formula:
    if relation in ("==", "!="):
        return equal(left, right) if relation == "==" else negation(equal(left, right))
    if relation[0] == ">":
        left, right = right, left
    return at_least(right, left) if relation.endswith("=") else below(left, right)


def spelt(formula: Formula) -> str:
    if formula.kind in ("and", "or"):
        return f"({f' {formula.kind} '.join(map(spelt, formula.parts))})"
    return f"{formula.parts} {formula.kind} 0"


def _long_division(top: Poly, bottom: Poly) -> tuple[Poly, Poly]:
    """Any quotient is right, with its own remainder. This one tends to leave a small one."""
    lead = max(bottom.terms, key=lambda monomial: (len(monomial), monomial))
    quotient = ZERO
    while True:
        for monomial, factor in sorted(top.terms.items(), key=lambda term: -len(term[0])):
            times, over = divmod(abs(int(factor)), abs(int(bottom.terms[lead])))
            # An unknown that is split between quotient and remainder is hard to solve for.
            whole = times and not (over and monomial)
            if whole and all(monomial.count(name) >= lead.count(name) for name in lead):
                left = list(monomial)
                for name in lead:
                    left.remove(name)
                step = Poly({tuple(left): times if factor * bottom.terms[lead] > 0 else -times})
                quotient, top = quotient + step, top - step * bottom
                break
        else:
            return quotient, top
