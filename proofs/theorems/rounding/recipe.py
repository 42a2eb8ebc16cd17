"""A way to compute a value, as a list of roundings, and the claim that a budget covers it."""

from dataclasses import dataclass, field
from itertools import product as choices

from sympy import Add, Expr, Max, Mul, Rational, S, Symbol, exp, ordered, sympify
from sympy.logic.boolalg import Boolean

from ropespec.proofs.terms import Point, between, reals, substitute, within
from ropespec.proofs.theorem import Claim, Fact
from ropespec.proofs.theorems.inequalities import product
from ropespec.proofs.theorems.rounding.drift import (
    COARSEST,
    compounded,
    meaningful,
    quotient,
    small,
)
from ropespec.spec.budget.angle import compound
from ropespec.spec.notation import size


@dataclass
class Recipe:
    """Gathers one claim's assumptions, and the products that let a linear solver prove it.

    Nothing here is trusted: a wrong bound only leaves the claim unproved.
    """

    allowed: Expr  # the budget, from the spec
    given: list[Boolean] = field(default_factory=list)
    by: list[Fact] = field(default_factory=list)
    where: dict[Symbol, Expr] = field(default_factory=dict)
    # What `bound` takes for the size of a term, in place of its absolute value.
    sizes: dict[Expr, Expr] = field(default_factory=dict)
    errors: dict[Symbol, Expr] = field(default_factory=dict)

    def not_negative(self, *terms: Expr) -> None:
        self.given += [term >= 0 for term in terms]
        self.sizes |= {term: term for term in terms}

    def up_to(self, most: Expr, *terms: Expr) -> None:
        self.given += [between(0, term, most) for term in terms]
        self.sizes |= {term: term for term in terms}

    def error(self, name: str, bound: Expr) -> Symbol:
        error = self._new(name)
        self.given.append(within(error, bound))
        self.sizes[error] = self.errors[error] = bound
        return error

    def drift(self, **steps: Expr) -> Expr:
        """The sum of each step's drift, which is at most the bound that is given for it."""
        return Add(*(self.error(f"{step}_drift", bound) for step, bound in steps.items()))

    def total(self, drift: Expr) -> Expr:
        """The bound on a drift."""
        return self.spelled(self.bound(drift))

    def spelled(self, total: Expr) -> Expr:
        """The total as the budget writes it in a `compound`, so that a solver sees one term."""
        spelled = (1 - part for call in ordered(self.allowed.atoms(Max)) for part in call.args)
        return next((each for each in spelled if _expanded(each - total) == 0), total)

    def gain(self, name: str, drift: Expr, most: Expr | None = None) -> Symbol:
        """The factor exp(drift). The drift's bound is taken to be below 1, or at most `most`."""
        gain, total = self.name(name, exp(drift)), self.total(drift)
        self.by.append(compounded(drift, total))
        self.sizes |= {gain - 1: compound(total), gain: 1 + compound(total)}
        if most is None:
            self.given.append(meaningful(total))
        else:
            self.given.append(total <= most)
            self.by.append(small(total, most))
            self.sizes[gain] = 1 / (1 - most)
        return gain

    def name(self, name: str, value: Expr) -> Symbol:
        symbol = self._new(name)
        self.where[symbol] = value
        return symbol

    def _new(self, name: str) -> Symbol:
        # Two roundings that shared a symbol would be taken to err alike.
        (symbol,) = reals(name)
        if symbol in self.errors or symbol in self.where or self.allowed.has(symbol):
            raise ValueError(f"{name} already stands for something")
        return symbol

    def bound(self, term: Expr) -> Expr:
        """A bound on the term's size, by the triangle inequality."""
        if term in self.sizes:
            return sympify(self.sizes[term])
        if term.is_Rational:
            return abs(term)
        if term.is_Add:
            return Add(*map(self.bound, term.args))
        if not term.is_Mul:
            return size(term)
        one, rest = term.as_two_terms()
        one_bound, rest_bound = self.bound(one), self.bound(rest)
        if not one.is_Rational:
            self.by.append(product(one, one_bound, rest, rest_bound))
        return one_bound * rest_bound

    def spare(self, term: Expr) -> None:
        """Shows that each product in the term is not negative, where none of its factors is."""
        for monomial in Add.make_args(_expanded(term)):
            so_far = S.One
            for factor in Mul.make_args(monomial.as_coeff_Mul()[1]):
                base, power = factor.as_base_exp()
                if power == -1:
                    self.by.append(quotient(0, 1, base, base))
                for part in [base] * power if power.is_Integer and power > 0 else [factor]:
                    if so_far != 1:
                        self.by.append(product(0, so_far, 0, part))
                    so_far *= part

    def covers(self, *bounds: Expr) -> None:
        """Shows that the budget is at least these bounds, if it has all their terms."""
        self.spare(self.allowed - Add(*bounds))

    def claim(self, name: str, error: Expr, near: Point | None = None) -> Claim:
        goal, twin = within(error, self.allowed), within(error, self.allowed / 8)
        return self.claim_that(name, goal, twin, near)

    def claim_that(
        self, name: str, goal: Boolean, twin: Boolean, near: Point | None = None
    ) -> Claim:
        """The twin is tried with each error at its bound, and other inputs at `near` or 1."""
        terms = (goal, *self.given, *self.where.values())
        inputs = set().union(*(term.free_symbols for term in terms)) - self.where.keys()
        point = {symbol: _usual(symbol) for symbol in ordered(inputs)} | dict(near or {})
        for error, bound in self.errors.items():
            value = substitute(sympify(bound), point)
            point[error] = (near or {}).get(error, value if value.is_Rational else S.Zero)
        return Claim(
            name,
            goal,
            twin=twin,
            given=tuple(dict.fromkeys(self.given)),
            where=self.where,
            by=tuple(dict.fromkeys(self.by)),
            over_reals=True,
            near=point,
        )


def _usual(symbol: Symbol) -> Rational:
    return COARSEST if symbol.name.startswith(("eps", "eta")) else S.One


def _expanded(term: Expr) -> Expr:
    """Multiplied out, but not inside functions or divisors, which a solver takes as unknowns."""
    if term.is_Add:
        return Add(*map(_expanded, term.args))
    if term.is_Mul:
        sums = (Add.make_args(_expanded(factor)) for factor in term.args)
        return Add(*(Mul(*choice) for choice in choices(*sums)))
    return term
