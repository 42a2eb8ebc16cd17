"""RoPE in Triton: both pairings, three dtypes, strided input, partial rotary and gradients.

    ropespec check examples/triton_rope.py

With no GPU, the same command runs the kernel in Triton's interpreter.
"""

import torch
import triton
import triton.language as tl

import ropespec


@triton.jit
def rope_kernel(
    x_ptr,
    out_ptr,
    cos_ptr,
    sin_ptr,
    tokens,
    heads,
    x_batch_stride,
    x_token_stride,
    x_head_stride,
    HEAD_DIM: tl.constexpr,
    PAIRS: tl.constexpr,
    INTERLEAVED: tl.constexpr,
    TRANSPOSE: tl.constexpr,
    BLOCK_HEADS: tl.constexpr,
    BLOCK_PAIRS: tl.constexpr,
    BLOCK_REST: tl.constexpr,
):
    # Tokens go on the grid's first axis, since the other two end at 65,535.
    row = tl.program_id(0).to(tl.int64)
    batch = row // tokens
    token = row % tokens
    head = tl.program_id(1).to(tl.int64) * BLOCK_HEADS + tl.arange(0, BLOCK_HEADS)[:, None]
    pair = tl.arange(0, BLOCK_PAIRS)[None, :]

    cos = tl.load(cos_ptr + row * PAIRS + pair, mask=pair < PAIRS).to(tl.float32)
    sin = tl.load(sin_ptr + row * PAIRS + pair, mask=pair < PAIRS).to(tl.float32)
    if TRANSPOSE:
        sin = -sin

    if INTERLEAVED:
        first = 2 * pair
        second = first + 1
    else:
        first = pair
        second = pair + PAIRS

    x_ptr += batch * x_batch_stride + token * x_token_stride + head * x_head_stride
    out_ptr += (row * heads + head) * HEAD_DIM
    mask = (head < heads) & (pair < PAIRS)
    a = tl.load(x_ptr + first, mask=mask).to(tl.float32)
    b = tl.load(x_ptr + second, mask=mask).to(tl.float32)
    tl.store(out_ptr + first, a * cos - b * sin, mask=mask)
    tl.store(out_ptr + second, b * cos + a * sin, mask=mask)

    if 2 * PAIRS < HEAD_DIM:
        rest = 2 * PAIRS + tl.arange(0, BLOCK_REST)[None, :]
        kept = (head < heads) & (rest < HEAD_DIM)
        tl.store(out_ptr + rest, tl.load(x_ptr + rest, mask=kept), mask=kept)


def launch(x, cos, sin, interleaved, transpose=False):
    """x is [batch, tokens, heads, head_dim], and cos and sin are [batch, tokens, pairs]."""
    if x.stride(-1) != 1:
        x = x.contiguous()
    batch, tokens, heads, head_dim = x.shape
    pairs = cos.shape[-1]
    out = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    block_heads = min(triton.next_power_of_2(heads), 8)
    rope_kernel[batch * tokens, triton.cdiv(heads, block_heads)](
        x,
        out,
        cos.contiguous(),
        sin.contiguous(),
        tokens,
        heads,
        x.stride(0),
        x.stride(1),
        x.stride(2),
        HEAD_DIM=head_dim,
        PAIRS=pairs,
        INTERLEAVED=interleaved,
        TRANSPOSE=transpose,
        BLOCK_HEADS=block_heads,
        BLOCK_PAIRS=triton.next_power_of_2(pairs),
        BLOCK_REST=triton.next_power_of_2(max(head_dim - 2 * pairs, 1)),
    )
    return out


class Rotate(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, cos, sin, interleaved):
        ctx.save_for_backward(cos, sin)
        ctx.interleaved = interleaved
        return launch(x, cos, sin, interleaved)

    @staticmethod
    def backward(ctx, grad):
        return launch(grad, *ctx.saved_tensors, ctx.interleaved, transpose=True), None, None, None


@ropespec.kernel(layout="bshd", pairing="half", partial=True, backward=True)
def rope_half(x, cos, sin):
    return Rotate.apply(x, cos, sin, False)


@ropespec.kernel(layout="bshd", pairing="interleaved", partial=True, backward=True)
def rope_interleaved(x, cos, sin):
    return Rotate.apply(x, cos, sin, True)
