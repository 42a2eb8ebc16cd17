"""Each style of CUDA kernel is proved, its faulty twins are refuted, and the rest is unknown."""

import numpy as np
import pytest
import torch
from verify.verifying import outcome, proof_of, reasons, slow

import ropespec

pytestmark = pytest.mark.usefixtures("emulation")

CLAIMS = {"layout": "thd", "pairing": "interleaved", "head_dims": (8,), "contiguous": True}
DTYPES = {"pairs_of_halves": "float16", "vectors_of_bfloats": "bfloat16"}


def function(name):
    return ropespec.cuda.load("styles.cu").get_function(name)


def styled(name, twist=0, prepared=lambda sin: sin):
    launch, threads = function(name), 8 if name == "shuffles" else 4

    @ropespec.kernel(dtypes=(DTYPES.get(name, "float32"),), table_dtype="float32", **CLAIMS)
    def rope(x, cos, sin, positions):
        out, numbers = torch.zeros_like(x), (np.int32(len(cos)), np.int32(twist))
        launch(x.shape[:2], (threads,), (x, out, cos, prepared(sin), positions.long(), *numbers))
        return out

    return rope


def computing(twist):
    launch = function("computes")

    @ropespec.kernel(dtypes=("float32",), precision="fast-math", **CLAIMS)
    def rope(x, positions, rope):
        out = torch.empty_like(x)
        arguments = x, out, positions.int(), np.float32(rope.base), np.int32(twist)
        launch(x.shape[:2], (4,), arguments)
        return out

    return rope


def proof(name, twist=0):
    return proof_of(computing(twist) if name == "computes" else styled(name, twist))


@pytest.mark.parametrize(
    "name",
    [
        *("pairs_of_halves", "staged"),
        *map(slow, ("vectors_of_bfloats", "shuffles", "looks_up", "meddles", "computes")),
    ],
)
def test_a_correct_kernel_is_proved(name):
    found = proof(name)
    assert (found.method, found.verdict) == ("cuda", "proved"), reasons(found)
    assert any(file.endswith("styles.cu") for file in found.sources)


@pytest.mark.parametrize(
    ("name", "twist", "obligation"),
    [
        ("staged", 2, "disjoint"),
        ("looks_up", 1, "bounds"),
        slow("pairs_of_halves", 1, "values"),
        slow("pairs_of_halves", 2, "values"),
        slow("vectors_of_bfloats", 1, "values"),
        slow("shuffles", 1, "values"),
        slow("shuffles", 2, "values"),
        slow("staged", 1, "disjoint"),
        slow("staged", 3, "values"),
        slow("looks_up", 2, "values"),
        slow("looks_up", 3, "values"),
        slow("looks_up", 7, "values"),
        slow("meddles", 8, "inputs"),
        slow("meddles", 9, "values"),
        slow("computes", 1, "values"),
        slow("computes", 2, "values"),
    ],
)
def test_a_faulty_twin_is_refuted(name, twist, obligation):
    found = proof(name, twist)
    assert outcome(found, obligation).verdict == "refuted", reasons(found)


@pytest.mark.parametrize(
    ("name", "twist", "words"),
    [
        ("meddles", 1, "a branch (styles.cu, line 84) depends on what setp"),
        ("meddles", 2, "stores what min.f32 makes"),
        ("looks_up", 4, "an address (styles.cu, line 75) depends on"),
        slow("vectors_of_bfloats", 2, "the kernel stores what"),
        slow("vectors_of_bfloats", 3, "bits that are not those of one bfloat16"),
        slow("looks_up", 5, "depends on what and.b"),
        slow("looks_up", 6, "a branch"),
        slow("looks_up", 8, "a store's address"),
        slow("meddles", 3, "what or.b32 makes"),
        slow("meddles", 4, "an address"),
        slow("meddles", 5, "the variable calls"),
        slow("meddles", 6, "is not followed"),
        slow("meddles", 7, ".sat."),
        slow("meddles", 10, "the read-only cache"),
        slow("computes", 3, "the kernel stores"),
        slow("computes", 4, "a branch"),
    ],
)
def test_what_is_not_understood_is_unknown(name, twist, words):
    found = proof(name, twist)
    assert (found.method, found.verdict) == ("cuda", "unknown")
    assert words in reasons(found)


@pytest.mark.slow
def test_torchs_operations_round_a_launch_are_followed():
    assert proof_of(styled("staged", prepared=lambda sin: 2 * sin - sin)).verdict == "proved"
    assert proof_of(styled("staged", prepared=torch.neg)).verdict == "refuted"
    clamped = proof_of(styled("staged", prepared=lambda sin: sin.clamp(-1, 1)))
    assert clamped.verdict == "unknown" and "clamp" in reasons(clamped)


@pytest.mark.slow
def test_a_table_that_is_kept_from_an_earlier_call_is_not_taken_for_a_constant():
    kept = []

    def remembering(sin):
        kept[:] = kept or [sin]
        return sin + kept[0][0]

    assert proof_of(styled("staged", prepared=remembering)).verdict == "unknown"


@pytest.mark.slow
@pytest.mark.parametrize(("first", "verdict"), [(0, "proved"), (1, "refuted")])
def test_offsets_reach_the_last_row_of_the_cache_and_no_further(first, verdict):
    by_positions = styled("meddles")

    @ropespec.kernel(dtypes=("float32",), **CLAIMS | {"layout": "bshd"})
    def rope(x, cos, sin, offsets):
        positions = offsets[:, None] + torch.arange(x.shape[1]) + first
        return by_positions(x.flatten(0, 1), cos, sin, positions.flatten()).view_as(x)

    assert proof_of(rope).verdict == verdict
