"""Correct attention passes the sharp probes, and a wrong softmax fails in each dtype alone."""

from dataclasses import replace

import numpy as np
import pytest
from attention.calls import failures, findings
from attention.styles import DTYPES, STYLES, eager, flash, kernel_of, scaled_by, without_peak
from faults.running import check, ids
from faults.survey import fate_of_kernel

from ropespec.conformance.kernel import declaration_of
from ropespec.oracle.evaluate import arrays
from ropespec.oracle.suite.selection import cases_for
from ropespec.oracle.vector import vector_of
from ropespec.spec.attention import score

VARIANTS = {
    "plain": ({}, "d128"),
    "cached": ({"form": "cached", "pairing": "interleaved"}, "d8"),
    "packed": ({"form": "packed"}, "d8"),
    "partial": ({"partial": True}, "d64-r16"),
    "yarn": ({"scalings": ("yarn",)}, "s4"),
    "xpos": ({"xpos": True}, "d8"),
    "alibi": ({"alibi": True}, "d8"),
    "noncausal": ({"causal": False, "form": "packed"}, "d8"),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("style", STYLES)
def test_a_correct_kernel_passes_forward_and_backward(style, variant):
    options, setting = VARIANTS[variant]
    kernel, probes = kernel_of(style, backward=True, **options), ("sharp*", "spike", "gradient*")
    assert failures(findings(kernel, *(f"{setting}/{probe}" for probe in probes))) == []


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("style", STYLES)
def test_a_correct_kernel_passes_with_other_draws(style, variant):
    kernel = kernel_of(style, backward=True, dtypes=(*DTYPES, "float64"), **VARIANTS[variant][0])
    for seed in "abc":
        probes = "sharp*", "spike", "gradient*", "longest-cache"
        assert failures(findings(kernel, *probes, seed=seed)) == []


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("factor", [None, 0.9, 1.1])
def test_a_wrong_softmax_fails_in_each_dtype(factor, variant):
    fault = scaled_by(factor) if factor else without_peak
    options, setting = VARIANTS[variant]
    probe = "spike" if factor == 1.1 else "sharp"
    found = findings(kernel_of(fault, **options), f"{setting}/{probe}")
    assert [each.status for each in found] == ["fail"] * len(DTYPES)


@pytest.mark.parametrize("scale", [None, 1e-4, 3.0])
def test_scores_reach_200_while_products_fit_float16(scale):
    kernel = declaration_of(kernel_of(eager))
    cases = cases_for(kernel.signature, kernel.capabilities)
    [case] = [case for case in cases if case.matches("d128/sharp/*/float16")]
    vector = vector_of(replace(case, rope=replace(case.rope, softmax_scale=scale)))
    largest = np.abs(vector.outputs[0].reference.exact(score)).max()
    assert largest / (scale or 128**-0.5) < 2**14
    assert 180 < largest < 220 or scale == 1e-4


def test_keys_past_the_first_1024_count():
    def truncated(q, k, v, bias, scale):
        return eager(q, k[:, :, :1024], v[:, :, :1024], bias[..., :1024], scale)

    for dtype in DTYPES:
        assert not failures(findings(kernel_of(flash, "cached", dtypes=dtype), "longest-cache"))
        assert failures(findings(kernel_of(truncated, "cached", dtypes=dtype), "longest-cache"))


def test_the_mask_is_the_one_that_is_claimed():
    def causal(q, k, v, bias, scale):
        return eager(q, k, v, bias + bias.new_full(bias.shape, -np.inf).triu(1), scale)

    assert not failures(findings(kernel_of(eager, causal=False), "d8"))
    found = findings(kernel_of(causal, causal=False), "d8/sharp")
    assert {each.status for each in found} == {"fail"}


def test_a_given_scale_replaces_the_usual_one():
    def usual(q, k, v, bias, scale):
        return eager(q, k, v, bias, q.shape[-1] ** -0.5)

    kernel = kernel_of(flash, backward=True)
    assert not failures(findings(kernel, "d8/sharp", "d8/gradient*", softmax_scale=0.5))
    found = findings(kernel_of(usual), "d8/sharp", softmax_scale=0.5)
    assert {each.status for each in found} == {"fail"}


@pytest.mark.parametrize(
    ("fault", "name"), [(without_peak, "softmax.no-maximum"), (scaled_by(1.1), "softmax.scale")]
)
@pytest.mark.slow
def test_a_wrong_softmax_is_named_where_gradients_are_checked_too(fault, name):
    assert ids(check(kernel_of(fault, "cached", backward=True), select="d8"))[0] == name


@pytest.mark.parametrize(
    "name", ["exp_of_raw_scores", "exp2_without_log2e", "exp_in_half_precision"]
)
@pytest.mark.slow
def test_a_kernel_written_apart_from_the_catalogue_is_named(name):
    fate = fate_of_kernel(name)
    assert (fate.verdict, fate.right, fate.wrong) == ("fail", True, ())


def test_the_quick_exp_has_the_bits_of_arbs():
    random = np.random.default_rng(0)
    small = random.normal(size=20_000) * 10.0 ** random.uniform(-20, 1, 20_000)
    exponents = np.r_[random.uniform(-760, 720, 20_000), small, 0, np.inf, -np.inf, np.nan]
    assert np.array_equal(arrays._exp(exponents), arrays._exp_by_arb(exponents), equal_nan=True)
