"""Head counts and softmax scales: spellings, bad values and presets."""

import pytest

from ropespec.spec.config.presets import preset_names
from ropespec.spec.config.reader import read_model
from ropespec.spec.rope import Rope
from ropespec.spec.validation import InputError

BASIC = {"head_dim": 64, "rope_interleave": False, "rope_theta": 1e4}
EIGHT = BASIC | {"num_attention_heads": 8}
# DeepSeek-V2-Lite's values.
MLA = {
    "num_attention_heads": 16,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "max_position_embeddings": 163_840,
    "rope_theta": 10_000,
    "rope_scaling": {
        "type": "yarn",
        "factor": 40,
        "original_max_position_embeddings": 4096,
        "mscale": 0.707,
        "mscale_all_dim": 0.707,
    },
}
# 1 + 0.0707 ln 40 = 1.2608038, its square is 1.5896262, and sqrt(192) = 13.8564065.
MLA_SCALE = pytest.approx(0.1147214, rel=1e-6)


@pytest.mark.parametrize(
    ("keys", "heads", "kv_heads"),
    [
        ({}, None, None),
        ({"num_key_value_heads": 2}, None, None),
        ({"num_attention_heads": 8}, 8, None),
        ({"num_attention_heads": 8.0, "num_key_value_heads": None}, 8, 8),
        ({"n_heads": 8, "n_kv_heads": 2}, 8, 2),
        ({"n_head": 8, "n_head_kv": 4}, 8, 4),
        ({"n_head": 8, "multi_query": True}, 8, 1),
        ({"n_head": 8, "multi_query": False}, 8, 8),
        ({"num_heads": 4096, "num_kv_heads": 4096}, 4096, 4096),
    ],
)
def test_spellings(keys, heads, kv_heads):
    model = read_model(BASIC | keys)
    assert (model.layer().heads, model.layer().kv_heads, model.assumptions) == (heads, kv_heads, ())


@pytest.mark.parametrize(
    ("keys", "heads", "words"),
    [
        ({"num_attention_heads": [8, 16]}, None, "must be an integer"),
        ({"num_attention_heads": 4097}, None, "from 1 to 4,096"),
        ({"n_head": 4}, None, "disagree"),
        ({"num_attention_heads_per_layer": [8, 16]}, None, "varies"),
        ({"num_attention_heads_per_layer": 8}, None, "must be a list"),
        ({"num_key_value_heads": [2, 4]}, 8, "must be an integer"),
        ({"num_key_value_heads": 3}, 8, "does not divide the 8 heads"),
        ({"num_key_value_heads": 0}, 8, "from 1 to"),
        ({"num_key_value_heads": True}, 8, "must be an integer"),
        ({"multi_query": "yes"}, 8, "true or false"),
        ({"per_layer_config": {"01": {"num_key_value_heads": 2}}}, 8, "varies"),
    ],
)
def test_a_bad_count_is_reported_and_the_rope_is_still_read(keys, heads, words):
    model = read_model(EIGHT | keys)
    layer, (sentence,) = model.layer(), model.assumptions
    assert (layer.rope, layer.heads, layer.kv_heads) == (Rope(64), heads, None)
    assert words in sentence


@pytest.mark.parametrize("key", ["softmax_scale", "query_pre_attn_scalar", "attention_multiplier"])
@pytest.mark.parametrize("value", [0, -1, "0.5", [1], 10**400])
def test_a_bad_scale_is_reported_and_the_rope_is_still_read(key, value):
    model = read_model(BASIC | {key: value})
    assert (model.layer().rope, model.layer().softmax_scale) == (Rope(64), None)
    assert "softmax_scale was left unset" in model.assumptions[-1]


def test_deepseeks_scale_stays_off_the_rope():
    model = read_model(MLA | {"model_type": "deepseek_v2"})
    layer = model.layer()
    assert (layer.heads, layer.kv_heads, layer.softmax_scale) == (16, 16, MLA_SCALE)
    assert (layer.rope.softmax_scale, model.assumptions) == (None, ())


@pytest.mark.parametrize(
    ("config", "scale", "words"),
    [
        (MLA, MLA_SCALE, "as in DeepSeek"),
        (BASIC | {"query_pre_attn_scalar": 16}, 0.25, "query_pre_attn_scalar ** -0.5"),
        (BASIC | {"attention_multiplier": 0.5}, 0.5, "attention_multiplier"),
    ],
)
def test_an_unknown_type_follows_the_key_and_says_so(config, scale, words):
    model = read_model(config | {"model_type": "new"})
    assert (model.layer().softmax_scale, model.layer().rope.softmax_scale) == (scale, None)
    assert words in model.assumptions[-1]


def test_mscale_all_dim_leaves_the_softmax_alone_without_mla():
    assert read_model(BASIC | {"rope_scaling": MLA["rope_scaling"]}).layer().softmax_scale is None


def test_a_stated_scale_wins_and_reaches_the_rope():
    model = read_model(MLA | {"model_type": "deepseek_v2", "softmax_scale": 0.5})
    assert model.layer().softmax_scale == model.layer().rope.softmax_scale == 0.5
    assert "code ignores it" in model.assumptions[0]


def test_rope_causal():
    assert Rope.from_config(BASIC | {"rope_causal": False}) == Rope(64, causal=False)
    with pytest.raises(InputError, match="rope_causal must be true or false"):
        read_model(BASIC | {"rope_causal": "false"})


PUBLISHED = {
    "smollm2-135m": (9, 3),
    "pythia-70m": (8, 8),
    "llama-2-7b": (32, 32),
    "llama-3-8b": (32, 8),
    "llama-3.1-8b": (32, 8),
    "llama-3.2-1b": (32, 8),
    "mistral-7b-v0.3": (32, 8),
    "qwen2.5-7b": (28, 4),
    "qwen2.5-7b-1m": (28, 4),
    "qwen3-8b": (32, 8),
    "qwen2-vl": (64, 8),
    "qwen3-vl": (32, 8),
    "deepseek-v3": (128, 128),
    "phi-2": (32, 32),
    "gemma-3-4b": (8, 4),
    "gpt-oss": (64, 8),
    "gpt-j": (16, 16),
    "glm-4": (32, 2),
    "flux.1": (24, 24),
}


@pytest.mark.parametrize("name", preset_names())
def test_presets(name):
    # (1 + 0.1 ln 40)^2 / sqrt(192)
    scale = pytest.approx(0.1352338, rel=1e-6) if name == "deepseek-v3" else None
    for layer in read_model(name).layers:
        assert (layer.heads, layer.kv_heads, layer.softmax_scale) == (*PUBLISHED[name], scale)
