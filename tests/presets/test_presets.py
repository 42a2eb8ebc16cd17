"""Each preset passes its own project's function, and fails one with another convention."""

import importlib

import numpy as np
import pytest
import recipes
import torch

import ropespec
from ropespec.conformance.presets import PRESETS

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


def vllm(positions, query, key, head_size, cos_sin_cache, is_neox):
    for rows in query, key:
        heads = rows.view(len(positions), -1, head_size)
        heads.copy_(turned(heads, *cos_sin_cache[positions].chunk(2, -1), not is_neox))


def flashinfer_cache(positions, query, key, head_size, cos_sin_cache, is_neox=True):
    assert cos_sin_cache.dtype == torch.float32
    query, key = query.clone(), key.clone()
    vllm(positions, query, key, head_size, cos_sin_cache, is_neox)
    return query, key


def by_config(q, k, pos_ids, rotary_dim, interleave, rope_theta, scaling):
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
    "vllm": (vllm, "d64-r16/[stf][lru][ias]*/*/float16"),  # sliced, transposed and fused
    "flashinfer": (flashinfer, "linear/partial"),
    "flashinfer-llama31": (flashinfer_llama31, "llama3/partial"),
    "flashinfer-cache": (flashinfer_cache, SELECT),
}


@pytest.mark.parametrize("suffix", ["", "-interleaved"])
@pytest.mark.parametrize("preset", STAND_INS)
def test_stand_ins(preset, suffix):
    function, select = STAND_INS[preset]
    passes(function, preset + suffix, select)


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
