"""Faulty kernels, put together from `parts`."""

import torch
from faults.kernels.kinds import UNLISTED
from faults.kernels.parts import (
    halves,
    ladder,
    neighbours,
    phases,
    scaled,
    softmax_attention,
    yarn_gain,
    yarn_mix,
)
from faults.kernels.subject import TWO, faulty, length_of
from torch import nn


@faulty("yarn-magnitude", layout="thd", scalings=("default", "yarn", "longrope"))
def gain_on_queries_only(q, k, positions, config):
    inv, gain = scaled(config, length_of(positions))
    return halves(q, *phases(positions, inv, gain)), halves(k, *phases(positions, inv))


@faulty("yarn-magnitude", layout="bshd", scalings=("default", "yarn"))
def gain_on_cosine_only(x, positions, config):
    inv, gain = scaled(config)
    cos, sin = phases(positions, inv)
    return halves(x, cos * gain, sin)


@faulty("yarn-magnitude", layout="bshd", scalings=("default", "yarn"), partial=True)
def gain_on_the_whole_head(x, positions, config):
    inv, gain = scaled(config)
    return halves(x, *phases(positions, inv)) * gain


@faulty("yarn-magnitude", layout="bshd", scalings=("default", "yarn"))
def softmax_gain_not_squared(q, k, v, positions, config):
    inv, gain = scaled(config)
    q, k = halves(q, *phases(positions, inv, gain)), halves(k, *phases(positions, inv))
    return softmax_attention(q, k, v, positions[:, None] <= positions[..., None])


@faulty("yarn-ramp", table="tiled", scalings=("yarn",))
def ramp_rounded_to_nearest(positions, config):
    s = config["rope_scaling"]
    inv = yarn_mix(config["rotary_dim"], config["rope_theta"], s, (round, round))
    return tuple(t.squeeze(-2).tile(2) for t in phases(positions, inv, yarn_gain(s)))


@faulty("yarn-ramp", layout="sbhd", pairing="interleaved", scalings=("default", "yarn"))
def betas_swapped(x, positions, config):
    if s := config["rope_scaling"]:
        config = config | {
            "rope_scaling": s | {"beta_fast": s["beta_slow"], "beta_slow": s["beta_fast"]}
        }
    return neighbours(x, *phases(positions.T, *scaled(config)))


@faulty("scaling-dropped-or-hardcoded", layout="thd", scalings=("default", "linear", "llama3"))
class LlamaConstantsBuiltIn:
    def __init__(self, config):
        s = config["rope_scaling"]
        if s and s["rope_type"] == "llama3":
            s = s | {"factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
            s["original_max_position_embeddings"] = 8192
        self.inv, _ = scaled(config | {"rope_scaling": s})

    def __call__(self, q, k, positions):
        return tuple(halves(t, *phases(positions, self.inv)) for t in (q, k))


@faulty("scaling-dropped-or-hardcoded", layout="bshd", scalings=("default", "linear"))
def positions_floor_divided(x, positions, config):
    factor = (config["rope_scaling"] or {}).get("factor", 1)
    return halves(x, *phases(positions // factor, ladder(x.shape[-1], config["rope_theta"])))


@faulty("scaling-dropped-or-hardcoded", layout="thd", scalings=("default", "longrope"))
def factors_multiplied(x, positions, config):
    inv, gain = scaled(config, length_of(positions))
    return halves(x, *phases(positions, ladder(x.shape[-1], config["rope_theta"]) ** 2 / inv, gain))


@faulty(
    "scaling-dropped-or-hardcoded",
    layout="bshd",
    pairing="interleaved",
    scalings=("default", "linear", "yarn"),
)
def shift_without_the_scaling(x, old_positions, positions, config):
    return neighbours(
        x, *phases(positions - old_positions, ladder(x.shape[-1], config["rope_theta"]))
    )


@faulty("scaling-dropped-or-hardcoded", scalings=("linear", "ntk"))
def ntk_as_linear(positions, config):
    return tuple(
        t.squeeze(-2)
        for t in phases(
            positions,
            ladder(config["rotary_dim"], config["rope_theta"]) / config["rope_scaling"]["factor"],
        )
    )


@faulty("low-precision-angle", layout="thd")
def shift_in_half(x, old_positions, positions, rope):
    return halves(
        x, *phases((positions - old_positions).half(), ladder(rope.rotary_dim, rope.base))
    )


@faulty("frequency-buffer-downcast", dtypes=TWO, layout="bshd", scalings=("default", "llama3"))
class BufferThenUpcast(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.register_buffer("inv", scaled(config)[0], persistent=False)

    def forward(self, q, k, v, positions):
        q, k = (halves(t, *phases(positions, self.inv.float())) for t in (q, k))
        return softmax_attention(q, k, v, positions[:, None] <= positions[..., None])


@faulty("pairing", layout="bshd")
def keys_paired_otherwise(q, k, cos, sin):
    cos, sin = cos[:, :, None], sin[:, :, None]
    return halves(q, cos, sin), neighbours(k, cos, sin)


@faulty("pairing", layout="thd")
def packed_table_read_as_pairs(x, positions, cos_sin):
    rows = cos_sin[positions, None]
    return halves(x, rows[..., ::2], rows[..., 1::2])


@faulty("partial-rotary", layout="bshd", partial=True)
def tail_put_first(x, cos, sin):
    width = 2 * cos.shape[-1]
    return torch.cat([x[..., width:], halves(x[..., :width], cos[:, :, None], sin[:, :, None])], -1)


@faulty("partial-rotary", layout="bshd", partial=True)
def factor_applied_twice(x, positions, config):
    r = max(2, int(config["rotary_dim"] * config["partial_rotary_factor"]) // 2 * 2)
    return halves(x, *phases(positions, ladder(r, config["rope_theta"])))


@faulty("decode-offset", layout="bshd")
def offset_without_the_row(x, offsets, rope):
    return halves(x, *phases(offsets[:, None], ladder(rope.rotary_dim, rope.base)))


@faulty("per-row-positions", layout="sbhd")
def largest_offset_for_all(x, offsets, rope):
    positions = torch.arange(len(x))[:, None] + offsets.max()
    return halves(x, *phases(positions, ladder(rope.rotary_dim, rope.base)))


@faulty("stale-cache", layout="bshd", pairing="interleaved")
class CachedByTokenCount:
    def __init__(self, rope):
        self.inv, self.tables = ladder(rope.rotary_dim, rope.base), {}

    def __call__(self, q, k, offsets):
        n = q.shape[1]
        if n not in self.tables:
            self.tables[n] = phases(offsets[:, None] + torch.arange(n), self.inv)
        return neighbours(q, *self.tables[n]), neighbours(k, *self.tables[n])


@faulty("stale-cache", dtypes=TWO, layout="bshd")
class CacheKeepsItsFirstDtype:
    def __init__(self, rope):
        self.inv, self.dtype = ladder(rope.rotary_dim, rope.base), None

    def __call__(self, x, positions):
        self.dtype = self.dtype or x.dtype
        return halves(x, *(t.to(self.dtype) for t in phases(positions, self.inv)))


@faulty("longrope-switch", layout="bshd", scalings=("longrope",))
def list_chosen_for_each_token(x, positions, config):
    context = config["rope_scaling"]["original_max_position_embeddings"]
    short, long = (halves(x, *phases(positions, *scaled(config, n))) for n in (0, context + 1))
    return torch.where((positions >= context)[..., None, None], long, short)


@faulty("longrope-switch", scalings=("longrope",))
def longrope_gain_no_root(positions, config):
    inv, gain = scaled(config, length_of(positions))
    return tuple(
        t.squeeze(-2)
        for t in phases(positions, inv, config["rope_scaling"]["attention_factor"] or gain**2)
    )


@faulty("dynamic-ntk-formula", layout="bshd", scalings=("dynamic",))
def length_of_each_row(x, positions, config):
    rows = [
        halves(t, *phases(p, *scaled(config, length_of(p))))
        for t, p in zip(x, positions, strict=True)
    ]
    return torch.stack(rows)


@faulty("kv-shift-or-double-rotation", layout="bshd")
def values_rotated_too(q, k, v, positions, config):
    q, k, v = (halves(t, *phases(positions, *scaled(config))) for t in (q, k, v))
    return softmax_attention(q, k, v, positions[:, None] <= positions[..., None])


@faulty("kv-shift-or-double-rotation", layout="bshd")
def shift_clamped(x, old_positions, positions, config):
    return halves(x, *phases((positions - old_positions).clamp(min=0), *scaled(config)))


@faulty("frequency-formula-or-sign", layout="bshd")
def keys_turned_backwards(q, k, v, positions, config):
    cos, sin = phases(positions, *scaled(config))
    q, k = halves(q, cos, sin), halves(k, cos, -sin)
    return softmax_attention(q, k, v, positions[:, None] <= positions[..., None])


@faulty("packed-varlen", layout="thd")
def boundary_on_the_wrong_side(x, cu_seqlens, rope):
    index = torch.arange(len(x))
    sequence = (torch.bucketize(index, cu_seqlens) - 1).clamp(min=0)
    return halves(x, *phases(index - cu_seqlens[sequence], ladder(rope.rotary_dim, rope.base)))


@faulty("backward", layout="bshd", backward=True)
def backward_from_zero(x, offsets, rope):
    inv = ladder(rope.rotary_dim, rope.base)

    class Fn(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return halves(x, *phases(offsets[:, None] + torch.arange(x.shape[1]), inv))

        @staticmethod
        def backward(ctx, g):
            return halves(g, *phases(-torch.arange(g.shape[1]), inv))

    return Fn.apply(x)


@faulty("strides", layout="thd", inplace=True)
def in_place_by_a_dense_stride(q, k, positions, cos_sin):
    cos, sin = cos_sin[positions, None].chunk(2, -1)
    for t in (q, k):
        dense = t.as_strided(t.shape, (t.stride(0), t.shape[2], 1))
        dense.copy_(halves(dense, cos, sin))
    return q, k


@faulty("unwritten-output", layout="bshd")
def last_token_masked(x, positions, rope):
    out = torch.empty_like(x)
    out[:, :-1] = halves(x, *phases(positions, ladder(rope.rotary_dim, rope.base)))[:, :-1]
    return out


@faulty("non-power-of-two", layout="bshd")
def exponent_over_the_padded_width(x, positions, rope):
    block = 1 << (rope.rotary_dim - 1).bit_length()
    return halves(x, *phases(positions, ladder(block, rope.base)[: rope.rotary_dim // 2]))


@faulty("out-of-range-input", layout="bshd", scalings=("default", "linear", "yarn"))
class CacheOfTheOriginalLength:
    def __init__(self, config):
        s = config["rope_scaling"] or {}
        self.rows = s.get("original_max_position_embeddings", config["max_position_embeddings"])
        self.spectrum = scaled(config)

    def __call__(self, x, positions):
        return halves(x, *phases(positions.clamp(max=self.rows - 1), *self.spectrum))


@faulty(UNLISTED, dtypes=TWO, layout="bshd")
def truncating_store(x, cos, sin):
    y = halves(x.float(), cos[:, :, None].float(), sin[:, :, None].float())
    if x.dtype == torch.bfloat16:
        y = (y.view(torch.int32) & -65536).view(torch.float32)
    return y.to(x.dtype)


@faulty("dynamic-ntk-formula", layout="bshd", scalings=("dynamic",))
def length_from_the_first_row(x, positions, config):
    return halves(x, *phases(positions, *scaled(config, length_of(positions[0]))))


@faulty("longrope-switch", layout="bshd", scalings=("longrope",))
def length_from_the_last_column(x, positions, config):
    return halves(x, *phases(positions, *scaled(config, length_of(positions[:, -1:]))))


@faulty("unwritten-output", layout="bshd")
def first_64_heads(x, cos, sin):
    return torch.cat([halves(x, cos[:, :, None], sin[:, :, None])[:, :, :64], x[:, :, 64:]], 2)
