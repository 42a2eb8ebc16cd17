"""vLLM's Triton kernels, through their wrappers."""

import torch
import triton
import triton.language as tl

import ropespec
from survey.releases import VLLM

GIVEN = {
    "vllm.triton_utils.triton": triton,
    "vllm.triton_utils.tl": tl,
}


def isolated(module):
    return ropespec.import_isolated(f"vllm.{module}", VLLM.unpacked(), given=GIVEN)


gate = isolated("model_executor.layers.fused_qk_norm_rope")
flint = isolated("models.flint.ops.qk_norm_rope")


@ropespec.kernel(layout="thd", dtypes=("float16", "bfloat16"), norm="rms-offset", partial=True)
def fused_qk_rmsnorm_rope_gate(q, k, q_weight, k_weight, eps, cos_sin, positions):
    """Each head of q lies beside its gate, which is only copied and is not judged."""
    rows = torch.cat([q, q], -1).flatten(1), k.flatten(1)
    sizes = q.shape[1], *k.shape[1:], cos_sin.shape[-1]
    arguments = *rows, q_weight, k_weight, cos_sin, positions, eps, *sizes
    query, key, _ = gate.fused_qk_rmsnorm_rope_gate(*arguments, norm_beta=1.0)
    return query.view(q.shape), key.view(k.shape)


@ropespec.kernel(
    dtypes=("bfloat16",),
    table_dtype="float32",
    key="cached",
    inplace=True,
    head_dims=(64, 128, 256),
    contiguous=("positions",),
)
def qk_norm_rope_cache(
    qkv, heads, kv_heads, q_weight, k_weight, eps, cos_sin, positions, slots, k_cache, v_cache
):
    if k_cache.stride() != v_cache.stride():
        raise ropespec.Unsupported("it asserts that the caches have the same strides")
    tensors = qkv, positions, q_weight, k_weight, eps, cos_sin, k_cache, v_cache, slots
    return flint.qk_norm_rope_cache(*tensors, heads, kv_heads, len(q_weight))
