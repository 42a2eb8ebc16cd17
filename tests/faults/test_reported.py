"""Kinds of fault from public reports, in model-labelled kernels that share no code with the
catalogue. Each must get one name, with these words in its cause or its fix."""

import math

import pytest
import recipes
import torch
from faults.kernels.parts import halves, ladder, phases, scaled, yarn_gain
from faults.kernels.subject import F32, length_of, rotate_half, rotate_neighbours, tabulate
from faults.running import check

import ropespec
from ropespec.conformance.diagnosis.catalogue.dialects import DOES, USUALLY
from ropespec.spec.scalings import SCALINGS

REPORTED = []


def named(id, words, select=None, quick=False, **options):
    """With no id, the fault must get no name."""

    def register(function):
        kernel = ropespec.kernel(function, **{"dtypes": F32, "layout": "bshd"} | options)
        marks = () if quick else pytest.mark.slow
        REPORTED.append(pytest.param(kernel, select, id, words, id=function.__name__, marks=marks))
        return function

    return register


def rotate(x, positions, config):
    return halves(x, *phases(positions, *scaled(config, length_of(positions))))


def after(offsets, x):
    return offsets[:, None] + torch.arange(x.shape[1])


def with_keys(config, **keys):
    return config | {"rope_scaling": config["rope_scaling"] | keys}


# A mistake in one kind of call.


@named(
    "scaling-dropped-or-hardcoded.dropped",
    "but only after construction on the meta device",
    scalings=("llama3",),
    meta_init="refill",
)
class RefilledUnscaled(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config
        self.register_buffer("inv", scaled(config)[0], persistent=False)

    def refill(self):
        self.inv = ladder(self.config["rotary_dim"], self.config["rope_theta"])

    def forward(self, x, positions):
        return halves(x, *phases(positions, self.inv))


@named("unwritten-output.decode-rows", "but only with contiguous data")
def fast_path_for_one_row(x, offsets, config):
    out = rotate(x, after(offsets, x), config)
    if x.shape[1] == 1 and x.is_contiguous():
        out[1:] = torch.empty_like(out[1:])
    return out


@named("decode-offset.constant", "off by +1, but only with one token", "d128/[deps]*", quick=True)
def decoding_one_late(x, positions, config):
    return rotate(x, positions + (x.shape[1] == 1), config)


@named("per-row-positions.one-row", "but only with one token")
def decoding_by_the_first_row(x, positions, config):
    return rotate(x, positions[:1] if x.shape[1] == 1 else positions, config)


@named("convention.pairing.interleaved", "but only in float16", dtypes=("float32", "float16"))
def other_pairing_in_half(x, cos, sin):
    pairing = "interleaved" if x.dtype == torch.float16 else "half"
    return recipes.turn(x, cos[:, :, None], sin[:, :, None], pairing)


@named(
    "scaling-dropped-or-hardcoded.dropped",
    "but only when the call's largest position is at least",
    scalings=("linear",),
)
def extended_without_the_scaling(positions, config):
    extended = length_of(positions) > 2048
    return tabulate(positions, scaled(config | {"rope_scaling": None} if extended else config)[0])


@named(None, 'matches "you turn each pair the other way')
def reversed_in_no_kind_of_call(x, positions, config):
    return rotate(x, -positions if config["head_dim"] in (6, 96) else positions, config)


@named(
    "scaling-dropped-or-hardcoded.dropped",
    "in the backward pass alone, you ignore",
    scalings=("linear",),
    backward=True,
)
def backward_without_the_scaling(x, positions, config):
    class Rotation(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return rotate(x, positions, config)

        @staticmethod
        def backward(ctx, gradient):
            return rotate(gradient, -positions, config | {"rope_scaling": None})

    return Rotation.apply(x)


# A size of the call in the wrong place.


@named("decode-offset.call-size", "queries alone, your positions are too large by the number of to")
def queries_after_the_update(q, k, offsets, config):
    return rotate(q, after(offsets + k.shape[1], q), config), rotate(k, after(offsets, k), config)


@named("decode-offset.call-size", "added twice", "d64", quick=True)
def offset_added_twice(x, offsets, config):
    return rotate(x, after(offsets, x) + offsets[:, None], config)


@named("dynamic-ntk-formula.length", "offset plus the number of heads", scalings=("dynamic",))
def length_from_the_heads(x, offsets, config):
    length = max(offsets.tolist(), default=0) + x.shape[2]
    return halves(x, *phases(after(offsets, x), *scaled(config, length)))


@named("longrope-switch.length", "the offset alone", scalings=("longrope",))
def length_from_the_offset(x, offsets, config):
    return halves(x, *phases(after(offsets, x), *scaled(config, max(offsets.tolist(), default=0))))


@named("packed-varlen.table-start", "from their start", layout="thd")
def ranks_without_the_start(x, cos, sin, cu_seqlens, cp_rank, cp_size):
    chunks = [torch.arange(n).view(2 * cp_size, n // (2 * cp_size)) for n in cu_seqlens.diff()]
    rows = torch.cat([each[[cp_rank, -1 - cp_rank]].flatten() for each in chunks])
    return halves(x, cos[rows, None], sin[rows, None])


@named("frequency-formula-or-sign.exponent", "all the heads' channels")
def ladder_over_the_hidden_size(x, positions, rope):
    inv = ladder(x.shape[2] * x.shape[3], rope.base)[: x.shape[3] // 2]
    return halves(x, *phases(positions, inv))


@named("kv-shift-or-double-rotation.per-query-head", "once for every query head")
def keys_in_the_queries_loop(q, k, cos, sin):
    cos, sin = cos[:, :, None], sin[:, :, None]
    for _ in range(q.shape[2] // k.shape[2]):
        k = halves(k, cos, sin)
    return halves(q, cos, sin), k


@named("out-of-range-input.unrotated", "past 4,095 are not rotated")
def skipped_past_the_table(x, positions, config):
    return rotate(x, positions, config).where(positions[..., None, None] < 4096, x)


@named("out-of-range-input.short-table", "largest positions", "d128", quick=True)
def table_too_short(positions, config):
    return [table[positions] for table in recipes.tables(torch.arange(2048), config)]


@named(None, "IndexError", "d128")
def too_few_heads(x, positions, config):
    return rotate(x, positions, config) * torch.ones(8)[torch.arange(x.shape[2]), None]


# Axes.


@named("mrope-axes.sections", "axis 0 also turns pairs", axes="axial-3d", table="repeated")
def ladders_split_in_thirds(positions, rope):
    inv = torch.cat([ladder(w, rope.base) for w in rope.axes.widths]).repeat_interleave(2)
    third = len(inv) // 3
    parts = inv.split([len(inv) - 2 * third, third, third])
    angles = torch.cat([p[..., None] * part for p, part in zip(positions, parts, strict=True)], -1)
    return angles.cos(), angles.sin()


@named("mrope-axes.sections", "axis 0 also turns pair ", "d128/edges", quick=True, axes="mrope")
def section_one_too_long(x, positions, rope):
    ends, pairs = torch.tensor(rope.axes.sections).cumsum(0), torch.arange(rope.rotary_dim // 2)
    chosen = positions[(pairs > ends[0]).long() + (pairs >= ends[1])].movedim(0, -1)
    angles = (chosen * ladder(rope.rotary_dim, rope.base))[:, :, None]
    return halves(x, angles.cos(), angles.sin())


@named("mrope-axes.ladder-width", "whole rotated width", axes="axial-2d")
def axes_over_the_whole_width(positions, rope):
    inv = ladder(rope.rotary_dim, rope.base)
    parts = zip(positions, rope.axes.widths, strict=True)
    angles = torch.cat([p[..., None] * inv[: width // 2] for p, width in parts], -1)
    return angles.cos(), angles.sin()


def by_axis(x, positions, rope):
    """Each axis's channels, with their cosines and sines."""
    parts = zip(x.split(rope.axes.widths, -1), positions, strict=True)
    return [(part, *phases(p, ladder(part.shape[-1], rope.base))) for part, p in parts]


@named("pairing.within-axis", "each axis's own channels", "edges", axes="axial-2d")
def each_axis_as_a_head(x, positions, rope):
    return torch.cat([halves(*each) for each in by_axis(x, positions, rope)], -1)


@named("pairing.table-form", "tile each axis's", "edges", axes="axial-3d", pairing="interleaved")
def each_axis_tiled(x, positions, rope):
    parts = by_axis(x, positions, rope)
    return torch.cat([p * c.tile(2) + rotate_neighbours(p) * s.tile(2) for p, c, s in parts], -1)


# Amplitudes and frequencies.


@named("yarn-magnitude.formula", "the gain of mscale_all_dim alone", scalings=("yarn",))
def gain_of_all_dims(positions, config):
    keys = config["rope_scaling"]
    gain = yarn_gain(keys)
    if keys["mscale"] and keys["mscale_all_dim"] and not keys["attention_factor"]:
        gain = 1 + 0.1 * keys["mscale_all_dim"] * math.log(keys["factor"])
    return tabulate(positions, scaled(config)[0], gain)


@named(
    "yarn-magnitude.formula",
    "comes from another formula",
    scalings=("yarn",),
    dtypes=("float32", "bfloat16"),
)
def gain_of_no_known_formula(x, positions, config):
    gain = 1 + 0.07 * math.log(config["rope_scaling"]["factor"])
    return halves(x, *phases(positions, scaled(config)[0], gain))


@named("longrope-switch.amplitude", "comes from another formula", scalings=("longrope",))
def longrope_with_yarns_gain(positions, config):
    gain = 1 + 0.1 * math.log(config["rope_scaling"]["factor"])
    return tabulate(positions, scaled(config, length_of(positions))[0], gain)


@named("scaling-dropped-or-hardcoded.blend", "mixes wavelengths", scalings=("yarn",))
def wavelengths_blended(positions, config):
    plain, (inv, gain) = ladder(config["rotary_dim"], config["rope_theta"]), scaled(config)
    factor = config["rope_scaling"]["factor"]
    slow = (1 - inv.double() / plain) / (1 - 1 / factor) if factor > 1 else 0
    return tabulate(positions, (plain / (1 + slow * (factor - 1))).float(), gain)


@named("scaling-dropped-or-hardcoded.derived-factor", "read factor", scalings=("yarn",))
def factor_from_the_lengths(positions, config):
    original = config["rope_scaling"]["original_max_position_embeddings"]
    factor = config["max_position_embeddings"] / original
    return recipes.tables(positions, with_keys(config, factor=factor))


@named("scaling-dropped-or-hardcoded.other-formula", "multiply the base", scalings=("linear",))
def linear_factor_on_the_base(positions, config):
    base = config["rope_theta"] * config["rope_scaling"]["factor"]
    return tabulate(positions, ladder(config["rotary_dim"], base))


@named("yarn-ramp.ends", "without the factor 2 pi", scalings=("yarn",))
def ramp_by_radians(positions, config):
    betas = {key: config["rope_scaling"][key] / math.tau for key in ("beta_fast", "beta_slow")}
    return recipes.tables(positions, with_keys(config, **betas))


@named("dynamic-ntk-formula.stretch", "grows in steps", scalings=("dynamic",))
def stretch_in_steps(positions, config):
    over = max(length_of(positions) / config["max_position_embeddings"], 1)
    alpha, width = 2 ** math.ceil(math.log2(over) + 1) - 1, config["rotary_dim"]
    return tabulate(positions, ladder(width, config["rope_theta"] * alpha ** (width / (width - 2))))


@named(
    "dialect.sglang",
    "length at factor times max_position_embeddings, whatever the call's length; if that is meant, "
    "declare dialect=\"sglang\"; if not, stretch dynamic NTK's base by each call's own length",
    "edges",
    quick=True,
    scalings=("dynamic",),
)
def length_fixed_at_the_longest(positions, config):
    longest = config["max_position_embeddings"] * config["rope_scaling"]["factor"]
    return tabulate(positions, *scaled(config, longest))


@named(
    "rotation-precision-and-dtype.profile",
    "convert to float32 before you multiply",
    "d64",
    precision="storage-table",
    dtypes=("float16",),
)
def products_in_half(x, cos, sin):
    return recipes.turn(x, cos[:, :, None], sin[:, :, None])


# Widths and addresses.


def entries(cos_sin, positions, stride, start, count):
    """Past the end of the cache it finds zeros."""
    index = positions[:, None, None] * stride + start + torch.arange(count)
    return cos_sin.flatten()[index % cos_sin.numel()] * (index < cos_sin.numel())


@named("partial-rotary.whole-head", "past the end of the table's row", layout="thd", partial=True)
def whole_head_behind_a_norm(q, k, q_weight, k_weight, eps, positions, cos_sin):
    width = q.shape[-1]
    table = [entries(cos_sin, positions, width, start, width // 2) for start in (0, width // 2)]
    pairs = (q, q_weight), (k, k_weight)
    return [halves(torch.rms_norm(x, (width,), weight, eps), *table) for x, weight in pairs]


@named("non-power-of-two.table-address", "sines by the width rounded up", "edges", layout="thd")
def sines_after_the_padded_half(x, positions, cos_sin):
    width = cos_sin.shape[-1]
    starts = 0, 2 ** math.ceil(math.log2(width)) // 2
    return halves(x, *(entries(cos_sin, positions, width, start, width // 2) for start in starts))


@named("partial-rotary.table-address", "row by the head's width", layout="thd", partial=True)
def rows_a_head_apart(x, positions, cos_sin):
    pairs = cos_sin.shape[-1] // 2
    return halves(x, *(entries(cos_sin, positions, x.shape[-1], at, pairs) for at in (0, pairs)))


@named("partial-rotary.half-width", "rotate half of the channels", "d128", partial=True)
def columns_taken_for_the_width(x, cos, sin):
    pairs = cos.shape[-1] // 2
    return halves(x, cos[:, :, None, :pairs], sin[:, :, None, :pairs])


@named("partial-rotary.refused", "only part of the head", "edges", partial=True, table="tiled")
def table_narrower_than_the_head(x, cos, sin):
    return x * cos[:, :, None] + rotate_half(x) * sin[:, :, None]


@named("pairing.rotate-half", "joins them as halves", "edges", table="tiled")
def neighbours_joined_as_halves(x, cos, sin):
    return x * cos[:, :, None] + torch.cat([-x[..., 1::2], x[..., ::2]], -1) * sin[:, :, None]


@named("strides.shared", "address k by q's head stride", layout="thd")
def one_head_stride(q, k, cos, sin):
    try:
        k = k.as_strided(k.shape, (k.stride(0), q.stride(1), 1))
    except RuntimeError as error:
        raise ropespec.Unsupported("torch cannot read past the memory") from error
    return halves(q, cos[:, None], sin[:, None]), halves(k, cos[:, None], sin[:, None])


@named("pairing.other-tensor", "computed from k's channels", "d64", quick=True)
def halves_crossed(q, k, cos, sin):
    q, k = (halves(x, cos[:, :, None], sin[:, :, None]) for x in (q, k))
    group, half = q.shape[2] // k.shape[2], q.shape[-1] // 2
    crossed_q = torch.cat([q[..., :half], k.repeat_interleave(group, 2)[..., half:]], -1)
    return crossed_q, torch.cat([q[:, :, ::group, :half], k[..., half:]], -1)


@pytest.mark.parametrize(("kernel", "select", "id", "words"), REPORTED)
def test_a_reported_fault_gets_its_name_and_no_other(kernel, select, id, words):
    diagnoses = check(kernel, select=select).diagnoses
    assert [diagnosis.id for diagnosis in diagnoses] == [id], diagnoses
    assert words in f"{diagnoses[0].summary}; {diagnoses[0].fix}"


def test_every_dialect_says_what_it_does():
    for rope_type, scaling in SCALINGS.items():
        assert (rope_type in USUALLY) == bool(scaling.dialects)
        assert all(DOES.keys() & clauses for clauses in scaling.dialects.values())
