"""The code of docs/tutorial.md. It has three bugs on purpose, and the tutorial fixes them."""

import torch
import triton
import triton.language as tl

import ropespec


@triton.jit
def rope_kernel(x, cos, sin, out, heads, PAIRS: tl.constexpr, BLOCK: tl.constexpr):
    token = tl.program_id(0)
    head = tl.program_id(1)
    pair = tl.arange(0, BLOCK)
    mask = pair < PAIRS
    c = tl.load(cos + token * PAIRS + pair, mask).to(tl.float32)
    s = tl.load(sin + token * PAIRS + pair, mask).to(tl.float32)
    first = (token * heads + head) * 2 * PAIRS + pair
    second = first + PAIRS
    u = tl.load(x + first, mask).to(tl.float32)
    v = tl.load(x + second, mask).to(tl.float32)
    tl.store(out + first, u * c - v * s)
    tl.store(out + second, v * c + u * s)


@ropespec.kernel(layout="thd", pairing="half", table="compact", contiguous=True)
def rope(x, cos, sin):
    tokens, heads, width = x.shape
    pairs = width // 2
    out = torch.empty_like(x)
    rope_kernel[tokens, heads](x, cos, sin, out, heads, pairs, triton.next_power_of_2(pairs))
    return out


@ropespec.kernel(layout="thd", table="compact")
def table(positions, config):
    width = config["rotary_dim"]
    exponents = torch.arange(0, width, 2, device=positions.device) / width
    frequencies = config["rope_theta"] ** -exponents
    angles = positions[:, None] * frequencies
    return angles.cos(), angles.sin()
