"""Each model type's head counts and softmax scale, against transformers' attention modules."""

import inspect
import json
import re

import pytest
import torch
from config.test_model_types import REPAIRS, build, departs
from config.transformers_reference import modeling

from ropespec.spec.config.model_types import table
from ropespec.spec.config.reader import read_model

# tests/audit holds the last two to their code.
ELSEWHERE = ("FluxTransformer2DModel", "dots3_note_text", "ergo")
TYPES = [name for name in table()["types"] if name not in ELSEWHERE]
MLA_TYPES = [name for name in TYPES if "qk_rope_head_dim" in table()["types"][name]["defaults"]]

INDEXER = {
    "indexer_n_heads": 4,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 128,
    "indexer_budget": 64,
    "indexer_compress_ratio": 4,
}
# transformers cannot build these modules from their classes' own defaults.
ATTENTION_REPAIRS = REPAIRS | {
    "dbrx": {"attn_config": {"rope_theta": 1e4}},
    "hunyuan_v1_dense": {"head_dim": 128},
    "hunyuan_v1_moe": {"head_dim": 128},
    "ministral": {"head_dim": 128},
    "nemotron": {"num_key_value_heads": 48},
    "qwen4_exp_text": REPAIRS["qwen4_exp_text"] | INDEXER,
}
# Where the names in a file do not single out the class.
CLASSES = {
    "deepseek_ocr2_text": "DeepseekOcr2TextAttention",
    "diffusion_gemma_text": "DiffusionGemmaEncoderTextAttention",
    "longcat_flash": "LongcatFlashMLA",
    "moonshine_streaming": "MoonshineStreamingAttention",
    "qwen2_5_omni_talker": "Qwen2_5OmniAttention",
    "qwen2_5_omni_text": "Qwen2_5OmniAttention",
    "qwen3_omni_moe_talker_text": "Qwen3OmniMoeThinkerTextAttention",
    "qwen3_omni_moe_text": "Qwen3OmniMoeThinkerTextAttention",
    "unlimited_ocr_text": "UnlimitedOcrTextAttention",
    "voxtral_realtime_encoder": "VoxtralRealtimeAttention",
}
# Their `scaling` is not the whole factor: forward() folds 1 / sqrt(head_dim) into q, or q and k.
SCALED_ELSEWHERE = {"esm", "openai_privacy_filter", "timesfm2_5"}


def attention_class(model_type):
    module = modeling(model_type)
    if model_type in CLASSES:
        return getattr(module, CLASSES[model_type])
    names = [
        name
        for name, found in vars(module).items()
        if name.endswith("Attention") and found.__module__ == module.__name__
    ]
    others = "Vision|Audio|Cross|Delta|Lightning|Merged"
    vision = [name for name in names if "Vision" in name and "vision" in model_type]
    rest = [name for name in names if not re.search(others, name)]
    tagged = [name for name in rest if re.search("Self|Text", name)]
    return getattr(module, (vision or tagged or rest or names)[0])


def attention_module(config, layer_type):
    layer_types = getattr(config, "layer_types", None) or []
    index = layer_types.index(layer_type) if layer_type in layer_types else 0
    heads = getattr(config, "num_attention_heads_per_layer", None)
    cls = attention_class(config.model_type)
    init = cls.__init__
    while inner := inspect.getclosurevars(init).nonlocals.get("orig_init"):
        init = inner  # the kernels package hides the signature behind a wrapper
    parameters = inspect.signature(init).parameters
    offered = {
        "config": lambda: config,
        "layer_idx": lambda: index,
        "is_causal": lambda: True,
        "hidden_size": lambda: config.hidden_size,
        "num_heads": lambda: heads[index] if heads else config.num_attention_heads,
        "num_attention_heads": lambda: config.num_attention_heads,
        "num_key_value_heads": lambda: getattr(
            config, "num_key_value_heads", config.num_attention_heads
        ),
    }
    with torch.device("meta"):
        return cls(**{name: value() for name, value in offered.items() if name in parameters})


def first(module, *names):
    return next((getattr(module, name) for name in names if hasattr(module, name)), None)


def measured(config, layer):
    """The heads, the key heads and the scale. Projections' widths are preferred to attributes."""
    module, width = attention_module(config, layer.layer_type), layer.rope.head_dim
    heads = first(module, "num_heads", "num_attention_heads", "n_heads")
    if layer.mla:
        kv_heads = module.kv_b_proj.out_features // (config.qk_nope_head_dim + config.v_head_dim)
    elif keys := first(module, "k_proj", "key"):
        kv_heads = getattr(keys, "linear", keys).out_features // width
    else:
        kv_heads = first(module, "num_kv_heads", "num_key_value_heads") or heads
    if heads is None and kv_heads is None:  # one projection for q, k and v
        fused = first(module, "query_key_value", "Wqkv")
        heads = kv_heads = fused.out_features // (3 * width)
    heads = heads or kv_heads * getattr(module, "num_key_value_groups", 1)
    # A module with neither attribute divides by sqrt(head_dim) in forward().
    scale = None if config.model_type in SCALED_ELSEWHERE else first(module, "scaling", "scale")
    usual = scale is None or scale == pytest.approx(width**-0.5)
    return heads, kv_heads, None if usual else pytest.approx(scale, rel=1e-12)


def assert_agrees(model_type, keys):
    keys = ATTENTION_REPAIRS.get(model_type, {}) | keys
    config = build(model_type, keys)
    for source in (keys | {"model_type": model_type}, json.loads(config.to_json_string())):
        model = read_model(source)
        assert not any("left unset" in sentence for sentence in model.assumptions)
        in_use = getattr(config, "layer_types", None)
        for layer in model.layers:
            if len(model.layers) == 1 or not in_use or layer.layer_type in in_use:
                assert (layer.heads, layer.kv_heads, layer.softmax_scale) == measured(config, layer)


@pytest.mark.parametrize("model_type", TYPES)
def test_defaults(model_type):
    assert_agrees(model_type, {})


@pytest.mark.parametrize("model_type", MLA_TYPES)
def test_mla_with_yarn(model_type):
    block = {"rope_type": "yarn", "factor": 40.0, "mscale": 1.0, "mscale_all_dim": 0.707}
    assert_agrees(model_type, {"rope_parameters": block | {"rope_theta": 1e4}})


LAYERS = {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]}


@pytest.mark.parametrize(
    ("model_type", "keys"),
    [
        ("llama", {"num_attention_heads": 16}),
        ("mistral", {"num_attention_heads": 16}),
        ("qwen2", {"num_attention_heads": 16, "num_key_value_heads": None}),
        ("gptj", {"n_head": 8}),
        ("falcon", {"multi_query": False}),
        ("falcon", {"num_attention_heads": 8, "num_kv_heads": 2}),
        ("falcon", {"num_attention_heads": 8, "num_kv_heads": 2, "new_decoder_architecture": True}),
        ("dbrx", {"n_heads": 32, "attn_config": {"kv_n_heads": 8, "rope_theta": 1e4}}),
        ("jetmoe", {"num_key_value_heads": 4, "num_experts_per_tok": 3}),
        ("moonshine", {"decoder_num_attention_heads": 4, "decoder_num_key_value_heads": 2}),
        ("voxtral_realtime_encoder", {"encoder_attention_heads": 8}),
        ("laguna", LAYERS | {"num_attention_heads_per_layer": [64, 48]}),
        ("gemma4_text", {"num_global_key_value_heads": 2}),
        ("gemma4_text", {"num_global_key_value_heads": 2, "attention_k_eq_v": True}),
        ("gemma4_unified_text", {"num_global_key_value_heads": 2}),
        ("diffusion_gemma_text", {"num_global_key_value_heads": 2}),
        ("deepseek_v3", {"num_key_value_heads": 1}),
        ("deepseek_v3", {"rope_scaling": {"type": "linear", "factor": 4.0, "mscale_all_dim": 1}}),
        ("gemma2", {"head_dim": 128}),
        ("gemma3_text", {"query_pre_attn_scalar": 168}),
        ("gemma3n_text", {"query_pre_attn_scalar": 168}),
        ("granite", {"attention_multiplier": 0.0078125}),
        ("hyperclovax", {"attention_multiplier": 0.0078125}),
    ],
)
def test_stated_keys(model_type, keys):
    assert_agrees(model_type, keys)


@pytest.mark.parametrize(
    "model_type", [name for name in TYPES if not table()["types"][name].get("grouped", True)]
)
def test_a_type_without_grouping_follows_the_config_and_says_so(model_type):
    keys = REPAIRS.get(model_type, {}) | {"num_key_value_heads": 1}
    model = read_model(keys | {"model_type": model_type})
    layer = model.layers[0]
    assert layer.kv_heads == 1 and departs(model)
    assert measured(build(model_type, keys), layer)[:2] != (layer.heads, 1)


@pytest.mark.parametrize("outer", table()["text_defaults"])
def test_a_multimodal_type_brings_its_own_defaults(outer):
    keys = {"text_config": {"vocab_size": 300_000}}
    layer = read_model(keys | {"model_type": outer}).layer()
    assert (layer.heads, layer.kv_heads) == measured(build(outer, keys).text_config, layer)[:2]
