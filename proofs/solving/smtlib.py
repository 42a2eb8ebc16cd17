"""Stand-alone SMT-LIB files, so that another solver can check what Z3 did."""

import re
import textwrap
from collections.abc import Iterable

import z3
from sympy.logic.boolalg import Boolean

from ropespec.proofs.solving.translate import Term, Translator

_INTEGERS = re.compile(r"\b(Int|to_real|to_int|div)\b")


def smtlib(formulas: Iterable[Boolean], status: str, comment: str) -> str:
    """The problem that `solve` is given, with `status` as its expected answer."""
    translator = Translator()
    # Printed one by one: a Z3 solver would simplify them first, and so be trusted again.
    assertions = [translator(formula) for formula in formulas] + translator.background
    body = [
        *(unknown.decl().sexpr() for unknown in translator.unknowns.values()),
        *(f"(assert {assertion.sexpr()})" for assertion in assertions),
    ]
    # cvc5 uses its complete methods only where it is told that they apply.
    logic = "QF_NRA"
    if any(map(_INTEGERS.search, body)):
        logic = "QF_LIRA" if _are_linear(assertions) else "QF_NIRA"
    lines = [
        *(f"; {line}" for part in comment.splitlines() for line in textwrap.wrap(part, 98)),
        "(set-info :smt-lib-version 2.6)",
        f"(set-logic {logic})",
        f"(set-info :status {status})",
        *body,
        "(check-sat)",
    ]
    return "\n".join(lines) + "\n"


def _are_linear(terms: list[Term]) -> bool:
    """Whether every product is by a literal, and every quotient by one that is not 0."""
    waiting, seen = list(terms), set()
    while waiting:
        if (term := waiting.pop()).get_id() in seen:
            continue
        seen.add(term.get_id())
        parts = term.children()
        if z3.is_mul(term) and sum(not z3.is_app_of(p, z3.Z3_OP_ANUM) for p in parts) > 1:
            return False
        if z3.is_idiv(term) and not (z3.is_int_value(parts[1]) and parts[1].as_long()):
            return False
        waiting += parts
    return True
