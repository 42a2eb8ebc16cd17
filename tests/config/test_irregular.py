"""Types with keys of their own, and a model's parts. Where transformers has the code, it runs."""

import inspect
import json
from dataclasses import replace

import pytest
import torch
from config.test_attention_types import measured
from config.test_model_types import build, sample
from config.transformers_reference import POSITIONS, TOKENS, modeling
from transformers import CONFIG_MAPPING, AutoModel

import ropespec
from ropespec import Axial, Linear, Rope, WovenAxes, read_model
from ropespec.spec.config.model_types import table

YARN = {"type": "yarn", "factor": 16.0, "original_max_position_embeddings": 64}
LOCAL, GLOBAL = "sliding_attention", "full_attention"


def assert_rotates_as(rope, x, actual, positions=POSITIONS[0]):
    """x is [token, channel]."""
    expected = ropespec.rotate(x[:, None], positions, rope, "thd")[:, 0]
    torch.testing.assert_close(actual.reshape(x.shape), expected.float(), atol=1e-4, rtol=0)


def both_spellings(model_type, keys):
    """As it was published, and as transformers saves it."""
    saved = json.loads(build(model_type, keys).to_json_string())
    return read_model(keys | {"model_type": model_type}), read_model(saved)


def rotary_of(config, word=""):
    found = vars(modeling(config.model_type)).items()
    (cls,) = (
        c for n, c in found if n.endswith("RotaryEmbedding") and ("Vision" in n) == bool(word)
    )
    return cls(config)


PER_LAYER = {
    "mimo_v2_flash": {"rope_theta": 5e6, "swa_rope_theta": 1e4, "partial_rotary_factor": 0.334},
    "step3p5": {
        "num_hidden_layers": 3,
        "layer_types": [GLOBAL, LOCAL, LOCAL],
        "rope_theta": [5e6, 1e3, 1e3],
        "partial_rotary_factors": [0.5, 1.0, 1.0],
        "rope_scaling": {"rope_type": "linear", "factor": 2.0},
        "num_attention_groups": 4,
        "attention_other_setting": {"num_attention_heads": 96},
    },
    "deepseek_v4": {
        "num_hidden_layers": 3,
        "compress_ratios": [0, 4, 128],
        "qk_rope_head_dim": 32,
        "rope_theta": 500.0,
        "compress_rope_theta": 7e4,
        "rope_scaling": YARN,
    },
}


@pytest.mark.parametrize("model_type", PER_LAYER)
def test_each_layer_type_rotates_as_in_transformers(model_type):
    config, apply = (
        build(model_type, PER_LAYER[model_type]),
        modeling(model_type).apply_rotary_pos_emb,
    )
    for model in both_spellings(model_type, PER_LAYER[model_type]):
        assert {layer.layer_type for layer in model.layers} == set(config.layer_types)
        assert not any("ignore" in sentence for sentence in model.assumptions)
        for layer in model.layers:
            x, name = sample(config.head_dim), layer.layer_type
            if model_type == "deepseek_v4":
                angles = rotary_of(config)(
                    x, POSITIONS[:1], "main" if name == LOCAL else "compress"
                )
                actual = apply(x[None, None], *angles)
            else:
                actual = apply(
                    x[None, None], x[None, None], *rotary_of(config)(x, POSITIONS[:1], name)
                )[0]
            assert_rotates_as(layer.rope, x, actual)


def test_head_counts_by_layer_type():
    for model in both_spellings("step3p5", PER_LAYER["step3p5"]):
        assert [(x.heads, x.kv_heads) for x in map(model.layer, (GLOBAL, LOCAL))] == [
            (64, 4),
            (96, 4),
        ]
    config = build("mimo_v2_flash", PER_LAYER["mimo_v2_flash"])
    for layer in both_spellings("mimo_v2_flash", PER_LAYER["mimo_v2_flash"])[0].layers:
        assert (layer.heads, layer.kv_heads, layer.softmax_scale) == measured(config, layer)


def test_mimo_s_local_base_is_followed():
    keys = {"model_type": "mimo_v2_flash", "rope_theta": 7e6, "swa_rope_theta": 3e4}
    assert [Rope.from_config(keys, name).base for name in (GLOBAL, LOCAL)] == [7e6, 3e4]


def test_kimi_k2_and_sarvam_run_deepseek_v3_s_code():
    block = YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}
    expected = read_model({"model_type": "deepseek_v3", "rope_scaling": block}).layer()
    assert (
        build("kimi_k25", {"text_config": {"model_type": "kimi_k2"}}).text_config.model_type
        == "deepseek_v3"
    )
    assert AutoModel._model_mapping[CONFIG_MAPPING["sarvam_mla"]].__name__ == "DeepseekV3Model"
    for keys in (
        {"model_type": "kimi_k2", "rope_scaling": block},
        {
            "model_type": "sarvam_mla",
            "head_dim": 576,
            "rope_scaling": block | {"type": "deepseek_yarn"},
        },
    ):
        layer = read_model(keys).layer()
        assert (layer.rope, layer.softmax_scale) == (expected.rope, expected.softmax_scale)
        assert layer.rope.output == "deinterleaved"


CHATGLM = {"model_type": "chatglm", "kv_channels": 64, "seq_length": 8192, "original_rope": True}
GLM_ROPE = Rope(64, 1e4, "interleaved", rotary_dim=32, max_position_embeddings=8192)
QWEN = {"model_type": "qwen", "max_position_embeddings": 32768, "seq_length": 8192}


@pytest.mark.parametrize(
    ("keys", "rope"),
    [
        (CHATGLM, GLM_ROPE),
        (CHATGLM | {"rope_ratio": 500}, replace(GLM_ROPE, base=5e6)),
        (CHATGLM | {"original_rope": False}, replace(GLM_ROPE, pairing="half")),
        (
            CHATGLM | {"rope_ratio": 16, "_name_or_path": "THUDM/chatglm2-6b-32k"},
            replace(GLM_ROPE, scaling=Linear(16)),
        ),
        (QWEN | {"use_dynamic_ntk": True}, Rope(128, max_position_embeddings=8192)),
        (
            QWEN | {"use_dynamic_ntk": False, "rotary_emb_base": 1e6, "rotary_pct": 0.5},
            Rope(128, 1e6, rotary_dim=64, max_position_embeddings=32768),
        ),
        (
            {"model_type": "baichuan", "max_position_embeddings": 9},
            Rope(128, max_position_embeddings=9),
        ),
    ],
)
def test_types_whose_code_is_not_in_transformers(keys, rope):
    assert Rope.from_config(keys) == rope


def test_their_key_heads():
    grouped = CHATGLM | {"multi_query_attention": True, "multi_query_group_num": 2}
    blocks = [{"attention": {"n_heads_in_group": size}} for size in (8, None, 8)]
    searched = {"model_type": "nemotron-nas", "block_configs": blocks, "num_key_value_heads": None}
    assert [read_model(keys).layer().kv_heads for keys in (CHATGLM, grouped, searched)] == [
        32,
        2,
        4,
    ]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"model_type": "baichuan", "model_max_length": 4096}, "uses ALiBi"),
        (CHATGLM | {"position_encoding_2d": True}, "position_encoding_2d"),
        (PER_LAYER["step3p5"] | {"model_type": "step3p5", "rope_theta": [5, 6, 7]}, "varies among"),
        (PER_LAYER["step3p5"] | {"model_type": "step3p5", "rope_theta": [5]}, "fewer entries"),
    ],
)
def test_refusals(keys, words):
    with pytest.raises(ValueError, match=words):
        read_model(keys)


@pytest.mark.parametrize("model_type", ["axk2", "deepseek_v32", "glm_moe_dsa", "hy_v4"])
def test_an_indexer_rotates_as_in_transformers(model_type, monkeypatch):
    """Its key is the normalised projection, rotated. It is caught on its way to the cache."""
    sizes = {"hidden_size": 8, "q_lora_rank": 8, "index_head_dim": 96, "index_n_heads": 2}
    config, module = build(model_type, sizes), modeling(model_type)
    (cls,) = (found for name, found in vars(module).items() if name.endswith("Indexer"))
    indexer, x, seen = cls(config, 0), sample(96), []
    indexer.k_norm.register_forward_hook(lambda *_: x[None])

    def stop(key, *_, **__):
        seen.append(key)
        raise StopIteration

    monkeypatch.setattr(module, "prepare_indexer_keys", stop)
    hidden, angles = torch.zeros(1, TOKENS, 8), rotary_of(config)(x, POSITIONS[:1])
    given = {"hidden_states": hidden, "q_resid": hidden, "position_embeddings": angles}
    with pytest.raises(StopIteration):
        indexer(**dict.fromkeys(inspect.signature(indexer.forward).parameters) | given)
    for model in both_spellings(model_type, sizes):
        assert model.parts["indexer"].layer().heads == 2
        assert_rotates_as(model.layer("indexer").rope, x, seen[0])


def test_the_indexers_of_deepseek_v4_and_minimax():
    keys = PER_LAYER["deepseek_v4"] | {"model_type": "deepseek_v4", "index_head_dim": 96}
    compressed = Rope.from_config(keys, "compressed_sparse_attention")
    assert Rope.from_config(keys, "indexer") == replace(compressed, head_dim=96)
    keys = {
        "model_type": "minimax_m3",
        "rotary_dim": 64,
        "sparse_attention_config": {"sparse_index_dim": 96},
    }
    assert Rope.from_config(keys, "indexer") == replace(Rope.from_config(keys), head_dim=96)


def test_each_multimodal_type_s_tower():
    for outer, tower in table()["vision_types"].items():
        if outer in CONFIG_MAPPING:
            assert type(build(outer, {"vision_config": {}}).vision_config).model_type == tower, (
                outer
            )


def test_gemma_4_s_tower():
    keys = {"head_dim": 72, "global_head_dim": 72, "rope_parameters": {"rope_theta": 50.0}}
    config, x, positions = build("gemma4_vision", keys), sample(72), POSITIONS[:2].T[None]
    angles = rotary_of(config, "Vision")(x, positions)
    actual = modeling("gemma4").apply_multidimensional_rope(x[None, :, None], *angles, positions)
    for model in both_spellings("gemma4_vision", keys):
        for axis, (half, turned) in enumerate(
            zip(x.chunk(2, -1), actual.chunk(2, -1), strict=True)
        ):
            assert_rotates_as(model.layer().rope, half, turned, POSITIONS[axis])


def test_kimi_s_tower():
    config, x = build("kimi_k25_vision", {}), sample(72)
    angles = rotary_of(config, "Vision")(x, POSITIONS[:2].T)
    actual = modeling("kimi_k25").apply_rotary_pos_emb_vision(x[:, None], x[:, None], *angles)[0]
    for model in both_spellings("kimi_k25_vision", {}):
        rope = model.layer().rope
        assert_rotates_as(rope, x, actual, POSITIONS[:2])
        assert Rope.from_config(rope.to_config()) == rope


def test_a_part_by_name(tmp_path):
    tower = {"model_type": "qwen3_vl", "hidden_size": 64, "num_heads": 4, "patch_size": 16}
    path = tmp_path / "config.json"
    path.write_text(
        json.dumps({"model_type": "qwen3_vl", "text_config": {}, "vision_config": tower})
    )
    expected = Rope(16, axes=Axial((8, 8)), causal=False)
    assert Rope.from_config(f"{tmp_path}:vision") == Rope.from_config(path, "vision") == expected
    assert Rope.from_config(tower) == expected
    assert read_model(path).parts["vision"].name == f"{path}:vision"
    for missing in ([f"{path}:indexer"], [path, "indexer"], ["llama-2-7b:vision"]):
        with pytest.raises(ValueError, match=r"no (indexer part|vision_config)"):
            Rope.from_config(*missing)


def test_a_tower_whose_language_model_has_no_rope(tmp_path):
    tower = {"vt_hidden_size": 64, "vt_num_attention_heads": 4, "qkv_hidden_size": 96}
    keys = {"model_type": "kimi_k3", "text_config": {"model_type": "kimi_linear"}}
    (tmp_path / "config.json").write_text(json.dumps(keys | {"vision_config": tower}))
    with pytest.raises(ValueError, match=r"has no RoPE; .* add :vision"):
        read_model(tmp_path)
    expected = Rope(24, pairing="interleaved", axes=WovenAxes(), causal=False)
    assert (
        Rope.from_config(f"{tmp_path}:vision") == Rope.from_config(tmp_path, "vision") == expected
    )


def test_a_part_that_cannot_be_read_is_only_mentioned():
    model = read_model({"model_type": "llama", "index_head_dim": 64, "vision_config": {"a": 1}})
    assert not model.parts
    assert ["vision_config" in model.assumptions[0], "indexer" in model.assumptions[1]] == [
        True
    ] * 2


def test_zamba2_has_heads_of_twice_the_width():
    keys = {"use_mem_rope": True, "hidden_size": 64, "num_attention_heads": 4}
    config = build("zamba2", keys)
    attention = modeling("zamba2").Zamba2Attention(config)
    for model in both_spellings("zamba2", keys):
        layer = model.layer()
        assert layer.rope == Rope(attention.head_dim, 1e4, max_position_embeddings=4096)
        assert layer.softmax_scale == pytest.approx(attention.scaling)
    with pytest.raises(ValueError, match="has no RoPE unless use_mem_rope"):
        read_model({"model_type": "zamba2"})
    with pytest.raises(ValueError, match="use_long_context"):
        read_model(keys | {"model_type": "zamba2", "use_long_context": True})
