"""The theorems are proved, say what they read, and cvc5 agrees with Z3."""

import subprocess
import sys

import pytest
from second_solver import cvc5_answer
from sympy import true

from ropespec.proofs.catalogue import THEOREMS, about
from ropespec.proofs.clauses import Spec
from ropespec.proofs.hashing import digest
from ropespec.proofs.prove import prove, prove_all
from ropespec.proofs.report import certificates
from ropespec.proofs.trusted import TRUSTED
from ropespec.spec.budget import angle, rounding
from ropespec.spec.catalogue import all_clauses
from ropespec.spec.channels import PAIRINGS, second
from ropespec.spec.rotation import ROTATION, t_cos, t_sin, u, u_out, v


@pytest.fixture(scope="module")
def results():
    return {result.theorem.id: result for result in prove_all(THEOREMS.values())}


def test_every_theorem_is_proved(results):
    assert {name: r.reason for name, r in results.items() if r.verdict != "proved"} == {}


def test_the_trusted_base_is_exactly_what_the_proofs_are_given(results):
    assert set().union(*(result.trusted for result in results.values())) == set(TRUSTED)


def test_a_theorem_lists_exactly_the_clauses_that_it_reads():
    for theorem in THEOREMS.values():
        spec = Spec(theorem.clauses)
        names = [claim.name for claim in theorem.build(spec)]
        assert spec.read == {clause.id for clause in theorem.clauses}, theorem.id
        assert len(set(names)) == len(names), theorem.id


def test_no_goal_is_decided_before_a_solver_can_see_it(results):
    claims = ((name, o.claim) for name, result in results.items() for o in result.outcomes)
    assert [(name, claim.name) for name, claim in claims if claim.goal == true] == []


def test_every_clause_with_formulas_has_a_theorem():
    assert [c.id for c in all_clauses().values() if c.defines and not about(c.id)] == []


def test_cvc5_confirms_every_file(results):
    files = certificates(results.values())
    assert len(files) == sum(len(o.obligations) for r in results.values() for o in r.outcomes)
    for name, text in files.items():
        assert "(set-info :status unsat)" in text, name
        assert cvc5_answer(text) == "unsat", name


def test_cvc5_finds_the_file_of_a_broken_theorem_satisfiable(monkeypatch):
    half = PAIRINGS["half"]
    monkeypatch.setitem(half.defines, second, half.defines[second] + 1)
    (text,) = certificates([prove(THEOREMS["half-pairing"])]).values()
    assert cvc5_answer(text) == "sat"


@pytest.mark.parametrize("name", ["relative-position", "norm", "complex-form"])
def test_a_flipped_sign_breaks_the_proof_and_changes_the_hash(monkeypatch, name):
    before = digest(THEOREMS[name])
    with monkeypatch.context() as patch:
        patch.setitem(ROTATION.defines, u_out, u * t_cos + v * t_sin)
        result = prove(THEOREMS[name])
        assert result.verdict == "refuted"
        assert result.outcomes[-1].counterexample
        assert digest(THEOREMS[name]) != before
    assert prove(THEOREMS[name]).verdict == "proved"
    assert digest(THEOREMS[name]) == before


@pytest.mark.parametrize(
    ("clause", "term", "name"),
    [
        (rounding.ARITHMETIC, rounding.E_sum, "budget-arithmetic"),
        (rounding.ARITHMETIC, rounding.E_products, "budget-arithmetic"),
        (angle.ANGLE_ERROR, angle.D, "budget-angle"),
        (angle.PHASE, angle.phase, "budget-phase"),
    ],
)
def test_halving_a_term_of_the_budget_refutes_it(monkeypatch, clause, term, name):
    monkeypatch.setitem(clause.defines, term, clause.defines[term] / 2)
    assert prove(THEOREMS[name]).verdict == "refuted"


def test_the_catalogue_loads_no_solver():
    code = (
        "import sys; from ropespec.proofs.catalogue import about; assert about('rotation');"
        "assert not {'z3', 'cvc5', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_second_run_gives_the_same_examples(results):
    for name in ("abel-bound", "paged-slots", "budget-phase"):
        again = prove(THEOREMS[name]).outcomes
        first = results[name].outcomes
        assert [o.twin_counterexample for o in again] == [o.twin_counterexample for o in first]
