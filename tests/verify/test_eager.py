"""Eager kernels get the verdict that they were written to have."""

import gc

import pytest
from verify.eager_correct import CORRECT
from verify.eager_opaque import OPAQUE
from verify.eager_wrong import WRONG
from verify.verifying import SMALL, outcome, proof_of, reasons, rope, slow

import ropespec


def quick(group, *names):
    return [*names, *(slow(name) for name in group if name not in names)]


@pytest.mark.parametrize("name", quick(CORRECT, "in_complex", "as_served"))
@pytest.mark.usefixtures("at_shapes_only")
def test_a_correct_kernel_is_proved(name):
    proof = proof_of(CORRECT[name][0])
    assert (proof.method, proof.verdict) == ("eager", "proved"), reasons(proof)


@pytest.mark.slow
@pytest.mark.parametrize("name", CORRECT)
def test_and_for_all_sizes_unless_it_scatters_or_has_a_long_sum(name):
    proof = proof_of(CORRECT[name][0], None if name == "three_axes" else SMALL)
    assert proof.verdict == "proved", reasons(proof)
    at_shapes = name in ("by_permutation", "with_a_cached_matrix")
    assert bool(proof.limits) != at_shapes, proof.evidence.only_at_shapes


@pytest.mark.parametrize(
    "name",
    quick(
        WRONG,
        *("flipped_sign", "reads_what_it_overwrote", "garbage_times_zero", "only_when_strided"),
        *("offsets_ignored", "table_negated_through_a_view", "widened_result", "detached"),
    ),
)
def test_a_planted_fault_is_refuted(name):
    kernel, obligation = WRONG[name]
    proof = proof_of(kernel)
    assert [each.name for each in proof.obligations if each.verdict == "refuted"] == [obligation]


@pytest.mark.parametrize("name", quick(OPAQUE, *sorted(set(OPAQUE) - {"tells_a_trace_apart"})))
def test_what_a_trace_cannot_follow_is_unknown(name):
    kernel, words = OPAQUE[name]
    proof = proof_of(kernel)
    assert proof.verdict == "unknown"
    assert words in reasons(proof)


def test_a_counterexample_is_the_smallest_shape_that_fails():
    (found,) = outcome(proof_of(WRONG["first_rows_table"][0]), "values").counterexamples
    assert found.suspect.sizes == {"B": 3, "S": 1}  # the first with a second row
    assert found.suspect.what.startswith("the result x[1, 0, 0, 0] is cos[0, 0, 0]*")


@pytest.mark.usefixtures("at_shapes_only")
def test_a_declined_call_is_not_covered():
    @ropespec.kernel(layout="bshd", dtypes=("float32",), contiguous=True)
    def narrow_only(x, cos, sin):
        if x.shape[-1] > 8:
            raise ropespec.Unsupported("too wide")
        return rope(x, cos, sin)

    proof = proof_of(narrow_only)
    assert proof.verdict == "proved"
    assert max(invocation.rope.head_dim for invocation in proof.evidence.covered) == 8
    assert any("of 128" in call and "too wide" in call for call in proof.evidence.declined)


def test_a_failure_of_the_prover_is_unknown(monkeypatch):
    for module in "eager.prove", "symbolic.values":
        monkeypatch.setattr(f"ropespec.proofs.kernels.{module}.expected", None)
    proof = proof_of(CORRECT["deinterleaving"][0])
    assert proof.verdict == "unknown"
    assert "the prover itself fails" in reasons(proof)


@pytest.mark.usefixtures("at_shapes_only")
def test_a_collectors_hook_is_not_taken_for_the_kernels_state():
    collections, threshold = [], gc.get_threshold()

    def hook(phase, details):
        global LAST_COLLECTION
        LAST_COLLECTION = len(collections)
        collections.append(phase)

    gc.callbacks.append(hook)
    gc.set_threshold(20, 10**6)
    try:
        proof = proof_of(CORRECT["in_complex"][0])
    finally:
        gc.callbacks.remove(hook)
        gc.set_threshold(*threshold)
    assert collections and proof.verdict == "proved", reasons(proof)
