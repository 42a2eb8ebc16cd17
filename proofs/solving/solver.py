"""Runs Z3 under resource limits, which count steps and so give the same answer on every run."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import z3
from sympy import Rational
from sympy.logic.boolalg import Boolean

from ropespec.proofs.solving.translate import Translator
from ropespec.proofs.terms import Point

STEPS = 1_000_000
# Z3 counts little of its work on huge algebraic numbers. This stops such a run as unknown, and
# is far beyond what any proof here takes.
_BACKSTOP_MILLISECONDS = 30_000


@dataclass(frozen=True)
class Answer:
    status: Literal["sat", "unsat", "unknown"]
    trusted: frozenset[str] = frozenset()
    model: Point = field(default_factory=dict)


def solver_version() -> str:
    return f"Z3 {z3.get_version_string()}"


def solve(formulas: Iterable[Boolean], steps: int = STEPS) -> Answer:
    """Whether the formulas can all hold. Raises `Untranslatable`."""
    translator = Translator()
    assertions = [translator(formula) for formula in formulas] + translator.background
    trusted = frozenset(translator.trusted)
    for tactic, share in _tactics(translator.context):
        solver = tactic.solver()
        solver.set(rlimit=max(1, int(steps * share)), timeout=_BACKSTOP_MILLISECONDS)
        solver.add(assertions)
        status = solver.check()
        if status == z3.unsat:
            return Answer("unsat", trusted)
        if status == z3.sat:
            model = solver.model()
            values = {
                symbol: _rational(model.eval(variable, model_completion=True))
                for symbol, variable in translator.variables.items()
            }
            return Answer("sat", trusted, values)
    return Answer("unknown", trusted)


def _tactics(context: Any) -> list[tuple[Any, float]]:
    """Z3's own choice of tactics switches by the clock, so the order is fixed here."""

    def tactic(name: str, **options: Any) -> Any:
        return z3.With(z3.Tactic(name, context), ctx=context, **options)

    def expanded(**options: Any) -> Any:
        monomials = tactic("simplify", som=True, som_blowup=10**6, arith_lhs=True, sort_sums=True)
        return z3.Then(monomials, tactic("smt", **options), ctx=context)

    return [
        (expanded(**{"arith.nl": False}), 0.5),  # each product is an unknown of its own
        (expanded(**{"arith.nl.nra": False}), 0.2),
        (tactic("qfnra-nlsat"), 1),
        (tactic("smt"), 0.5),
    ]


def _rational(value: Any) -> Rational:
    if z3.is_algebraic_value(value):
        value = value.approx(20)
    return Rational(value.as_string())
