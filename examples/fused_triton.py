"""A fused kernel in Triton: an RMS norm of q and k, RoPE, and an fp8 write to a paged cache.

ropespec check examples/fused_triton.py
"""

import torch
import triton
import triton.language as tl

import ropespec


@triton.jit
def load_heads(ptr, strides, token, head, pair, mask, PAIRS: tl.constexpr):
    """The two halves of a token's heads."""
    ptr += token * strides[0] + head * strides[1] + pair
    first = tl.load(ptr, mask=mask, other=0.0).to(tl.float32)
    return first, tl.load(ptr + PAIRS, mask=mask, other=0.0).to(tl.float32)


@triton.jit
def norm_and_rotate(a, b, weight_ptr, eps, cos, sin, pair, PAIRS: tl.constexpr):
    inverse_rms = tl.rsqrt(tl.sum(a * a + b * b, 1)[:, None] / (2 * PAIRS) + eps)
    a *= inverse_rms * tl.load(weight_ptr + pair, mask=pair < PAIRS).to(tl.float32)
    b *= inverse_rms * tl.load(weight_ptr + PAIRS + pair, mask=pair < PAIRS).to(tl.float32)
    return a * cos - b * sin, b * cos + a * sin


@triton.jit
def store_codes(ptr, strides, block, entry, head, pair, mask, a, b, scale_ptr, PAIRS: tl.constexpr):
    """Triton's cast to fp8 saturates."""
    ptr += block * strides[0] + entry * strides[1] + head * strides[2] + pair
    scale = tl.load(scale_ptr)
    tl.store(ptr, (a / scale).to(ptr.dtype.element_ty), mask=mask)
    tl.store(ptr + PAIRS, (b / scale).to(ptr.dtype.element_ty), mask=mask)


@triton.jit
def fused_kernel(
    data,
    data_strides,
    out_ptr,
    weights,
    eps,
    table_ptr,
    positions_ptr,
    caches,
    cache_strides,
    scales,
    slots_ptr,
    block_size,
    heads,
    kv_heads,
    PAIRS: tl.constexpr,
    BLOCK_HEADS: tl.constexpr,
    BLOCK_PAIRS: tl.constexpr,
):
    token = tl.program_id(0).to(tl.int64)
    head = tl.program_id(1).to(tl.int64) * BLOCK_HEADS + tl.arange(0, BLOCK_HEADS)[:, None]
    pair = tl.arange(0, BLOCK_PAIRS)[None, :]
    table_ptr += tl.load(positions_ptr + token) * 2 * PAIRS + pair
    cos = tl.load(table_ptr, mask=pair < PAIRS)
    sin = tl.load(table_ptr + PAIRS, mask=pair < PAIRS)

    mask = (head < heads) & (pair < PAIRS)
    a, b = load_heads(data[0], data_strides[0], token, head, pair, mask, PAIRS)
    a, b = norm_and_rotate(a, b, weights[0], eps, cos, sin, pair, PAIRS)
    out_ptr += (token * heads + head) * 2 * PAIRS + pair
    tl.store(out_ptr, a, mask=mask)
    tl.store(out_ptr + PAIRS, b, mask=mask)

    # A slot is an int64, so offsets in the cache are too. One of -1 marks padding.
    slot = tl.load(slots_ptr + token)
    block, entry = slot // block_size, slot % block_size
    mask = (head < kv_heads) & (pair < PAIRS) & (slot >= 0)
    a, b = load_heads(data[1], data_strides[1], token, head, pair, mask, PAIRS)
    a, b = norm_and_rotate(a, b, weights[1], eps, cos, sin, pair, PAIRS)
    store_codes(caches[0], cache_strides[0], block, entry, head, pair, mask, a, b, scales[0], PAIRS)
    a, b = load_heads(data[2], data_strides[2], token, head, pair, mask, PAIRS)
    store_codes(caches[1], cache_strides[1], block, entry, head, pair, mask, a, b, scales[1], PAIRS)


@ropespec.kernel(
    layout="thd", table_dtype="float32", cache_dtype="float8_e4m3fn", key="cached", precision="fp32"
)
def fused(
    q, k, v, q_weight, k_weight, eps, cos_sin, positions, k_cache, v_cache, slots, k_scale, v_scale
):
    tokens, heads, head_dim = q.shape
    out = torch.empty(q.shape, dtype=q.dtype, device=q.device)
    fused_kernel[tokens, triton.cdiv(heads, 4)](
        (q, k, v),
        tuple(x.stride()[:2] for x in (q, k, v)),
        out,
        (q_weight, k_weight),
        eps,
        cos_sin.contiguous(),
        positions.contiguous(),
        (k_cache, v_cache),
        (k_cache.stride()[:3], v_cache.stride()[:3]),
        (k_scale, v_scale),
        slots,
        k_cache.shape[1],
        heads,
        k.shape[1],
        PAIRS=head_dim // 2,
        BLOCK_HEADS=4,
        BLOCK_PAIRS=triton.next_power_of_2(head_dim // 2),
    )
    return out
