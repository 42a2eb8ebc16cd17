"""Correct kernels pass, however they are written and whatever they take."""

import pytest
import recipes
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from recipes import ALL_SCALINGS, angles, attend, over_heads, rotate, tables, turn

import ropespec
from ropespec import Rope

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def passes(kernel, *selections):
    for select in selections or [None]:
        report = ropespec.check(kernel, select=select)
        assert report.verdict == "pass", report
    return report


@settings(max_examples=400)
@given(
    pairs=st.integers(1, 160),
    base=st.floats(1.1, 1e9),
    positions=st.lists(st.integers(-(2**25), 2**25) | st.integers(0, 5000), min_size=1, max_size=6),
    recipe=st.sampled_from(recipes.LADDERS),
    arithmetic=st.sampled_from(recipes.ARITHMETICS),
    pairing=st.sampled_from(["half", "interleaved"]),
    dtype=st.sampled_from(DTYPES),
    exponent=st.integers(-140, 100),
    seed=st.integers(0, 99),
)
@pytest.mark.filterwarnings("ignore:.*too wide to say much")
def test_every_recipe_at_random_widths_bases_and_positions(
    pairs, base, positions, recipe, arithmetic, pairing, dtype, exponent, seed
):
    rope, positions = Rope(2 * pairs, base, pairing), torch.tensor([positions])
    scale = 2.0 ** (exponent % 36 - 24 if dtype == torch.float16 else exponent)  # into underflow
    generator = torch.Generator().manual_seed(seed)
    x = (torch.randn(1, 3, positions.shape[1], 2 * pairs, generator=generator).double() * scale).to(
        dtype
    )
    result = rotate(x, positions, rope.to_config(), "bhsd", pairing, recipe, arithmetic)
    ropespec.assert_conforms(result, x, positions, rope)


@pytest.mark.parametrize("recipe", recipes.LADDERS)
def test_every_scaling_in_the_table_scope(recipe):
    @ropespec.kernel(scalings=ALL_SCALINGS, partial=True, table="repeated", precision="fp32")
    def kernel(positions, config):
        return [t.repeat_interleave(2, -1) for t in tables(positions, config, recipe)]

    passes(kernel, *([] if recipe == "pow" else ["edges"]))


@pytest.mark.parametrize(
    ("angle", "table", "arithmetic", "grade"),
    [
        (torch.float64, torch.float32, "float32", "exact-angle"),
        (torch.float32, torch.float32, "float32", "fp32"),
        (torch.float32, None, "float32", "storage-table"),
        (torch.float32, None, "storage", "storage"),
    ],
)
def test_the_grade_is_where_the_kernel_rounds(angle, table, arithmetic, grade):
    def kernel(x, positions, config):
        cos, sin = (
            over_heads(t).to(table or x.dtype) for t in tables(positions, config, dtype=angle)
        )
        return turn(x, cos, sin, arithmetic=arithmetic)

    assert passes(ropespec.kernel(kernel), "d64/edges").grade == grade
    strict = ropespec.check(ropespec.kernel(precision="exact-angle")(kernel), select="d64/edges")
    assert (strict.grade, bool(strict)) == (grade, grade == "exact-angle")


@pytest.mark.parametrize("side", [-1, 1])
def test_pow_and_tritons_division_may_both_be_as_far_off_as_their_makers_allow(side):
    """4 ulps for powf, and 2 for div.full.f32. In pair 0 the budget has no other slack."""

    def off(exact, ulps):
        return (exact + ulps * 2.0**-23 * exact.log2().floor().exp2()).float().double()

    @ropespec.kernel(precision="fp32", table_dtype="float32")
    def kernel(positions, config):
        width = config["rotary_dim"]
        power = off(config["rope_theta"] ** (torch.arange(0, width, 2).double() / width), -4 * side)
        theta = positions[..., None].float() * off(1 / power, 2 * side).float()
        return theta.cos(), theta.sin()

    passes(kernel, "d2", "far")


def test_flush_to_zero_needs_the_fast_math_profile():
    def flushed(t):
        return t * (t.abs() >= torch.finfo(t.dtype).tiny)

    def kernel(x, positions, config):
        return flushed(rotate(flushed(x), positions, config))

    report = ropespec.check(ropespec.kernel(kernel), select="tiny")
    assert (report.verdict, report.grade) == ("fail", "fast-math")
    passes(ropespec.kernel(precision="fast-math")(kernel), "tiny")


@pytest.mark.parametrize("layout", ["bhsd", "bshd", "sbhd", "thd"])
def test_every_layout_with_strides_gradients_and_float64(layout):
    @ropespec.kernel(layout=layout, partial=True, backward=True, dtypes=["bfloat16", torch.float64])
    def kernel(q, k, positions, rope):
        return [rotate(t, positions, rope.to_config(), layout) for t in (q, k)]

    passes(kernel, "d64-r16")


@pytest.mark.parametrize("when", ["before", "after", "on-the-stored-table"])
def test_the_amplitude_may_be_applied_anywhere_in_16_bits(when):
    @ropespec.kernel(scalings=("yarn", "longrope"), dtypes=("float16", "bfloat16"))
    def kernel(x, positions, config):
        theta, amplitude = angles(positions, config)
        gain = torch.tensor(amplitude, dtype=x.dtype)
        cos, sin = over_heads(theta.cos()).to(x.dtype), over_heads(theta.sin()).to(x.dtype)
        if when == "on-the-stored-table":
            return turn(x, cos * gain, sin * gain)
        return turn(x * gain, cos, sin) if when == "before" else turn(x, cos, sin) * gain

    passes(kernel, "prefill", "basis")


def by_difference(x, old, new, config):
    theta, _ = angles(new - old, config)
    return turn(x, over_heads(theta.cos()), over_heads(theta.sin()))


def by_undoing(x, old, new, config):
    cos, sin = map(over_heads, tables(old, config))
    undone = turn(x, cos, -sin)
    undone[..., : config["rotary_dim"]] /= angles(old, config)[1] ** 2
    return rotate(undone, new, config)


def by_composing_tables(x, old, new, config):
    (c0, s0), (c1, s1) = (
        [over_heads(f(angles(p, config)[0])).to(x.dtype) for f in (torch.cos, torch.sin)]
        for p in (old, new)
    )
    return turn(x, c1 * c0 + s1 * s0, s1 * c0 - c1 * s0)


@pytest.mark.parametrize("move", [by_difference, by_undoing, by_composing_tables])
def test_every_way_to_move_a_cached_key(move):
    @ropespec.kernel(scalings=("default", "yarn", "longrope"), partial=True)
    def kernel(x, old_positions, positions, config):
        return move(x, old_positions, positions, config)

    passes(kernel, "d64-r16/*/float16", "partial", "attention-factor", "d128/far")


def fused_attention(q, k, v, q_positions, k_positions):
    mask = k_positions[:, None, None, :] <= q_positions[:, None, :, None]
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)


@pytest.mark.parametrize("attention", [attend, fused_attention])
def test_attention_in_prefill_and_against_a_cache(attention):
    @ropespec.kernel(scalings=("default", "yarn", "dynamic"), partial=True)
    def kernel(q, k, v, positions, k_positions, config):
        q, k = rotate(q, positions, config), rotate(k, k_positions, config)
        return attention(q, k, v, positions, k_positions)

    passes(kernel, "d8", "yarn/low-clamp", "dynamic/s7.5", "d10-r6")


def packed_positions(cu_seqlens, offsets):
    lengths = cu_seqlens.diff()
    return torch.arange(cu_seqlens[-1]) + (offsets - cu_seqlens[:-1]).repeat_interleave(lengths)


@ropespec.kernel(layout="thd")
def packed_attention(q, k, v, cu_seqlens, offsets, config):
    positions = packed_positions(cu_seqlens, offsets)[None]
    q, k, v = (t.transpose(0, 1)[None] for t in (q, k, v))
    sequence = packed_positions(cu_seqlens, cu_seqlens[:-1] * 0).eq(0).cumsum(0)
    apart = torch.where(sequence[:, None] == sequence, 0.0, -torch.inf).to(q.dtype)
    q, k = rotate(q, positions, config), rotate(k, positions, config)
    return attend(q, k, v, positions, positions, apart)[0].transpose(0, 1)


@ropespec.kernel(layout="thd")
def packed_with_offsets(x, cu_seqlens, offsets, config):
    return rotate(x, packed_positions(cu_seqlens, offsets), config, "thd")


@ropespec.kernel(layout="thd")
def packed_from_zero(x, cu_seqlens, config):
    return rotate(x, packed_positions(cu_seqlens, 0), config, "thd")


@ropespec.kernel(layout="thd", inplace=True, int32_positions=True)
def packed_cache_in_place(q, k, positions, cos_sin):
    cos, sin = cos_sin[positions][:, None].chunk(2, -1)
    for data in (q, k):
        data.copy_(turn(data, cos, sin))


@ropespec.kernel(layout="bshd", pairing="interleaved", inplace=True, backward=True)
def complex_cache_by_offsets(x, freqs_cis, offsets):
    rows = freqs_cis[offsets[:, None] + torch.arange(x.shape[1])][:, :, None]
    return x.copy_(turn(x.clone(), rows.real, rows.imag, "interleaved", "complex"))


@ropespec.kernel(layout="sbhd", table="tiled", shared_table=True, precision="fp32")
def shared_angles(x, angles):
    theta = angles[0, :, None, None, : angles.shape[-1] // 2]
    return turn(x, theta.cos(), theta.sin(), arithmetic="float32")


@ropespec.kernel(table_dtype="float32", direction="reverse", backward=True, precision="fp32")
def reversed_with_a_wide_table(x, cos, sin):
    first, second = x.chunk(2, -1)
    cos, sin = cos[:, None], sin[:, None]
    return torch.cat([first * cos + second * sin, second * cos - first * sin], -1).to(x.dtype)


@ropespec.kernel(real_positions=True)
def real_valued(x, positions, config):
    return rotate(x, positions, config)


@ropespec.kernel(axes="axial-3d", pairing="interleaved")
def axial(x, positions, config):
    widths = config["rope_scaling"]["axes_dims_rope"]
    ladders = [recipes.ladder(width, config["rope_theta"]) for width in widths]
    theta = torch.cat([p[..., None] * w for p, w in zip(positions, ladders, strict=True)], -1)
    return turn(x, theta.cos()[:, None], theta.sin()[:, None], "interleaved")


@ropespec.kernel(meta_init="refill")
class Stateful(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config
        self.refill()

    def refill(self):
        self.omega = recipes.frequencies(self.config, 0)[0]  # not a buffer, so never cast

    def forward(self, x, positions):
        theta = positions[:, None, :, None] * self.omega
        return turn(x, theta.cos(), theta.sin())


@pytest.mark.parametrize(
    "kernel",
    [
        packed_attention,
        packed_with_offsets,
        packed_from_zero,
        packed_cache_in_place,
        complex_cache_by_offsets,
        shared_angles,
        reversed_with_a_wide_table,
        real_valued,
        axial,
        Stateful,
    ],
    ids=lambda kernel: kernel.__name__,
)
def test_each_way_to_be_called(kernel):
    passes(kernel, "d128/*/float32", "d96")


def test_the_weight_permutation():
    def convert(weight, heads, width):
        rows = weight.view(heads, -1, weight.shape[-1]).clone()
        rows[:, :width] = torch.cat([rows[:, :width:2], rows[:, 1:width:2]], 1)
        return rows.flatten(0, 1)

    @ropespec.kernel(pairing="interleaved", partial=True)
    def kernel(wq, wk, heads, kv_heads, rope):
        return convert(wq, heads, rope.rotary_dim), convert(wk, kv_heads, rope.rotary_dim)

    assert passes(kernel).scope == "permute"


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_gradients_are_checked_where_the_caller_has_turned_them_off(mode):
    @ropespec.kernel(backward=True)
    def kernel(x, positions, config):
        return rotate(x, positions, config)

    with mode():
        assert ropespec.check(kernel, select="d8/gradient")
