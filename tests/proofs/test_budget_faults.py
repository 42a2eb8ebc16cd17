"""Makes each term of the budget too small in turn. Only a confirmed counterexample is a catch."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import sympy
from counterexamples import counterexample

from ropespec.proofs.catalogue import THEOREMS, about
from ropespec.proofs.prove import prove
from ropespec.proofs.terms import substitute
from ropespec.proofs.theorem import Fact, Theorem
from ropespec.spec.budget.angle import FREQUENCY, kappa_w
from ropespec.spec.budget.attention import mass_least
from ropespec.spec.budget.screen import SCREEN
from ropespec.spec.catalogue import all_clauses

CLAUSES = [c for c in all_clauses().values() if c.id.startswith("budget.") and c.defines]
MANUAL = Path(__file__).parents[2] / "docs" / "budget-faults.md"
STEPS = 600


def terms_of(formula):
    """Each term of a sum, a minimum or a maximum, as the whole and the term's place in it.

    Differences, divisors and what is inside an absolute value are not bounds, and are left alone.
    """
    if isinstance(formula, sympy.Abs | sympy.logic.boolalg.Boolean) and not formula.is_Symbol:
        return
    if formula.is_Pow and formula.exp.is_negative:
        return
    if isinstance(formula, sympy.Add | sympy.Min | sympy.Max) and not any(
        term.as_coeff_Mul()[0] < 0 for term in formula.args
    ):
        yield from ((formula, place) for place, term in enumerate(formula.args) if term != 0)
    for argument in formula.args:
        yield from terms_of(argument)


def faults(clause):
    """For each term: its symbol, its text, and the definition under each fault, mildest first."""
    for symbol, formula in clause.defines.items():
        if formula == 0:
            continue
        # A lower bound goes wrong by growing.
        lower = clause is SCREEN or symbol == mass_least
        factors = {"doubled": 2} if lower else {"halved": sympy.S.Half, "dropped": 0}
        yield symbol, "all", {name: formula * factor for name, factor in factors.items()}
        for whole, place in dict.fromkeys(terms_of(formula)):
            changed = {}
            for name, factor in factors.items():
                terms = [t * factor if k == place else t for k, t in enumerate(whole.args)]
                rebuilt = sympy.Add(*terms) if whole.is_Add else whole.func(*terms, evaluate=False)
                changed[name] = substitute(formula, {whole: rebuilt})
            yield symbol, str(whole.args[place]), changed


def claims_of(names):
    return {(name, claim.name): claim for name in names for claim in THEOREMS[name].claims()}


def stated(claim):
    return claim.goal, claim.given, claim.where


def is_refuted(originals, names, starts):
    changed = {k: c for k, c in claims_of(names).items() if stated(c) != stated(originals[k])}
    return any(
        counterexample(originals[key], claim, steps, starts[key])
        for steps in (0, STEPS)
        for key, claim in changed.items()
    )


@pytest.fixture
def without_lemmas(monkeypatch):
    """A counterexample needs none, and they are most of what building a claim costs."""
    monkeypatch.setattr(Theorem, "instance", lambda *_: Fact(sympy.true, "lemma"))


def survivors(clause, monkeypatch):
    names, starts = about(clause.id), defaultdict(list)
    originals = claims_of(names)
    for symbol, text, changed in list(faults(clause)):
        missed = []
        for name, formula in changed.items():
            with monkeypatch.context() as patch:
                patch.setitem(clause.defines, symbol, formula)
                if not is_refuted(originals, names, starts):
                    missed.append(name)
        yield str(symbol), text, missed
