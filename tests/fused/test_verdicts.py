"""Correct fused kernels pass, and each mistake fails the probe that hunts it."""

import pytest
from fused.kernels import declared

import ropespec

E4M3, E5M2, FNUZ = "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"
NORM = "q k cos sin q_weight k_weight eps"
CACHE = "q k v cos sin k_cache v_cache slots"
QKV = "qkv heads kv_heads cos sin positions"
MLA = "q k v cos sin k_cache slots"

# The parameters and the options of each kernel.
KERNELS = {
    "rms": (NORM, {"partial": True, "backward": True}),
    "rms-narrow": (NORM, {"layout": "sbhd", "style": "narrow", "backward": True}),
    "offset-after": (NORM, {"norm": "rms-offset", "norm_order": "after", "backward": True}),
    "all-heads": (NORM, {"norm": "rms-all-heads", "layout": "bshd", "backward": True}),
    "layer": ("x positions config weight bias eps", {"norm": "layer", "backward": True}),
    "wide-weights": (NORM, {"weight_dtype": "float32", "backward": True, "precision": "fp32"}),
    "q-alone": ("q k cos sin q_weight", {"norm_eps": 1e-5, "norm_of": ("q",), "inplace": True}),
    "weightless": ("q k positions config eps", {"norm_of": "q", "backward": True}),
    "paged": (CACHE, {"layout": "thd", "partial": True}),
    "in-place": (CACHE, {"layout": "bshd", "inplace": True, "style": "skips-padding"}),
    "functional": (CACHE, {"key": "cached", "style": "returns-caches", "shared_table": True}),
    "split": (CACHE + " kv_scale", {"cache_layout": "split", "cache_dtype": E5M2, "layout": "thd"}),
    "key-alone": (
        "x cos sin weight eps k_cache slots k_scale",
        {"key": "cached", "cache_dtype": FNUZ, "fp8_max": 224},
    ),
    "mla": (
        MLA + " k_scale",
        {
            "cache_layout": "mla",
            "shared_key": True,
            "cache_dtype": E4M3,
            "partial": True,
            "layout": "thd",
        },
    ),
    "two-pools": (
        CACHE,
        {"shared_key": True, "latent_dims": 64, "block_sizes": (32, 48), "padding": False},
    ),
    "fp8": (
        CACHE + " q_scale k_scale v_scale",
        {"cache_dtype": E4M3, "out_dtype": E4M3, "layout": "thd"},
    ),
    "fp8-narrow": (
        NORM + " v k_cache v_cache slots",
        {"cache_dtype": E4M3, "style": "narrow", "head_dims": (64, 128)},
    ),
    "unscaled": ("x cos sin", {"out_dtype": E4M3}),
    "per-token": ("q k cos sin", {"out_dtype": E4M3, "scales": "per-token", "layout": "thd"}),
    "per-head": (
        NORM + " v k_cache v_cache slots k_scale_cache v_scale_cache",
        {
            "out_dtype": E4M3,
            "cache_dtype": E4M3,
            "scales": "per-head",
            "key": "cached",
            "style": "narrow",
        },
    ),
    "per-group": (
        "x cos sin",
        {
            "out_dtype": E4M3,
            "scales": "per-group",
            "group_size": 32,
            "power_of_two": True,
            "min_amax": 1e-4,
        },
    ),
    "qkv-in-place": (QKV + " q_weight k_weight eps", {"inplace": True}),
    "qkv": (QKV + " q_weight k_weight eps", {"layout": "bshd", "backward": True}),
    "qkv-apart": (QKV + " k_cache v_cache slots", {"style": "apart", "key": "cached"}),
    "cp": ("x cos sin cp_rank cp_size", {"layout": "sbhd", "backward": True}),
    "cp-packed": ("q k config cu_seqlens cp_rank cp_size", {"layout": "thd"}),
    "cp-offsets": ("x cos sin offsets cu_seqlens cp_rank cp_size", {"layout": "thd"}),
    "cp-from-zero": ("x config cp_rank cp_size", {}),
    "every-stage": (
        QKV + " cp_rank cp_size q_weight k_weight eps k_cache v_cache slots k_scale v_scale",
        {"cache_dtype": E4M3, "out_dtype": E4M3, "scales": "per-head"},
    ),
}

# Each mistake, a kernel that may make it, a probe that must catch it, and the clause it breaks.
ELEMENT, CODE, KEPT = "budget.element", "budget.code", "cache.kept"
MISTAKES = [
    ("other-order", "rms", "prefill", ELEMENT),
    ("other-order", "offset-after", "prefill", "budget.qk-norm"),
    ("q-weight-for-k", "rms", "prefill", ELEMENT),
    ("one-weight-for-a-pair", "rms", "prefill", ELEMENT),
    ("fixed-eps", "rms", "eps-1e-05", ELEMENT),
    ("no-eps", "rms", "rms-zero", ELEMENT),
    ("eps-outside", "rms", "rms-near-eps/*/bfloat16", ELEMENT),
    ("eps-as-floor", "rms", "rms-near-eps/*/bfloat16", ELEMENT),
    ("narrow-squares", "rms", "huge/*/float16", ELEMENT),
    ("rotated-mean", "rms", "d64-r16/prefill", ELEMENT),
    ("raw-tail", "rms", "d64-r16/prefill", ELEMENT),
    ("other-mean", "rms", "rms-off-centre/*/bfloat16", ELEMENT),
    ("other-mean", "layer", "rms-off-centre/*/bfloat16", ELEMENT),
    ("no-bias", "layer", "prefill", ELEMENT),
    ("other-offset", "offset-after", "prefill", "budget.qk-norm"),
    ("other-axes", "all-heads", "prefill", ELEMENT),
    ("first-heads-weight", "all-heads", "prefill", ELEMENT),
    ("detached-rms", "rms", "gradient/*/bfloat16", "budget.qk-norm.gradient"),
    ("weight-gradient-of-first-rows", "rms", "gradient-rows", "budget.qk-norm.gradient"),
    ("narrow-weight-gradient", "rms", "gradient-sum", "budget.qk-norm.gradient"),
    ("raw-key", "paged", "prefill", ELEMENT),
    ("no-v", "paged", "prefill", "cache.write"),
    ("v-rotated", "paged", "prefill", "cache.write"),
    ("v-rounded", "in-place", "prefill/*/float16", "inputs"),
    ("padding-wraps", "paged", "padding-some", KEPT),
    ("padding-to-slot-0", "paged", "padding-tail", KEPT),
    ("padding-restores-first", "paged", "padding-after-ends", "cache.write"),
    ("padding-restores-last", "paged", "padding-after-ends", "cache.write"),
    ("stops-at-padding", "paged", "padding-some", "cache.write"),
    ("first-live-token-skipped", "paged", "padding-some", ELEMENT),
    ("slot-0-is-padding", "paged", "prefill", "cache.write"),
    ("masked-entry", "paged", "block-12", KEPT),
    ("clears-its-blocks", "functional", "prefill", KEPT),
    ("contiguous-cache", "paged", "cache-alternate", "cache.write"),
    ("k-strides-for-v", "paged", "cache-strides-differ", KEPT),
    ("int32-offset", "paged", "cache-spread", "cache.write"),
    ("first-32-heads", "paged", "mix-*s7h40k40*", "cache.write"),
    ("rotary-first", "mla", "prefill", CODE),
    ("k-scale-for-v", "fp8", "prefill", CODE),
    ("times-scale", "fp8", "prefill", CODE),
    ("nan-past-range", "fp8", "range-past", CODE),
    ("nan-past-range", "unscaled", "range-past", CODE),
    ("nan-past-range", "fp8-narrow", "range-past", CODE),
    ("ends-at-240", "fp8", "range-past", CODE),
    ("flushed-codes", "fp8", "range-subnormal", CODE),
    ("truncated-codes", "fp8", "prefill/*/bfloat16", CODE),
    ("signed-amax", "per-head", "prefill", None),
    ("first-heads-amax", "per-token", "prefill", None),
    ("no-floor", "per-token", "amax-zero", None),
    ("no-floor", "per-group", "amax-faint", None),
    ("nearest-power", "per-group", "prefill", None),
    ("v-rounded", "qkv-in-place", "prefill/*/float16", "packed-qkv"),
    ("v-reversed", "qkv", "prefill", "packed-qkv"),
    ("no-mirror", "cp", "rank-2of3", ELEMENT),
    ("mirror-of-two", "cp", "rank-3of4", ELEMENT),
    ("one-chunk-length", "cp-offsets", "rank-1of2", ELEMENT),
]


def kernel(name, mistake=None):
    parameters, options = KERNELS[name]
    return declared(parameters, mistake, **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", KERNELS)
def test_a_correct_kernel_passes_every_case(name):
    report = ropespec.check(kernel(name))
    assert report and not report.counts["unsupported"], report


@pytest.mark.parametrize("name", KERNELS)
def test_a_correct_kernel_passes_an_ordinary_case(name):
    report = ropespec.check(kernel(name), select="d128/rows/*/bfloat16")
    assert report.counts == {"pass": 1}, report


@pytest.mark.slow
@pytest.mark.parametrize(
    "limit", [{"max_position": 2048}, {"model": "llama-3.1-8b"}], ids=["short", "model"]
)
def test_a_narrow_sum_of_a_weights_gradient_is_hunted_within_limits(limit):
    select = "gradient-sum*/bfloat16"
    assert ropespec.check(kernel("rms-narrow"), select=select, **limit)
    faulty = declared(NORM, "narrow-weight-gradient", backward=True)
    assert ropespec.check(faulty, select=select, **limit).verdict == "fail"


@pytest.mark.parametrize(("mistake", "name", "probe", "clause"), MISTAKES)
def test_a_mistake_fails_the_probe_that_hunts_it(mistake, name, probe, clause):
    select = probe if probe.startswith("d64") else f"d128/{probe}"
    report = ropespec.check(kernel(name, mistake), select=select)
    assert report.findings and all(finding.status == "fail" for finding in report.findings), report
    broken = {fault.violation.clause for finding in report.findings for fault in finding.faults}
    assert clause is None or clause in broken
