"""Correct eager kernels, written in many ways."""

import functools
import logging

import torch
from einops import rearrange
from recipes import ARITHMETICS, over_heads, turn
from verify.verifying import declared, rope

CORRECT = {}

for arithmetic in ARITHMETICS[2:4]:

    def recipe(x, cos, sin, arithmetic=arithmetic):
        return rope(x, cos, sin, pairing="interleaved", arithmetic=arithmetic)

    recipe.__name__ = f"in_{arithmetic}"
    declared(CORRECT, pairing="interleaved", backward=True)(recipe)


@declared(CORRECT, partial=True, window="trailing", direction="reverse", backward=True)
def trailing_reversed(x, cos, sin):
    return rope(x, cos, -sin, trailing=True)


@declared(CORRECT, layout="thd", inplace=True)
def packed_in_place(q, k, positions, cos_sin):
    cos, sin = cos_sin.index_select(0, positions)[:, None].chunk(2, -1)
    for data in q, k:
        data.copy_(turn(data, cos, sin))


@declared(CORRECT, pairing="interleaved")
def complex_with_offsets(x, freqs_cis, offsets):
    turns = freqs_cis[offsets[:, None] + torch.arange(x.shape[1])][:, :, None]
    pairs = torch.view_as_complex(x.contiguous().clone().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2)


@declared(CORRECT, layout="sbhd", backward=True)
def from_angles(x, angles):
    return turn(x, over_heads(angles.cos(), "sbhd"), over_heads(angles.sin(), "sbhd"))


@declared(CORRECT, axes="mrope")
def three_axes(x, cos, sin, positions, config):
    sections = config["rope_scaling"]["mrope_section"]

    def merged(cache):
        return torch.cat(
            [part[n] for n, part in enumerate(cache[positions].split(sections, -1))], -1
        )

    return rope(x, merged(cos), merged(sin))


@declared(CORRECT, table="tiled", backward=True)
def by_permutation(x, cos, sin):
    half = x.shape[-1] // 2
    partner = torch.arange(2 * half).roll(half)
    sign = torch.where(torch.arange(2 * half) < half, -1.0, 1.0)
    out = torch.empty_like(x)
    out[:] = torch.addcmul(x * cos[:, :, None], x[..., partner] * sign, sin[:, :, None])
    return out


@declared(CORRECT, pairing="interleaved", output="deinterleaved", backward=True)
def deinterleaving(x, cos, sin):
    return rope(torch.cat([x[..., ::2], x[..., 1::2]], -1), cos, sin)


@declared(CORRECT, layout="thd", partial=True)
@torch.inference_mode()
def as_served(q, k, positions, cos_sin):
    cos, sin = (part.unsqueeze(-2).to(q.dtype) for part in cos_sin[positions.int()].chunk(2, -1))

    def rotated(data):
        heads = data.reshape(len(positions), -1, data.shape[-1])
        u, v = heads[..., : cos_sin.shape[1]].chunk(2, -1)
        return torch.cat([u * cos - v * sin, v * cos + u * sin, heads[..., cos_sin.shape[1] :]], -1)

    return rotated(q), rotated(k)


@declared(CORRECT, pairing="interleaved", backward=True)
def by_matrices(x, cos, sin):
    matrices = torch.stack([cos, -sin, sin, cos], -1).unflatten(-1, (2, 2))
    return torch.einsum("bspij,bshpj->bshpi", matrices, x.unflatten(-1, (-1, 2))).flatten(-2)


@functools.cache
def quarter_turn(width):
    identity = torch.eye(width // 2)
    return torch.block_diag(-identity, identity).roll(width // 2, 0)


@declared(CORRECT, table="tiled", backward=True)
def with_a_cached_matrix(x, cos, sin):
    return x * cos[:, :, None] + x @ quarter_turn(x.shape[-1]) * sin[:, :, None]


LOG = logging.getLogger(__name__)


@declared(CORRECT, pairing="interleaved", table="repeated")
def with_einops_and_a_log(x, cos, sin):
    LOG.debug("rotating %s", x.shape)
    u, v = rearrange(x, "... (pair two) -> two ... pair", two=2)
    partner = rearrange([-v, u], "two ... pair -> ... (pair two)")
    return x * cos[:, :, None] + partner * sin[:, :, None]
