"""Released code passes for each variant, and a near miss of each fails."""

import importlib
from functools import cache

import pytest
import recipes
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from rotary_embedding_torch import RotaryEmbedding, apply_rotary_emb

import ropespec
from ropespec import Rope

TRANSFORMERS_TYPES = ("default", "linear", "dynamic", "yarn", "llama3", "longrope", "proportional")


@cache
def modeling(name):
    return importlib.import_module(f"transformers.models.{name}.modeling_{name}")


def their_config(config_class, config, **others):
    block = {
        k: v
        for k, v in (config["rope_scaling"] or {"rope_type": "default"}).items()
        if v is not None
    }
    block |= {key: config[key] for key in ("rope_theta", "partial_rotary_factor")}
    sizes = {
        "head_dim": config["head_dim"],
        "hidden_size": config["head_dim"],
        "num_attention_heads": 1,
    }
    context = config["max_position_embeddings"]
    return config_class(rope_parameters=block, max_position_embeddings=context, **sizes, **others)


def verdict(function, select, model=None, **options):
    return ropespec.check(ropespec.kernel(**options)(function), select=select, model=model).verdict


@pytest.mark.parametrize(("name", "expected"), [("llama", "pass"), ("cohere", "fail")])
def test_the_llama_preset(name, expected):
    function = modeling(name).apply_rotary_pos_emb
    assert ropespec.check(function, like="hf-llama", select="d128").verdict == expected


def test_every_rope_type_against_a_fresh_rotary_module():
    @ropespec.kernel(scalings=TRANSFORMERS_TYPES, partial=True, table="tiled", precision="fp32")
    def kernel(positions, config):
        module = modeling("phi").PhiRotaryEmbedding(their_config(transformers.PhiConfig, config))
        return module(torch.empty(0), positions)

    report = ropespec.check(kernel)
    assert report.verdict == "pass", report


@st.composite
def raw_configs(draw):
    head, fraction = 8 * draw(st.integers(2, 32)), draw(st.sampled_from([1.0, 0.5, 0.25]))
    original, factor = draw(st.integers(64, 40_000)), draw(st.floats(1, 64))
    pairs = int(head * fraction) // 2
    divisors = st.lists(st.floats(1, 60), min_size=pairs, max_size=pairs)
    gains = {key: st.floats(0.5, 2) for key in ("attention_factor", "mscale", "mscale_all_dim")}
    ramp = {
        "beta_fast": st.floats(4, 64),
        "beta_slow": st.floats(0.5, 3),
        "truncate": st.booleans(),
    }
    extras = {
        "yarn": st.fixed_dictionaries({}, optional=gains | ramp),
        "llama3": st.fixed_dictionaries(
            {"low_freq_factor": st.floats(0.5, 2), "high_freq_factor": st.floats(2.1, 32)}
        ),
        "longrope": st.fixed_dictionaries({"short_factor": divisors, "long_factor": divisors}),
    }
    kind = draw(st.sampled_from(TRANSFORMERS_TYPES))
    block = {
        "rope_type": kind,
        "rope_theta": draw(st.floats(100, 1e7)),
        "partial_rotary_factor": fraction,
    }
    if kind != "default":
        block["factor"] = factor
    if kind in extras:
        block |= {"original_max_position_embeddings": original, **draw(extras[kind])}
    context = int(original * factor) if kind in extras else original
    sizes = {"hidden_size": 2 * head, "num_attention_heads": 2, "max_position_embeddings": context}
    return original, {"model_type": "phi", **sizes, "rope_parameters": block}


def assert_agrees(rope, module, original):
    """Calls only grow, since a long one changes the module."""
    x = torch.zeros(1, 1, 5, rope.head_dim)
    x[..., : rope.rotary_dim // 2] = 1
    for length in (original - 1, original, original + 1, 3 * original):
        positions = torch.tensor([[0, 1, 37, length // 3, length - 1]])
        cos, sin = (t[:, None, :, : rope.rotary_dim // 2] for t in module(x, positions))
        ropespec.assert_conforms(recipes.turn(x, cos, sin), x, positions, rope, precision="fp32")


@settings(max_examples=150)
@given(raw_configs())
def test_random_configs_around_the_original_length(drawn):
    original, config = drawn
    rope = Rope.from_config(config)
    module = modeling("phi").PhiRotaryEmbedding(transformers.PhiConfig.from_dict(config))
    assert_agrees(rope, module, original)


@pytest.mark.network
@pytest.mark.parametrize(
    ("hub_id", "name", "module"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "llama", "LlamaRotaryEmbedding"),
        ("EleutherAI/pythia-70m", "gpt_neox", "GPTNeoXRotaryEmbedding"),
    ],
)
def test_real_checkpoints(hub_id, name, module):
    config = transformers.AutoConfig.from_pretrained(hub_id)
    rotary = getattr(modeling(name), module)(config)
    assert_agrees(Rope.from_config(hub_id), rotary, config.max_position_embeddings)


def qwen_text(name, prefix):
    def kernel(q, k, positions, config):
        config = their_config(getattr(transformers, f"{prefix}TextConfig"), config)
        classes = vars(modeling(name))
        rotary = classes.get(f"{prefix}TextRotaryEmbedding") or classes[f"{prefix}RotaryEmbedding"]
        return modeling(name).apply_rotary_pos_emb(q, k, *rotary(config)(q, positions))

    return kernel


def qwen_vision(q, k, positions, rope):
    config = transformers.Qwen2VLVisionConfig(
        embed_dim=rope.head_dim, num_heads=1, rope_theta=rope.base
    )
    cos, sin = modeling("qwen2_vl").Qwen2VLVisionRotaryEmbedding(config)(q, positions.T)
    return modeling("qwen2_vl").apply_rotary_pos_emb_vision(q, k, cos, sin)


def pixtral(positions, rope):
    config = transformers.PixtralVisionConfig(
        hidden_size=rope.head_dim, num_attention_heads=1, rope_theta=rope.base
    )
    return modeling("pixtral").PixtralVisionRotaryEmbedding(config)(torch.empty(0), positions.T)


def deepseek(q, k, positions, config):
    width = config["rotary_dim"]
    narrow = {**config, "head_dim": width, "partial_rotary_factor": 1.0}
    theirs = their_config(transformers.DeepseekV3Config, narrow, qk_rope_head_dim=width)
    cos, sin = modeling("deepseek_v3").DeepseekV3RotaryEmbedding(theirs)(q, positions)
    turned, k = modeling("deepseek_v3").apply_rotary_pos_emb_interleave(
        q[..., -width:], k, cos, sin
    )
    return torch.cat([q[..., :-width], turned], -1), k


def gpt_j(x, positions, rope):
    width, gptj = rope.rotary_dim, modeling("gptj")
    table = gptj.create_sinusoidal_positions(rope.max_position_embeddings, width)
    sin, cos = table[positions].to(x.dtype).chunk(2, -1)
    return torch.cat([gptj.apply_rotary_pos_emb(x[..., :width], sin, cos), x[..., width:]], -1)


def gemma_3(choose_layer):
    scaling = {"rope_type": "linear", "factor": 8.0}
    config = transformers.Gemma3TextConfig(
        rope_scaling=scaling, rope_theta=1e6, rope_local_base_freq=1e4
    )

    def kernel(q, k, positions, rope):
        tables = modeling("gemma3").Gemma3RotaryEmbedding(config)(q, positions, choose_layer(rope))
        return modeling("gemma3").apply_rotary_pos_emb(q, k, *tables)

    return kernel


def gpt_oss(**changes):
    config = transformers.GptOssConfig()
    config.rope_parameters |= changes

    def kernel(q, k, positions, rope):
        tables = modeling("gpt_oss").GptOssRotaryEmbedding(config)(q, positions)
        return modeling("gpt_oss").apply_rotary_pos_emb(q, k, *tables)

    return kernel


def nanochat(q, k, cos, sin):
    return modeling("nanochat").apply_rotary_pos_emb(q, k, cos, sin)


@pytest.mark.parametrize(
    ("kernel", "select", "model", "options", "near_miss"),
    [
        (
            qwen_text("qwen2_vl", "Qwen2VL"),
            "edges",
            None,
            {"axes": "mrope"},
            {"axes": "mrope-interleaved"},
        ),
        (
            qwen_text("qwen3_vl", "Qwen3VL"),
            "edges",
            None,
            {"axes": "mrope-interleaved"},
            {"axes": "mrope"},
        ),
        (qwen_text("qwen2_vl", "Qwen2VL"), "far", "qwen2-vl", {}, {"pairing": "interleaved"}),
        (
            qwen_vision,
            "edges",
            None,
            {"axes": "axial-2d", "layout": "thd"},
            {"axes": "alternating"},
        ),
        (
            pixtral,
            "edges",
            None,
            {"axes": "alternating", "layout": "thd", "table": "tiled"},
            {"axes": "axial-2d"},
        ),
        (
            deepseek,
            "far",
            "deepseek-v3",
            {
                "pairing": "interleaved",
                "window": "trailing",
                "output": "deinterleaved",
                "shared_key": True,
            },
            {"output": "same"},
        ),
        (
            gpt_j,
            "far",
            "gpt-j",
            {"layout": "bshd", "pairing": "interleaved"},
            {"window": "trailing"},
        ),
        (
            nanochat,
            "prefill",
            None,
            {"table": "tiled", "direction": "reverse"},
            {"direction": "forward"},
        ),
    ],
    ids=[
        "qwen2-vl",
        "qwen3-vl",
        "qwen2-vl-model",
        "vision",
        "pixtral",
        "deepseek",
        "gpt-j",
        "nanochat",
    ],
)
def test_each_geometry(kernel, select, model, options, near_miss):
    assert verdict(kernel, select, model, **options) == "pass"
    near_miss = options | near_miss | {"converted_weights": True}  # or it is held to the model's
    assert verdict(kernel, "prefill/*/float32", model, **near_miss) == "fail"


def test_gemma_3_on_both_layer_types():
    by_base = gemma_3(lambda rope: "full_attention" if rope.base == 1e6 else "sliding_attention")
    assert verdict(by_base, "far", "gemma-3-4b") == "pass"
    assert verdict(gemma_3(lambda rope: "sliding_attention"), "prefill", "gemma-3-4b") == "fail"


def test_gpt_oss_does_not_round_its_ramp():
    assert verdict(gpt_oss(), "far", "gpt-oss") == "pass"
    assert verdict(gpt_oss(truncate=True), "far", "gpt-oss") == "fail"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_xpos_in_rotary_embedding_torch(dtype):
    tokens = 256 if dtype == torch.bfloat16 else 2000  # it counts positions in the data's dtype
    q, k = torch.randn(2, 1, 1, tokens, 32, generator=torch.Generator().manual_seed(0)).to(dtype)
    results = RotaryEmbedding(32, use_xpos=True).rotate_queries_and_keys(q, k)
    rope = Rope(32, pairing="interleaved", xpos=ropespec.XPos(centre=tokens // 2))
    for result, x, role, wrong_role in zip(
        results, (q, k), ("query", "key"), ("key", "query"), strict=True
    ):
        ropespec.assert_conforms(result, x, range(tokens), rope, role=role)
        with pytest.raises(AssertionError):
            ropespec.assert_conforms(result, x, range(tokens), rope, role=wrong_role)


@pytest.mark.parametrize(("key_power", "expected"), [(-1, "pass"), (1, "fail")])
def test_xpos_as_a_kernel(key_power, expected):
    def kernel(q, k, positions, rope):
        module = RotaryEmbedding(
            rope.head_dim + 2 * (rope.head_dim == 2), use_xpos=True, theta=rope.base
        )
        if rope.head_dim == 2:
            raise ropespec.Unsupported("the library divides by the width less 2")
        power = (positions[:, None, :, None] - rope.xpos.centre) / rope.xpos.scale_base
        scale = ((rope.xpos.zeta or module.scale) ** power).expand(-1, -1, -1, rope.head_dim // 2)
        scale, angles = (
            scale.repeat_interleave(2, -1).to(q.dtype),
            module(positions[:, None].float()),
        )
        return apply_rotary_emb(angles, q, scale=scale), apply_rotary_emb(
            angles, k, scale=scale**key_power
        )

    select = "edges" if expected == "pass" else "d8/edges"
    assert verdict(kernel, select, pairing="interleaved", xpos=True) == expected


@pytest.mark.parametrize(("slopes", "expected"), [("bloom", "pass"), ("one-ladder", "fail")])
def test_alibi(slopes, expected):
    def kernel(q, k, v, positions, k_positions, rope):
        heads = q.shape[1]
        slope = modeling("bloom").build_alibi_tensor(torch.ones(1, 2), heads, torch.float32)[
            :, 0, 1
        ]
        if slopes == "one-ladder":  # right only where the number of heads is a power of two
            slope = 2 ** (-8 * torch.arange(1, heads + 1) / heads)
        bias = (slope[:, None, None] * k_positions[:, None, None]).to(q.dtype)
        return recipes.attend(q, k, v, positions, k_positions, bias)

    assert verdict(kernel, "d8/[npcr]*", alibi=True) == expected


@pytest.mark.parametrize(
    ("scaling", "dialect"),
    [("ntk", "vllm"), ("dynamic", "vllm"), ("proportional", "sglang")]
    + [(scaling, "sglang") for scaling in ("dynamic", "yarn", "longrope")]
    + [("longrope", "vllm"), ("yarn", "vllm-deepseek"), ("yarn", "ggml"), ("yarn", "yarn-paper")],
)
def test_the_suite_tells_each_dialect_from_the_default(scaling, dialect):
    def kernel(positions, config):
        return recipes.tables(positions, config)

    assert verdict(kernel, None, scalings=[scaling], dialect=dialect) == "fail"
