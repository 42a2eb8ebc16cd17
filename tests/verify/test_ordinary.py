"""What real Triton kernels do besides arithmetic. Each is proved, and its faulty twins refuted."""

from functools import partial

import pytest
from verify.triton_ordinary import LONG, by_longest, hinted, own_angles, q_or_k
from verify.verifying import SMALL, outcome, proof_of, reasons, slow

from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.claims import assumptions
from ropespec.proofs.kernels.formulas import at_least, equal, some
from ropespec.proofs.kernels.polynomial import unknown
from ropespec.proofs.kernels.symbolic import integers


@pytest.mark.parametrize(
    "make",
    [
        hinted,
        q_or_k,
        slow(by_longest),
        own_angles,
        *(slow(partial(own_angles, way=way)) for way in ("pow", "loaded")),
    ],
)
def test_a_correct_kernel_is_proved(make):
    proof = proof_of(make(), SMALL)
    assert (proof.method, proof.verdict) == ("triton", "proved"), reasons(proof)


@pytest.mark.parametrize(
    ("family", "fault", "obligation", "tokens"),
    [
        (hinted, "assumption", "hints", LONG),
        slow(hinted, "multiple", "hints", 1),
        slow(hinted, "constancy", "hints", 1),
        slow(hinted, "contiguous", "hints", 1),
        slow(q_or_k, "reads-the-table", "values", LONG + 1),
        slow(q_or_k, "all-in-q", "disjoint", LONG + 1),
        slow(q_or_k, "past-k", "bounds", LONG + 1),
        slow(by_longest, "strict", "result", 1),
        slow(by_longest, "shortest", "covered", 1),
        slow(by_longest, "first", "covered", 1),
        slow(by_longest, "capped", "covered", LONG + 1),
        (own_angles, "by-head", "values", 1),
        slow(own_angles, "wraps", "values", 1),
        slow(own_angles, "token", "values", LONG + 1),
        slow(own_angles, "last-rung", "values", 1),
        slow(own_angles, "reversed", "values", 1),
        slow(partial(own_angles, way="loaded"), "last-rung", "values", 1),
    ],
)
def test_a_faulty_twin_is_refuted_at_its_fewest_tokens(family, fault, obligation, tokens):
    proof = proof_of(family(fault), SMALL)
    found = outcome(proof, obligation)
    assert found.verdict == "refuted", reasons(proof)
    assert found.counterexamples[0].suspect.sizes["S"] in (
        tokens,
        max(tokens, 5),
    )  # a replay may need 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (hinted("remainder"), "where a remainder wraps"),
        (own_angles("doubles-its-cache", "loaded"), "outlives the call"),
    ],
)
def test_what_is_not_decided_is_unknown(kernel, words):
    proof = proof_of(kernel, SMALL)
    assert proof.verdict == "unknown"
    assert words in reasons(proof)


@pytest.mark.slow
def test_a_hint_on_a_pointer_is_proved_for_aligned_storage_only():
    assert "a multiple of 16 bytes" in " ".join(assumptions(proof_of(hinted(), SMALL)))


@pytest.mark.parametrize(("least", "expected"), [(2, 7), (8, None)])
def test_a_model_is_sought_in_each_case_of_a_split_goal(least, expected, monkeypatch):
    n, ask = unknown("S"), integers.ask
    either = some([equal(n, 1), equal(n, 7)])

    def weak(formulas, effort):
        return (None, "unknown", {}) if either in formulas else ask(formulas, effort)

    monkeypatch.setattr(integers, "ask", weak)
    model = integers.Integers({"S": n}, [at_least(n, least)], packed=False).example([either])
    assert (model and model["S"]) == expected


def test_a_goal_that_z3_really_gives_up_on_is_shown_by_cases():
    """No multiple of a stride of 64 or 128 is 32."""
    stride, x, y, z = map(unknown, "Sxyz")
    strides = some([equal(stride, 64), equal(stride, 128)])
    goal = [strides, equal(x * stride + y * stride * stride, 32 + stride * z * x)]
    assert integers.ask(goal, effort=8)[1] == "unknown"
    solver = integers.Integers({}, [], packed=False)
    assert solver.example(goal) is None
    assert len(solver.queries) == 2


def test_one_case_that_z3_gives_up_on_leaves_the_goal_open():
    """The second case is Fermat's theorem for cubes."""
    size, x, y, z = map(unknown, "Sxyz")
    cubes = equal(x * x * x + y * y * y, z * size * size * size + 1 - z)
    goal = [some([equal(z, 0), equal(z, 1)]), at_least(x, 2), at_least(y, 2), cubes]
    solver = integers.Integers({}, [], packed=False)
    with pytest.raises(NotUnderstood, match="Z3 gave up"):
        solver.example(goal)
    assert len(solver.queries) == 1
