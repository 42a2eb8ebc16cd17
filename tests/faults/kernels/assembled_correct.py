"""Correct kernels, put together from `parts`."""

import math

import torch
import torch.nn.functional as F
from faults.kernels.parts import (
    EVERY,
    halves,
    ladder,
    neighbours,
    phases,
    scaled,
    softmax_attention,
)
from faults.kernels.subject import TWO, correct, length_of
from torch import nn


@correct(dtypes=TWO, layout="thd", scalings=EVERY, partial=True)
def every_scaling(q, k, positions, config):
    table = phases(positions, *scaled(config, length_of(positions)))
    return halves(q, *table), halves(k, *table)


@correct(dtypes=TWO, layout="bshd", scalings=("default", "yarn", "llama3"))
class GrowingCache:
    def __init__(self, config):
        self.inv, self.gain = scaled(config)
        self.table = phases(torch.arange(0), self.inv)

    def __call__(self, x, positions):
        if length_of(positions) > len(self.table[0]):
            self.table = phases(torch.arange(length_of(positions)), self.inv, self.gain)
        return halves(x, *(t[positions] for t in self.table))


@correct(layout="bshd", pairing="interleaved", table="repeated")
def permutation_matrix(x, cos, sin):
    swap = torch.kron(torch.eye(x.shape[-1] // 2), torch.tensor([[0.0, 1.0], [-1.0, 0.0]]))
    with torch.autocast(x.device.type, enabled=False):
        return x * cos[:, :, None] + (x @ swap.to(x.dtype)) * sin[:, :, None]


@correct(dtypes=TWO, layout="bshd", table_dtype="float32", partial=True, inplace=True)
def cache_by_offsets(q, k, cos, sin, offsets):
    rows = offsets[:, None] + torch.arange(q.shape[1])
    for t in (q, k):
        t.copy_(halves(t, cos[rows][:, :, None], sin[rows][:, :, None]))
    return q, k


class Turn(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, cos, sin):
        ctx.save_for_backward(cos, sin)
        return neighbours(x, cos, sin)

    @staticmethod
    def backward(ctx, grad):
        cos, sin = ctx.saved_tensors
        return neighbours(grad, cos, -sin), None, None


@correct(
    dtypes=TWO, layout="thd", pairing="interleaved", backward=True, scalings=("default", "yarn")
)
def packed_autograd(x, cu_seqlens, config):
    positions = torch.cat(
        [torch.arange(n) for n in cu_seqlens.diff().tolist()] or [torch.arange(0)]
    )
    return Turn.apply(x, *phases(positions, *scaled(config)))


@correct(table="repeated", table_dtype="bfloat16", scalings=EVERY, partial=True)
def narrow_table(positions, config):
    table = phases(positions, *scaled(config, length_of(positions)))
    return tuple(t.squeeze(-2).repeat_interleave(2, -1).bfloat16() for t in table)


@correct(dtypes=TWO, layout="bshd", scalings=("default", "yarn", "llama3"), partial=True)
def shift_by_conjugate(x, old_positions, positions, config):
    inv, _ = scaled(config)
    (c0, s0), (c1, s1) = phases(old_positions, inv), phases(positions, inv)
    return halves(x, c1 * c0 + s1 * s0, s1 * c0 - c1 * s0)


@correct(
    dtypes=TWO, layout="bshd", pairing="interleaved", scalings=("default", "yarn"), partial=True
)
def attention_by_einsum(q, k, v, positions, k_positions, config):
    q = neighbours(q, *phases(positions, *scaled(config)))
    k = neighbours(k, *phases(k_positions, *scaled(config)))
    return softmax_attention(q, k, v, k_positions[:, None] <= positions[..., None])


@correct(dtypes=TWO, layout="bshd", scalings=("default", "yarn"))
def gain_in_the_softmax(q, k, v, positions, config):
    inv, gain = scaled(config)
    q, k = (halves(t, *phases(positions, inv)).transpose(1, 2) for t in (q, k))
    mask = (positions[:, None] <= positions[..., None])[:, None]
    scale = gain**2 / math.sqrt(q.shape[-1])
    out = F.scaled_dot_product_attention(
        q, k, v.transpose(1, 2), mask, scale=scale, enable_gqa=True
    )
    return out.transpose(1, 2)


@correct(layout="bshd")
def three_multiplications(x, cos, sin):
    a, b = x.double().chunk(2, -1)
    c, s = cos.double()[:, :, None], sin.double()[:, :, None]
    shared = c * (a + b)
    return torch.cat([shared - b * (c + s), shared + a * (s - c)], -1).to(x.dtype)


@correct(dtypes=TWO, layout="bshd", scalings=("default", "linear"))
def positions_divided(x, positions, config):
    factor = (config["rope_scaling"] or {}).get("factor", 1)
    turns = (
        positions.float()[..., None, None]
        / factor
        * (ladder(x.shape[-1], config["rope_theta"]) / math.tau)
    )
    angle = turns.frac() * math.tau
    return halves(x, angle.cos(), angle.sin())


@correct(dtypes=TWO, layout="bshd", scalings=("default", "dynamic", "longrope"))
class ModuleRecomputes(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config, self.length, self.spectrum = config, None, None

    def forward(self, q, k, positions):
        if self.length != length_of(positions):
            self.length = length_of(positions)
            self.spectrum = scaled(self.config, self.length)
        cos, sin = (t.to(q.dtype) for t in phases(positions, *self.spectrum))
        return halves(q, cos, sin), halves(k, cos, sin)
