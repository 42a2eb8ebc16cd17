"""Faults that are in no catalogue. They must be caught, and must not be given a name."""

import recipes
import torch
from faults.kernels.kinds import UNLISTED
from faults.kernels.subject import TWO, faulty, inv_freq, spin, tabulate


@faulty(UNLISTED, dtypes=TWO)
def one_pair_too_fast(x, positions, config):
    omega = inv_freq(config)
    omega[len(omega) // 3] *= 1.01
    return spin(x, positions[..., None] * omega)


@faulty(UNLISTED)
def one_position_skipped(x, positions, config):
    return recipes.rotate(x, positions + (positions == 1023), config)


@faulty(UNLISTED)
def slightly_noisy(x, cos, sin):
    noise = torch.arange(x.shape[-1]).sin() * 1e-5
    return recipes.turn(x, cos[:, None], sin[:, None]) * (1 + noise)


@faulty(UNLISTED, dtypes=("float32", "float16"))
def wrong_pairing_at_two_widths(x, cos, sin):
    pairing = "interleaved" if x.shape[-1] in (6, 128) else "half"
    return recipes.turn(x, cos[:, None], sin[:, None], pairing)


@faulty(UNLISTED)
def base_plus_width(positions, config):
    base = config["rope_theta"] + 100 * config["head_dim"]
    return tabulate(positions, inv_freq(config | {"rope_theta": base}))


@faulty(UNLISTED)
def second_head_reversed(x, positions, config):
    result = recipes.rotate(x, positions, config)
    result[:, 1:2] = recipes.rotate(x[:, 1:2], -positions, config)
    return result


@faulty(UNLISTED)
def positions_warped(q, k, v, positions, config):
    q, k = (recipes.rotate(t, positions.float() ** 0.9, config) for t in (q, k))
    return recipes.attend(q, k, v, positions, positions)
