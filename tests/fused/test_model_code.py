"""Norms as model code writes them, in the data's dtype and with autograd's gradients, all pass."""

import pytest
import torch
from torch.nn import functional

import ropespec


def rotated(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]


@ropespec.kernel(table="tiled", backward=True)
def as_qwen(x, cos, sin, weight, eps):
    wide = x.float()
    normed = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)
    return rotated(weight * normed.to(x.dtype), cos, sin)


@ropespec.kernel(table="tiled", backward=True, norm_order="after")
def torchs_rms_norm(x, cos, sin, weight, eps):
    return functional.rms_norm(rotated(x, cos, sin), x.shape[-1:], weight, eps)


@ropespec.kernel(table="tiled", norm="layer")
def torchs_layer_norm(x, cos, sin, weight, bias, eps):
    return rotated(functional.layer_norm(x, x.shape[-1:], weight, bias, eps), cos, sin)


@ropespec.kernel(table="tiled", backward=True, norm="layer")
def wide_layer_norm(x, cos, sin, weight, bias, eps):
    """On the CPU, torch adds up the gradients of 16-bit weights in 16 bits."""
    normed = functional.layer_norm(x.float(), x.shape[-1:], weight.float(), bias.float(), eps)
    return rotated(normed.to(x.dtype), cos, sin)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [as_qwen, torchs_rms_norm, torchs_layer_norm, wide_layer_norm])
def test_it_passes(kernel):
    report = ropespec.check(kernel)
    assert report, report


@pytest.mark.parametrize(("frozen", "verdict"), [(True, "pass"), (False, "fail")])
def test_a_backward_pass_for_the_data_alone(frozen, verdict):
    @ropespec.kernel(table="tiled", backward=True, frozen_weights=frozen, dtypes=("float32",))
    def as_under_lora(x, cos, sin, weight, eps):
        return as_qwen(x, cos, sin, weight.detach(), eps)

    assert ropespec.check(as_under_lora, select="d128/gradient-transposed").verdict == verdict
