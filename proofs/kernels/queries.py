"""Queries as SMT-LIB text. What is exported for another solver is what Z3 was given."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

import z3

from ropespec.proofs.kernels.formulas import Formula, Model, names_in
from ropespec.proofs.kernels.polynomial import Number, Poly
from ropespec.proofs.solving.solver import STEPS, Status, decide

_PLAIN_NAME = re.compile(r"[BSP]|pair|(program|lane|turn|index)\d+")
_RELATIONS = {">=": ">=", "==": "=", "!=": "distinct"}


@dataclass(frozen=True)
class Query:
    """Assertions that cannot all hold if a goal is true."""

    logic: str
    text: str

    def as_file(self, comments: Iterable[str]) -> str:
        header = [f"; {comment}" for comment in comments] + [
            "(set-info :smt-lib-version 2.6)",
            f"(set-logic {self.logic})",
            "(set-info :status unsat)",
        ]
        return "\n".join([*header, self.text, "(check-sat)\n"])


def ask(formulas: list[Formula], effort: int = 1) -> tuple[Query, Status, Model]:
    """Whether integers can meet all the formulas, and if so which. `effort` scales the limit."""
    short = _short_names(name for formula in formulas for name in names_in(formula))
    query = _query("QF_NIA", "Int", short, [_formula(formula, short) for formula in formulas])
    status, model = _answer(query, effort)
    return query, status, {name: model.get(short[name], 0) for name in short if status == "sat"}


def identity(left: Poly, right: Poly) -> Query:
    """That two polynomials over the reals differ somewhere."""
    short = _short_names([*right.names, *left.names])
    sides = " ".join(_sum(side, short) for side in (left, right))
    return _query("QF_NRA", "Real", short, [f"(distinct {sides})"])


@lru_cache(maxsize=2**14)
def _answer(query: Query, effort: int) -> tuple[Status, Model]:
    context = z3.Context()
    status, model = decide(z3.parse_smt2_string(query.text, ctx=context), context, STEPS * effort)
    if status != "sat":
        return status, {}
    constants = [each for each in model.decls() if not each.arity()]
    return status, {c.name(): model[c].as_long() for c in constants if z3.is_int_value(model[c])}


def _short_names(names: Iterable[str]) -> dict[str, str]:
    """Numbered in order, so that queries which differ only in their names are answered once."""
    return {
        name: name if _PLAIN_NAME.fullmatch(name) else f"n{number}"
        for number, name in enumerate(dict.fromkeys(names))
    }


def _query(logic: str, sort: str, short: Mapping[str, str], assertions: list[str]) -> Query:
    declarations = [f"(declare-const {name} {sort})" for name in short.values()]
    return Query(logic, "\n".join(declarations + [f"(assert {each})" for each in assertions]))


def _formula(formula: Formula, short: Mapping[str, str]) -> str:
    kind, parts = formula
    if kind in _RELATIONS:
        return f"({_RELATIONS[kind]} {_sum(parts, short)} 0)"
    empty = "true" if kind == "and" else "false"
    return _applied(kind, [_formula(part, short) for part in parts], empty)


def _sum(term: Poly, short: Mapping[str, str]) -> str:
    products = [
        _applied("*", [_number(factor)] * (factor != 1) + [short[name] for name in monomial], "1")
        for monomial, factor in sorted(term.terms.items())
    ]
    return _applied("+", products, "0")


def _number(value: Number) -> str:
    if value < 0:
        return f"(- {_number(-value)})"
    return str(value) if value.denominator == 1 else f"(/ {value.numerator} {value.denominator})"


def _applied(operator: str, parts: list[str], empty: str) -> str:
    return f"({operator} {' '.join(parts)})" if len(parts) > 1 else parts[0] if parts else empty
