"""Faults in which channels pair, which rotate, and how weights are converted."""

import recipes
import torch
from faults.kernels.subject import TWO, faulty, inv_freq, rotate_half, rotate_neighbours, spin


@faulty("pairing", "convention.pairing", pairing="interleaved", dtypes=TWO)
def halves_for_gptj(q, k, positions, config):
    angles = positions[..., None] * inv_freq(config)
    return spin(q, angles), spin(k, angles)


@faulty("pairing", "convention.pairing", layout="thd", inplace=True)
def neighbours_for_neox(q, k, positions, cos_sin):
    cos, sin = cos_sin[positions][:, None].chunk(2, -1)
    for each in (q, k):
        each.copy_(recipes.turn(each, cos, sin, "interleaved"))


@faulty("pairing", pairing="interleaved")
def neighbours_with_doubled_angles(x, positions, config):
    angles = (positions[..., None] * inv_freq(config)).repeat(1, 1, 2)[:, None]
    return x * angles.cos() + rotate_neighbours(x) * angles.sin()


@faulty("pairing", "convention.table", table="repeated")
def halves_with_repeated_table(x, cos, sin):
    return x * cos[:, None] + rotate_half(x) * sin[:, None]


@faulty("partial-rotary", partial=True)
def fraction_ignored(x, positions, config):
    return recipes.rotate(x, positions, config | {"rotary_dim": config["head_dim"]})


@faulty("partial-rotary", partial=True)
def ladder_over_the_head(positions, rope):
    steps = torch.arange(0, rope.rotary_dim, 2) / rope.head_dim
    angles = positions[..., None] / rope.base**steps
    return angles.cos(), angles.sin()


@faulty("partial-rotary", partial=True, dtypes=("float16",))
def tail_never_copied(x, cos, sin):
    width, result = 2 * cos.shape[-1], torch.empty_like(x)
    result[..., :width] = recipes.turn(x[..., :width], cos[:, None], sin[:, None])
    return result


@faulty("partial-rotary", scalings=("proportional",))
def prefix_for_proportional(x, positions, config):
    live = int(config["rope_scaling"]["partial_rotary_factor"] * config["head_dim"] // 2)
    angles = recipes.angles(positions, config)[0][:, None, :, :live]
    return recipes.turn(x, angles.cos(), angles.sin())


@faulty("partial-rotary", "convention.window", partial=True)
def window_at_the_end(x, cos, sin):
    return recipes.turn(x, cos[:, None], sin[:, None], trailing=True)


def _by_sections(positions, config, sections):
    angles = positions[..., None] * inv_freq(config)
    return torch.cat([part[axis] for axis, part in enumerate(angles.split(sections, -1))], -1)


@faulty("mrope-axes", axes="mrope")
def first_axis_only(x, positions, config):
    return recipes.rotate(x, positions[0], config)


@faulty("mrope-axes", axes="mrope-interleaved")
def blocks_for_interleaved_axes(positions, config):
    angles = _by_sections(positions, config, config["rope_scaling"]["mrope_section"])
    return angles.cos(), angles.sin()


@faulty("mrope-axes", axes="mrope")
def height_and_width_swapped(x, positions, config):
    sections = config["rope_scaling"]["mrope_section"]
    return spin(x, _by_sections(positions[[0, 2, 1]], config, sections))


def _to_halves(weight, heads):
    return weight.unflatten(0, (heads, -1, 2)).transpose(1, 2).flatten(0, 2)


@faulty("gqa-weight-permutation", pairing="interleaved")
def keys_by_group_size(wq, wk, heads, kv_heads):
    return _to_halves(wq, heads), _to_halves(wk, heads // kv_heads)


@faulty("gqa-weight-permutation", pairing="interleaved")
def keys_by_query_heads(wq, wk, heads):
    return _to_halves(wq, heads), _to_halves(wk, heads)


@faulty("gqa-weight-permutation", pairing="interleaved")
def keys_left_alone(wq, wk, heads):
    return _to_halves(wq, heads), wk


@faulty("gqa-weight-permutation", "convention.pairing", pairing="half")
def permuted_the_wrong_way(wq, wk, heads, kv_heads):
    return _to_halves(wq, heads), _to_halves(wk, kv_heads)


def _shifted(x, steps, config, gain=1.0):
    return spin(x, steps[..., None] * recipes.frequencies(config, 0)[0], gain)


@faulty("kv-shift-or-double-rotation", dtypes=TWO)
def shift_by_new_position(x, old_positions, positions, config):
    return _shifted(x, positions, config)


@faulty("kv-shift-or-double-rotation", scalings=("default", "yarn"))
def shift_scaled_again(x, old_positions, positions, config):
    return _shifted(x, positions - old_positions, config, recipes.frequencies(config, 0)[1])


@faulty("kv-shift-or-double-rotation")
def shift_only_forwards(x, old_positions, positions, config):
    return _shifted(x, (positions - old_positions).abs(), config)


@faulty("kv-shift-or-double-rotation", dtypes=TWO)
def rotated_by_caller_and_backend(x, positions, config):
    return recipes.rotate(recipes.rotate(x, positions, config), positions, config)


@faulty("kv-shift-or-double-rotation")
def cached_keys_rotated_again(q, k, v, positions, k_positions, config):
    k = recipes.rotate(recipes.rotate(k, k_positions, config), k_positions, config)
    return recipes.attend(recipes.rotate(q, positions, config), k, v, positions, k_positions)
