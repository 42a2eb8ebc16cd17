"""Nothing but a proof is called proved, and nothing but a real counterexample refutes."""

import pytest
from sympy import Rational, cos, exp, sin, tan

from ropespec.proofs.catalogue import THEOREMS
from ropespec.proofs.citation import markdown
from ropespec.proofs.citing import theorem_citation
from ropespec.proofs.prove import prove
from ropespec.proofs.report import document
from ropespec.proofs.terms import equal, integers, reals
from ropespec.proofs.theorem import Claim, Enumeration, Theorem, aside

x, y = reals("x y")
(n,) = integers("n")
TRUE = Claim("true", x**2 >= 0, twin=x**2 > 0)
FALSE = Claim("false", x**2 >= x, twin=x**2 > x)


def theorem_of(*claims, lemmas=(), name="example"):
    return Theorem(name, "An example.", (), lambda spec: claims, lemmas)


def test_a_proof_comes_with_a_counterexample_to_its_twin():
    result = prove(theorem_of(TRUE))
    assert (result.verdict, result.outcomes[0].twin_counterexample) == ("proved", {"x": "0"})


def test_a_false_claim_is_refuted_at_a_point_where_it_fails():
    result = prove(theorem_of(TRUE, FALSE))
    assert result.verdict == "refuted"
    assert 0 < Rational(result.outcomes[-1].counterexample["x"]) < 1


def test_a_counterexample_that_no_guess_finds_comes_from_the_solver():
    result = prove(theorem_of(Claim("rare", ~equal(3 * n, 3003), twin=n > 0)))
    assert result.outcomes[0].counterexample == {"n": "1001"}


@pytest.mark.parametrize(
    ("claim", "reason"),
    [
        (Claim("empty", x > 1, twin=x < 1, given=(x > y, y > x)), "may be empty"),
        (Claim("true-twin", x > 0, twin=x >= 0, given=(x > 1,)), "may be empty"),
        # Z3 can satisfy these assumptions, but the real exp cannot.
        (Claim("unreal", x > 0, twin=x > 5, given=(x > 1, exp(x) < 1)), "may be empty"),
        # True, but not from what Z3 is told: its model is no counterexample.
        (Claim("true", cos(x) > 0, twin=x > 1, given=(x > 0, x < 1)), "could not derive"),
        (Claim("foreign", tan(x) > y, twin=x > 0), "cannot translate tan"),
        (Claim("bad-aside", x**2 >= 0, twin=x > 0, by=(aside(x > 0),)), "aside-1"),
        (Enumeration("no-twin", "nothing", x > 0, x > 0, lambda formula: None), "false twin"),
    ],
)
def test_what_is_not_shown_is_unknown(claim, reason):
    result = prove(theorem_of(claim))
    assert result.verdict == "unknown"
    assert reason in result.reason


def test_a_theorem_without_claims_is_unknown():
    assert prove(theorem_of()).verdict == "unknown"


def test_running_out_of_steps_is_unknown():
    result = prove(THEOREMS["product-bound"], steps=1)
    assert result.verdict == "unknown"
    assert "gave up" in result.reason


def test_a_theorem_whose_lemma_fails_is_not_proved():
    lemma = theorem_of(FALSE, name="lemma")
    leaning = Claim("leaning", y**2 >= 0, twin=y > 0, by=(lemma.instance("false", {x: y}),))
    result = prove(theorem_of(leaning, lemmas=(lemma,)))
    assert (result.verdict, result.reason) == ("unknown", "lemma lemma is refuted")
    assert "without listing it" in prove(theorem_of(leaning)).reason


def test_a_lemma_about_integers_is_not_applied_to_reals():
    lemma = theorem_of(Claim("gap", n >= 1, twin=n >= 2, given=(n > 0,)))
    with pytest.raises(ValueError, match="may not be one"):
        lemma.instance("gap", {n: n / 2})


@pytest.mark.parametrize(
    ("claim", "method", "trusted"),
    [
        (Claim("same", equal(x, x), twin=x > 0), "sympy", set()),
        (Claim("expanded", equal((x + 1) ** 2, x**2 + 2 * x + 1), twin=x > 0), "sympy", set()),
        (Claim("unused", equal(cos(x), cos(x)), twin=x > 0), "sympy", set()),
        (
            Claim("split", equal(sin(x + y), sin(x) * cos(y) + cos(x) * sin(y)), twin=x > 0),
            "sympy",
            {"angle-sum"},
        ),
        (Claim("constant", ~equal(cos(1), 1), twin=x > 0), "Arb", {"enclosure"}),
        (Claim("circle", equal(cos(x) ** 2 + sin(x) ** 2, 1), twin=x > 0), "Z3", {"circle"}),
        (Claim("assumed", equal(x, y), twin=x > 0, given=(x <= y, y <= x)), "Z3", set()),
        (Claim("half", equal(x, x) & (x >= 0), twin=x > 1, given=(x > 0,)), "Z3", set()),
    ],
)
def test_the_method_is_what_settled_the_claim(claim, method, trusted):
    result = prove(theorem_of(claim))
    assert (result.verdict, result.method, result.trusted) == ("proved", method, trusted)


def test_only_a_lemma_that_is_used_is_listed():
    above = Claim("true", x + 1 > 0, twin=x > 1, given=(x > 0,))
    used, idle, void = (
        theorem_of(claim, name=name)
        for name, claim in (("used", above), ("idle", above), ("void", TRUE))
    )
    facts = tuple(lemma.instance("true", {x: y}) for lemma in (used, void))  # sympy decides `void`
    leaning = Claim("leaning", y + 1 > 0, twin=y > 1, given=(y > 0,), by=facts)
    result = prove(theorem_of(leaning, lemmas=(idle, used, void)))
    assert "- Lemmas: used\n" in markdown(theorem_citation(result, "0"))
    assert document([result], "0")["theorems"][0]["lemmas"] == ["used"]
