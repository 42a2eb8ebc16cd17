"""A fused kernel in eager PyTorch: an RMS norm of q and k, RoPE, and an fp8 write to a paged cache.

ropespec check examples/fused_eager.py
"""

import torch

import ropespec


def norm_and_rotate(x, weight, eps, cos, sin):
    x = x.float()
    x = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight
    first, second = x.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


def store(cache, slots, x, scale):
    live, block_size = slots >= 0, cache.shape[1]
    # torch's cast does not saturate in every release, so the clamp is needed.
    codes = (x[live].float() / scale).clamp(-448, 448).to(cache.dtype)
    cache[slots[live] // block_size, slots[live] % block_size] = codes


@ropespec.kernel(
    layout="thd", table_dtype="float32", cache_dtype="float8_e4m3fn", key="cached", precision="fp32"
)
def fused(
    q, k, v, q_weight, k_weight, eps, cos_sin, positions, k_cache, v_cache, slots, k_scale, v_scale
):
    cos, sin = cos_sin[positions][:, None].chunk(2, dim=-1)
    store(k_cache, slots, norm_and_rotate(k, k_weight, eps, cos, sin), k_scale)
    store(v_cache, slots, v, v_scale)
    return norm_and_rotate(q, q_weight, eps, cos, sin).to(q.dtype)
