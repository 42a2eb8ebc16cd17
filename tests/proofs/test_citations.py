"""What a hash covers, and how goals and citations read."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from sympy import Integer, Pow, Rational

from ropespec.citations import cited
from ropespec.conformance.finding import Finding, Violation
from ropespec.proofs import trusted
from ropespec.proofs.catalogue import THEOREMS, about, find
from ropespec.proofs.citation import FORMATS, markdown
from ropespec.proofs.citing import theorem_citation
from ropespec.proofs.first_release import ERRATA, released
from ropespec.proofs.goals import goals
from ropespec.proofs.hashing import digest, pin
from ropespec.proofs.printing import written
from ropespec.proofs.prove import prove, prove_all
from ropespec.proofs.recheck import recheck, retirement
from ropespec.proofs.terms import equal, in_range, integers, reals
from ropespec.proofs.theorem import Claim, Enumeration, Fact, Theorem
from ropespec.proofs.wording import written_goals
from ropespec.spec.catalogue import all_clauses
from ropespec.spec.rotation import ANGLE, LADDER, A, b, i, omega, r, tau, theta

INDEX = Path(__file__).parents[2] / "docs" / "theorems.md"

x, y = reals("x y")
CLAIM = Claim("claim", x > 0, twin=x > 2, given=(x > 1,))


def theorem_of(*claims, name="example", **fields):
    return replace(Theorem(name, "An example.", (), lambda spec: claims), **fields)


def leaning_on(lemma):
    claim = replace(CLAIM, by=(lemma.instance("claim"),))
    return theorem_of(claim, name=f"over-{lemma.id}", lemmas=(lemma,))


def printed(theorem):
    return written_goals(theorem, goals(theorem, theorem.claims()))


def test_every_change_of_meaning_changes_the_hash_of_all_that_rests_on_it():
    (whole,) = integers("x")
    variants = [
        theorem_of(CLAIM),
        theorem_of(CLAIM, statement="Other words."),
        theorem_of(CLAIM, clauses=(ANGLE,)),
        theorem_of(replace(CLAIM, goal=x >= 0)),
        theorem_of(replace(CLAIM, given=(x > 2,))),
        theorem_of(replace(CLAIM, where={y: x})),
        theorem_of(replace(CLAIM, goal=whole > 0, given=(whole > 1,))),
        theorem_of(replace(CLAIM, by=(trusted.exp_bounds(x),))),
        theorem_of(replace(CLAIM, by=(Fact(x > 0, "trusted", "exp"),))),
        theorem_of(CLAIM, Enumeration("all", "every float16", x > 0, x > 1, print)),
        theorem_of(CLAIM, Enumeration("all", "every float32", x > 0, x > 1, print)),
    ]
    for theorems in (variants, [leaning_on(leaning_on(each)) for each in variants]):
        assert len(set(map(digest, theorems))) == len(variants)


@pytest.mark.parametrize("fact", ["circle", "log"])
def test_the_hash_covers_the_words_of_a_trusted_fact(monkeypatch, fact):
    before = digest(THEOREMS["ladder-decreasing"])
    monkeypatch.setitem(trusted.TRUSTED, fact, "Anything goes.")
    assert digest(THEOREMS["ladder-decreasing"]) != before


def test_the_hash_tells_apart_goals_that_unfold_alike():
    def stating(point):
        def build(spec):
            yield Claim("claim", equal(spec(A, point), 1), twin=x > 0)

        return theorem_of(clauses=(LADDER,), build=build)

    one, other = stating({i: 0}), stating({i: 1})
    assert one.claims() == other.claims()
    assert digest(one) != digest(other)


def hashes_elsewhere(names, seed):
    code = (
        "import sys; from ropespec.proofs.catalogue import THEOREMS;"
        "from ropespec.proofs.hashing import pin;"
        "found = pin(THEOREMS[name] for name in sys.argv[:0:-1]);"
        "print(*(found[name].digest for name in sys.argv[1:]))"
    )
    environment = {**os.environ, "PYTHONHASHSEED": str(seed)}
    command = [sys.executable, "-c", code, *names]
    return subprocess.check_output(command, env=environment, text=True).split()


@pytest.mark.parametrize(
    "names",
    [
        ("relative-position", "mrope-sections", "budget-phase", "yarn-ends"),
        pytest.param(tuple(THEOREMS), marks=pytest.mark.slow),
    ],
)
def test_a_hash_is_the_same_in_another_process_order_and_hash_seed(names):
    here = pin(THEOREMS[name] for name in names)
    assert hashes_elsewhere(names, seed=1) == [here[name].digest for name in names]


def test_the_hash_that_users_hold_stays():
    assert digest(THEOREMS["relative-position"]) == "6592613c58808ed6"


@pytest.mark.slow
def test_every_hash_of_the_first_release_is_recognised():
    theorems, clauses = released("theorems"), released("clauses")
    assert (len(theorems), len(clauses)) == (116, 94)
    standing = [(find(name), then) for name, then in theorems.items() if not retirement(name)]
    for named, then in [*standing, *((all_clauses()[name], c) for name, c in clauses.items())]:
        assert "did not cover the statement" in recheck(named, then.hash).notes[0], named.id


def test_every_retired_theorem_has_an_erratum():
    assert released("theorems").keys() - THEOREMS.keys() <= ERRATA.keys()
    assert ERRATA.keys() <= released("theorems").keys()


def test_a_failure_cites_the_theorems_that_a_reviewer_expects():
    follows = ("ladder", "angle", "table", "rotation", "pairing.half", "scaling.linear")
    finding = Finding.failure("case", Violation("budget.element", "wrong", follows=follows))
    assert cited(finding).theorems == (
        "budget-element",
        "distinct-positions",
        "relative-position",
        "half-pairing",
        "linear-scales-positions",
    )
    for clause in all_clauses():
        finding = Finding.failure("case", Violation(clause, "wrong"))
        assert set(cited(finding).theorems) <= set(about(clause))


def test_an_enumeration_names_arb_if_that_decides_its_points():
    assert prove(THEOREMS["decay-bound-falls"]).method == "Arb, enumeration"


def test_the_headline_theorem_reads_as_in_the_paper():
    text = markdown(theorem_citation(prove(THEOREMS["relative-position"]), "0"))
    assert "base: `<R_m q, R_n k> = <q, R_(n - m) k>`" in text
    assert "implies sum_(i<=j) <R_m q, R_n k> = sum_(i<=j) <q, R_(n - m) k>`" in text
    assert "- Assumptions: none" in text


@pytest.mark.parametrize(
    ("name", "goal"),
    [
        ("inverse", "R_(-p) R_p x = x"),
        ("relative-rotation", "R_m^T R_n = R_(n - m)"),
        ("reverse-direction", "R_p[rotation.reverse] x = R_(-p) x"),
        ("amplitude", "<R_p[A] x, R_p[A] x> = A^2*<x, x>"),
    ],
)
def test_a_goal_keeps_its_symbols(name, goal):
    assert printed(THEOREMS[name])[0].formula == goal


def test_a_folded_goal_that_means_something_else_is_not_printed():
    def build(spec):
        # Folded, theta has no factor to replace, and so would read as theta = y.
        yield Claim("claim", equal(spec(theta, keep=[tau]).subs(tau * omega, x), y), twin=x > 0)
        yield replace(CLAIM, name="mislabelled", general=x > 1)

    assert [g.formula for g in printed(theorem_of(clauses=(ANGLE,), build=build))] == [
        "x = y",
        "x > 0",
    ]


@pytest.mark.parametrize(
    ("term", "text"),
    [
        (y - x, "y - x"),
        (in_range(i, r), "0 <= i < r"),
        ((x > 0) & (x <= y), "0 < x <= y"),
        (x * Rational(3, 2**53), "3*x/2^53"),
        (Pow(Integer(2**20), b), "(2^20)^b"),
        (abs(abs(x) - y), "abs(y - |x|)"),
    ],
)
def test_a_formula_is_written_as_it_is_meant(term, text):
    assert written(term) == text


def says_nothing(formula):
    for part in re.split(r" (?:and|or|implies|iff) |; ", formula):
        sides = [side.strip("()") for side in re.split(r" [<>!]?= | [<>] ", part)]
        constant = all(re.fullmatch(r"[-\d/^|]+|True|False", side) for side in sides)
        if constant or (len(sides) == 2 and sides[0] == sides[1]):
            return True
    return bool(re.search("sum_left|sum_right", formula))


def test_no_goal_in_the_index_is_empty_of_meaning():
    assert all(map(says_nothing, ["x > 0 and 0 = 0", "f(x) = f(x)", "sum_left = sum_right"]))
    formulas = re.findall(r"^  (?:then|given) +(.*)", INDEX.read_text("utf-8"), re.M)
    assert len(formulas) > len(THEOREMS)
    assert list(filter(says_nothing, formulas)) == []


def test_what_does_not_fit_is_counted_and_printed_in_full_on_request():
    given = tuple(x > k for k in range(200))
    claims = [replace(CLAIM, name=f"claim-{k}", twin=x < 0, given=given) for k in range(30)]
    claims[1:] = [replace(claim, given=given[:1]) for claim in claims[1:]]
    result = prove(theorem_of(replace(claims[0], near={x: 200}), *claims[1:]))
    short, full = (theorem_citation(result, "0", full) for full in (False, True))
    assert "with 199 assumptions not shown" in markdown(short)
    for render in FORMATS.values():
        assert "ropespec cite example --full" in render(short)
        assert "199" in render(full) and "not shown" not in render(full)


@pytest.mark.slow
def test_every_citation_fits_a_review_comment():
    for result in prove_all(THEOREMS.values()):
        assert len(markdown(theorem_citation(result, "0"))) <= 2000, result.theorem.id
