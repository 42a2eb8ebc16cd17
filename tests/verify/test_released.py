"""Code that was not written for these tests: transformers, Liger and our own example."""

import pytest
from shell import ROOT
from verify.verifying import SMALL, outcome, reasons, slow

from ropespec.conformance.runner.options import RunOptions
from ropespec.conformance.targets import load_kernels
from ropespec.proofs.kernels.prove import prove_kernel
from ropespec.verification.cuda.emulation import Emulation
from ropespec.verification.invocations import invocations_for
from ropespec.verification.prover import Prover
from ropespec.verification.replay import ReplayHarness
from ropespec.verification.served import Served

EXAMPLE = ROOT / "examples" / "triton_rope.py"


def proof_of(target, like=None, model=None):
    return Prover(load_kernels(target, like), RunOptions(model)).prove(0)


def in_transformers(model, function="apply_rotary_pos_emb"):
    pytest.importorskip("transformers")
    return f"transformers.models.{model}.modeling_{model}:{function}"


@pytest.fixture
def liger(tmp_path):
    pytest.importorskip("liger_kernel")

    def target(name):
        path = tmp_path / f"uses_{name}.py"
        path.write_text(f"from liger_kernel.ops import {name}\nrope = {name}.apply\n")
        return f"{path}:rope"

    return target


@pytest.mark.parametrize(
    ("model", "function"),
    [
        slow("llama", "apply_rotary_pos_emb"),
        slow("gptj", "apply_rotary_pos_emb"),
        slow("cohere", "apply_rotary_pos_emb"),
        slow("llama4", "apply_rotary_emb"),
    ],
)
def test_transformers_is_proved(model, function):
    proof = proof_of(in_transformers(model, function), f"hf-{model}")
    assert proof.verdict == "proved", reasons(proof)
    assert proof.limits == {"tokens": 2**22}, proof.evidence.only_at_shapes
    assert any(file.endswith(f"modeling_{model}.py") for file in proof.sources)


@pytest.mark.parametrize("model", [SMALL, slow(None)])
def test_the_eager_example_is_proved_for_all_sizes(model):
    proof = proof_of(f"{EXAMPLE.with_name('eager_rope.py')}:rope", model=model)
    assert proof.verdict == "proved", reasons(proof)
    assert proof.limits == {"tokens": 2**22}, proof.evidence.only_at_shapes


@pytest.mark.slow
def test_cohere_is_not_llama():
    assert proof_of(in_transformers("cohere"), "hf-llama").verdict == "refuted"


@pytest.mark.parametrize(
    ("name", "model"),
    [("rope_half", SMALL), slow("rope_half", None), slow("rope_interleaved", None)],
)
def test_the_example_is_proved(name, model):
    proof = proof_of(f"{EXAMPLE}:{name}", model=model)
    assert (proof.method, proof.verdict) == ("triton", "proved"), reasons(proof)
    assert outcome(proof, "gradient").verdict == "proved"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "preset", "refuted"),
    [
        ("LigerRopeFunction", "liger", set()),
        ("LigerQwen2VLMRopeFunction", "liger-mrope", set()),
        ("LigerStridedRopeFunction", "liger-strided", {"overflow"}),
        ("LigerLlama4RopeFunction", "liger-llama4", {"disjoint", "covered"}),
    ],
)
def test_liger_has_a_verdict_on_every_obligation(liger, name, preset, refuted):
    proof = proof_of(liger(name), preset)
    others = {each.name: each.verdict for each in proof.obligations if each.verdict != "proved"}
    assert others == dict.fromkeys(refuted, "refuted"), reasons(proof)


@pytest.mark.slow
def test_the_mrope_preset_s_own_lookup_is_understood(liger):
    proof = proof_of(liger("LigerQwen2VLMRopeFunction"), "liger-mrope", model=SMALL)
    assert proof.verdict == "proved", reasons(proof)


def test_the_last_head_s_offset_wraps_in_liger_s_strided_kernel(liger):
    (kernel,) = load_kernels(liger("LigerStridedRopeFunction"), "liger-strided")
    at_shapes, for_all_sizes = invocations_for(Served.as_declared(kernel), None)
    head_major = next(each for each in for_all_sizes if each.strides == "head-major")
    harness = ReplayHarness(kernel)
    proof = prove_kernel(harness, at_shapes, [head_major], {"tokens": 2**22}, Emulation(harness))
    (found,) = outcome(proof, "overflow").counterexamples
    heads, width = head_major.sizes.heads, head_major.rope.head_dim
    longest = (2**31 - 1) // ((heads - 1) * width)
    assert found.suspect.sizes == {"B": 1, "S": longest + 1}
    assert found.safe == {"tokens": longest}, reasons(proof)
