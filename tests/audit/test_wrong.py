"""Wrong models fail, in the right layers, and with the cause named."""

import runpy

import pytest
import torch
from audit.models import (
    DORY,
    DYNAMIC,
    LLAMA3,
    LONGROPE,
    MIXED,
    MLA,
    YARN,
    attention,
    build,
    causes,
    table_at,
    with_table,
    wrong_layers,
)
from shell import ROOT
from transformers.models.deepseek_v3 import modeling_deepseek_v3 as deepseek
from transformers.models.llama import modeling_llama as llama

import ropespec

slow = pytest.mark.slow
OWN_COUNT = "layer-schedule.own-count"
DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)


def assert_fails(model, layers, cause):
    report = ropespec.audit(model)
    assert (report.verdict, wrong_layers(report), bool(report)) == ("fail", layers, False), report
    assert causes(report) == [cause], report
    return report


@pytest.mark.parametrize(
    ("dtype", "keys"),
    [
        (torch.bfloat16, {}),
        pytest.param(torch.float16, {}, marks=slow),
        pytest.param(torch.bfloat16, {"rope_parameters": YARN}, marks=slow),
        pytest.param(torch.bfloat16, {"rope_parameters": LLAMA3}, marks=slow),
    ],
)
def test_a_cast_after_loading(dtype, keys):
    report = assert_fails(build(**keys).to(dtype), [0, 1], "frequency-buffer-downcast")
    assert "load the model with dtype=" in report.diagnoses[0].fix


def own_table(**changes):
    def table(cos, sin, given):
        return [part.to(cos) for part in table_at(given["position_ids"], **changes)]

    return table


IN_ONE_LAYER = {
    "convention.direction.reverse": lambda cos, sin, _: (cos, -sin),
    "config-parsing.base": own_table(base=5e5),
    "yarn-magnitude.constant": lambda cos, sin, _: (cos * 1.1, sin * 1.1),
    "layer-schedule.unrotated": lambda cos, sin, _: (torch.ones_like(cos), torch.zeros_like(sin)),
    "per-row-positions.one-row": lambda cos, sin, _: (cos[:1], sin[:1]),
}


@slow
@DTYPES
@pytest.mark.parametrize("cause", IN_ONE_LAYER)
def test_a_fault_in_one_layer(cause, dtype):
    assert_fails(with_table(build(dtype=dtype), IN_ONE_LAYER[cause]), [1], cause)


@slow
def test_two_layers_with_two_faults():
    model = with_table(build(), own_table(base=5e5), 0)
    report = ropespec.audit(with_table(model, lambda cos, sin, _: (cos, -sin)))
    assert causes(report) == ["config-parsing.base", "convention.direction.reverse"]


def moving(model, change):
    model.model.rotary_emb.register_forward_pre_hook(
        lambda _, args, kwargs: (args, {"position_ids": change(kwargs["position_ids"])}),
        with_kwargs=True,
    )
    return model


POSITIONS = {
    "decode-offset.constant": lambda p: p + (p.shape[1] == 1),
    "decode-offset.ignored": lambda p: torch.arange(p.shape[1])[None],
    "out-of-range-input.clamped": lambda p: p.clamp(max=2047),
}


@slow
@DTYPES
@pytest.mark.parametrize("cause", POSITIONS)
def test_wrong_positions(cause, dtype):
    assert_fails(moving(build(dtype=dtype), POSITIONS[cause]), [0, 1], cause)


@slow
def test_an_offset_in_generate_alone():
    model = build()
    usual = model.prepare_inputs_for_generation

    def prepare(input_ids, attention_mask=None, **kwargs):
        inputs = usual(input_ids, attention_mask=attention_mask, **kwargs)
        return inputs | {"position_ids": inputs["position_ids"] + (input_ids.shape[1] > 3)}

    model.prepare_inputs_for_generation = prepare
    report = assert_fails(model, [0, 1], "decode-offset.constant")
    assert all("/generate-" in finding.case for finding in report.failures)


@slow
def test_a_table_that_is_too_short():
    model = with_table(build(), lambda c, s, given: [
        part[given["position_ids"]] for part in table_at(torch.arange(1024))
    ])  # fmt: skip
    report = ropespec.audit(model)
    assert report.verdict == "fail" and "IndexError" in report.failures[0].message


@slow
@DTYPES
@pytest.mark.parametrize("block", [YARN, LLAMA3, DYNAMIC, LONGROPE], ids=lambda b: b["rope_type"])
def test_a_scaling_that_is_set_after_loading(block, dtype):
    model = build(dtype=dtype)
    model.config.rope_parameters = dict(block)
    assert_fails(model, [0, 1], "scaling-dropped-or-hardcoded.dropped")


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, pytest.param(torch.float32, marks=slow)], ids=str
)
def test_dynamic_ntk_that_remembers_a_longer_call(dtype):
    model = build(dtype=dtype, rope_parameters=DYNAMIC, num_hidden_layers=1)
    report = assert_fails(model, [0], "stale-cache.length")
    assert [finding.case for finding in report.failures] == ["layer-0/shrinking"]


@slow
def test_that_memory_is_named_beside_another_mistake():
    model = build(rope_parameters=DYNAMIC, num_hidden_layers=1).to(torch.bfloat16)
    assert causes(ropespec.audit(model)) == ["frequency-buffer-downcast", "stale-cache.length"]


def test_a_base_that_is_changed_after_loading():
    model = build()
    model.config.rope_parameters["rope_theta"] = 1e6
    assert "base 10000," in assert_fails(model, [0, 1], "config-parsing.base").diagnoses[0].summary


@slow
@DTYPES
def test_a_lost_amplitude(dtype):
    model = build(dtype=dtype, rope_parameters=YARN)
    model.model.rotary_emb.attention_scaling = 1.0
    report = ropespec.audit(model)
    assert wrong_layers(report) == [0, 1] and causes(report)[0].startswith("yarn-magnitude")


@pytest.mark.parametrize("factor", [2**0.5, pytest.param(1.003, marks=slow)])
def test_a_wrong_softmax_scale(factor):
    model = build(dtype=torch.bfloat16)
    attention(model).scaling *= factor
    assert_fails(model, [1], "softmax.scale")


@slow
def test_a_layer_that_rotates_against_its_config_and_the_reverse():
    model = build("smollm3", no_rope_layers=[1, 0])
    attention(model, 0).use_rope, attention(model, 1).use_rope = False, True
    report = ropespec.audit(model)
    assert causes(report) == ["layer-schedule.unrotated", "layer-schedule.rotated"]
    assert wrong_layers(report) == [0, 1]


@slow
def test_a_global_layer_with_the_local_base():
    model = build("gemma3_text", **MIXED)
    rotary = model.model.rotary_emb
    rotary.full_attention_inv_freq = rotary.sliding_attention_inv_freq
    assert_fails(model, [1], "layer-schedule.other-type")


def interleaved(q, k, cos, sin):
    cos, sin = (part[:, None, :, :8].repeat_interleave(2, -1) for part in (cos, sin))
    return [
        x * cos + torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2) * sin for x in (q, k)
    ]


USUAL = llama.apply_rotary_pos_emb
APPLYING = {
    "neighbours": (interleaved, "convention.pairing.interleaved"),
    "neighbours, reordered": (
        deepseek.apply_rotary_pos_emb_interleave,
        "convention.pairing.interleaved",
    ),
    "twice": (lambda q, k, *t: USUAL(*USUAL(q, k, *t), *t), "kv-shift-or-double-rotation.twice"),
    "keys unrotated": (lambda q, k, *t: (USUAL(q, k, *t)[0], k), "layer-schedule.unrotated"),
    "stray factor in place": (
        lambda *a: [(x.mul_(1.2), x)[1] for x in USUAL(*a)],
        "yarn-magnitude.constant",
    ),
    "stray factor": (lambda *a: [x * 1.2 for x in USUAL(*a)], "yarn-magnitude.constant"),
}


@slow
@pytest.mark.parametrize("fault", APPLYING)
def test_a_wrong_rotation(fault, monkeypatch):
    apply, cause = APPLYING[fault]
    monkeypatch.setattr(llama, "apply_rotary_pos_emb", apply)
    assert_fails(build(), [0, 1], cause)


@slow
def test_keys_in_another_order_than_the_queries(monkeypatch):
    def apply(*args):
        return USUAL(*args)[0], deepseek.apply_rotary_pos_emb_interleave(*args)[1]

    monkeypatch.setattr(llama, "apply_rotary_pos_emb", apply)
    assert wrong_layers(ropespec.audit(build())) == [0, 1]


@slow
@DTYPES
def test_mla_that_pairs_halves(dtype, monkeypatch):
    """With cos = 1 and sin = 0 as the only guide, this looks like the right rotation."""
    monkeypatch.setattr(deepseek, "apply_rotary_pos_emb_interleave", deepseek.apply_rotary_pos_emb)
    assert_fails(build("deepseek_v3", dtype, **MLA), [0, 1], "convention.pairing.half")


@slow
def test_a_cache_of_unrotated_keys(monkeypatch):
    def forward(self, hidden_states, position_embeddings, cache=None, **others):
        q, k, v = (
            part(hidden_states).unflatten(-1, (-1, 16)).transpose(1, 2)
            for part in (self.q_proj, self.k_proj, self.v_proj)
        )
        q, rotated = USUAL(q, k, *position_embeddings)
        if cache is not None:
            k, v = cache.update(k, v, self.layer_idx)
            rotated = torch.cat([k[:, :, : -q.shape[2]], rotated], 2)
        mixed = torch.nn.functional.scaled_dot_product_attention(q, rotated, v, enable_gqa=True)
        return self.o_proj(mixed.transpose(1, 2).flatten(2)), None

    monkeypatch.setattr(llama.LlamaAttention, "forward", forward)
    assert_fails(build(), [0, 1], "kv-shift-or-double-rotation.unrotated-cache")


@slow
@pytest.mark.parametrize(("name", "keys"), [("hunyuan_v1_dense", {}), ("dory", DORY)])
def test_a_norm_or_a_gain_after_the_rotation_hides_nothing(name, keys):
    model = with_table(build(name, **keys), lambda c, s, _: (c, -s))
    assert_fails(model, [1], "convention.direction.reverse")


def with_own_rotation(model, where):
    """The last layer rotates by a table that the audit cannot replace. `where` takes position_ids
    and the layer's own count of the tokens, and gives positions for q, k and v."""
    layer = attention(model)

    def forward(hidden_states, position_ids, cache=None, **others):
        count = torch.arange(hidden_states.shape[1])[None]
        count = count + (0 if cache is None else cache.get_seq_length(1))
        parts = (layer.q_proj, layer.k_proj, layer.v_proj)
        heads = (part(hidden_states).unflatten(-1, (-1, 16)).transpose(1, 2) for part in parts)
        q, k, v = (
            USUAL(x, x, *table_at(at))[0].to(x)
            for x, at in zip(heads, where(position_ids, count), strict=True)
        )
        if cache is not None:
            k, v = cache.update(k, v, 1)
        mixed = torch.nn.functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)
        return layer.o_proj(mixed.transpose(1, 2).flatten(2)), None

    layer.forward = forward
    return model


def test_a_layer_without_rope_that_rotates_by_its_own_count():
    model = build("smollm3", torch.bfloat16, no_rope_layers=[1, 0])
    assert_fails(with_own_rotation(model, lambda p, n: (n, n, 0 * p)), [1], OWN_COUNT)


OWN_POSITIONS = {
    "count": (lambda p, n: (n, n, 0 * p), OWN_COUNT),
    "count on top": (lambda p, n: (p + n, p + n, 0 * p), OWN_COUNT),
    "late in decode": (lambda p, n: (*[p + (p.shape[1] == 1)] * 2, 0 * p), OWN_COUNT),
    "queries ahead": (lambda p, n: (p + 1, p, 0 * p), "layer-schedule.offset"),
    "keys ahead": (lambda p, n: (p, p + 1, 0 * p), "layer-schedule.offset"),
    "values": (lambda p, n: (p, p, p), "layer-schedule.values"),
}


@slow
@DTYPES
@pytest.mark.parametrize("fault", OWN_POSITIONS)
def test_a_layer_with_its_own_table_and_wrong_positions(fault, dtype):
    where, cause = OWN_POSITIONS[fault]
    assert_fails(with_own_rotation(build(dtype=dtype), where), [1], cause)


@slow
@DTYPES
def test_that_layer_passes_with_the_right_positions(dtype):
    assert ropespec.audit(with_own_rotation(build(dtype=dtype), lambda p, n: (p, p, 0 * p)))


@slow
def test_gpt_j_that_is_built_in_16_bits():
    model = build("gptj", torch.bfloat16, rotary_dim=8, num_key_value_heads=(), head_dim=())
    assert_fails(model, [0, 1], "frequency-buffer-downcast")
    runpy.run_path(str(ROOT / "benchmarks/survey/reproducers/audit/gptj_built_in_bfloat16.py"))
