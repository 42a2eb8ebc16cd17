"""Runs Z3 under resource limits, which count steps and so give the same answer on every run."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import z3
from sympy import Rational
from sympy.logic.boolalg import Boolean

from ropespec.proofs.solving.linear import Linearizer
from ropespec.proofs.solving.translate import Translator
from ropespec.proofs.terms import Point

Status = Literal["sat", "unsat", "unknown"]

STEPS = 5_000_000
# Z3 counts little of its work on huge algebraic numbers. This stops such a run as unknown, and
# is far beyond what any proof here takes.
_BACKSTOP_MILLISECONDS = 10_000


@dataclass(frozen=True)
class Answer:
    status: Status
    trusted: frozenset[str] = frozenset()
    model: Point = field(default_factory=dict)


def solver_version() -> str:
    return f"Z3 {z3.get_version_string()}"


def solve(formulas: Iterable[Boolean], steps: int = STEPS, linear: bool = False) -> Answer:
    """Whether the formulas can all hold. Raises `Untranslatable`.

    With `linear`, products are taken as unknowns. That is quick, but can only show `unsat`.
    """
    translator = Translator()
    assertions = [translator(formula) for formula in formulas] + translator.background
    trusted, context = frozenset(translator.trusted), translator.context
    if linear:
        status, _ = _run(z3.Tactic("smt", context), list(map(Linearizer(), assertions)), steps)
        return Answer("unsat" if status == z3.unsat else "unknown", trusted)
    status, model = decide(assertions, context, steps)
    values = {
        symbol: _rational(model.eval(variable, model_completion=True))
        for symbol, variable in translator.variables.items()
        if status == "sat"
    }
    return Answer(status, trusted, values)


def decide(assertions: Any, context: Any, steps: int = STEPS) -> tuple[Status, Any]:
    """For Z3's own terms. With `sat` comes Z3's model."""
    for tactic, share in _tactics(context):
        status, solver = _run(tactic, assertions, steps // share)
        if status == z3.unsat:
            return "unsat", None
        if status == z3.sat:
            return "sat", solver.model()
        if solver.reason_unknown() == "timeout":
            break
    return "unknown", None


def _run(tactic: Any, assertions: list[Any], steps: int) -> tuple[Any, Any]:
    solver = tactic.solver()
    solver.set(rlimit=max(1, steps), timeout=_BACKSTOP_MILLISECONDS)  # 0 would mean no limit
    solver.add(assertions)
    return solver.check(), solver


def _tactics(context: Any) -> list[tuple[Any, int]]:
    """Each with the divisor of its limit. Z3's own choice switches by the clock, so is not used."""
    expand = z3.With(z3.Tactic("simplify", context), som=True, ctx=context)
    by_lemmas = z3.With(z3.Tactic("smt", context), **{"arith.nl.nra": False}, ctx=context)
    return [
        (z3.Then(expand, by_lemmas, ctx=context), 50),
        (z3.Tactic("qfnra-nlsat", context), 20),
        (z3.Tactic("smt", context), 50),
    ]


def _rational(value: Any) -> Rational:
    if z3.is_algebraic_value(value):
        value = value.approx(20)
    return Rational(value.as_string())
