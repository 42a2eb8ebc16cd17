"""Faults in which position a token gets."""

import numpy as np
import recipes
import torch
from faults.kernels.subject import TWO, faulty, inv_freq, rotate_half, spin, tabulate


@faulty("per-row-positions", table="tiled", dtypes=TWO)
def one_table_for_the_batch(q, k, cos, sin):
    return [x * cos[0] + rotate_half(x) * sin[0] for x in (q, k)]


@faulty("per-row-positions", empty=False)
def start_and_count(x, positions, config):
    return recipes.rotate(x, positions[:, :1] + torch.arange(x.shape[2]), config)


@faulty("per-row-positions", layout="bshd")
def first_offset_for_all(x, offsets, cos, sin):
    rows = slice(int(offsets[0]), int(offsets[0]) + x.shape[1])
    return recipes.turn(x, cos[rows, None], sin[rows, None])


@faulty("decode-offset", dtypes=TWO)
def cache_index_not_passed(x, offsets, config):
    return spin(x, torch.outer(torch.arange(x.shape[2]).float(), inv_freq(config))[None])


@faulty("decode-offset")
def counted_from_one(positions, config):
    return recipes.tables(positions + 1, config)


@faulty("decode-offset")
def padding_index_added(x, positions, config):
    return recipes.rotate(x, positions + 37, config)


@faulty("decode-offset")
def query_at_its_row(q, k, v, positions, k_positions, config):
    rows = torch.arange(q.shape[2]).expand_as(positions)
    q, k = recipes.rotate(q, rows, config), recipes.rotate(k, k_positions, config)
    return recipes.attend(q, k, v, positions, k_positions)


@faulty("axis-confusion", layout="bshd")
def counted_along_heads(x, offsets, config):
    angles = torch.outer(torch.arange(x.shape[-2]).float(), inv_freq(config))
    return recipes.turn(x, angles.cos(), angles.sin())


@faulty("axis-confusion", table="tiled")
def unsqueezed_for_another_layout(x, cos, sin):
    return x * cos.unsqueeze(2) + rotate_half(x) * sin.unsqueeze(2)


@faulty("axis-confusion")
def reshaped_not_transposed(x, positions, config):
    batch, heads, tokens, width = x.shape
    turned = recipes.rotate(x.reshape(batch, tokens, heads, width), positions, config, "bshd")
    return turned.reshape(x.shape)


@faulty("axis-confusion", layout="bshd")
def layout_guessed_from_sizes(x, cos, sin):
    axis = 1 if x.shape[2] == cos.shape[1] else 2
    return recipes.turn(x, cos.unsqueeze(axis), sin.unsqueeze(axis))


@faulty("packed-varlen", layout="thd")
def one_long_sequence(x, cu_seqlens, config):
    return recipes.rotate(x, torch.arange(len(x)), config, "thd")


@faulty("packed-varlen", layout="thd", empty=False)
def table_from_its_start(x, cu_seqlens, cos, sin):
    parts = x.split(cu_seqlens.diff().tolist())
    return torch.cat([recipes.turn(p, cos[: len(p), None], sin[: len(p), None]) for p in parts])


@faulty("packed-varlen", layout="thd", empty=False)
def sequences_by_marking_starts(x, cu_seqlens, offsets, config):
    starts = torch.zeros(len(x), dtype=torch.long)
    starts[cu_seqlens[1:-1].long()] = 1
    sequence = starts.cumsum(0)
    first = cu_seqlens.unique()[sequence]
    return recipes.rotate(x, torch.arange(len(x)) - first + offsets[sequence], config, "thd")


@faulty("out-of-range-input")
def table_of_8192_rows_wrapped(x, positions, config):
    return recipes.rotate(x, positions % 8192, config)


@faulty("out-of-range-input")
def clamped_to_5000_rows(positions, config):
    cos, sin = tabulate(torch.arange(5000), inv_freq(config))
    return cos[positions.clamp(max=4999)], sin[positions.clamp(max=4999)]


@faulty("out-of-range-input")
def last_row_clamped_away(x, positions, cos, sin):
    rows = positions.clamp(max=len(cos) - 2)
    return recipes.turn(x, cos[rows][:, None], sin[rows][:, None])


@faulty("index-dtype")
def int64_read_as_int32(x, positions, config):
    words = np.frombuffer(positions.cpu().numpy().tobytes(), np.int32)[: positions.numel()]
    return recipes.rotate(x, torch.tensor(words).view(positions.shape), config)


@faulty("index-dtype", "out-of-range-input")
def positions_in_int16(positions, config):
    return recipes.tables(positions.short(), config)


@faulty("index-dtype", int32_positions=True)
def gather_wants_int64(x, positions, cos, sin):
    columns = positions[..., None] * cos.shape[1] + torch.arange(
        cos.shape[1], dtype=positions.dtype
    )
    return recipes.turn(x, cos.take(columns)[:, None], sin.take(columns)[:, None])
