"""A fused kernel in CUDA (fused.cu): an RMS norm of q and k, RoPE, and an fp8 write to a cache.

ropespec check examples/fused_cuda.py
"""

import numpy as np
import torch

import ropespec

TYPES = {torch.float32: "float", torch.float16: "__half", torch.bfloat16: "__nv_bfloat16"}
KERNELS = {dtype: f"fused<{name}>" for dtype, name in TYPES.items()}
STRIDES = np.dtype([("each", np.int64, 12)])

module = ropespec.cuda.load("fused.cu", name_expressions=KERNELS.values())


@ropespec.kernel(
    layout="thd", table_dtype="float32", cache_dtype="float8_e4m3fn", key="cached", precision="fp32"
)
def fused(
    q, k, v, q_weight, k_weight, eps, cos_sin, positions, k_cache, v_cache, slots, k_scale, v_scale
):
    tokens, heads, head_dim = q.shape
    out = q.new_empty(q.shape)
    table = cos_sin.contiguous(), positions.contiguous()
    tensors = q, k, v, out, q_weight, k_weight, *table, k_cache, v_cache, slots, k_scale, v_scale
    strides = [stride for x in (q, k, v, k_cache, v_cache) for stride in x.stride()[:-1]]
    sizes = [np.int32(size) for size in (heads, k.shape[1], head_dim // 2, k_cache.shape[1])]
    module.get_function(KERNELS[q.dtype])(
        (tokens,),
        (32, min(heads, 4)),
        (*tensors, np.array((strides,), STRIDES), np.float32(eps), *sizes),
    )
    return out
