"""Multiplies polynomials out, and makes each product of unknowns an unknown of its own.

What follows linearly then, follows for the true products too. Most proofs here list the products
that they need as lemmas, and linear arithmetic is quick and stable where the nonlinear is not.
"""

from collections import defaultdict
from fractions import Fraction
from itertools import product
from math import prod
from typing import Any

import z3

Term = Any  # a Z3 expression
# The sorted ids of each monomial's factors, and its coefficient.
Polynomial = dict[tuple[int, ...], Fraction]

_RING = (z3.Z3_OP_ADD, z3.Z3_OP_SUB, z3.Z3_OP_UMINUS, z3.Z3_OP_MUL, z3.Z3_OP_TO_REAL, z3.Z3_OP_ANUM)


class Linearizer:
    """Use one for all the assertions of a problem, and keep them alive: it goes by their ids."""

    def __init__(self) -> None:
        self._linear: dict[int, Term] = {}
        self._polynomials: dict[int, Polynomial] = {}
        self._unknowns: dict[tuple[int, ...], Term] = {}

    def __call__(self, term: Term) -> Term:
        if (key := term.get_id()) not in self._linear:
            if term.decl().kind() in _RING:
                self._linear[key] = self._sum(self._polynomial(term), term)
            elif children := term.children():
                self._linear[key] = term.decl()(*map(self, children))
            else:
                self._linear[key] = term
        return self._linear[key]

    def _polynomial(self, term: Term) -> Polynomial:
        if (key := term.get_id()) not in self._polynomials:
            self._polynomials[key] = self._multiply_out(term)
        return self._polynomials[key]

    def _multiply_out(self, term: Term) -> Polynomial:
        kind = term.decl().kind()
        if kind == z3.Z3_OP_ANUM:
            return {(): Fraction(term.as_string())}
        if kind not in _RING:
            self._unknowns[term.get_id(),] = self(term)
            return {(term.get_id(),): Fraction(1)}
        parts = [self._polynomial(child) for child in term.children()]
        result: Polynomial = defaultdict(Fraction)
        if kind == z3.Z3_OP_MUL:
            for choice in product(*(part.items() for part in parts)):
                factors = tuple(sorted(factor for monomial, _ in choice for factor in monomial))
                result[factors] += prod(coefficient for _, coefficient in choice)
            return result
        for place, part in enumerate(parts):
            negated = kind == z3.Z3_OP_UMINUS or (kind == z3.Z3_OP_SUB and place > 0)
            for monomial, coefficient in part.items():
                result[monomial] += -coefficient if negated else coefficient
        return result

    def _sum(self, polynomial: Polynomial, original: Term) -> Term:
        number = z3.IntVal if original.is_int() else z3.RealVal
        terms = [number(str(polynomial.get((), 0)), original.ctx)]
        for monomial, coefficient in polynomial.items():
            if monomial and coefficient:
                terms.append(number(str(coefficient), original.ctx) * self._unknown(monomial))
        return z3.Sum(terms)

    def _unknown(self, monomial: tuple[int, ...]) -> Term:
        if monomial not in self._unknowns:
            factors = [self._unknowns[factor,] for factor in monomial]
            fresh = z3.FreshInt if all(factor.is_int() for factor in factors) else z3.FreshReal
            self._unknowns[monomial] = fresh("product", factors[0].ctx)
        return self._unknowns[monomial]
