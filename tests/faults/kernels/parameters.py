"""Faults in reading a config, and in the frequencies and amplitude that follow from it."""

import math

import numpy as np
import recipes
import torch
from faults.kernels.subject import faulty, inv_freq, length_of, spin, tabulate

YARN = {"scalings": ("default", "yarn")}
LONGROPE = {"scalings": ("default", "longrope")}
DYNAMIC = {"scalings": ("default", "dynamic")}


def _with_keys(config, **keys):
    return config | {"rope_scaling": config["rope_scaling"] and config["rope_scaling"] | keys}


@faulty("yarn-magnitude", **YARN)
def magnitude_times_engine_default(positions, config):
    omega, gain = recipes.frequencies(config, 0)
    if config["rope_scaling"]:
        gain *= 0.1 * math.log(config["rope_scaling"]["factor"]) + 1
    return tabulate(positions, omega, gain)


@faulty("yarn-magnitude", **YARN)
def magnitude_forgotten(x, positions, config):
    return spin(x, recipes.angles(positions, config)[0])


@faulty("yarn-magnitude", **YARN)
def magnitude_on_table_and_data(q, k, v, positions, config):
    theta, gain = recipes.angles(positions, config)
    q, k = (spin(each * gain, theta, gain) for each in (q, k))
    return recipes.attend(q, k, v, positions, positions)


@faulty("yarn-magnitude", **YARN)
def magnitude_without_attention_factor(positions, config):
    return recipes.tables(positions, _with_keys(config, attention_factor=None))


@faulty("scaling-dropped-or-hardcoded", scalings=("default", "linear", "llama3"))
class ScalingNeverRead(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.frequencies = inv_freq(config)

    def forward(self, positions):
        return tabulate(positions, self.frequencies)


@faulty("scaling-dropped-or-hardcoded", scalings=("linear", "llama3", "yarn"))
def llama3_returns_unscaled(positions, config):
    omega, gain = recipes.frequencies(config, 0)
    is_llama3 = config["rope_scaling"]["rope_type"] == "llama3"
    return tabulate(positions, inv_freq(config) if is_llama3 else omega, gain)


@faulty("scaling-dropped-or-hardcoded", scalings=("llama3",))
def llama3_factor_eight(x, positions, config):
    return recipes.rotate(x, positions, _with_keys(config, factor=8.0))


@faulty("scaling-dropped-or-hardcoded", scalings=("default", "linear"))
def linear_factor_three_and_a_half(positions, config):
    return tabulate(positions / 3.5 if config["rope_scaling"] else positions, inv_freq(config))


@faulty("yarn-ramp", **YARN)
def ramp_always_rounded(positions, config):
    return recipes.tables(positions, _with_keys(config, truncate=True))


@faulty("yarn-ramp", **YARN)
def ramp_from_extended_length(x, positions, config):
    length = config["max_position_embeddings"]
    return recipes.rotate(x, positions, _with_keys(config, original_max_position_embeddings=length))


def _numpy_yarn(positions, config, last, blend):
    keys, width = config["rope_scaling"], config["rotary_dim"]
    turns = keys["original_max_position_embeddings"] / (2 * np.pi)
    betas = np.array([keys["beta_fast"], keys["beta_slow"]])
    low, high = width / 2 * np.log(turns / betas) / np.log(config["rope_theta"])
    low, high = (np.floor(low), np.ceil(high)) if keys["truncate"] else (low, high)
    low, high = max(low, 0), min(high, last)
    ramp = np.clip((np.arange(width // 2) - low) / max(high - low, 1e-3), 0, 1)
    plain = config["rope_theta"] ** (-np.arange(0, width, 2) / width)
    omega = torch.tensor(blend(plain, plain / keys["factor"], ramp)).float()
    return tabulate(positions, omega, recipes.frequencies(config, 0)[1])


@faulty("yarn-ramp", scalings=("yarn",))
def ramp_capped_at_last_pair(positions, config):
    last = config["rotary_dim"] // 2 - 1
    return _numpy_yarn(positions, config, last, lambda kept, slow, t: kept * (1 - t) + slow * t)


@faulty("yarn-ramp", scalings=("yarn",))
def ramp_weights_swapped(positions, config):
    last = config["rotary_dim"] - 1
    return _numpy_yarn(positions, config, last, lambda kept, slow, t: kept * t + slow * (1 - t))


@faulty("config-parsing")
def theta_from_missing_block(x, positions, config):
    base = config.get("rope_parameters", {}).get("rope_theta", 10000.0)
    return recipes.rotate(x, positions, config | {"rope_theta": base})


@faulty("config-parsing")
def theta_cast_to_int(positions, config):
    return recipes.tables(positions, config | {"rope_theta": int(config["rope_theta"])})


@faulty("config-parsing", "scaling-dropped", scalings=("default", "linear", "yarn"))
def type_under_old_key(positions, config):
    keys = config["rope_scaling"] or {}
    return recipes.tables(positions, _with_keys(config, rope_type=keys.get("type", "default")))


@faulty("config-parsing", dtypes=("bfloat16",))
def theta_of_one_model(q, k, v, positions, config):
    q, k = (recipes.rotate(t, positions, config | {"rope_theta": 75000}) for t in (q, k))
    return recipes.attend(q, k, v, positions, positions)


def _longrope(positions, config, long):
    keys = config["rope_scaling"]
    length = keys and (keys["original_max_position_embeddings"] + 1) * long(keys)
    return tabulate(positions, *recipes.frequencies(config, length))


@faulty("longrope-switch", **LONGROPE)
def long_at_the_boundary(positions, config):
    length = length_of(positions)
    return _longrope(positions, config, lambda k: length >= k["original_max_position_embeddings"])


@faulty("longrope-switch", **LONGROPE)
def short_factors_for_ever(x, positions, config):
    omega, gain = recipes.frequencies(config, 1)
    return spin(x, positions[..., None] * omega, gain)


@faulty("longrope-switch", **LONGROPE)
def long_by_token_count(positions, config):
    count = positions.shape[-1]
    return _longrope(positions, config, lambda k: count > k["original_max_position_embeddings"])


def _stretched(positions, config, stretch, power=None):
    keys, width = config["rope_scaling"], config["rotary_dim"]
    base = config["rope_theta"]
    if keys:
        ratio = length_of(positions) / config["max_position_embeddings"]
        base *= stretch(keys["factor"], ratio) ** (power or width / (width - 2))
    return tabulate(positions, inv_freq(config | {"rope_theta": base}))


@faulty("dynamic-ntk-formula", **DYNAMIC)
def stretch_without_its_offset(positions, config):
    return _stretched(positions, config, lambda s, ratio: s * ratio if ratio > 1 else 1)


@faulty("dynamic-ntk-formula", **DYNAMIC)
def stretch_without_its_exponent(positions, config):
    return _stretched(positions, config, lambda s, ratio: s * max(ratio, 1) - s + 1, power=1)


@faulty("dynamic-ntk-formula", **DYNAMIC)
def length_one_short(x, positions, config):
    omega, _ = recipes.frequencies(config, length_of(positions) - 1)
    return spin(x, positions[..., None] * omega)


@faulty("frequency-formula-or-sign")
def exponent_without_its_two(x, positions, rope):
    omega = rope.base ** (-torch.arange(rope.rotary_dim // 2) / rope.rotary_dim)
    return spin(x, positions[..., None] * omega)


@faulty("frequency-formula-or-sign")
def ladder_by_linspace(positions, rope):
    steps = torch.linspace(0, 1, rope.rotary_dim // 2)
    return tabulate(positions, torch.exp(-math.log(rope.base) * steps))


@faulty("frequency-formula-or-sign", "convention.direction", layout="bshd", pairing="interleaved")
def conjugated(x, freqs_cis):
    pairs = torch.complex(x[..., ::2], x[..., 1::2])
    return torch.view_as_real(pairs * freqs_cis[:, :, None].conj()).flatten(-2)


@faulty("frequency-formula-or-sign", table="tiled", dtypes=("float16",))
def halves_swapped_without_sign(x, cos, sin):
    return x * cos[:, None] + x.roll(x.shape[-1] // 2, -1) * sin[:, None]


@faulty("frequency-formula-or-sign")
def angles_in_degrees(x, positions, config):
    return spin(x, torch.deg2rad(positions[..., None] * inv_freq(config)))
