"""Each spelling of config.json, and what is recorded about it."""

import pytest

from ropespec.spec.axes import AlternatingAxes, Axial, MRope
from ropespec.spec.config.reader import read_model
from ropespec.spec.rope import Rope
from ropespec.spec.scalings import Dynamic, Linear, LongRope, Ntk, Proportional, Yarn
from ropespec.spec.validation import InputError

L = "original_max_position_embeddings"
BASIC = {"head_dim": 8, "max_position_embeddings": 4096}
LISTS = {"short_factor": [1, 1, 1, 1], "long_factor": [1, 2, 3, 4]}
LINEAR = {"rope_type": "linear", "factor": 8}


def ropes(config):
    return {layer.layer_type: layer.rope for layer in read_model(config).layers}


@pytest.mark.parametrize(
    ("config", "head_dim", "rotary_dim"),
    [
        ({"hidden_size": 512, "num_attention_heads": 8}, 64, 64),
        ({"hidden_size": 512, "num_attention_heads": 8, "head_dim": 96}, 96, 96),
        ({"hidden_size": 512.0, "num_attention_heads": 8.0, "head_dim": None}, 64, 64),
        ({"n_embd": 512, "n_head": 4, "rotary_dim": 32}, 128, 32),
        ({"head_dim": 80, "partial_rotary_factor": 0.4}, 80, 32),
        ({"head_dim": 64, "rotary_pct": 0.25}, 64, 16),
        ({"head_dim": 64, "rope_parameters": {"partial_rotary_factor": 0.5}}, 64, 32),
        ({"head_dim": 64, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64}, 192, 64),
        ({"model_type": "qwen3", "hidden_size": 1024, "num_attention_heads": 16}, 128, 128),
        ({"model_type": "phi", "head_dim": 64, "rotary_dim": 16}, 64, 16),
    ],
)
def test_widths(config, head_dim, rotary_dim):
    rope = Rope.from_config(config)
    assert (rope.head_dim, rope.rotary_dim) == (head_dim, rotary_dim)


@pytest.mark.parametrize(
    ("keys", "origin"),
    [
        ({"rope_theta": 5e5}, "rope_theta"),
        ({"rotary_emb_base": 500_000}, "rotary_emb_base"),
        ({"attn_config": {"rope_theta": 5e5}}, "attn_config.rope_theta"),
        ({"rope_theta": 10, "rope_parameters": {"rope_theta": 5e5}}, "rope_parameters.rope_theta"),
        (
            {"text_config": BASIC | {"rope_parameters": {"rope_theta": 5e5}}},
            "text_config.rope_parameters.rope_theta",
        ),
        ({"model_type": "cohere"}, "model_type cohere"),
    ],
)
def test_base(keys, origin):
    layer = read_model(BASIC | keys).layer()
    assert (layer.rope.base, layer.origins["base"]) == (5e5, origin)


@pytest.mark.parametrize(
    ("block", "top", "scaling"),
    [
        ({"type": "linear", "factor": 2}, {}, Linear(2)),
        ({"type": "dynamic", **LINEAR}, {}, Linear(8)),
        (LINEAR, {"rope_parameters": {"rope_type": "dynamic", "factor": 2}}, Linear(8)),
        ({}, {"rope_parameters": LINEAR}, Linear(8)),
        ({"type": "dynamic", "factor": 2}, {}, Dynamic(2)),
        ({"type": "dynamic", "alpha": 1000, "factor": 1, "beta_fast": 32}, {}, Ntk(1000)),
        ({"type": "ntk", "alpha": 4}, {}, Ntk(4)),
        ({"type": "ntk", "factor": 4}, {}, Ntk(4)),
        ({"type": "yarn", "factor": 4, "finetuned": True}, {}, Yarn(4, 4096)),
        ({"type": "yarn", "factor": None, L: 512.0}, {}, Yarn(8, 512)),
        ({"type": "yarn", "factor": 4, L: 512}, {L: 1024}, Yarn(4, 1024)),
        ({"type": "yarn", "factor": 4, "llama_4_scaling_beta": 0.1}, {}, Yarn(4, 4096)),
        ({"type": "su", **LISTS}, {L: 1024}, LongRope(*LISTS.values(), 1024, 4)),
        ({"type": "yarn", **LISTS}, {"model_type": "phi3"}, LongRope(*LISTS.values(), 4096, 1)),
        (
            {"type": "longrope", L: 512, "short_mscale": 1.2, "long_mscale": 1.2, **LISTS},
            {},
            LongRope(*LISTS.values(), 512, 8, attention_factor=1.2),
        ),
        ({"type": "proportional"}, {"partial_rotary_factor": 0.5}, Proportional(0.5)),
    ],
)
def test_scalings(block, top, scaling):
    rope = Rope.from_config(BASIC | top | {"rope_scaling": block})
    assert (rope.scaling, rope.rotary_dim) == (scaling, 8)


@pytest.mark.parametrize(
    ("keys", "axes"),
    [
        ({"rope_scaling": {"type": "mrope", "mrope_section": [2, 1, 1]}}, MRope((2, 1, 1))),
        (
            {"rope_parameters": {"mrope_section": [2, 1, 1], "mrope_interleaved": True}},
            MRope((2, 1, 1), interleaved=True),
        ),
        (
            {"model_type": "qwen3_vl_text", "rope_scaling": {"mrope_section": [2, 1, 1]}},
            MRope((2, 1, 1), interleaved=True),
        ),
        ({"rope_parameters": {"rope_type": "axial"}}, Axial((4, 4))),
        ({"model_type": "pixtral"}, AlternatingAxes()),
        ({"axes_dims_rope": [2, 2, 4]}, Axial((2, 2, 4))),
    ],
)
def test_axes(keys, axes):
    assert Rope.from_config(BASIC | keys).axes == axes


def test_a_flat_multimodal_config_is_its_language_model():
    config = {"model_type": "qwen2_vl", "hidden_size": 3584, "num_attention_heads": 28}
    assert Rope.from_config(config).axes == MRope((16, 24, 24))


def test_old_style_scaling_reaches_only_gemma_3s_global_layers():
    found = ropes({"model_type": "gemma3", "text_config": {"rope_scaling": LINEAR}})
    common = {"max_position_embeddings": 131_072}
    assert found == {
        "full_attention": Rope(256, 1e6, scaling=Linear(8), **common),
        "sliding_attention": Rope(256, 1e4, **common),
    }


@pytest.mark.parametrize(
    "keys",
    [
        {"rope_theta": 300, "rope_local_base_freq": 200},
        {"global_rope_theta": 300, "local_rope_theta": 200},
        {"model_type": "modernbert", "global_rope_theta": 300, "local_rope_theta": 200},
        {"model_type": "gemma3_text", "rope_theta": 300, "rope_local_base_freq": 200},
        {
            "rope_theta": 300,
            "rope_parameters": {
                "full_attention": {},
                "sliding_attention": {"rope_theta": 200},
                "chunked_attention": None,
            },
        },
    ],
)
def test_a_base_for_each_layer_type(keys):
    bases = {name: rope.base for name, rope in ropes(BASIC | keys).items()}
    assert bases == {"full_attention": 300, "sliding_attention": 200}


@pytest.mark.parametrize(
    "keys", [{"global_head_dim": 128}, {"per_layer_config": {"01": {"head_dim": 128}}}]
)
def test_global_layers_with_wider_heads(keys):
    layer_types = ["sliding_attention", "full_attention"]
    found = ropes({"model_type": "gemma4_text", "layer_types": layer_types, **keys})
    assert [found[name].rotary_dim for name in layer_types] == [256, 128]


def test_choosing_a_layer():
    gemma = read_model("gemma-3-4b")
    assert gemma.layer("sliding_attention").rope.base == 1e4
    with pytest.raises(InputError, match="choose from full_attention, sliding_attention"):
        gemma.layer(None)
    with pytest.raises(InputError, match="did you mean 'full_attention'"):
        gemma.layer("ful_attention")
    assert read_model({"model_type": "olmo3"}).layer(None).rope.base == 5e5
    assert read_model("gpt-oss").layer("sliding_attention").rope.base == 150_000


@pytest.mark.parametrize(
    ("model_type", "layer_type"),
    [
        ("cohere2", "full_attention"),
        ("llama4_text", "full_attention"),
        ("qwen3_next", "linear_attention"),
    ],
)
def test_a_layer_type_without_rope_is_refused(model_type, layer_type):
    with pytest.raises(InputError, match=layer_type):
        Rope.from_config({"model_type": model_type}, layer_type)


def test_origins():
    origins = read_model("gpt-j").layer().origins
    assert (origins["head_dim"], origins["pairing"]) == ("n_embd / n_head", "model_type gptj")
    origins = read_model(BASIC | {"rope_scaling": {"type": "yarn", "factor": 2}}).layer().origins
    assert (origins["factor"], origins["beta_fast"]) == ("rope_scaling.factor", "default")
    assert origins[L] == "max_position_embeddings"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"model_type": "novel"}, "novel is not known"),
        ({"model_type": "novel"}, "half pairing was assumed"),
        ({"model_type": "novel"}, "No key mentions RoPE"),
        ({"model_type": "mixtral"}, "mixtral's default, 1000000"),
        ({"model_type": "gpt_oss", "rope_scaling": None}, "gpt_oss's default, yarn"),
        ({"model_type": "llama", "rope_interleave": True}, "llama's code ignores it"),
        ({"model_type": "gptj", "rotary_dim": 4, "rope_theta": 50}, "gptj's code ignores it"),
        ({"rope_wobble": 3}, "rope_wobble is not a key"),
        ({"rope_scaling": {"rope_type": "default", "factor": 4}}, "factor = 4 was ignored"),
        ({"rope_scaling": LINEAR, "rope_parameters": {"rope_theta": 9}}, "overrides rope_param"),
        ({"rope_scaling": LINEAR, "text_config": BASIC}, "rope_scaling was ignored"),
        ({"rope_scaling": {"type": "yarn", "factor": 4, "attn_factor": 0.9}}, "attn_factor"),
    ],
)
def test_assumptions(keys, words):
    assert words in " ".join(read_model(BASIC | keys).assumptions)
