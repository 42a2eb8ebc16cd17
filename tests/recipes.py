"""Correct RoPE in plain torch, written without ropespec, in the ways that people write it."""

import math

import torch


def ladder(width, base, recipe="pow", dtype=torch.float32):
    steps = torch.arange(0, width, 2, dtype=dtype)
    if recipe == "pow":
        return 1.0 / base ** (steps / width)
    if recipe == "negative-pow":
        return torch.tensor(base, dtype=dtype) ** (-steps * (1 / width))
    if recipe == "exp":
        return torch.exp(-steps / width * torch.tensor(base, dtype=dtype).log())
    if recipe == "exp2":
        return torch.exp2(-steps / width * torch.tensor(base, dtype=dtype).log2())
    assert recipe == "running-product"
    ratio = torch.tensor(base, dtype=dtype) ** torch.tensor(-2 / width, dtype=dtype)
    frequencies = [torch.ones((), dtype=dtype)]
    for _ in steps[1:]:  # not cumprod, which accumulates in float64
        frequencies.append(frequencies[-1] * ratio)
    return torch.stack(frequencies)


LADDERS = ("pow", "negative-pow", "exp", "exp2", "running-product")


def frequencies(config, length, recipe="pow", dtype=torch.float32):
    """The frequencies and the amplitude, as transformers defines them."""
    width, base = config["rotary_dim"], config["rope_theta"]
    keys = config["rope_scaling"] or {"rope_type": "default"}
    kind, factor = keys["rope_type"], keys.get("factor")
    original = keys.get("original_max_position_embeddings")
    if kind == "ntk":
        base *= keys["alpha"] ** (width / (width - 2))
    if kind == "dynamic":
        context = config["max_position_embeddings"]
        stretch = factor * torch.tensor(max(length, context), dtype=dtype) / context - (factor - 1)
        base = float(base * stretch ** (width / (width - 2)))
    plain = ladder(width, base, recipe, dtype)
    if kind == "linear":
        return plain / factor, 1.0
    if kind == "proportional":
        live = int(keys["partial_rotary_factor"] * width // 2)
        return plain * (torch.arange(width // 2) < live) / factor, 1.0
    if kind == "llama3":
        turns, low, high = (
            original * plain / math.tau,
            keys["low_freq_factor"],
            keys["high_freq_factor"],
        )
        kept = (
            ((turns - low) / (high - low)).clamp(0, 1) if high > low else (turns > high).to(dtype)
        )
        return kept * plain + (1 - kept) * plain / factor, 1.0
    if kind == "longrope":
        divisors = keys["long_factor"] if length > original else keys["short_factor"]
        gain = math.sqrt(1 + math.log(factor) / math.log(original)) if factor > 1 else 1.0
        return plain / torch.tensor(divisors, dtype=dtype), keys["attention_factor"] or gain
    if kind == "yarn":
        return _yarn(plain, width, base, keys)
    return plain, 1.0


def _yarn(plain, width, base, keys):
    factor, original = keys["factor"], keys["original_max_position_embeddings"]
    start, end = (
        width * math.log(original / (math.tau * keys[beta])) / (2 * math.log(base))
        for beta in ("beta_fast", "beta_slow")
    )
    if keys["truncate"]:
        start, end = math.floor(start), math.ceil(end)
    start, end = max(start, 0), min(end, width - 1)
    share = ((torch.arange(width // 2, dtype=plain.dtype) - start) / (end - start or 0.001)).clamp(
        0, 1
    )

    def gain(strength):
        return 1 + 0.1 * strength * math.log(factor) if factor > 1 else 1.0

    both = keys["mscale"] and keys["mscale_all_dim"]
    amplitude = gain(keys["mscale"]) / gain(keys["mscale_all_dim"]) if both else gain(1)
    return torch.lerp(plain, plain / factor, share), keys["attention_factor"] or amplitude


def angles(positions, config, recipe="pow", dtype=torch.float32):
    """[..., pairs] angles, and the amplitude."""
    length = int(positions.max()) + 1 if positions.numel() else 0
    omega, amplitude = frequencies(config, length, recipe, dtype)
    return positions[..., None].to(dtype) * omega, amplitude


def tables(positions, config, recipe="pow", dtype=torch.float32):
    theta, amplitude = angles(positions, config, recipe, dtype)
    return theta.cos() * amplitude, theta.sin() * amplitude


def over_heads(table, layout="bhsd"):
    """A per-token table, shaped to broadcast against data."""
    if layout == "sbhd":
        table = table.transpose(0, 1)
    return table.unsqueeze(1 if layout == "bhsd" else -2)


def _pair_formula(u, v, cos, sin, arithmetic, dtype):
    if arithmetic == "complex":
        wide = torch.promote_types(dtype, torch.float32)
        turned = torch.complex(u.to(wide), v.to(wide)) * torch.complex(cos.to(wide), sin.to(wide))
        return turned.real, turned.imag
    if arithmetic == "fma":  # one product is rounded, and the other is fused into the sum
        cos, sin = cos.to(dtype), sin.to(dtype)
        return (
            u.double() * cos.double() - (v * sin).double(),
            v.double() * cos.double() + (u * sin).double(),
        )
    work = {"storage": dtype, "float32": torch.float32, "float64": torch.float64}[arithmetic]
    u, v, cos, sin = (tensor.to(work) for tensor in (u, v, cos, sin))
    return u * cos - v * sin, v * cos + u * sin


ARITHMETICS = ("storage", "float32", "float64", "complex", "fma")


def turn(x, cos, sin, pairing="half", arithmetic="storage", trailing=False):
    """Rotates as many channels as the compact table has pairs for."""
    pairs = cos.shape[-1]
    start = x.shape[-1] - 2 * pairs if trailing else 0
    end = start + 2 * pairs
    if pairing == "half":
        first, second = slice(start, start + pairs), slice(start + pairs, end)
    else:
        first, second = slice(start, end, 2), slice(start + 1, end, 2)
    u, v = _pair_formula(x[..., first], x[..., second], cos, sin, arithmetic, x.dtype)
    result = x.clone()
    result[..., first], result[..., second] = u.to(x.dtype), v.to(x.dtype)
    return result


def rotate(x, positions, config, layout="bhsd", pairing="half", recipe="pow", arithmetic="storage"):
    precise = torch.float64 if arithmetic == "float64" else torch.float32
    cos, sin = tables(positions, config, recipe, precise)
    return turn(x, over_heads(cos, layout), over_heads(sin, layout), pairing, arithmetic)


def attend(q, k, v, q_positions, k_positions, bias=0.0):
    """Causal attention over bhsd tensors that are already rotated, all in their own dtype."""
    group = q.shape[1] // k.shape[1]
    k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
    scores = q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5 + bias
    hidden = k_positions[:, None, None, :] > q_positions[:, None, :, None]
    return scores.masked_fill(hidden, -math.inf).softmax(-1) @ v


ALL_SCALINGS = ("default", "linear", "ntk", "dynamic", "yarn", "llama3", "longrope", "proportional")
