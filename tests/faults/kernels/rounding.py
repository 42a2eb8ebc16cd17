"""Faults of precision."""

import math

import recipes
import torch
from faults.kernels.subject import TWO, faulty, inv_freq, rotate_half, spin, tabulate

THREE = ("float32", "float16", "bfloat16")


@faulty("low-precision-angle", dtypes=TWO)
def matmul_under_autocast(x, positions, config):
    return spin(x, positions[..., None].float() @ inv_freq(config)[None])


@faulty("low-precision-angle", dtypes=THREE)
def angles_in_the_data_dtype(q, k, positions, config):
    angles = positions[..., None].to(q.dtype) * inv_freq(config).to(q.dtype)
    return spin(q, angles), spin(k, angles)


@faulty("low-precision-angle", dtypes=TWO)
def angles_cast_to_bfloat16(x, positions, config):
    return spin(x, (positions[..., None] * inv_freq(config)).bfloat16().float())


@faulty("low-precision-angle")
def positions_in_half(positions, config):
    return tabulate(positions.half(), inv_freq(config))


@faulty("low-precision-angle", dtypes=TWO)
def attention_with_bfloat16_angles(q, k, v, positions, config):
    angles = positions[..., None].bfloat16() * inv_freq(config).bfloat16()
    return recipes.attend(spin(q, angles), spin(k, angles), v, positions, positions)


@faulty("frequency-buffer-downcast", dtypes=THREE)
class FrequenciesInABuffer(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.register_buffer("inv_freq", inv_freq(config), persistent=False)

    def forward(self, x, positions):
        return spin(x, positions[..., None].float() * self.inv_freq.float())


@faulty("frequency-buffer-downcast", dtypes=TWO, scalings=("default", "llama3"))
class FrequenciesInAParameter(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.omega = torch.nn.Parameter(recipes.frequencies(config, 0)[0], requires_grad=False)

    def forward(self, positions):
        return tabulate(positions, self.omega.float())


@faulty("frequency-buffer-downcast")
def frequencies_saved_in_half(x, positions, config):
    return spin(x, positions[..., None] * inv_freq(config).half().float())


def _tf32(values, half_step):
    bits = values.float().contiguous().view(torch.int32)
    return ((bits + half_step) & ~0x1FFF).view(torch.float32)


@faulty("tf32-angle")
def outer_product_in_tf32(x, positions, config):
    return spin(x, _tf32(positions, 0x1000)[..., None] * _tf32(inv_freq(config), 0x1000))


@faulty("tf32-angle")
def outer_product_truncated_to_tf32(positions, config):
    return tabulate(_tf32(positions, 0), _tf32(inv_freq(config), 0))


@faulty("tf32-angle", dtypes=("bfloat16",), layout="thd", pairing="interleaved")
def packed_product_in_tf32(x, positions, config):
    angles = torch.outer(_tf32(positions, 0x1000), _tf32(inv_freq(config), 0x1000))[:, None]
    return recipes.turn(x, angles.cos(), angles.sin(), "interleaved")


def _hardware(function, angles):
    """As a special function unit: turns in float32, and a result with 22 bits after the point."""
    turns = (angles * (1 / math.tau)).double().frac()
    return (torch.round(function(turns * math.tau) * 2**22) / 2**22).float()


@faulty("fast-math-trig")
def hardware_sine_of_given_angles(x, angles):
    cos, sin = (_hardware(function, angles)[:, None] for function in (torch.cos, torch.sin))
    return recipes.turn(x, cos, sin)


@faulty("fast-math-trig")
def hardware_sine_table(positions, config):
    angles = positions[..., None] * inv_freq(config)
    return _hardware(torch.cos, angles), _hardware(torch.sin, angles)


@faulty("fast-math-trig")
def reduced_by_a_short_pi(x, positions, config):
    return spin(x, (positions[..., None] * inv_freq(config)) % 6.2832)


@faulty("rotation-precision-and-dtype", dtypes=TWO, table_dtype="float32", table="tiled")
def promoted_by_the_table(x, cos, sin):
    return x * cos[:, None] + rotate_half(x) * sin[:, None]


@faulty("rotation-precision-and-dtype", dtypes=TWO, precision="fp32")
def table_in_the_data_dtype(x, positions, config):
    return spin(x, positions[..., None] * inv_freq(config))


@faulty("rotation-precision-and-dtype", dtypes=THREE)
def table_always_in_bfloat16(x, positions, config):
    cos, sin = (t.bfloat16()[:, None] for t in tabulate(positions, inv_freq(config)))
    return recipes.turn(x, cos, sin, arithmetic="float32")


@faulty("rotation-precision-and-dtype", dtypes=TWO)
def computed_in_half(x, cos, sin):
    return recipes.turn(x.half(), cos[:, None], sin[:, None]).to(x.dtype)
