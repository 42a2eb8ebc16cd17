"""The fused examples in CUDA and Triton are proved from their PTX, and their faulty twins not."""

import re
import runpy

import pytest
import shell
from verify.verifying import outcome, proof_of, reasons

from ropespec.verification.cuda.emulation import Emulation
from ropespec.verification.replay import ReplayHarness

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("emulation", "cache")]

EXAMPLES = shell.ROOT / "examples"
# A piece of the source, and what takes its place.
CUDA = {
    "eps-outside": ("rsqrtf(sum / (2 * pairs) + eps)", "1 / (sqrtf(sum / (2 * pairs)) + eps)"),
    "wrong-width": ("sum / (2 * pairs)", "sum / (2 * pairs - 1)"),
    "half-a-sum": ("int step = 16", "int step = 4"),
    "swapped-scales": ("/ *v_scale", "/ *k_scale"),
    "padding-written": ("if (slot < 0) return;", "if (slot < -1) return;"),
    "wrong-slot": ("entry = slot % block_size", "entry = token % block_size"),
}
TRITON = {
    "eps-outside": (
        "tl.rsqrt(tl.sum(a * a + b * b, 1)[:, None] / (2 * PAIRS) + eps)",
        "1 / (tl.sqrt(tl.sum(a * a + b * b, 1)[:, None] / (2 * PAIRS)) + eps)",
    ),
    "wrong-width": ("/ (2 * PAIRS) + eps", "/ PAIRS + eps"),
    "swapped-weights": ("weights[1], eps", "weights[0], eps"),
    "padding-written": ("tl.load(slots_ptr + token)", "tl.maximum(tl.load(slots_ptr + token), 0)"),
    "wrong-slot": ("slot % block_size", "token % block_size"),
    "v-rotated": (
        "    store_codes(caches[1]",
        "    a, b = a * cos - b * sin, b * cos + a * sin\n    store_codes(caches[1]",
    ),
}


@pytest.fixture
def twin(tmp_path, monkeypatch):
    """An example with one edit, proved in one small call, and with no real call to fall back on."""
    invocations = Emulation.invocations
    monkeypatch.setattr(Emulation, "invocations", lambda *a, **k: invocations(*a, **k)[1:2])
    monkeypatch.setattr(ReplayHarness, "disagreement", lambda *_: None)

    def proved(wrapper, old="", new=""):
        texts = {name: (EXAMPLES / name).read_text() for name in (wrapper, "fused.cu")}
        edited = "fused.cu" if "cuda" in wrapper else wrapper
        assert old in texts[edited]
        texts[edited] = texts[edited].replace(old, new, 1)
        narrow = texts[wrapper].replace('"fp32"', '"fp32", dtypes=["float32"], head_dims=[12]')
        texts[wrapper] = re.sub(r", torch\.float16: .*}", "}", narrow)
        for name, text in texts.items():
            (tmp_path / name).write_text(text)
        return proof_of(runpy.run_path(tmp_path / wrapper)["fused"])

    return proved


@pytest.mark.parametrize("wrapper", ["fused_cuda.py", "fused_triton.py"])
def test_an_example_is_proved(wrapper):
    proof = proof_of(runpy.run_path(EXAMPLES / wrapper)["fused"])
    assert proof.verdict == "proved", reasons(proof)


@pytest.mark.parametrize(
    ("wrapper", "method"), [("fused_cuda.py", "cuda"), ("fused_triton.py", "triton-ptx")]
)
def test_a_twin_with_no_fault_is_proved(twin, wrapper, method):
    proof = twin(wrapper)
    assert (proof.verdict, proof.method) == ("proved", method), reasons(proof)


@pytest.mark.parametrize("fault", CUDA)
def test_a_faulty_twin_in_cuda_is_refuted(twin, fault):
    proof = twin("fused_cuda.py", *CUDA[fault])
    assert proof.verdict == "refuted", reasons(proof)


@pytest.mark.parametrize("fault", TRITON)
def test_a_faulty_twin_in_triton_is_refuted(twin, fault):
    proof = twin("fused_triton.py", *TRITON[fault])
    assert outcome(proof, "values").verdict == "refuted", reasons(proof)


def test_a_kernel_that_writes_to_its_slots_is_not_proved(twin):
    store = "const long long slot = slots[token]; __syncthreads(); ((long long*)slots)[token] = 0;"
    proof = twin("fused_cuda.py", "const long long slot = slots[token];", store)
    assert proof.verdict == "unknown" and "writes to slots" in reasons(proof)
