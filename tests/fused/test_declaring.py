"""Which stages a declaration selects, and the error for each one that makes no sense."""

import re

import pytest
import torch
from fused.kernels import declared

import ropespec
from ropespec.conformance.kernel import declaration_of

FP8 = "float8_e4m3fn"
PLAIN, CACHE = "q k cos sin", "q k v cos sin k_cache v_cache slots"
NORM, QKV = f"{PLAIN} q_weight k_weight eps", "qkv heads kv_heads cos sin"


@pytest.mark.parametrize(
    ("parameters", "options", "cause"),
    [
        (PLAIN, {"norm": "layer"}, "norm='layer' is for a kernel that has a norm"),
        (NORM, {"norm": "rsm"}, "unknown norm 'rsm': did you mean 'rms'?"),
        (NORM, {"norm_order": "during"}, "unknown norm_order"),
        (NORM, {"norm_eps": 0}, "norm_eps must be from"),
        (NORM, {"norm_of": "q"}, "k_weight is for k, which norm_of leaves out"),
        (NORM, {"weight_dtype": "float16"}, "in the data's dtype or in float32"),
        (f"{PLAIN} eps", {}, "a norm takes q_weight and k_weight"),
        (f"{PLAIN} eps", {"norm_of": ()}, "norm_of must name some of q, k"),
        (f"{PLAIN} eps", {"norm_of": "q", "norm": "rms-offset"}, "must take a weight"),
        (f"{PLAIN} q_weight eps", {}, "a norm takes q_weight and k_weight"),
        (f"{PLAIN} q_weight k_weight", {}, "a norm needs its eps"),
        (f"{PLAIN} weight eps", {}, "weight is for x"),
        (f"{NORM} q_bias k_bias", {}, 'q_bias is for norm="layer"'),
        ("q k v positions rope eps", {}, "the attention scope takes no eps"),
        ("x positions old_positions rope cp_rank cp_size", {}, "the shift scope takes no cp_rank"),
        ("positions rope", {"out_dtype": FP8}, "is in the apply or the rotate scope"),
        (PLAIN, {"key": "cached"}, "key='cached' is for a kernel that takes k_cache and slots"),
        (PLAIN, {"max_slots": 2**20}, "max_slots is for a kernel that takes k_cache"),
        (f"{PLAIN} slots", {}, "needs both k_cache and slots"),
        ("q k v cos sin k_cache v_cache", {}, "needs both k_cache and slots"),
        (f"{PLAIN} k_cache v_cache slots", {}, "v_cache stores v"),
        (f"{PLAIN} v k_cache slots", {}, "must take v_cache"),
        (f"{PLAIN} v k_cache slots", {"cache_layout": "mla"}, "needs shared_key=True"),
        (CACHE, {"cache_layout": "mla", "shared_key": True}, "in k_cache alone"),
        (CACHE, {"cache_layout": "split", "head_dims": 72}, "needs multiples of 16"),
        (CACHE, {"latent_dims": 512}, "latent_dims is for MLA's latent"),
        (CACHE, {"block_sizes": ()}, "block_sizes is empty"),
        (CACHE, {"backward": True}, "a cache write has none"),
        (f"{CACHE} k_scale v_scale", {}, "k_scale is the scale of no quantised result"),
        (f"{CACHE} q_scale", {"cache_dtype": FP8}, "q_scale is the scale of no quantised result"),
        (f"{CACHE} k_scale", {"cache_dtype": FP8}, "take k_scale and v_scale, or kv_scale"),
        (f"{CACHE} k_scale v_scale kv_scale", {"cache_dtype": FP8}, "kv_scale is the scale of no"),
        (CACHE, {"cache_dtype": "int8"}, "unknown cache_dtype 'int8'"),
        (CACHE, {"cache_dtype": FP8, "scales": "per-head"}, "k_scale_cache and v_scale_cache"),
        (f"{CACHE} k_scale_cache", {"cache_dtype": FP8}, "is for scales that the kernel computes"),
        (PLAIN, {"cache_dtype": FP8}, "cache_dtype is for a kernel that takes k_cache"),
        (PLAIN, {"scales": "per-head"}, "declare out_dtype or cache_dtype"),
        (PLAIN, {"out_dtype": FP8, "scales": "per-group"}, "and group_size come together"),
        (PLAIN, {"out_dtype": FP8, "power_of_two": True}, "for scales that the kernel computes"),
        (PLAIN, {"out_dtype": FP8, "fp8_max": 480}, "fp8_max must be from 1 to 448"),
        (PLAIN, {"out_dtype": FP8, "backward": True}, "a quantisation has none"),
        ("x cos sin scale", {"out_dtype": FP8, "scales": "per-head"}, "is handed no scale"),
        ("qkv cos sin", {}, "needs heads and kv_heads"),
        (QKV, {"layout": "bhsd"}, 'cannot be "bhsd"'),
        (f"{QKV} q", {}, "qkv holds all the data"),
        (f"{PLAIN} cp_rank", {}, "cp_rank and cp_size come together"),
    ],
)
def test_a_senseless_declaration_names_its_cause(parameters, options, cause):
    with pytest.raises(ValueError, match=re.escape(cause)):
        declared(parameters, **options)


def stages(function, **options):
    kernel = declaration_of(ropespec.kernel(**options)(function))
    return [stage.name for stage in kernel.signature.stages], set(kernel.parameters)


def test_a_parameter_with_a_default_selects_no_stage():
    def attention(q, k, v, positions, rope, scale=None, eps=1e-6, bias=None, slots=None): ...
    def rotation(x, cos, sin, cp_rank=0, cp_size=1, weight=None): ...
    def permutation(wq, wk, heads, q_weight=None, k_weight=None, eps=1e-6): ...

    assert stages(attention) == ([], {"q", "k", "v", "positions", "rope"})
    assert stages(rotation) == ([], {"x", "cos", "sin"})
    assert stages(permutation) == ([], {"wq", "wk", "heads", "q_weight", "k_weight"})


def test_but_it_joins_a_stage_that_is_selected():
    def fused(x, cos, sin, weight, eps=1e-6, scale=1.0): ...

    assert stages(fused) == (["norm"], {"x", "cos", "sin", "weight", "eps"})
    names, parameters = stages(fused, out_dtype=torch.float8_e5m2)
    assert names == ["norm", "quantisation"] and "scale" in parameters
