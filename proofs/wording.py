"""Theorems and formulas as text, and the hash that pins a theorem."""

from collections.abc import Iterable
from hashlib import sha256
from itertools import groupby
from shutil import get_terminal_size
from textwrap import shorten

import sympy
from sympy import Expr, Symbol
from sympy.printing.str import StrPrinter

from ropespec.proofs.theorem import Claim, Enumeration, Theorem
from ropespec.spec.clause import Clause

_HASH_DIGITS = 16


class _Printer(StrPrinter):  # type: ignore[misc]
    def _print_Relational(self, term: Expr) -> str:
        sign = "=" if term.rel_op == "==" else term.rel_op
        return f"{self._print(term.lhs)} {sign} {self._print(term.rhs)}"

    def _joined(self, term: Expr, word: str) -> str:
        nested = sympy.And | sympy.Or | sympy.Implies | sympy.Equivalent
        return f" {word} ".join(
            f"({self._print(part)})" if isinstance(part, nested) else self._print(part)
            for part in term.args
        )

    def _print_And(self, term: Expr) -> str:
        return self._joined(term, "and")

    def _print_Or(self, term: Expr) -> str:
        return self._joined(term, "or")

    def _print_Implies(self, term: Expr) -> str:
        return self._joined(term, "implies")

    def _print_Equivalent(self, term: Expr) -> str:
        return self._joined(term, "iff")

    def _print_Not(self, term: Expr) -> str:
        return f"not ({self._print(term.args[0])})"

    def _print_Piecewise(self, term: Expr) -> str:
        cases = (
            self._print(value) + ("" if test == sympy.true else f" if {self._print(test)}")
            for value, test in term.args
        )
        return f"({' else '.join(cases)})"


def written(term: Expr) -> str:
    return str(_Printer().doprint(term)).replace("**", "^")


def assumed(claim: Claim | Enumeration) -> str:
    if isinstance(claim, Enumeration):
        return claim.domain
    return "; ".join(map(written, claim.given))


def subject(theorem: Theorem) -> str:
    """The folder or file of `theorems/` that holds it."""
    return theorem.build.__module__.removeprefix("ropespec.proofs.theorems.").split(".")[0]


def listing(theorems: Iterable[Theorem]) -> str:
    theorems = list(theorems)
    width = max(len(theorem.id) for theorem in theorems)
    room = max(40, get_terminal_size((120, 24)).columns - width - 4)
    lines = []
    for heading, group in groupby(theorems, subject):
        lines += ["", heading.capitalize()]
        lines += [
            f"  {t.id:{width}}  {shorten(t.statement, room, placeholder=' ...')}" for t in group
        ]
    return "\n".join(lines[1:])


def digest(theorem: Theorem) -> str:
    """Changes when a clause, a claim or a lemma does."""
    return digests([theorem])[theorem.id]


def digests(theorems: Iterable[Theorem]) -> dict[str, str]:
    """The hashes of the theorems and their lemmas, by id. Each is computed once."""
    found: dict[str, str] = {}

    def visit(theorem: Theorem) -> str:
        if theorem.id not in found:
            parts = [
                theorem.id,
                *(clause.digest for clause in theorem.clauses),
                *map(_claim_digest, theorem.claims()),
                *map(visit, theorem.lemmas),
            ]
            found[theorem.id] = sha256("\n".join(parts).encode()).hexdigest()[:_HASH_DIGITS]
        return found[theorem.id]

    for theorem in theorems:
        visit(theorem)
    return found


def _claim_digest(claim: Claim | Enumeration) -> str:
    formulas = [claim.goal, *(claim.premises if isinstance(claim, Claim) else ())]
    # A clause's digest does not depend on sympy's printers, or on its order of terms.
    numbered = {Symbol(str(k)): formula for k, formula in enumerate(formulas)}
    return Clause(claim.name, "", numbered).digest
