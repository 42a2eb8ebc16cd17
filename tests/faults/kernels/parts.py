"""Correct parts of a second implementation, for layouts with the heads next to the channels."""

import math

import torch

EVERY = ("default", "linear", "ntk", "dynamic", "yarn", "llama3", "longrope")


def ladder(dim, base):
    return torch.pow(base, -torch.arange(0, dim, 2, dtype=torch.float32) / dim)


def yarn_mix(dim, base, s, rounding=(math.floor, math.ceil)):
    def pair_with(turns):
        context = s["original_max_position_embeddings"]
        return dim * math.log(context / (turns * math.tau)) / (2 * math.log(base))

    lo, hi = pair_with(s["beta_fast"]), pair_with(s["beta_slow"])
    if s["truncate"]:
        lo, hi = rounding[0](lo), rounding[1](hi)
    lo, hi = max(lo, 0), min(hi, dim - 1)
    slow = ((torch.arange(dim // 2) - lo) / (hi - lo or 0.001)).clamp(0, 1)
    return torch.lerp(ladder(dim, base), ladder(dim, base) / s["factor"], slow)


def yarn_gain(s):
    def gain(m=1.0):
        return 1.0 + 0.1 * m * math.log(s["factor"]) if s["factor"] > 1 else 1.0

    if s["attention_factor"] is not None:
        return s["attention_factor"]
    if s["mscale"] and s["mscale_all_dim"]:
        return gain(s["mscale"]) / gain(s["mscale_all_dim"])
    return gain()


def scaled(config, length=0):
    dim, base, s = config["rotary_dim"], config["rope_theta"], config["rope_scaling"]
    plain = ladder(dim, base)
    match s and s["rope_type"]:
        case "linear":
            return plain / s["factor"], 1.0
        case "ntk":
            return ladder(dim, base * s["factor"] ** (dim / (dim - 2))), 1.0
        case "dynamic":
            over = max(length / config["max_position_embeddings"], 1)
            return ladder(dim, base * (s["factor"] * (over - 1) + 1) ** (dim / (dim - 2))), 1.0
        case "yarn":
            return yarn_mix(dim, base, s), yarn_gain(s)
        case "llama3":
            turns = s["original_max_position_embeddings"] * plain / math.tau
            band = s["high_freq_factor"] - s["low_freq_factor"]
            keep = ((turns - s["low_freq_factor"]) / band).clamp(0, 1)
            return plain * keep + plain / s["factor"] * (1 - keep), 1.0
        case "longrope":
            context = s["original_max_position_embeddings"]
            factors = s["long_factor" if length > context else "short_factor"]
            stretch = s["factor"] or config["max_position_embeddings"] / context
            gain = math.sqrt(1 + math.log(stretch, context)) if stretch > 1 else 1.0
            return plain / torch.tensor(factors), s["attention_factor"] or gain
    return plain, 1.0


def halves(x, cos, sin):
    n = cos.shape[-1]
    a, b, rest = x.float().split([n, n, x.shape[-1] - 2 * n], -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin, rest], -1).to(x.dtype)


def neighbours(x, cos, sin):
    n = cos.shape[-1]
    out = x.clone()
    a, b = x[..., 0 : 2 * n : 2].float(), x[..., 1 : 2 * n : 2].float()
    out[..., 0 : 2 * n : 2], out[..., 1 : 2 * n : 2] = a * cos - b * sin, b * cos + a * sin
    return out


def phases(positions, inv, gain=1.0):
    angle = positions.float()[..., None, None] * inv
    return gain * angle.cos(), gain * angle.sin()


def softmax_attention(q, k, v, allowed):
    k, v = (t.repeat_interleave(q.shape[2] // k.shape[2], 2) for t in (k, v))
    scores = torch.einsum("bqhd,bkhd->bhqk", q.float(), k.float()) / math.sqrt(q.shape[-1])
    weights = scores.masked_fill(~allowed[:, None], -math.inf).softmax(-1)
    return torch.einsum("bhqk,bkhd->bqhd", weights, v.float()).to(q.dtype)
