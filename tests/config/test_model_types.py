"""Every row of model_types.toml, against transformers' config classes and rotary code."""

import copy
import json
import re
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

import pytest
import torch
import transformers
from config.transformers_reference import POSITIONS, TOKENS, modeling, rotary_module, rotate
from transformers import CONFIG_MAPPING

from ropespec.spec.axes import AlternatingAxes, Axial, MRope
from ropespec.spec.config.model_types import table
from ropespec.spec.config.reader import read_model
from ropespec.spec.validation import InputError

# These build their tables in other ways, and have tests of their own.
TABLE_FREE = {"gptj", "codegen", "roformer", "FluxTransformer2DModel"}
TABLE_FREE |= {"dots3_note_text"}  # which has no defaults, and is held to its code by an audit
TYPES = [name for name in table()["types"] if name not in TABLE_FREE]

# Classes whose own defaults have no RoPE, or an odd width, or keys that disagree on it.
REPAIRS = {
    "esm": {"position_embedding_type": "rotary"},
    "granitemoehybrid": {"position_embedding_type": "rope"},
    "glm4_moe": {"head_dim": 128},
    "glm4v_moe_text": {"head_dim": 128},
    "glm4v_text": {"partial_rotary_factor": 0.5},
    "glm_image_text": {"partial_rotary_factor": 0.5},
    "minimax_m3_vl_text": {"partial_rotary_factor": 0.5},
    "qwen3_omni_moe_text": {"head_dim": 128},
    "qwen3_omni_moe_talker_text": {"head_dim": 128},
    "qwen4_text": {"partial_rotary_factor": 0.25},
    "qwen4_exp_text": {"partial_rotary_factor": 0.25},
    "qwen4_moe_text": {"partial_rotary_factor": 0.25},
}


# transformers raises if these are given a linear scaling.
NOT_LINEAR = {
    "cosmos3_edge_text",
    "mistral4",
    "phi3",
    "phi4_multimodal",
    "phimoe",
    "recurrent_gemma",
}


def departs(model):
    return any("code ignores it" in sentence for sentence in model.assumptions)


def build(model_type, keys):
    return CONFIG_MAPPING[model_type](**copy.deepcopy(keys))


def angles(rope, frequencies=None):
    """[token, pair], from the definitions. A scaled ladder is passed in."""
    pairs = rope.rotary_dim // 2
    i = torch.arange(pairs)
    ladder = rope.base ** (-i.double() / pairs) if frequencies is None else frequencies.double()
    axis = torch.zeros_like(i)
    if isinstance(rope.axes, MRope) and rope.axes.interleaved:
        sections = torch.tensor(rope.axes.sections)
        axis = torch.where(i < 3 * sections[i % 3], i % 3, 0)
    elif isinstance(rope.axes, MRope):
        axis = torch.repeat_interleave(torch.tensor(rope.axes.sections))
    elif isinstance(rope.axes, Axial):
        assert rope.axes.widths == (pairs, pairs)
        axis, ladder = i // (pairs // 2), ladder[::2].repeat(2)
    elif isinstance(rope.axes, AlternatingAxes):
        axis, ladder = i // (pairs // 2), torch.cat([ladder[::2], ladder[1::2]])
    return POSITIONS[axis].T * ladder * (-1 if rope.direction == "reverse" else 1)


def turn(rope, x, angle):
    u, v = x.chunk(2, -1) if rope.pairing == "half" else (x[:, ::2], x[:, 1::2])
    turned = (u * angle.cos() - v * angle.sin(), u * angle.sin() + v * angle.cos())
    if rope.pairing == "half" or rope.output == "deinterleaved":
        return torch.cat(turned, -1).float()
    return torch.stack(turned, -1).flatten(1).float()


def sample(width):
    return torch.randn(TOKENS, width, generator=torch.Generator().manual_seed(0))


def assert_same_rotation(config, layer):
    rope = layer.rope
    is_esm = config.model_type == "esm"  # whose code reads no block
    block = {"rope_theta": config.rope_theta} if is_esm else config.rope_parameters
    nested = layer.layer_type in block
    block = block[layer.layer_type] if nested else block
    assert rope.base == block["rope_theta"]
    assert rope.scaling.rope_type == block.get("rope_type", "default").replace("axial", "default")
    frequencies, amplitude = None, 1
    if rope.scaling.rope_type != "default":
        # The parameters are compared here. What they do to the ladder is the oracle's subject.
        ours = asdict(rope.scaling)
        assert {key: ours[key] for key in block if key in ours} == {
            key: block[key] for key in block if key in ours
        }
        rotary, prefix = rotary_module(config)[0], f"{layer.layer_type}_" if nested else ""
        frequencies = getattr(rotary, f"{prefix}inv_freq")
        amplitude = getattr(rotary, f"{prefix}attention_scaling")
    x = sample(rope.rotary_dim)
    expected = amplitude * turn(rope, x, angles(rope, frequencies))
    torch.testing.assert_close(rotate(config, layer.layer_type, x), expected, atol=1e-4, rtol=0)


def head_width(config, layer):
    if layer.mla:
        return config.qk_nope_head_dim + config.qk_rope_head_dim
    if config.is_heterogeneous and layer.layer_type:
        config = config.per_layer_config[config.layer_types.index(layer.layer_type)]
    hidden = config.embed_dim if config.model_type == "qwen2_vl_vision" else config.hidden_size
    return getattr(config, "head_dim", None) or hidden // config.num_attention_heads


@pytest.mark.parametrize("model_type", TYPES)
def test_defaults_and_conventions(model_type):
    keys = REPAIRS.get(model_type, {})
    config = build(model_type, keys)
    bare = {
        layer.layer_type: layer for layer in read_model(keys | {"model_type": model_type}).layers
    }
    saved = read_model(json.loads(config.to_json_string()))
    for layer in saved.layers:
        assert bare[layer.layer_type].rope == layer.rope
        assert layer.rope.head_dim == head_width(config, layer)
        assert layer.rope.max_position_embeddings == getattr(
            config, "max_position_embeddings", None
        )
        assert_same_rotation(config, layer)


@pytest.mark.parametrize("model_type", TYPES)
def test_an_old_style_config_is_read_as_transformers_does_or_says_otherwise(model_type):
    keys = REPAIRS.get(model_type, {}) | {"rope_theta": 777.0}
    row = table()["types"][model_type]
    if row.get("axes") not in ("axial", "alternating") and model_type not in NOT_LINEAR:
        keys["rope_scaling"] = {"rope_type": "linear", "factor": 3.0}
    if "layers" in row and "family" not in row:
        with pytest.raises(InputError, match="a block for each layer type"):
            read_model(keys | {"model_type": model_type})
        return
    model = read_model(keys | {"model_type": model_type})
    config = build(model_type, keys)
    with pytest.raises(AssertionError) if departs(model) else nullcontext():
        for layer in model.layers:
            assert_same_rotation(config, layer)


def test_gemma_3_passes_over_a_scaling_that_is_spelt_with_type():
    keys = {"rope_scaling": {"type": "linear", "factor": 8.0}}
    assert build("gemma3_text", keys).rope_parameters["full_attention"]["rope_type"] == "default"
    assert departs(read_model(keys | {"model_type": "gemma3_text"}))


def test_types_that_rotate_only_locally_have_a_window_by_default():
    for model_type, row in table()["types"].items():
        for key in row.get("only_local", ()):
            assert getattr(build(model_type, {}), key), model_type


@pytest.mark.parametrize("model_type", ["gptj", "codegen"])
def test_gptj_and_codegen(model_type):
    config, module = build(model_type, {}), modeling(model_type)
    rope = read_model({"model_type": model_type}).layer().rope
    assert read_model(config.to_dict()).layer().rope == rope
    x = sample(config.rotary_dim)
    sin, cos = module.create_sinusoidal_positions(32, config.rotary_dim)[POSITIONS[:1]].chunk(2, -1)
    actual = module.apply_rotary_pos_emb(x[None, :, None], sin, cos)[0, :, 0]
    torch.testing.assert_close(actual, turn(rope, x, angles(rope)), atol=1e-4, rtol=0)


def test_roformer():
    config, module = build("roformer", {}), modeling("roformer")
    rope = read_model({"model_type": "roformer"}).layer().rope
    assert read_model(config.to_dict()).layer().rope == rope
    x = sample(config.hidden_size // config.num_attention_heads)
    rows = module.RoFormerSinusoidalPositionalEmbedding(32, x.shape[1]).create_weight()
    apply = module.RoFormerSelfAttention.apply_rotary_position_embeddings
    actual = apply(rows[POSITIONS[0]], x, x)[0]
    torch.testing.assert_close(actual, turn(rope, x, angles(rope)), atol=1e-4, rtol=0)


def test_deepseek_without_interleaving():
    keys = {"rope_interleave": False}
    layer = read_model(keys | {"model_type": "deepseek_v3"}).layer()
    assert (layer.rope.pairing, layer.rope.output) == ("half", "same")
    assert_same_rotation(build("deepseek_v3", keys), layer)


def test_multimodal_types_lead_to_their_language_model():
    for outer, inner in table()["text_types"].items():
        assert CONFIG_MAPPING[outer]().text_config.model_type == inner, outer


@pytest.mark.parametrize("outer", [*table()["text_defaults"], "gemma3", "llava", "qwen3_vl"])
def test_a_sparse_text_config_takes_the_defaults_of_both_types(outer):
    keys = {"text_config": {"vocab_size": 300_000}}
    text = build(outer, keys).text_config
    for layer in read_model(keys | {"model_type": outer}).layers:
        assert layer.rope.head_dim == head_width(text, layer)
        assert layer.rope.max_position_embeddings == text.max_position_embeddings
        assert_same_rotation(text, layer)


def has_a_free_width(model_type):
    row = table()["types"][model_type]
    return not {"layers", "block", "axes", "qk_rope_head_dim"} & {*row, *row["defaults"]}


@pytest.mark.parametrize("model_type", list(filter(has_a_free_width, TYPES)))
def test_a_stated_fraction_is_followed_and_any_departure_is_reported(model_type):
    fraction = 1.0 if "partial_rotary_factor" in table()["types"][model_type]["defaults"] else 0.5
    keys = REPAIRS.get(model_type, {}) | {"partial_rotary_factor": fraction}
    model, config = read_model(keys | {"model_type": model_type}), build(model_type, keys)
    width = model.layer().rope.rotary_dim
    assert width == fraction * head_width(config, model.layer())
    assert departs(model) == (2 * len(rotary_module(config)[0].inv_freq) != width)


def test_types_without_rope_have_no_rotary_code():
    root = Path(transformers.__file__).parent.parent
    calls = re.compile(r"= apply_rotary|RotaryEmbedding\(")
    for name in table()["no_rope"]:
        folder = root.joinpath(*CONFIG_MAPPING[name].__module__.split(".")).parent
        for path in folder.glob("modeling_*.py"):
            code = path.read_text("utf-8")
            if name.endswith("_text"):  # whose file may also hold a vision tower
                code = re.sub(r"VisionRotaryEmbedding|apply_rotary_pos_emb_vision", "", code)
            assert not calls.search(code), name
