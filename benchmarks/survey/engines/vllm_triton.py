"""vLLM's Triton kernels, through their wrappers."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

import ropespec
from survey.releases import VLLM

GIVEN = {
    "vllm.triton_utils.triton": triton,
    "vllm.triton_utils.tl": tl,
    "vllm.triton_utils.tldevice": libdevice,
    "vllm.platforms.current_platform.is_rocm()": False,
}


def isolated(module):
    return ropespec.import_isolated(f"vllm.{module}", VLLM.unpacked(), given=GIVEN)


gate = isolated("model_executor.layers.fused_qk_norm_rope")
flint = isolated("models.flint.ops.qk_norm_rope")
beam, inkling = (
    isolated("models.beam.nvidia.attention_ops"),
    isolated("models.inkling2.nvidia.ops.dspark"),
)
mrope = isolated("model_executor.layers.rotary_embedding.mrope")

DENSE = {"contiguous": ("positions", "cos_sin")}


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


@ropespec.kernel(layout="thd", dtypes=("float16", "bfloat16"), partial=True, **DENSE)
def beam_qk_norm_rope(q, k, q_weight, k_weight, eps, cos_sin, positions):
    arguments = q.flatten(1), k.flatten(1), q_weight, k_weight, eps, positions, cos_sin
    query, key = beam.beam_qk_norm_rope(*arguments, q.shape[-1], cos_sin.shape[-1])
    return query.view(q.shape), key.view(k.shape)


@ropespec.kernel(dtypes=("bfloat16",), inplace=True, head_dims=(64, 128, 256), **DENSE)
def qk_norm_rope(qkv, heads, kv_heads, q_weight, k_weight, eps, cos_sin, positions):
    inkling.qk_norm_rope_(qkv, positions, q_weight, k_weight, cos_sin, heads, kv_heads, eps)


def mrope_kernel(axes, pairing):
    @ropespec.kernel(layout="thd", axes=axes, pairing=pairing, partial=True, inplace=True)
    def kernel(q, k, positions, cos_sin, rope):
        sizes = list(rope.axes.sections), rope.head_dim, rope.rotary_dim
        tensors = q.flatten(1), k.flatten(1), *cos_sin[positions].chunk(2, -1)
        query, key = mrope.triton_mrope(*tensors, *sizes, rope.axes.interleaved, pairing == "half")
        return query.view(q.shape), key.view(k.shape)

    return kernel


triton_mrope = mrope_kernel("mrope-interleaved", "interleaved")
