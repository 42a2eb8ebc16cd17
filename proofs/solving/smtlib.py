"""Stand-alone SMT-LIB files, so that another solver can check what Z3 did."""

import re
import textwrap
from collections.abc import Iterable

from sympy.logic.boolalg import Boolean

from ropespec.proofs.solving.translate import Translator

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
    # cvc5 uses its complete method only where it is told that there are no integers.
    logic = "QF_NIRA" if any(map(_INTEGERS.search, body)) else "QF_NRA"
    lines = [
        *(f"; {line}" for part in comment.splitlines() for line in textwrap.wrap(part, 98)),
        "(set-info :smt-lib-version 2.6)",
        f"(set-logic {logic})",
        f"(set-info :status {status})",
        *body,
        "(check-sat)",
    ]
    return "\n".join(lines) + "\n"
