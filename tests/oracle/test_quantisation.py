"""Codes and computed scales, against ml_dtypes, fractions and real kernels' roundings."""

from fractions import Fraction
from itertools import pairwise

import ml_dtypes
import numpy as np
import pytest
import torch
from by_hand_fused import Known
from fused_stages import Call, finding, passes

from ropespec.oracle.references import chain
from ropespec.oracle.references.chain import Given
from ropespec.oracle.references.quantisation import ComputedScale, Quantised
from ropespec.oracle.rounding import stored
from ropespec.spec.precision import BFLOAT16, FLOAT8, FLOAT8_E4M3FN, FLOAT32, PROFILES
from ropespec.spec.quantisation import DynamicScale
from ropespec.spec.validation import InputError

each_format = pytest.mark.parametrize("format", FLOAT8.values(), ids=FLOAT8)


def every_code(format):
    return np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, format.name)).astype(float)


def finite_codes(format):
    return np.unique(every_code(format)[np.isfinite(every_code(format))])


def cast(quotient, format):
    return quotient.clamp(-format.largest, format.largest).to(getattr(torch, format.name))


@each_format
def test_the_formats_are_those_of_ml_dtypes(format):
    info = ml_dtypes.finfo(getattr(ml_dtypes, format.name))
    ours = format.largest, format.smallest_normal, 2 * format.roundoff
    assert ours == (float(info.max), float(info.smallest_normal), float(info.eps))


@each_format
def test_storing_gives_the_nearest_code_and_saturates(format):
    codes = finite_codes(format)
    middles = (codes[1:] + codes[:-1]) / 2
    values = np.concatenate([codes, middles * (1 + 2**-40), middles * (1 - 2**-40), [-1e9, 1e9]])
    nearest = codes[np.abs(values[:, None] - codes).argmin(1)]
    assert np.array_equal(stored(values, format).astype(float), nearest)


@each_format
def test_a_code_passes_exactly_if_a_value_within_the_budget_rounds_to_it(format):
    random, codes, scale = np.random.default_rng(0), finite_codes(format), 0.3
    middles = [(Fraction(a) + Fraction(b)) / 2 for a, b in pairwise(codes)]
    values = np.repeat([*codes, -3 * format.largest, 3 * format.largest], 6) * scale
    values *= random.uniform(0.85, 1.15, len(values))
    errors = np.abs(values) * 2 ** random.uniform(-9, 1, len(values))
    source = Known(values.reshape(1, 1, -1, 1), errors.reshape(1, 1, -1, 1))
    reference = Quantised.static(source, scale, format)
    got = every_code(format)
    budget = reference.bounds(PROFILES["fp32"]).budget_for(got)
    admitted = (np.abs(got - reference.value) <= budget)[0, 0]
    for value, error, ours in zip(values, errors, admitted, strict=True):
        ends = [(Fraction(value) + side * Fraction(error)) / Fraction(scale) for side in (-1, 1)]
        low, high = codes[np.searchsorted(middles, ends)]
        assert np.array_equal(ours, (low <= got) & (got <= high)), value


@each_format
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 16), marks=pytest.mark.slow)])
def test_each_way_to_a_code_passes(format, dtype, seeds):
    for seed in seeds:
        call, scale = (
            Call(dtype=dtype, seed=seed),
            torch.tensor(1.7) ** (seed % 8 - 1) / format.largest,
        )
        reference = Quantised.static(call.reference, scale.item(), format)
        for value in (call.result(), call.stored(1).float()):
            assert passes(reference, cast(value / scale, format), "fp32")
            assert passes(reference, cast(value * (1 / scale), format), "fp32")
        if dtype != "float16":
            narrow = call.stored(2, narrow=True)
            assert passes(reference, cast(narrow / scale.to(narrow.dtype), format))


@each_format
def test_wrong_codes_fail(format):
    call, scale = Call(tokens=60), 2 / format.largest
    reference, codes = Quantised.static(call.reference, scale, format), finite_codes(format)
    quotient = call.result() / scale
    truncated = (
        codes[np.searchsorted(codes, quotient.abs().numpy(), "right") - 1] * quotient.sign().numpy()
    )
    assert passes(reference, cast(quotient, format))
    assert not passes(reference, torch.tensor(truncated))
    assert not passes(reference, quotient.numpy().astype(getattr(ml_dtypes, format.name)))
    assert not passes(reference, cast(quotient.clamp(codes[1], codes[-2]), format))
    assert not passes(reference, cast(quotient * 1.05, format))


def test_a_copy_is_exact_and_a_quantised_copy_has_one_code_away_from_ties():
    values = np.array([1.0, 1.03125, 1.09375, 500.0, -0.001]).reshape(1, 1, 1, -1)
    given = Given(stored(values, BFLOAT16), BFLOAT16)
    assert passes(given, given.data)
    assert not passes(given, stored(values * 1.01, BFLOAT16))
    reference = Quantised.static(given, 1, FLOAT8_E4M3FN)
    assert reference.rounded().ravel().tolist() == [1, 1, 1.125, 448, -(2**-9)]
    for channel in range(5):
        for step in (-1, 1):
            got = stored(values, FLOAT8_E4M3FN)
            got.view(np.int8)[..., channel] += step
            assert not passes(reference, got)


def dynamic(value, scaling, limit=448):
    """Codes and scales, with the reciprocal from a division of its own where that is possible."""
    groups = value.unflatten(-1, (-1, scaling.group if isinstance(scaling.group, int) else 16))
    amax = groups.abs().amax((1, 4) if scaling.group == "token" else 4, keepdim=True)
    amax = amax.clamp(min=scaling.floor)
    scale = 2 ** torch.log2(amax / limit).ceil() if scaling.power_of_two else amax * (1 / limit)
    codes = groups / scale if scaling.power_of_two else groups * (limit / amax)
    return cast(codes.flatten(-2), FLOAT8_E4M3FN), scale[..., 0].float()


@pytest.mark.parametrize("group", ["token", "head", 4])
@pytest.mark.parametrize("power_of_two", [False, True])
@pytest.mark.parametrize("at_once", [2**17, 400])
def test_a_computed_scale_and_its_codes(group, power_of_two, at_once, monkeypatch):
    monkeypatch.setattr(chain, "_AT_ONCE", at_once)
    call, scaling = Call(), DynamicScale(group, 1e-4, power_of_two)
    scales = ComputedScale(call.reference, scaling, FLOAT8_E4M3FN)
    reference = Quantised(call.reference, scales, FLOAT8_E4M3FN)
    for value in (call.stored(2, narrow=True), call.result()):
        codes, scale = dynamic(value, scaling)
        assert passes(scales, scale)
        assert passes(reference, codes)
        assert passes(reference.with_scale(scale.numpy()), codes)
    assert not passes(reference.with_scale(scale.numpy() * 1.1), codes)
    assert not passes(reference.with_scale(scale.numpy() * 0), codes)
    assert not passes(scales, dynamic(value, scaling, 400)[1])
    assert not passes(scales, dynamic(value, DynamicScale(group, 1e-4, not power_of_two))[1])
    if group != "token":  # only one head is 0
        assert not passes(scales, dynamic(value, DynamicScale(group, 1e-6, power_of_two))[1])


@pytest.mark.parametrize("power_of_two", [False, True])
def test_a_floor_that_is_not_declared_may_be_any_small_one(power_of_two):
    data = torch.linspace(-1, 0.9, 16) * torch.tensor([0, 1e-6, 1e-2, 1]).reshape(1, 1, 4, 1)
    given = Given(data.numpy(), FLOAT32)
    scales = ComputedScale(given, DynamicScale(power_of_two=power_of_two), FLOAT8_E4M3FN)
    reference = Quantised(given, scales, FLOAT8_E4M3FN)
    for floor in (1e-12, 1e-4, 2**-9):
        codes, scale = dynamic(data, DynamicScale("head", floor, power_of_two))
        assert passes(reference, codes)
        for scale[0, 0, 0] in (0, 1):
            assert passes(scales, scale)
            assert passes(reference.with_scale(scale.numpy()), codes)
    assert not passes(scales, dynamic(data, DynamicScale("head", 0.1, power_of_two))[1])
    without_a_floor = cast(data / data.abs().amax(-1, keepdim=True) * 448, FLOAT8_E4M3FN)
    assert not passes(reference, without_a_floor)


def test_at_a_power_of_two_either_neighbour_passes_and_nothing_between():
    data = Given(np.array([448.0, -3.0]).reshape(1, 1, 1, 2), FLOAT32)
    scales = ComputedScale(data, DynamicScale(power_of_two=True), FLOAT8_E4M3FN)
    assert [s for s in (0.5, 1, 1.5, 2, 4) if passes(scales, np.float32([s]))] == [1, 2]
    assert finding(scales, np.float32([4])).violation.clause == "budget.scale.power-of-two"


def test_a_declared_limit_saturates_early():
    data = Given(np.array([1000.0, -1000.0]).reshape(1, 1, 1, 2), FLOAT32)
    format = FLOAT8["float8_e4m3fnuz"]
    assert Quantised.static(data, 1, format, 224).rounded().ravel().tolist() == [224, -224]
    assert ComputedScale(data, DynamicScale(), format, 224).value.item() == pytest.approx(
        1000 / 224
    )


def test_a_scale_that_makes_no_sense_is_refused():
    with pytest.raises(InputError, match="unknown scale group 'tensor'"):
        DynamicScale("tensor")
    with pytest.raises(InputError, match="floor must be from"):
        DynamicScale(floor=0)
    with pytest.raises(InputError, match="16 channels has no whole scale groups of 5"):
        ComputedScale(Call().reference, DynamicScale(5), FLOAT8_E4M3FN)
