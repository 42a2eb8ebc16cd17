"""vLLM's fused CUDA kernels, with their launchers."""

import torch

import ropespec
from survey.releases import CUBLAS, VLLM_CUDA

(csrc,) = VLLM_CUDA.unpacked().glob("*/csrc")
files = "fused_qknorm_rope_kernel", "fused_qknorm_rope_cache_kernel", "cache_kernels_fused"
sources = [*(csrc / f"{each}.cu" for each in files), "vllm_cuda.cpp"]
flags = ["-DUSE_CUDA", "-DTORCH_TARGET_VERSION=0x020B000000000000", f"-I{csrc}"]
flags += [f"-I{CUBLAS.unpacked()}/nvidia/cu13/include", "-DENABLE_FP8"]
ropespec.cuda.load_extension("vllm_fused", sources, flags, flags, is_python_module=False)

fused_qk_norm_rope, concat_and_cache_mla_rope_fused = torch.ops.vllm.norm, torch.ops.vllm.mla


@ropespec.kernel(
    dtypes=("float16", "bfloat16"),
    norm="rms-offset",
    cache_dtype="float8_e4m3fn",
    partial=True,
    head_dims=(64, 128, 192, 256),
)
def fused_qknorm_rope_cache(
    qkv, heads, kv_heads, q_weight, k_weight, eps, cos, sin, positions,
    slots, k_cache, v_cache, k_scale, v_scale,
):  # fmt: skip
    width, pairs = len(q_weight), cos.shape[-1]
    if pairs % 4 or k_cache.stride() != v_cache.stride():
        raise ropespec.Unsupported("it checks for pairs in fours, and caches with the same strides")
    q, k, v = (qkv.new_empty(len(qkv), n * width) for n in (heads, kv_heads, kv_heads))
    tensors = q, k, v, qkv, q_weight, k_weight, cos, sin, positions, slots, k_cache, v_cache
    sizes = width, heads, kv_heads, pairs
    torch.ops.vllm.cache(*tensors, *sizes, eps, 1.0, "fp8", 1.0, k_scale, v_scale)
    return q, k
