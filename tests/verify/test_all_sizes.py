"""Eager code is proved for every batch size and length where it can be, and says when it is not."""

import pytest
import torch
from recipes import turn
from verify.eager_all_sizes import FAMILIES, LONG
from verify.verifying import SMALL, outcome, proof_of, reasons, rope, slow

import ropespec
from ropespec.proofs.kernels.claims import coverage

CLAIMS = {"dtypes": ("float32",), "contiguous": True}


@pytest.mark.parametrize("name", list(map(slow, FAMILIES)))
def test_a_correct_kernel_is_proved_for_all_sizes(name):
    proof = proof_of(FAMILIES[name][0](False), SMALL)
    assert proof.verdict == "proved", reasons(proof)
    assert "every batch size and length" in coverage(proof)[0], proof.evidence.only_at_shapes


@pytest.mark.parametrize("name", [*list(FAMILIES)[:1], *map(slow, list(FAMILIES)[1:])])
def test_a_fault_past_the_listed_shapes_is_refuted(name):
    make, obligation = FAMILIES[name]
    proof = proof_of(make(True), SMALL)
    assert outcome(proof, obligation).verdict == "refuted", reasons(proof)
    assert max(outcome(proof, obligation).counterexamples[0].suspect.sizes.values()) == LONG + 1


@pytest.mark.slow
def test_a_fault_that_is_too_large_to_replay_is_not_proved_at_small_shapes():
    @ropespec.kernel(layout="bshd", **CLAIMS)
    def kernel(x, cos, sin):
        return rope(x, cos, -sin if x.shape[1] > 4_000_000 else sin)

    proof = proof_of(kernel, SMALL)
    assert proof.verdict == "unknown"
    assert "no replay confirms" in reasons(proof)


@pytest.mark.slow
def test_a_loop_over_rows_keeps_its_shapes_and_says_why():
    @ropespec.kernel(layout="bshd", **CLAIMS)
    def kernel(x, cos, sin):
        return torch.cat([rope(x[[n]], cos[[n]], sin[[n]]) for n in range(len(x))])

    proof = proof_of(kernel, SMALL)
    assert proof.verdict == "proved", reasons(proof)
    assert "only these shapes" in coverage(proof)[0]
    assert "ranges of sizes" in proof.evidence.only_at_shapes


@pytest.mark.slow
@pytest.mark.parametrize("right", [True, False])
def test_packed_sequences_are_proved_for_every_packing_of_a_shape(right):
    """From the left, a search takes the first of two equal boundaries: an empty sequence."""

    @ropespec.kernel(layout="thd", **CLAIMS)
    def kernel(x, cos, sin, offsets, cu_seqlens):
        bounds = cu_seqlens.tolist()
        starts = [max(start for start in bounds if start <= token) for token in range(len(x))]
        sequence = torch.searchsorted(cu_seqlens, torch.tensor(starts), right=right) - int(right)
        rows = offsets[sequence] + torch.arange(len(x)) - cu_seqlens[sequence]
        return turn(x, cos[rows, None], sin[rows, None])

    proof = proof_of(kernel, SMALL)
    assert proof.verdict == ("proved" if right else "refuted"), reasons(proof)
