"""Correct kernels, in many styles. None may fail."""

import math

import numpy as np
import recipes
import torch
from faults.kernels.subject import (
    MEMORY,
    TWO,
    correct,
    inv_freq,
    length_of,
    rotate_half,
    rotate_neighbours,
    spin,
    tabulate,
)


@correct(table="tiled", backward=True)
def transformers_style(q, k, cos, sin):
    return [x * cos[:, None] + rotate_half(x) * sin[:, None] for x in (q, k)]


@correct(table="repeated", pairing="interleaved", layout="bshd")
def gptj_style(x, cos, sin):
    return torch.addcmul(x * cos[:, :, None], rotate_neighbours(x), sin[:, :, None])


@correct(pairing="interleaved", layout="bshd", precision="fp32")
def complex_product(x, freqs_cis):
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)).contiguous())
    return torch.view_as_real(pairs * freqs_cis[:, :, None]).flatten(3).type_as(x)


@correct(layout="thd", inplace=True, partial=True, dtypes=TWO, int32_positions=True)
def paged_in_place(q, k, positions, cos_sin):
    cos, sin = cos_sin.index_select(0, positions)[:, None].chunk(2, -1)
    for x in (q, k):
        x.copy_(recipes.turn(x, cos, sin, arithmetic="float32"))


@correct(layout="sbhd", backward=True)
def from_angles(x, angles):
    angles = angles.transpose(0, 1)[:, :, None]
    return recipes.turn(x, angles.cos(), angles.sin(), arithmetic="fma")


@correct(pairing="interleaved", precision="exact-angle")
def rotation_matrices(x, positions, config):
    cos, sin = recipes.tables(positions, config, dtype=torch.float64)
    matrices = torch.stack([cos, -sin, sin, cos], -1).unflatten(-1, (2, 2)).float()[:, None]
    return (matrices * x.float().unflatten(-1, (-1, 1, 2))).sum(-1).flatten(-2).to(x.dtype)


@correct()
def all_in_the_data_dtype(x, positions, config):
    return spin(x, positions[..., None] * inv_freq(config))


@correct()
def ladder_by_exp(x, positions, rope):
    steps = torch.arange(0, rope.rotary_dim, 2) * (-math.log(rope.base) / rope.rotary_dim)
    return spin(x, positions[..., None] * steps.exp())


@correct()
def divided_by_wavelength(x, positions, rope):
    return spin(
        x, positions[..., None] / rope.base ** (torch.arange(0, x.shape[-1], 2) / x.shape[-1])
    )


@correct()
def reduced_to_one_turn(x, positions, config):
    return spin(x, ((positions[..., None] * inv_freq(config)).double() % math.tau).float())


@correct()
def angles_added_in_two_parts(x, positions, config):
    parts = (positions // 64 * 64, positions % 64)
    high, low = (p[..., None].double() * inv_freq(config).double() for p in parts)
    turned = torch.polar(torch.ones_like(high), high) * torch.polar(torch.ones_like(low), low)
    return recipes.turn(x, turned.real[:, None], turned.imag[:, None], arithmetic="float32")


@correct(dtypes=("float32", "float16"))
def in_numpy(x, positions, rope):
    half = rope.head_dim // 2
    angles = positions.cpu().numpy()[:, None, :, None] * rope.base ** (-np.arange(half) / half)
    values = x.cpu().numpy().astype(np.float64)
    turned = (values[..., :half] + 1j * values[..., half:]) * np.exp(1j * angles)
    return torch.from_numpy(np.concatenate([turned.real, turned.imag], -1)).to(x)


@correct()
def matmul_with_autocast_off(x, positions, config):
    with torch.autocast(x.device.type, enabled=False):
        return spin(x, positions[..., None].float() @ inv_freq(config)[None])


@correct(precision="fast-math")
def hardware_sine_declared(x, positions, config):
    cos, sin = (torch.round(t * 2**22) / 2**22 for t in tabulate(positions, inv_freq(config)))
    return recipes.turn(x, cos[:, None], sin[:, None])


@correct(scalings=("yarn", "longrope"), dtypes=TWO)
def amplitude_afterwards(x, positions, config):
    angles, gain = recipes.angles(positions, config)
    return spin(x, angles) * gain


@correct(scalings=recipes.ALL_SCALINGS, partial=True)
def table_by_running_product(positions, config):
    return recipes.tables(positions, config, "running-product")


@correct(scalings=recipes.ALL_SCALINGS, partial=True)
def table_by_exp2(positions, config):
    return recipes.tables(positions, config, "exp2")


@correct(scalings=("default", "dynamic"))
def cached_by_everything(positions, config):
    key = repr(config), length_of(positions)
    return tabulate(positions, *MEMORY.setdefault(key, recipes.frequencies(config, key[1])))


@correct(backward=True, meta_init="refill", dtypes=TWO)
class BufferKeptAsIntegers(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config
        self.register_buffer("bits", inv_freq(config).view(torch.int32))

    def refill(self):
        self.bits = inv_freq(self.config).view(torch.int32)

    def forward(self, x, positions):
        return spin(x, positions[..., None] * self.bits.view(torch.float32))


@correct(layout="thd", dtypes=TWO)
def packed_by_search(x, cu_seqlens, offsets, config):
    index = torch.arange(len(x))
    sequence = torch.searchsorted(cu_seqlens, index, right=True) - 1
    return recipes.rotate(x, index - cu_seqlens[sequence] + offsets[sequence], config, "thd")


@correct(axes="mrope", dtypes=TWO)
def sections_by_gather(x, positions, config):
    axis = torch.arange(3).repeat_interleave(torch.tensor(config["rope_scaling"]["mrope_section"]))
    return spin(x, positions.movedim(0, -1)[..., axis] * inv_freq(config))


@correct(dtypes=TWO, scalings=("default", "yarn"))
def shift_by_difference(x, old_positions, positions, config):
    return spin(x, (positions - old_positions)[..., None] * recipes.frequencies(config, 0)[0])


@correct(dtypes=TWO)
def shift_by_undoing(x, old_positions, positions, config):
    return recipes.rotate(recipes.rotate(x, -old_positions, config), positions, config)


@correct(dtypes=TWO)
def fused_attention(q, k, v, positions, k_positions, config):
    q, k = recipes.rotate(q, positions, config), recipes.rotate(k, k_positions, config)
    mask = k_positions[:, None, None] <= positions[:, None, :, None]
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)


@correct(pairing="interleaved")
def weights_by_index(wq, wk, heads):
    width = len(wq) // heads
    order = torch.cat([torch.arange(0, width, 2), torch.arange(1, width, 2)])
    return [w.unflatten(0, (-1, width))[:, order].flatten(0, 1) for w in (wq, wk)]


@correct(dtypes=("float32",), request={"thorough": True, "select": "d128/[ce]*"})
def compiled_unchanged(x, cos, sin):
    return recipes.turn(x, cos[:, None], sin[:, None])
