"""A CUDA RoPE kernel (rope.cu), forward and backward, in both pairings and three dtypes.

ropespec check examples/cuda_rope.py
"""

import numpy as np
import torch

import ropespec

TYPES = {torch.float32: "float", torch.float16: "__half", torch.bfloat16: "__nv_bfloat16"}
KERNELS = {
    (dtype, interleaved): f"rope<{name}, {str(interleaved).lower()}>"
    for dtype, name in TYPES.items()
    for interleaved in (False, True)
}

module = ropespec.cuda.load("rope.cu", name_expressions=KERNELS.values())


def launch(q, k, cos, sin, positions, interleaved, direction):
    q, k = (x if x.stride(-1) == 1 else x.contiguous() for x in (q, k))
    q_out, k_out = q.new_empty(q.shape), k.new_empty(k.shape)
    batch, tokens, q_heads, head_dim = q.shape
    pairs = cos.shape[-1]
    tensors = (q, k, q_out, k_out, cos.contiguous(), sin.contiguous(), positions.contiguous())
    strides = [np.int64(stride) for x in (q, k) for stride in x.stride()[:3]]
    sizes = [np.int32(size) for size in (tokens, q_heads, k.shape[2], head_dim, pairs)]
    module.get_function(KERNELS[q.dtype, interleaved])(
        (batch * tokens,),
        (32, min(q_heads, 4)),
        (*tensors, *strides, *sizes, np.float32(direction)),
        shared_mem=2 * pairs * 4,
    )
    return q_out, k_out


class Rope(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, cos, sin, positions, interleaved):
        ctx.save_for_backward(cos, sin, positions)
        ctx.interleaved = interleaved
        return launch(q, k, cos, sin, positions, interleaved, direction=1)

    @staticmethod
    def backward(ctx, q_grad, k_grad):
        grads = launch(q_grad, k_grad, *ctx.saved_tensors, ctx.interleaved, direction=-1)
        return *grads, None, None, None, None


CLAIMS = {
    "layout": "bshd",
    "table_dtype": "float32",
    "partial": True,
    "backward": True,
    "precision": "fp32",
}


@ropespec.kernel(pairing="half", **CLAIMS)
def rope_half(q, k, cos, sin, positions):
    return Rope.apply(q, k, cos, sin, positions, False)


@ropespec.kernel(pairing="interleaved", **CLAIMS)
def rope_interleaved(q, k, cos, sin, positions):
    return Rope.apply(q, k, cos, sin, positions, True)
