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


CUDA_SLOT = "const long long slot = slots[token];"
TRITON_SLOT = "slot = tl.load(slots_ptr + token)"
# Each moves a token's slot where a condition holds. `before` is the slot of the token before it.
SLOT_FAULTS = {
    "one-slot": "own == 37",
    "last-blocks-start": "own == 3 * block_size",
    "adjacent": "(before > 0) & (own == before + 1) & (own < block_size)",
    "descending": "(own >= 0) & (own == before - 1)",
    "same-block": "(before >= 0) & (own > 0) & (before != own) & (own >> 4 == before >> 4)",
    "padding-in-the-middle": "(token == 2) & (own >= 0) & (before < 0)",
}


def moved_where(wrapper, condition):
    if "cuda" in wrapper:
        loads = "const long long own = slots[token], before = slots[token ? token - 1 : 0];"
        return CUDA_SLOT, f"{loads} const long long slot = own - ({condition});"
    loads = "own, before = tl.load(slots_ptr + token), tl.load(slots_ptr + max(token - 1, 0))"
    return TRITON_SLOT, f"{loads}\n    slot = tl.where({condition}, own - 1, own)"


def for_every_mapping(proof):
    evidence = proof.evidence
    assert proof.verdict == "proved", reasons(proof)
    assert not evidence.only_listed_slots and not evidence.only_listed_padding


@pytest.fixture
def twin(tmp_path, monkeypatch):
    """An example with some edits, proved in one call, and with no real call to fall back on."""
    invocations = Emulation.invocations
    monkeypatch.setattr(ReplayHarness, "disagreement", lambda *_: None)

    def proved(wrapper, *edits, tokens=3):
        def one_call(*given, **named):
            return [next(c for c in invocations(*given, **named) if c.sizes.tokens == tokens)]

        monkeypatch.setattr(Emulation, "invocations", one_call)
        texts = {name: (EXAMPLES / name).read_text() for name in (wrapper, "fused.cu")}
        for old, new in zip(edits[::2], edits[1::2], strict=True):
            edited = next(name for name, text in texts.items() if old in text)
            texts[edited] = texts[edited].replace(old, new, 1)
        narrow = texts[wrapper].replace('"fp32"', '"fp32", dtypes=["float32"], head_dims=[12]')
        texts[wrapper] = re.sub(r", torch\.float16: .*}", "}", narrow)
        for name, text in texts.items():
            (tmp_path / name).write_text(text)
        return proof_of(runpy.run_path(tmp_path / wrapper)["fused"])

    return proved


@pytest.mark.parametrize("wrapper", ["fused_cuda.py", "fused_triton.py"])
def test_an_example_is_proved(wrapper):
    for_every_mapping(proof_of(runpy.run_path(EXAMPLES / wrapper)["fused"]))


@pytest.mark.parametrize(
    ("wrapper", "method"), [("fused_cuda.py", "cuda"), ("fused_triton.py", "triton-ptx")]
)
def test_a_twin_with_no_fault_is_proved(twin, wrapper, method):
    for_every_mapping(proof := twin(wrapper, tokens=19))
    assert proof.method == method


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
    proof = twin("fused_cuda.py", CUDA_SLOT, store)
    assert proof.verdict == "unknown" and "writes to slots" in reasons(proof)


@pytest.mark.parametrize("wrapper", ["fused_cuda.py", "fused_triton.py"])
@pytest.mark.parametrize("fault", SLOT_FAULTS)
def test_a_fault_at_some_mappings_is_refuted(twin, wrapper, fault):
    proof = twin(wrapper, *moved_where(wrapper, SLOT_FAULTS[fault]))
    assert proof.verdict == "refuted", reasons(proof)


@pytest.mark.parametrize("wrapper", ["fused_cuda.py", "fused_triton.py"])
def test_a_relation_that_no_listed_mapping_has_is_not_proved_for_all(twin, wrapper):
    proof = twin(wrapper, *moved_where(wrapper, "(before >= 0) & (own == before + 7)"))
    assert "the slots of two tokens" in proof.evidence.only_listed_slots


PADDING = "if (slot < 0) return;"
ONE_THREAD = "threadIdx.x + threadIdx.y == 0"


@pytest.mark.parametrize(
    "edits",
    [
        (
            "const long long* slots",
            "const int* slots",
            "slots, k_scale, v_scale\n    strides",
            "slots.int(), k_scale, v_scale\n    strides",
        ),
        (
            CUDA_SLOT,
            f"__shared__ long long slot; if ({ONE_THREAD}) slot = slots[token]; __syncthreads();",
        ),
    ],
    ids=["narrowed-by-the-wrapper", "through-shared-memory"],
)
def test_a_slot_is_followed(twin, edits):
    for_every_mapping(twin("fused_cuda.py", *edits, tokens=19))


@pytest.mark.parametrize(
    ("edits", "reason"),
    [
        (
            (PADDING, "if (slot < 0 || (token == 2 && slots[1] < 0 && slots[0] >= 0)) return;"),
            "the slots of two tokens",
        ),
        (
            (PADDING, "if (slot < 0) { char old = *(volatile char*)k_cache; return; }"),
            "a cache is used for a token that is padding",
        ),
        (("    return out", "    return out.clone()"), "torch or the runtime works on"),
        (("    out = q.new", "    (slots < 0).any()\n    out = q.new"), "the wrapper learns"),
    ],
    ids=["anothers-padding", "cache-read", "torch-afterwards", "wrapper-asks"],
)
def test_two_runs_speak_for_all_padding_only_if_tokens_are_served_alone(twin, edits, reason):
    assert reason in twin("fused_cuda.py", *edits, tokens=19).evidence.only_listed_padding


def test_a_token_that_writes_anothers_result_is_refuted(twin):
    """It serves the q of its mirror image, and nothing at all if it is padding itself."""
    mirrored = "const long long own = blockIdx.x; long long token = gridDim.x - 1 - own;"
    proof = twin(
        "fused_cuda.py",
        *("const long long token = blockIdx.x;", f"{mirrored} if (slots[own] < 0) return;"),
        *(
            CUDA_SLOT,
            f"cos_sin += (positions[own] - positions[token]) * 2 * pairs; token = own; {CUDA_SLOT}",
        ),
    )
    assert outcome(proof, "values").verdict == "refuted", reasons(proof)
