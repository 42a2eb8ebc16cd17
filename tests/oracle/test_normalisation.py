"""The norms' references, against exact arithmetic and against real kernels' roundings."""

import mpmath
import numpy as np
import pytest
import torch
from fused_stages import Call, finding, passes

from ropespec.oracle.references import chain
from ropespec.oracle.references.norm_gradient import backward
from ropespec.oracle.references.normalisation import Weights, with_norm
from ropespec.spec.precision import FLOAT32, PROFILES
from ropespec.spec.qk_norm import NORM_ORDERS, NORMS, QkNorm
from ropespec.spec.validation import InputError

each_kind = pytest.mark.parametrize("kind", NORMS)
each_order = pytest.mark.parametrize("order", NORM_ORDERS)
DTYPES = ("bfloat16", "float16", "float32", "float64")
SEEDS = [range(1), pytest.param(range(1, 12), marks=pytest.mark.slow)]


def by_mpmath(call):
    """The first batch row's last token, as [head, channel]."""
    x, cos, sin = (
        np.vectorize(mpmath.mpf)(each[0, :, -1].double().numpy())
        for each in (call.x, call.cos, call.sin)
    )
    weight, bias = (
        np.vectorize(mpmath.mpf)(each.double().numpy().squeeze())
        for each in (call.weight, call.bias)
    )

    def rotate(x):
        u, v, tail = np.split(x, [call.rotary // 2, call.rotary], -1)
        return np.concatenate([u * cos - v * sin, u * sin + v * cos, tail], -1)

    def normalise(x):
        rows = x.reshape(1, -1) if call.kind == "rms-all-heads" else x
        if call.kind == "layer":
            rows = np.array([row - sum(row) / len(row) for row in rows])
        units = [row / mpmath.sqrt(sum(row * row) / len(row) + call.eps) for row in rows]
        gain = 1 + weight if call.kind == "rms-offset" else weight
        return np.reshape(units, x.shape) * gain + (bias if call.kind == "layer" else 0)

    return rotate(normalise(x)) if call.order == "before" else normalise(rotate(x))


@each_kind
@each_order
@mpmath.workdps(50)
def test_the_value_is_the_exact_one(kind, order):
    call = Call(kind, order, "float64", sizes=(-8, -8))
    reference = call.reference
    error = np.abs(by_mpmath(call) - reference.value[0, :, -1]).astype(float)
    assert error.max() < 4e-15
    assert (error <= reference.bounds(PROFILES["storage"]).budget[0, :, -1] / 2).all()


@each_kind
@each_order
@pytest.mark.parametrize("seeds", SEEDS)
def test_every_rounding_schedule_passes(kind, order, seeds):
    for seed in seeds:
        for dtype in DTYPES:
            width, rotary = [(16, 12), (2, 2), (128, 128), (80, 32)][seed % 4]
            call = Call(kind, order, dtype, seed, width, rotary, eps=10.0 ** -(2 + seed % 9))
            reference = call.reference
            for roundings in (0, 1, 2):
                assert passes(reference, call.stored(roundings, narrow=True)), (seed, dtype)
            assert passes(reference, call.stored(1), "fp32"), (seed, dtype)
            if kind != "rms-offset":  # which then adds its 1 in the data's format
                assert passes(reference, call.stored(2), "fp32"), (seed, dtype)
            if dtype != "float16":  # whose squares lack float32's range
                assert passes(reference, call.stored("every", narrow=True)), (seed, dtype)


@each_kind
@each_order
@pytest.mark.parametrize(
    ("dtype", "sizes"), [("float16", (-26, 12)), ("bfloat16", (-135, 55)), ("float32", (-150, 55))]
)
def test_the_ends_of_the_range_pass(kind, order, dtype, sizes):
    call = Call(kind, order, dtype, tokens=60, sizes=sizes)
    assert passes(call.reference, call.stored(), "fp32")
    assert passes(call.reference, call.stored(2, narrow=True))


class InOrder(Call):
    def mean(self, terms):
        total = torch.zeros_like(terms[..., :1])
        for term in terms.split(1, -1):
            total = total + term
        return total * (1 / self.width)

    def rstd(self, centred):
        return 1 / torch.sqrt(self.mean(centred * centred) + self.eps)


class OnePass(Call):
    def rstd(self, centred):
        x = self.x.float()
        return (self.mean(x * x) - self.mean(x) ** 2 + self.eps) ** -0.5


class TorchsOwn(Call):
    def normalise(self, x, roundings):
        return torch.nn.functional.layer_norm(x, [self.width], self.weight, self.bias, self.eps)


@pytest.mark.parametrize("recipe", [InOrder, OnePass, TorchsOwn])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_other_ways_to_the_statistics_pass(recipe, dtype):
    call = recipe("layer", dtype=dtype, width=128)
    call.x[1] += call.x[1].abs().amax(-1, keepdim=True) * 8
    assert passes(call.reference, call.stored(), "fp32")


class EpsOutside(Call):
    def rstd(self, centred):
        return 1 / (self.mean(centred**2).sqrt() + self.eps)


class EpsAsFloor(Call):
    def rstd(self, centred):
        return self.mean(centred**2).clamp(min=self.eps).rsqrt()


class OtherEps(Call):
    def rstd(self, centred):
        return (self.mean(centred**2) + 1.25 * self.eps).rsqrt()


class MeanOfTheWindow(Call):
    def mean(self, terms):
        return super().mean(terms[..., : self.rotary])


class OneChannelFewer(Call):
    def rstd(self, centred):
        return (self.mean(centred**2) * self.width / (self.width - 1) + self.eps).rsqrt()


class TailLeftAlone(Call):
    def normalise(self, x, roundings):
        normed = super().normalise(x, roundings)
        return torch.cat([normed[..., : self.rotary], x[..., self.rotary :]], -1)


class SquaresInFloat16(Call):
    def rstd(self, centred):
        return (self.mean((centred.half() ** 2).float()) + self.eps).rsqrt()


@pytest.mark.parametrize(
    "fault",
    [
        EpsOutside,
        EpsAsFloor,
        OtherEps,
        MeanOfTheWindow,
        OneChannelFewer,
        TailLeftAlone,
        SquaresInFloat16,
    ],
)
@pytest.mark.parametrize("dtype", DTYPES[:3])
@each_order
def test_a_wrong_norm_fails_under_the_default_profile(fault, dtype, order):
    call = fault("rms", order, dtype, width=8, rotary=4, tokens=25, sizes=(-14, 10))
    assert not passes(call.reference, call.stored())


@each_kind
@each_order
def test_no_norm_passes_for_another(kind, order):
    call = Call(kind, order)
    reference, passed = call.reference, []
    for call.kind in NORMS if kind != "layer" else ["rms", "rms-offset", "layer"]:
        for call.order in NORM_ORDERS:
            passed += [(call.kind, call.order)] * passes(reference, call.stored())
    assert passed == [(kind, order)]


def test_a_zero_head_must_stay_zero_and_is_evidence():
    call = Call(dtype="float32")
    got = call.stored()
    assert finding(call.reference, got).uninformative == 0
    for wrong in (1e-30, torch.nan):
        got[0, 0, 0, -1] = wrong
        assert not passes(call.reference, got)


def gradients(call, *schedule):
    """Autograd's, beside their references. The upstream gradient leans towards the result."""
    leaves = [call.x, call.weight, call.bias][: 3 if call.kind == "layer" else 2]
    for leaf in leaves:
        leaf.requires_grad_()
    out = call.stored(*schedule)
    upstream = (out + torch.randn(out.shape) / 2).detach().to(out.dtype)
    found = backward(call.reference, upstream.double().numpy())
    ours = [each for each in (found.data, found.weight, found.bias) if each]
    return list(zip(ours, torch.autograd.grad(out, leaves, upstream), strict=True))


@each_kind
@each_order
def test_the_gradients_are_autograds(kind, order):
    for ours, theirs in gradients(Call(kind, order, "float64")):
        assert np.allclose(ours.value.ravel(), theirs.ravel(), rtol=1e-9, atol=1e-12)


@each_kind
@each_order
@pytest.mark.parametrize("seeds", SEEDS)
def test_the_gradients_of_every_schedule_pass(kind, order, seeds):
    for seed in seeds:
        for dtype in DTYPES:
            width, rotary = [(16, 12), (2, 2), (128, 128), (80, 32)][seed % 4]
            call = Call(kind, order, dtype, seed, width, rotary, sizes=(-10, 4))
            for roundings in (0, 2) if dtype == "float16" else (0, 2, "every"):
                for ours, theirs in gradients(call, roundings, roundings != 0):
                    assert passes(ours, theirs), (seed, dtype, roundings)


class RstdDetached(Call):
    def rstd(self, centred):
        return super().rstd(centred).detach()


@each_order
@pytest.mark.parametrize("dtype", DTYPES[:3])
def test_wrong_gradients_fail(order, dtype):
    (data, without_projection), (weight, right) = gradients(RstdDetached("rms", order, dtype))
    assert not passes(data, without_projection)
    assert passes(weight, right)
    assert not passes(weight, right * 5 / 6)  # as if one head of one batch row were left out


def test_a_weights_gradient_may_be_added_up_token_by_token_or_from_stored_partial_sums():
    call = Call(order="after", tokens=300, sizes=(0, 0))
    upstream = call.stored()
    x = call.rotate(call.x, narrow=False)
    terms = (upstream * x * call.rstd(x)).reshape(-1, call.width)
    reference = backward(call.reference, upstream.double().numpy()).weight
    assert passes(reference, sum(terms).bfloat16())
    assert passes(reference, terms.reshape(60, 30, -1).sum(1).bfloat16().sum(0))
    assert not passes(reference, sum(terms.bfloat16()))


def test_heads_that_are_normalised_as_one_may_share_a_weight():
    call = Call("rms-all-heads", dtype="float64")
    call.weight = call.weight[0, 0].clone()
    for ours, theirs in gradients(call):
        assert np.allclose(ours.value.ravel(), theirs.ravel(), rtol=1e-9, atol=1e-12)


@each_kind
@each_order
def test_selected_rows_have_the_values_and_budgets_of_the_whole(kind, order):
    call, profile = Call(kind, order), PROFILES["storage"]
    rows = np.array([[1, 2, 5], [0, 0, 0], [1, 0, 5], [0, 1, 11]])
    for whole in (call.reference, gradients(call)[0][0]):
        part, at = whole.select(rows), tuple(rows.T)
        assert np.array_equal(part.value[0, 0], whole.value[at])
        assert np.array_equal(part.bounds(profile).budget[0, 0], whole.bounds(profile).budget[at])


@each_kind
@each_order
def test_a_large_result_is_judged_in_parts_and_everywhere(kind, order, monkeypatch):
    monkeypatch.setattr(chain, "_AT_ONCE", 400)
    call = Call(kind, order)
    got = call.stored()
    assert len(list(call.reference.rows_to_judge(got, PROFILES["storage"]))) == 3
    assert passes(call.reference, got)
    got[1, 2, 7, 3] += 9
    assert finding(call.reference, got).violation.element.index == (1, 2, 7, 3)


@each_kind
def test_a_large_calls_weight_gradient_is_the_sum_of_its_parts(kind, monkeypatch):
    def weights_gradient():
        ours = gradients(Call(kind))[-1][0]
        return ours.value, ours.bounds(PROFILES["storage"]).budget

    at_once = weights_gradient()
    monkeypatch.setattr(chain, "_AT_ONCE", 400)
    assert np.allclose(weights_gradient(), at_once, rtol=1e-12, atol=0)


def test_a_norm_may_have_no_weight():
    call = Call()
    call.weight[:] = 1
    reference = with_norm(call.reference.turn, QkNorm(), Weights(None, call.eps))
    assert passes(reference, call.stored())
    assert backward(reference, reference.value).weight is None


def test_a_float32_weight_may_be_cast_to_the_datas_format():
    call, weight = Call(dtype="float16", sizes=(0, 0)), np.full(16, 2.0**-25)
    call.weight = torch.tensor(weight).half()  # which is 0
    call.x[..., 1:] = 0
    call.x[..., -1] = 8
    reference = with_norm(call.reference.turn, QkNorm(), Weights(weight, call.eps, None, FLOAT32))
    assert passes(reference, call.stored())
    assert not passes(reference, call.stored(), "fp32")
    assert backward(reference, reference.value).weight.format == FLOAT32


def test_an_unknown_norm_is_refused():
    with pytest.raises(InputError, match="unknown norm 'rms_offset': did you mean 'rms-offset'"):
        QkNorm("rms_offset")
    with pytest.raises(InputError, match="unknown norm_order"):
        QkNorm(order="both")
