"""Each preset passes its own project's function, and fails one with another convention."""

import importlib

import numpy as np
import pytest
import recipes
import torch

import ropespec
from ropespec.conformance.presets import PRESETS, like
from ropespec.oracle.suite.selection import cases_for

# A width that is no power of two, and partial rotary where it is claimed.
SELECT = "d80*/edges"

TRANSFORMERS = {
    "hf-llama": "llama:apply_rotary_pos_emb",
    "hf-neox": "gpt_neox:apply_rotary_pos_emb",
    "hf-gpt-oss": "gpt_oss:apply_rotary_pos_emb",
    "hf-cohere": "cohere:apply_rotary_pos_emb",
    "hf-glm": "glm:apply_rotary_pos_emb",
    "hf-deepseek": "deepseek_v3:apply_rotary_pos_emb_interleave",
    "hf-gemma3n": "gemma3n:apply_rotary_pos_emb",
    "hf-gptj": "gptj:apply_rotary_pos_emb",
    "hf-llama4": "llama4:apply_rotary_emb",
}


def from_transformers(preset):
    pytest.importorskip("transformers")
    model, name = TRANSFORMERS[preset].split(":")
    return getattr(importlib.import_module(f"transformers.models.{model}.modeling_{model}"), name)


def passes(function, preset, select=SELECT):
    report = ropespec.check(function, like=preset, select=select)
    assert set(report.counts) == {"pass"}, report


@pytest.mark.parametrize("preset", TRANSFORMERS)
def test_transformers(preset):
    passes(from_transformers(preset), preset)


def test_llama4_is_given_no_empty_call():
    with pytest.raises(ValueError, match="no case matches"):
        ropespec.check(from_transformers("hf-llama4"), like="hf-llama4", select="empty")


@pytest.mark.parametrize("other", ["hf-cohere", "hf-glm", "hf-deepseek"])
def test_the_same_signature_with_another_meaning_fails(other):
    report = ropespec.check(from_transformers(other), like="hf-llama", select="d6/prefill")
    assert set(report.counts) == {"fail"}


def in_onnxruntime(x, cos, sin, position_ids, *, interleaved, rotary_embedding_dim):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    feed = {"x": x.numpy(), "cos": cos.numpy(), "sin": sin.numpy(), "ids": position_ids.numpy()}
    attributes = {"interleaved": int(interleaved), "rotary_embedding_dim": rotary_embedding_dim}

    def declared(name, array):
        kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(array.dtype))
        return onnx.helper.make_tensor_value_info(name, kind, array.shape)

    node = onnx.helper.make_node("RotaryEmbedding", list(feed), ["y"], **attributes)
    inputs = [declared(name, array) for name, array in feed.items()]
    graph = onnx.helper.make_graph([node], "rope", inputs, [declared("y", feed["x"])])
    model = onnx.helper.make_model_gen_version(
        graph, opset_imports=[onnx.helper.make_opsetid("", 23)]
    )
    return runtime.InferenceSession(model.SerializeToString()).run(None, feed)[0]


@pytest.mark.parametrize("preset", ["onnx", "onnx-interleaved"])
def test_onnx(preset):
    passes(torch.onnx.ops.rotary_embedding, preset)
    passes(in_onnxruntime, preset, f"{SELECT}/*/float[13]*")


# These projects need a GPU, or a torch of their own. The stand-ins have their signatures.


def turned(x, cos, sin, interleaved):
    pairing = "interleaved" if interleaved else "half"
    return recipes.turn(x, cos.unsqueeze(-2), sin.unsqueeze(-2), pairing, "float32")


def flash_attn(
    x,
    cos,
    sin,
    interleaved=False,
    inplace=False,
    seqlen_offsets=0,
    cu_seqlens=None,
    max_seqlen=None,
):
    if cu_seqlens is None:
        rows = seqlen_offsets[:, None] + torch.arange(x.shape[1])
    else:
        counts = cu_seqlens.diff()
        assert max_seqlen == counts.max()
        rows = torch.arange(len(x)) + (seqlen_offsets - cu_seqlens[:-1]).repeat_interleave(counts)
    return turned(x, cos[rows], sin[rows], interleaved)


def flash_attn_qkv(qkv, cos, sin, interleaved=False, seqlen_offsets=0, num_heads_q=None):
    qk = qkv[:, :, : (qkv.shape[2] + num_heads_q) // 2]
    qk.copy_(flash_attn(qk, cos, sin, interleaved, seqlen_offsets=seqlen_offsets))
    return qkv


def transformer_engine(t, freqs, start_positions, interleaved, cp_size, cp_rank):
    chunks = torch.arange(len(t) * cp_size).chunk(2 * cp_size)
    rows = torch.cat([chunks[cp_rank], chunks[-1 - cp_rank]])[:, None] + start_positions
    angles = freqs[:, 0, 0, ::2] if interleaved else freqs[:, 0, 0].chunk(2, -1)[0]
    return turned(t, angles[rows].cos(), angles[rows].sin(), interleaved)


def diffusers(x, freqs_cis):
    partner = torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
    return (x * freqs_cis[0] + partner * freqs_cis[1]).to(x.dtype)


def vllm(positions, query, key, head_size, cos_sin_cache, is_neox):
    for rows in query, key:
        heads = rows.view(len(positions), -1, head_size)
        heads.copy_(turned(heads, *cos_sin_cache[positions].chunk(2, -1), not is_neox))


def vllm_heads(positions, query, key, head_size, cos_sin_cache, is_neox):
    for heads in query, key:
        assert heads.shape[2] == head_size
        heads.copy_(turned(heads, *cos_sin_cache[positions].chunk(2, -1), not is_neox))


def sglang(q, k, cos_sin_cache, positions, *, is_neox):
    assert cos_sin_cache.dtype == torch.float32
    vllm_heads(positions, q, k, cos_sin_cache.shape[1], cos_sin_cache, is_neox)


def as_flashinfer_requires(q, *dense):
    """0.7.8 refuses anything else."""
    assert q.dtype in (torch.float16, torch.bfloat16) and len(q)
    assert all(tensor.is_contiguous() for tensor in dense)


def flashinfer_cache(positions, query, key, head_size, cos_sin_cache, is_neox=True):
    as_flashinfer_requires(query, positions, cos_sin_cache)
    assert cos_sin_cache.dtype == torch.float32
    query, key = query.clone(), key.clone()
    vllm(positions, query, key, head_size, cos_sin_cache, is_neox)
    return query, key


def by_config(q, k, pos_ids, rotary_dim, interleave, rope_theta, scaling):
    as_flashinfer_requires(q, pos_ids)
    assert q.shape[-1] in (64, 128, 256, 512)
    config = {"rotary_dim": rotary_dim, "rope_theta": rope_theta, "rope_scaling": scaling}
    config |= {"head_dim": q.shape[-1], "max_position_embeddings": None}
    return [turned(x, *recipes.tables(pos_ids, config), interleave) for x in (q, k)]


def flashinfer(q, k, pos_ids, rotary_dim=None, interleave=False, rope_scale=1, rope_theta=1e4):
    scaling = {"rope_type": "linear", "factor": rope_scale}
    return by_config(q, k, pos_ids, rotary_dim, interleave, rope_theta, scaling)


def flashinfer_llama31(
    q,
    k,
    pos_ids,
    rotary_dim=None,
    interleave=False,
    rope_scale=8,
    rope_theta=5e5,
    low_freq_factor=1,
    high_freq_factor=4,
    old_context_len=8192,
):
    scaling = {
        "rope_type": "llama3",
        "factor": rope_scale,
        "low_freq_factor": low_freq_factor,
        "high_freq_factor": high_freq_factor,
        "original_max_position_embeddings": old_context_len,
    }
    return by_config(q, k, pos_ids, rotary_dim, interleave, rope_theta, scaling)


def ragged(by_position):
    def function(q, k, indptr, offsets, **settings):
        assert indptr.dtype == offsets.dtype
        starts = (offsets - indptr[:-1]).repeat_interleave(indptr.diff())
        return by_position(q, k, starts + torch.arange(len(q)), **settings)

    return function


class Torchtune(torch.nn.Module):
    def __init__(self, dim, max_seq_len=4096, base=10_000):
        super().__init__()
        self.config = ropespec.Rope(dim, base, max_position_embeddings=max_seq_len).to_config()

    def forward(self, x, *, input_pos=None):
        assert input_pos.max() < self.config["max_position_embeddings"]
        return turned(x, *recipes.tables(input_pos, self.config), True)


STAND_INS = {
    "flash-attn": (flash_attn, SELECT),
    "flash-attn-varlen": (flash_attn, SELECT),
    "flash-attn-qkv": (flash_attn_qkv, SELECT),
    "transformer-engine": (transformer_engine, SELECT),
    "vllm": (vllm, "d64-r16/[stf][lru][ias]*/*/float16"),  # sliced, transposed and fused
    "vllm-heads": (vllm_heads, "d64-r16/transposed/*/float16"),
    "sglang": (sglang, "d128/edges/*/float16"),
    "flashinfer-ragged": (ragged(flashinfer), "d64-r16/edges/*/float16"),
    "flashinfer-llama31-ragged": (ragged(flashinfer_llama31), "llama3/other-band*/edges/*/float16"),
    "flashinfer": (flashinfer, "d64-r16/edges"),
    "flashinfer-llama31": (flashinfer_llama31, "llama3/other-band*/edges"),
    "flashinfer-cache": (flashinfer_cache, SELECT),
}


@pytest.mark.parametrize("suffix", ["", "-interleaved"])
@pytest.mark.parametrize("preset", STAND_INS)
def test_stand_ins(preset, suffix):
    function, select = STAND_INS[preset]
    passes(function, preset + suffix, select)


@pytest.mark.parametrize("preset", ["flashinfer", "flashinfer-llama31", "flashinfer-cache"])
def test_flashinfer_is_asked_for_nothing_that_it_refuses(preset):
    kernel = like(preset, STAND_INS[preset][0])
    dense = {"positions", "cos_sin"} & set(kernel.signature.tensors)
    cases = cases_for(kernel.signature, kernel.capabilities)
    assert {case.dtype for case in cases} == {"float16", "bfloat16"}
    assert all(case.probe.tokens for case in cases)
    assert not any(case.probe.conditions.is_strided(name) for case in cases for name in dense)
    widths = {case.rope.head_dim for case in cases}
    assert widths > {64, 80} if "cache" in preset else widths == {64, 128, 256, 512}


@pytest.mark.parametrize(
    ("preset", "rope"),
    [("flashinfer", ropespec.Rope(64, rotary_dim=24)), ("flash-attn", ropespec.Rope(512))],
)
def test_a_width_that_the_project_rules_out_is_declined(preset, rope):
    function = STAND_INS[preset][0]
    report = ropespec.check(function, like=preset, model=rope.to_config(), select="prefill")
    assert set(report.counts) == {"unsupported"}


@pytest.mark.slow
@pytest.mark.parametrize("preset", TRANSFORMERS)
def test_transformers_in_every_case(preset):
    passes(from_transformers(preset), preset, None)


def test_diffusers():
    passes(diffusers, "diffusers")


def test_torchtune():
    passes(Torchtune, "torchtune")


def test_a_flag_that_is_ignored_fails():
    def neox_only(positions, query, key, head_size, cos_sin_cache, is_neox):
        vllm(positions, query, key, head_size, cos_sin_cache, True)

    assert ropespec.check(neox_only, like="vllm-interleaved", select=SELECT).verdict == "fail"


def test_a_scaling_that_the_signature_cannot_carry_is_declined():
    model = ropespec.Rope(64, 1e4, max_position_embeddings=8192, scaling=ropespec.Yarn(4, 2048))
    report = ropespec.check(flashinfer, like="flashinfer", model=model.to_config(), select="edges")
    assert set(report.counts) == {"unsupported"}


def test_every_preset_is_documented(pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "presets.md").read_text()
    assert [name for name in PRESETS if f"`{name.removesuffix('-interleaved')}`" not in page] == []
