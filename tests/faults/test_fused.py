"""Causes in fused kernels. The kernels share no code with the catalogue."""

import inspect
from contextlib import suppress

import pytest
import recipes
import torch
from faults.running import check, ids
from fused.kernels import Fused
from fused.test_verdicts import KERNELS, kernel

import ropespec
from ropespec.conformance.diagnosis.catalogue import FAMILIES, MISTAKES, OF_STAGES
from ropespec.conformance.diagnosis.context import context_of
from ropespec.conformance.diagnosis.fused import FusedSimulation
from ropespec.conformance.diagnosis.simulation import Crash
from ropespec.conformance.kernel import declaration_of
from ropespec.conformance.runner.options import RunOptions
from ropespec.conformance.runner.plan import plan_for
from ropespec.oracle.vector import vector_of

# A mistake of fused/kernels.py, the kernel that makes it, the cases to run, and its name.
BUILT_IN = [
    ("other-order", "rms", "prefill", "convention.norm_order.after"),
    ("other-order", "offset-after", "prefill", "convention.norm_order.before"),
    ("other-offset", "rms", "prefill", "convention.norm.rms-offset"),
    ("other-offset", "offset-after", "prefill", "convention.norm.rms"),
    ("other-mean", "rms", "prefill", "convention.norm.layer"),
    ("other-mean", "layer", "prefill", "convention.norm.rms"),
    ("q-weight-for-k", "rms", "prefill", "qk-norm.other-weight"),
    ("one-weight-for-a-pair", "rms", "prefill", "qk-norm.pair-weight"),
    ("fixed-eps", "rms", "eps-*", "qk-norm.other-eps"),
    ("no-eps", "rms", "rms-*", "qk-norm.eps-dropped"),
    ("eps-outside", "rms", "rms-near-eps", "qk-norm.eps-outside"),
    ("eps-as-floor", "rms", "rms-near-eps", "qk-norm.eps-as-floor"),
    ("narrow-squares", "rms", "[hp][ur][ge][ef]*/*/float16", "qk-norm.narrow-sum"),
    ("rotated-mean", "rms", "d64-r16/prefill", "qk-norm.rotary-part"),
    ("raw-tail", "rms", "d64-r16/prefill", "qk-norm.tail"),
    ("no-bias", "layer", "prefill", "qk-norm.bias-dropped"),
    ("other-axes", "rms", "prefill", "qk-norm.heads"),
    ("other-axes", "all-heads", "prefill", "qk-norm.heads"),
    ("first-heads-weight", "all-heads", "prefill", "qk-norm.head-weight"),
    ("detached-rms", "rms", "gradient", "qk-norm.detached"),
    ("detached-rms", "offset-after", "gradient", "qk-norm.detached"),
    ("raw-key", "paged", "prefill", "cache-write.key-unrotated"),
    ("raw-key", "functional", "prefill", "cache-write.key-unrotated"),
    ("no-v", "paged", "prefill", "cache-write.unwritten"),
    ("v-rotated", "paged", "prefill", "kv-shift-or-double-rotation.values"),
    ("padding-wraps", "paged", "padding-*", "cache-write.padding-written"),
    ("padding-to-slot-0", "split", "padding-*", "cache-write.padding-written"),
    ("stops-at-padding", "paged", "padding-*", "cache-write.stops-at-padding"),
    ("slot-0-is-padding", "paged", "prefill", "cache-write.slot-zero"),
    ("masked-entry", "paged", "block-*", "cache-write.block-size"),
    ("contiguous-cache", "paged", "[cp][ar][ce][hf]*", "cache-write.strides"),
    ("k-strides-for-v", "paged", "cache-*", "cache-write.strides"),
    ("int32-offset", "paged", "cache-*", "int32-overflow"),
    ("rotary-first", "mla", "prefill", "cache-write.swapped"),
    ("k-scale-for-v", "fp8", "prefill", "quantisation.other-scale"),
    ("times-scale", "fp8", "prefill", "quantisation.times-scale"),
    ("nan-past-range", "fp8-narrow", "range-past", "quantisation.not-saturated"),
    ("ends-at-240", "fp8", "range-past", "quantisation.wrong-maximum"),
    ("ends-at-240", "per-token", "prefill", None),  # its scale is still fitted to 448
    ("flushed-codes", "fp8", "range-subnormal", "quantisation.flushed"),
    ("truncated-codes", "fp8", "prefill", "quantisation.truncated"),
    ("signed-amax", "per-head", "prefill", "quantisation.signed-amax"),
    ("first-heads-amax", "per-token", "prefill", "quantisation.one-head-amax"),
    ("no-floor", "per-token", "amax-zero", "quantisation.no-floor"),
    ("no-floor", "per-group", "amax-faint", "quantisation.no-floor"),
    ("nearest-power", "per-group", "prefill/*/bfloat16", "quantisation.power-of-two"),
    ("no-mirror", "cp", "rank-*", "context-parallel.no-mirror"),
    ("no-mirror", "cp-offsets", "rank-2of3", "context-parallel.no-mirror"),
    ("first-live-token-skipped", "paged", "padding-some", None),
    ("clears-its-blocks", "functional", "rows", None),
    ("mirror-of-two", "cp", "rank-3of4", None),
]


def divided_by(count):
    """The sum of squares over `count(width)`, which comes to another eps and another weight."""

    def change(a):
        share = count(a["q"].shape[-1]) / a["q"].shape[-1]
        weights = {name: a[name].float() * share**0.5 for name in ("q_weight", "k_weight")}
        return {"eps": a["eps"] * share, **weights}

    return change


def live(a, slots):
    return {"slots": slots.where(a["slots"] >= 0, -1)}


def in_blocks_of_16(a):
    return live(a, a["slots"] // 16 * a["k_cache"].shape[1] + a["slots"] % 16)


def normalised_v(a):
    v = a["v"].float()
    return {"v": torch.rms_norm(v, v.shape[-1:], a["k_weight"].float(), a["eps"])}


# What is done to the arguments of a correct kernel, that kernel, the cases to run, and the name.
TAMPERED = [
    (lambda a: {"eps": a["eps"] / a["q"].shape[-1]}, "rms", "eps-*", "qk-norm.eps-in-sum"),
    (divided_by(lambda width: 1), "rms", "prefill", "qk-norm.sum"),
    (divided_by(lambda width: width - 1), "rms", "prefill", "qk-norm.unbiased"),
    (divided_by(lambda width: 128), "rms", "d[89][06]/prefill", "qk-norm.padded-width"),
    (lambda a: {"eps": None}, "qkv", "prefill", "qk-norm.skipped"),
    (lambda a: {"q_weight": None, "k_weight": None}, "rms", "prefill", "qk-norm.weight-dropped"),
    (
        lambda a: {"q_weight": a["k_weight"], "k_weight": a["q_weight"]},
        "qkv-in-place",
        "prefill",
        "qk-norm.other-weight",
    ),
    (normalised_v, "fp8-narrow", "prefill", "qk-norm.values"),
    (in_blocks_of_16, "paged", "block-12", "cache-write.block-size"),
    (
        lambda a: live(a, torch.arange(len(a["slots"]))),
        "paged",
        "prefill",
        "cache-write.token-for-slot",
    ),
    (
        lambda a: {"k_cache": a["v_cache"], "v_cache": a["k_cache"]},
        "paged",
        "prefill",
        "cache-write.swapped",
    ),
    (lambda a: {"kv_scale": torch.ones(1)}, "split", "prefill", "quantisation.scale-dropped"),
    (lambda a: {"cp_rank": 0}, "cp-packed", "rank-2of3", "context-parallel.rank-ignored"),
    # The causes of a plain kernel.
    (lambda a: {"sin": -a["sin"]}, "every-stage", "rows", "convention.direction.reverse"),
    (lambda a: {"sin": -a["sin"]}, "offset-after", "prefill", "convention.direction.reverse"),
    (
        lambda a: {"cos": a["sin"], "sin": a["cos"]},
        "per-head",
        "prefill",
        "frequency-formula-or-sign.cos-sin-swapped",
    ),
    (lambda a: {"positions": a["positions"] + 1}, "layer", "prefill", "decode-offset.constant"),
    (lambda a: {"offsets": 0 * a["offsets"]}, "cp-offsets", "rank-2of3", "decode-offset.ignored"),
    (
        lambda a: {"config": a["config"] | {"rope_theta": 1e4}},
        "weightless",
        "prefill",
        "config-parsing.base",
    ),
]
QUICK = ("qk-norm.tail", "cache-write.slot-zero", "quantisation.flushed", "qk-norm.skipped")


def tampered(name, change, finish=lambda results: results, **declared):
    parameters, options = KERNELS[name]
    options = dict(options)
    style = options.pop("style", None)

    def fused(**arguments):
        return finish(Fused(arguments | change(arguments), options, None, style).run())

    kind = inspect.Parameter.KEYWORD_ONLY
    fused.__signature__ = inspect.Signature(
        [inspect.Parameter(n, kind) for n in parameters.split()]
    )
    return ropespec.kernel(**options | declared)(fused)


def names(kernel, cases):
    return ids(check(kernel, select=cases if cases[:2] in ("d6", "d[") else f"d128/{cases}"))


def marked(rows):
    return [
        pytest.param(
            *row, id=f"{row[3]}-{row[1]}", marks=() if row[3] in QUICK else pytest.mark.slow
        )
        for row in rows
    ]


@pytest.mark.parametrize(("mistake", "name", "cases", "id"), marked(BUILT_IN))
def test_a_mistake_in_a_stage_gets_its_name_and_no_other(mistake, name, cases, id):
    assert names(kernel(name, mistake), cases) == [id]


@pytest.mark.parametrize(("change", "name", "cases", "id"), marked(TAMPERED))
def test_so_does_one_that_comes_to_other_arguments(change, name, cases, id):
    assert names(tampered(name, change), cases) == [id]


def test_a_packed_v_that_is_rotated_is_named():
    @ropespec.kernel
    def whole_row(qkv, heads, kv_heads, cos, sin):
        x = qkv.unflatten(-1, (heads + 2 * kv_heads, -1))
        return recipes.turn(x, cos[:, None], sin[:, None]).flatten(-2)

    assert names(whole_row, "rows") == ["kv-shift-or-double-rotation.values"]


def test_a_scale_that_is_stored_inverted_is_named():
    inverted = tampered("per-token", dict, lambda r: (*r[:2], 1 / r[2], 1 / r[3]))
    assert names(inverted, "rows") == ["quantisation.inverse-scale"]


def test_a_key_that_is_only_cached_is_named():
    given = {}

    def remember(arguments):
        given["k"] = arguments["k"].clone()
        return {}

    forgetful = tampered("paged", remember, lambda results: (results[0], given["k"]))
    assert names(forgetful, "prefill") == ["cache-write.key-not-returned"]


def test_the_pairing_is_named_behind_a_norm_and_a_cache():
    assert names(tampered("fp8-narrow", dict, pairing="interleaved"), "rows") == [
        "convention.pairing.half"
    ]


@pytest.mark.slow
def test_a_mistake_in_a_stage_and_one_in_the_rotation_read_as_two():
    both = tampered("fp8", lambda a: {"sin": -a["sin"], "v_scale": a["k_scale"]})
    assert set(names(both, "prefill")) == {
        "convention.direction.reverse",
        "quantisation.other-scale",
    }


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", KERNELS)
def test_every_mistake_gives_a_fused_call_results_or_says_that_it_would_crash(name):
    declared = declaration_of(kernel(name))
    cases = plan_for(declared, RunOptions()).cases
    case = min((case for case in cases if case.probe.name == "prefill"), key=lambda c: c.elements)
    context = context_of(vector_of(case))
    examples = [family.member(family.example) for family in FAMILIES]
    occurring, returned = [m for m in (*MISTAKES, *examples) if m.occurs_in(context)], 0
    for mistake in occurring:
        with suppress(Crash):
            returned += bool(FusedSimulation([mistake], context, declared.precision).results())
    assert returned > len(occurring) / 2


def test_every_cause_of_a_stage_has_a_kernel_here():
    tested = {row[3] for row in (*BUILT_IN, *TAMPERED)}
    tested |= {"quantisation.inverse-scale", "cache-write.key-not-returned"}
    assert not {mistake.id for mistake in OF_STAGES} - tested
