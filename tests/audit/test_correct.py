"""Correct models pass, however they are held, and are left as they were."""

import copy

import pytest
import torch
import transformers
from audit.models import (
    DORY,
    DYNAMIC,
    LLAMA3,
    LONGROPE,
    MIXED,
    MLA,
    SIZES,
    YARN,
    attention,
    build,
    forgetting,
    table_at,
    with_table,
)
from transformers.models.llama import modeling_llama as llama

import ropespec

slow = pytest.mark.slow
NO_GROUPS = {"num_key_value_heads": (), "head_dim": ()}
TEMPERATURE = YARN | {"llama_4_scaling_beta": 0.3, "max_position_embeddings": 4096}
EXPERTS = {"num_local_experts": 2, "intermediate_size_mlp": 16}
NARROW_ERGO = {"num_dense_blocks": 2, "first_dense_intermediate_size": 16}
ZAMBA = {"use_mem_rope": True, "layers_block_type": ["hybrid"] * 2, "head_dim": (), "chunk_size": 8}

MODELS = {
    "yarn": ("llama", {"rope_parameters": YARN}),
    "llama3": ("llama", {"rope_parameters": LLAMA3}),
    "longrope": ("llama", {"rope_parameters": LONGROPE}),
    "norm before": ("qwen3", {}),
    "norm after": ("hunyuan_v1_dense", {}),
    "gain by channel after": ("dory", DORY),
    "temperature after": ("ministral3", {"rope_parameters": TEMPERATURE}),
    "temperature without rope": ("beam", MIXED | {"max_position_embeddings": 2**20}),
    "mla": ("deepseek_v3", MLA | {"rope_parameters": YARN | {"mscale_all_dim": 1.0}}),
    "mla in halves": ("deepseek_v3", MLA | {"rope_interleave": False}),
    "two bases": ("gemma3_text", MIXED),
    "complex table": ("llama4_text", EXPERTS | {"no_rope_layers": [1, 0]}),
    "hybrid": ("lfm2", {"layer_types": ["conv", "full_attention"]}),
    "partial": ("phi", {}),
    "fused projection": ("ergo", MIXED | NARROW_ERGO),
    "shared blocks": ("zamba2", ZAMBA),
    "own attention": ("gpt_neox_japanese", NO_GROUPS),
}


@slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("kind", MODELS)
def test_a_model_that_is_built_in_its_dtype_passes(kind, dtype):
    name, keys = MODELS[kind]
    report = ropespec.audit(build(name, dtype, **keys))
    assert report, report


@slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_dynamic_ntk_passes_once_it_forgets_earlier_calls(dtype):
    report = ropespec.audit(forgetting(build(dtype=dtype, rope_parameters=DYNAMIC)))
    assert report and "layer-1/shrinking" in {finding.case for finding in report.findings}, report


@slow
def test_a_stored_table_may_be_cast():
    assert ropespec.audit(build("gptj", rotary_dim=8, **NO_GROUPS).to(torch.bfloat16))


def test_the_map_shows_which_layers_rotate():
    report = ropespec.audit(build("smollm3", torch.bfloat16, no_rope_layers=[0, 1]))
    assert report.verdict == "pass"
    assert [(layer.number, layer.rotates) for layer in report.layers] == [(0, False), (1, True)]
    assert "layers      nr\n" in repr(report)
    cases = {finding.case for finding in report.findings}
    assert {"layer-1/far", "layer-1/decode-cache", "layer-1/generate-second"} <= cases


@slow
def test_wrappers_and_other_dtypes_pass():
    assert ropespec.audit(torch.compile(build()))
    assert ropespec.audit(torch.nn.Sequential(build(dtype=torch.float64)))
    assert ropespec.audit(build().model)
    assert ropespec.audit(build(dtype=torch.bfloat16).float())
    model = build()
    with torch.autocast("cpu", torch.bfloat16):
        assert ropespec.audit(model)
    with torch.inference_mode():
        assert ropespec.audit(build(rope_parameters=LONGROPE))


@slow
def test_a_multimodal_model_passes_with_its_three_axes():
    block = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}
    config = transformers.Qwen2VLConfig(
        text_config=SIZES | {"rope_parameters": block},
        vision_config={"depth": 1, "embed_dim": 16, "num_heads": 2, "hidden_size": 64},
    )
    model = transformers.Qwen2VLForConditionalGeneration(config)
    model.model.rope_deltas = deltas = torch.tensor([[-7]])
    report = ropespec.audit(model)
    assert report and "layer-0/axes" in {finding.case for finding in report.findings}
    assert model.model.rope_deltas is deltas
    model.model.language_model.rotary_emb.mrope_section = [3, 3, 2]
    assert {finding.case for finding in ropespec.audit(model).failures} == {
        "layer-0/axes",
        "layer-1/axes",
    }


@slow
def test_an_encoder_passes_without_decoding():
    config = transformers.ModernBertConfig(**SIZES, cls_token_id=1, sep_token_id=2)
    report = ropespec.audit(transformers.ModernBertModel(config))
    assert report and "decoding, as the model returns no cache" in report.not_tested


@slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_softmax_scale_may_be_put_into_q_before_the_rotation(dtype):
    keys = SIZES | {"position_embedding_type": "rotary", "hidden_size": 96, "head_dim": 24}
    config = transformers.EsmConfig(**keys | {"num_key_value_heads": 4})
    report = ropespec.audit(transformers.AutoModel.from_config(config, dtype=dtype))
    assert report, repr(report)


@slow
def test_a_layer_may_make_its_own_table():
    assert ropespec.audit(with_table(build(), lambda c, s, given: table_at(given["position_ids"])))


@slow
@pytest.mark.parametrize("amplitude_apart", [False, True])
def test_a_factor_may_be_applied_after_the_rotation(monkeypatch, amplitude_apart):
    model, usual = build(rope_parameters=YARN), llama.apply_rotary_pos_emb
    rotary, factors = model.model.rotary_emb, (0.25, 1)
    if amplitude_apart:
        factors, rotary.attention_scaling = (rotary.attention_scaling,) * 2, 1.0
    else:
        attention(model, 0).scaling = attention(model, 1).scaling = 1.0

    def apply(*args):
        return [rotated * factor for rotated, factor in zip(usual(*args), factors, strict=True)]

    monkeypatch.setattr(llama, "apply_rotary_pos_emb", apply)
    assert ropespec.audit(model)


def own_attention(attend):
    def forward(self, hidden_states, position_embeddings, cache=None, **others):
        q, k, v = (
            part(hidden_states).unflatten(-1, (-1, 16)).transpose(1, 2)
            for part in (self.q_proj, self.k_proj, self.v_proj)
        )
        q, k = llama.apply_rotary_pos_emb(q, k, *position_embeddings)
        if cache is not None:
            k, v = cache.update(k, v, self.layer_idx)
        mixed = attend(q, llama.repeat_kv(k, 2), llama.repeat_kv(v, 2))
        return self.o_proj(mixed.transpose(1, 2).flatten(2)), None

    return forward


ATTENDING = {
    "sdpa": (torch.nn.functional.scaled_dot_product_attention, "pass"),
    "matmul": (lambda q, k, v: (q @ k.transpose(2, 3) / 4).softmax(-1) @ v, "pass"),
    "scaled query": (lambda q, k, v: ((q * 0.25) @ k.mT).softmax(-1) @ v, "pass"),
    "unscaled": (lambda q, k, v: (q @ k.mT).softmax(-1) @ v, "undecided"),
    "opaque": (lambda q, k, v: torch.from_numpy(q.numpy()), "undecided"),
}


@slow
@pytest.mark.parametrize("way", ATTENDING)
def test_a_layer_that_bypasses_the_attention_interface(way):
    model, (attend, verdict) = build(), ATTENDING[way]
    layer = attention(model)
    layer.forward = own_attention(attend).__get__(layer)
    report = ropespec.audit(model)
    assert [layer.verdict for layer in report.layers] == ["pass", verdict], report
    assert report.verdict == verdict
    assert not ropespec.audit(with_table(model, lambda cos, sin, _: (cos, -sin)))


def test_a_model_in_which_nothing_is_captured_is_undecided(monkeypatch):
    monkeypatch.setattr(llama.LlamaAttention, "forward", own_attention(ATTENDING["opaque"][0]))
    report = ropespec.audit(build())
    assert (report.verdict, report.doubts) == ("undecided", ["no attention was captured"])
    assert not report


@slow
def test_what_cannot_be_judged_is_undecided(monkeypatch):
    assert "has no RoPE" in repr(ropespec.audit(build("gpt2", **NO_GROUPS)))
    with torch.device("meta"):
        empty = build()
    assert ropespec.audit(empty).verdict == "undecided"
    model = build()
    attention(model).k_proj.weight.data.zero_()
    assert ropespec.audit(model).doubts == ["k is zero, which any rotation leaves as it is"]
    model = build()
    model.config.rope_theta = 5e5  # which transformers does not read
    assert ropespec.audit(model).verdict == "undecided"

    usual = llama.apply_rotary_pos_emb
    monkeypatch.setattr(llama, "apply_rotary_pos_emb", lambda *a: map(torch.tanh, usual(*a)))
    assert "after the rotation comes tanh" in ropespec.audit(build()).doubts[0]


@slow
def test_a_choice_of_an_unknown_type_is_undecided_and_a_fault_is_not(monkeypatch):
    monkeypatch.setattr(transformers.LlamaConfig, "model_type", "acme")
    unrotated = with_table(build(), lambda cos, sin, _: (cos * 0 + 1, sin * 0))
    assert ropespec.audit(unrotated).verdict == "undecided"
    reversed_once = with_table(build(), lambda cos, sin, _: (cos, -sin))
    assert ropespec.audit(reversed_once).verdict == "fail"


def test_anything_but_a_model_is_refused():
    with pytest.raises(ValueError, match="loaded transformers model, not a str"):
        ropespec.audit("llama-2-7b")


def state_of(model):
    def plain(value):
        if isinstance(value, torch.Tensor):
            return id(value), value._version, value.tolist()
        if isinstance(value, dict):
            return {key: plain(each) for key, each in value.items()}
        return id(value)

    modules = [plain(vars(module)) for module in model.modules()]
    configs = copy.deepcopy([vars(model.config), vars(model.generation_config)])
    return modules, configs, torch.get_rng_state().tolist()


@pytest.mark.parametrize(
    ("block", "error"),
    [(LONGROPE, None), (DYNAMIC, KeyboardInterrupt), pytest.param(DYNAMIC, None, marks=slow)],
)
def test_the_model_is_left_as_it_was(block, error):
    model = build(rope_parameters=block, attention_dropout=0.5, num_hidden_layers=1)
    model.gradient_checkpointing_enable()
    model(torch.ones(1, 1).long(), position_ids=torch.tensor([[9000]]))  # which leaves state
    model.train().lm_head.eval()

    def interrupt(cos, sin, given):
        if error and given["position_ids"].max() > 4096:
            raise error
        return cos, sin

    before = state_of(with_table(model, interrupt, 0))
    if error:
        with pytest.raises(error):
            ropespec.audit(model)
    else:
        assert bool(ropespec.audit(model)) == (block is LONGROPE)
    assert state_of(model) == before
