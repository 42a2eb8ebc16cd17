"""MLX kernels, written as their authors would write them."""

import mlx.core as mx
import mlx.nn as nn

import ropespec


def turn(x, angles):
    first, second = mx.split(x.astype(mx.float32), 2, -1)
    cos, sin = mx.cos(angles), mx.sin(angles)
    turned = [first * cos - second * sin, second * cos + first * sin]
    return mx.concatenate(turned, -1).astype(x.dtype)


def apply_rope(x, positions, base):
    """Layout bshd."""
    timescale = base ** (mx.arange(0, x.shape[-1], 2) / x.shape[-1])
    return turn(x, positions[..., None, None] / timescale)


@ropespec.kernel(framework="mlx", layout="bshd", backward=True)
def eager(x, positions, rope):
    return apply_rope(x, positions, rope.base)


@ropespec.kernel(framework="mlx", layout="bshd", backward=True, inplace=True)
def in_place(x, positions, rope):
    x[...] = apply_rope(x, positions, rope.base)


@ropespec.kernel(framework="mlx", layout="bshd")
class Module(nn.Module):
    name = "_timescale"  # with an underscore it is no parameter, and a cast spares it

    def __init__(self, rope):
        super().__init__()
        timescale = rope.base ** (mx.arange(0, rope.head_dim, 2) / rope.head_dim)
        setattr(self, self.name, timescale)

    def __call__(self, x, positions):
        timescale = getattr(self, self.name).astype(mx.float32)
        return turn(x, positions[..., None, None] / timescale)


@ropespec.kernel(framework="mlx")
def attention(q, k, v, offsets, rope):
    settings = {"traditional": False, "base": rope.base, "scale": 1.0, "offset": offsets}
    q, k = (mx.fast.rope(x, rope.rotary_dim, **settings) for x in (q, k))
    return mx.fast.scaled_dot_product_attention(q, k, v, scale=rope.head_dim**-0.5, mask="causal")


@ropespec.kernel(framework="mlx", layout="thd")
def cached(q, k, v, angles, k_cache, v_cache, slots):
    """It assigns to its caches, as mlx-lm does."""
    q, k = turn(q, angles[:, None]), turn(k, angles[:, None])
    if live := [token for token, slot in enumerate(slots.tolist()) if slot >= 0]:
        tokens, size = mx.array(live), k_cache.shape[1]
        for cache, x in ((k_cache, k), (v_cache, v)):
            cache[slots[tokens] // size, slots[tokens] % size] = x[tokens]
    return q, k
