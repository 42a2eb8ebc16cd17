"""Makes each term of the budget too small in turn. Only a confirmed counterexample is a catch."""

import re
from collections import defaultdict
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import sympy
from counterexamples import counterexample

from ropespec.proofs.catalogue import THEOREMS, about
from ropespec.proofs.prove import prove
from ropespec.proofs.solving.evaluate import holds
from ropespec.proofs.terms import substitute
from ropespec.proofs.theorem import Fact, Theorem
from ropespec.spec.budget.angle import ANGLE_ERROR, FREQUENCY, eps_angle, k_pow, kappa, kappa_w
from ropespec.spec.budget.attention import mass_least
from ropespec.spec.budget.qk_norm import radicand_least
from ropespec.spec.budget.quantisation import fitted_low, floor_low, saturated_low, scale_low
from ropespec.spec.budget.rounding import ELEMENT, lift, x
from ropespec.spec.budget.screen import SCREEN
from ropespec.spec.catalogue import all_clauses
from ropespec.spec.rotation import N, b, r, theta

CLAUSES = [c for c in all_clauses().values() if c.id.startswith("budget.") and c.defines]
MANUAL = Path(__file__).parents[2] / "docs" / "budget.md"
QUICK = ("budget.angle", "budget.phase", "budget.alibi", "budget.oracle")
STEPS = 2500
LOWER_BOUNDS = (mass_least, radicand_least, floor_low, fitted_low, scale_low, saturated_low)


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
    """The defined symbol, the sum that holds a term, the term, and each faulty definition."""
    for symbol, formula in clause.defines.items():
        if formula == 0:
            continue
        # A lower bound goes wrong by growing.
        lower = clause is SCREEN or symbol in LOWER_BOUNDS
        factors = {"doubled": 2} if lower else {"halved": sympy.S.Half, "dropped": 0}
        yield symbol, formula, formula, {name: formula * factor for name, factor in factors.items()}
        for whole, place in dict.fromkeys(terms_of(formula)):
            changed = {}
            for name, factor in factors.items():
                terms = [t * factor if k == place else t for k, t in enumerate(whole.args)]
                rebuilt = sympy.Add(*terms) if whole.is_Add else whole.func(*terms, evaluate=False)
                changed[name] = substitute(formula, {whole: rebuilt})
            yield symbol, whole, whole.args[place], changed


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
    """As the manual's rows. What is inside a term that can be dropped needs no row of its own."""
    # The long chain is slow to search, and can fail only where one of its lemmas does.
    names = [name for name in about(clause.id) if name != "budget-element" or clause is ELEMENT]
    starts = defaultdict(list)
    originals, droppable = claims_of(names), defaultdict(list)
    for symbol, whole, term, changed in list(faults(clause)):
        if any(outer.has(whole) for outer in droppable[symbol]):
            continue
        missed = []
        for name, formula in changed.items():
            with monkeypatch.context() as patch:
                patch.setitem(clause.defines, symbol, formula)
                if not is_refuted(originals, names, starts):
                    missed.append(name)
        if "dropped" in missed:
            droppable[symbol].append(term)
        if missed:
            yield clause.id, str(symbol), written(term), ", ".join(missed)


def written(term):
    return re.sub(r"\d{9,}", lambda power: f"2**{int(power[0]).bit_length() - 1}", str(term))


def listed():
    lines = MANUAL.read_text().splitlines()
    rows = [line.split("|")[1:5] for line in lines if line.startswith("| `budget.")]
    return [tuple(cell.strip(" `") for cell in row) for row in rows]


@pytest.mark.parametrize(
    "clause",
    [pytest.param(c, id=c.id, marks=() if c.id in QUICK else pytest.mark.slow) for c in CLAUSES],
)
def test_each_fault_is_refuted_or_listed_in_the_manual(clause, monkeypatch, without_lemmas):
    expected = [row for row in listed() if row[0] == clause.id]
    assert sorted(survivors(clause, monkeypatch)) == sorted(expected)


def test_the_manual_counts_the_terms_and_names_only_real_clauses():
    assert {row[0] for row in listed()} <= {clause.id for clause in CLAUSES}
    assert f" {sum(len(list(faults(clause))) for clause in CLAUSES)} terms" in MANUAL.read_text()


def test_the_search_finds_nothing_against_a_budget_that_is_only_larger(monkeypatch, without_lemmas):
    originals = claims_of(["budget-angle"])
    monkeypatch.setitem(ANGLE_ERROR.defines, kappa, ANGLE_ERROR.defines[kappa] + 1)
    (key, claim), _ = claims_of(["budget-angle"]).items()
    assert counterexample(originals[key], claim, 300, []) is None


def test_an_element_is_not_within_a_budget_that_ignores_the_frequency(monkeypatch):
    monkeypatch.setitem(FREQUENCY.defines, kappa_w, sympy.S.Zero)
    assert prove(THEOREMS["budget-frequency"]).verdict == "refuted"
    claim = THEOREMS["budget-element"].claims()[0]
    # At an angle of 1, the frequency is 8 roundoffs out, and nothing else errs.
    point = dict.fromkeys(claim.near, 0) | {b: 2, r: 2, N: 1, lift: 1, x: 1, theta: 1}
    roundoff = sympy.Rational(1, 2**24)
    point |= {eps_angle: roundoff, k_pow: 8, sympy.Symbol("ladder_drift", real=True): 8 * roundoff}
    assert holds(sympy.And(*claim.given, sympy.Not(claim.goal)), point, claim.where)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("constant", ["0.4", "1.4"])
def test_xpos_constants_round_as_its_theorem_assumes(dtype, constant):
    error = Fraction(float(dtype(constant))) / Fraction(constant) - 1
    assert abs(error) <= Fraction(3, 4) * Fraction(float(np.finfo(dtype).eps)) / 2
