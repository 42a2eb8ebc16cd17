"""Undeclared kernels, as people write them. None of them knows of ropespec."""

import recipes
import torch
from recipes import ladder, over_heads, turn


def swap_halves(x):
    first, second = x.chunk(2, -1)
    return torch.cat([-second, first], -1)


# Handed a table.


def tiled(q, k, cos, sin):
    cos, sin = cos[:, None], sin[:, None]
    return q * cos + swap_halves(q) * sin, k * cos + swap_halves(k) * sin


def complex_table(xq, xk, freqs_cis):
    def one(x):
        pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2).contiguous())
        turned = pairs * freqs_cis.view(1, x.shape[1], 1, x.shape[-1] // 2)
        return torch.view_as_real(turned).flatten(3).to(x.dtype)

    return one(xq), one(xk)


def by_angles(t, freqs):
    assert freqs.shape == (len(t), 1, 1, t.shape[-1])
    return (t * freqs.cos() + swap_halves(t) * freqs.sin()).to(t.dtype)


def trailing_reverse(tensor, sin, cos):
    cos, sin = cos[:, :, None, ::2], sin[:, :, None, ::2]
    return turn(tensor, cos, -sin, "interleaved", trailing=True)


def flat_in_place(positions, query, key, head_size, cos_sin_cache):
    assert query.dim() == 2
    cos, sin = cos_sin_cache[positions, None].chunk(2, -1)
    for flat in (query, key):
        heads = flat.view(len(flat), flat.shape[1] // head_size, head_size)
        heads.copy_(turn(heads, cos, sin))


def stacked_cache(x, rope_cache):
    cos, sin = rope_cache[None, :, None].unbind(-1)
    return turn(x, cos, sin, "interleaved")


def deinterleaving(x, cos, sin):
    return turn(torch.cat([x[..., ::2], x[..., 1::2]], -1), cos[:, None], sin[:, None])


def half_precision_only(x, cos, sin):
    assert x.dtype != torch.float32 and cos.dtype == torch.float32
    return turn(x, cos[:, None], sin[:, None], arithmetic="float32")


def one_width(x, cos, sin):
    assert x.shape[-1] == 96
    return turn(x, cos[:, None], sin[:, None])


def broadcasting(x, cos, sin):
    return x * cos + swap_halves(x) * sin


# Told its parameters.


def configured(query, key, position_ids, config):
    if (config["rope_scaling"] or {}).get("rope_type") not in ("linear", "llama3"):
        config = config | {"rope_scaling": None}
    return [recipes.rotate(x, position_ids, config, "bshd", "interleaved") for x in (query, key)]


def rope(x, pos, theta):
    angles = over_heads(pos[..., None] * ladder(x.shape[-1], theta), "sbhd")
    return turn(x, angles.cos(), angles.sin())


class Cached:
    def __init__(self, dim, base, max_seq_len=2048):
        self.omega, self.rows = ladder(dim, base), max_seq_len

    def __call__(self, x, start_pos=0):
        assert start_pos + x.shape[2] <= self.rows
        angles = torch.arange(start_pos, start_pos + x.shape[2])[:, None] * self.omega
        return turn(x, angles.cos(), angles.sin())


def moving(x, old_positions, positions, config):
    angles = over_heads((positions - old_positions)[..., None] * _ladder_of(config), "bshd")
    return turn(x, angles.cos(), angles.sin(), "interleaved")


def attending(q, k, v, positions, config):
    q, k = (recipes.rotate(x, positions, config, pairing="interleaved") for x in (q, k))
    return recipes.attend(q, k, v, positions, positions)


def _ladder_of(config):
    return ladder(config["rotary_dim"], config["rope_theta"])


# With parameters of its own.


def own(head_dim, base, scaling=None, width=None, context=None, pairing="half", layout="bhsd"):
    config = {
        "rotary_dim": width or head_dim,
        "rope_theta": base,
        "rope_scaling": scaling,
        "max_position_embeddings": context,
    }

    def kernel(x, positions):
        assert x.shape[-1] == head_dim
        return recipes.rotate(x, positions, config, layout, pairing)

    return kernel


def counting(x, base=50000.0):
    angles = torch.arange(x.shape[-2])[:, None] * ladder(x.shape[-1], base)
    return turn(x, angles.cos(), angles.sin(), "interleaved")


class Lookup(torch.nn.Module):
    def __init__(self, dim=64, rows=4096):
        super().__init__()
        angles = torch.arange(rows)[:, None] * ladder(dim, 1e6)
        self.angles = torch.cat([angles, angles], -1)

    def forward(self, x, position_ids):
        return self.angles[position_ids].cos(), self.angles[position_ids].sin()


def precompute(dim, end, theta=10000.0):
    angles = torch.arange(end)[:, None] * ladder(dim, theta)
    return torch.polar(torch.ones_like(angles), angles)


# Not RoPE, or not quite.


def lost_sign(x, cos, sin):
    return x * cos[:, None] + x.roll(x.shape[-1] // 2, -1) * sin[:, None]


def idle(x, positions):
    return x.clone()


def off_by_one(x, positions):
    return own(x.shape[-1], 1e4)(x, positions + 1)


def harmonic(x, positions):
    angles = over_heads(positions[..., None] / torch.arange(1.0, x.shape[-1] // 2 + 1))
    return turn(x, angles.cos(), angles.sin())


def halved_exponent(x, positions, config):
    return recipes.rotate(x, positions, config | {"rope_theta": config["rope_theta"] ** 0.5})


def quartered(x, cos, sin):
    halves = zip(x.chunk(2, -1), cos[:, None].chunk(2, -1), sin[:, None].chunk(2, -1), strict=True)
    return torch.cat([turn(*half) for half in halves], -1)


def forgotten_key(q, k, cos, sin):
    return tiled(q, k, cos, sin)[0], k


def rounded_positions(x, positions):
    return own(x.shape[-1], 1e4)(x, positions.bfloat16())


def broken(x, cos, sin):
    raise RuntimeError("no \x1b[31mdevice")


def weighted(x, cos, sin, gains: torch.Tensor):
    return x
