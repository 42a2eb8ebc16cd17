"""SGLang's fused CUDA kernels. Each width and dtype is another build, so few are claimed."""

import ropespec
from survey.engines.sglang_plain_cuda import rope

norm, separate, minimax = (
    ropespec.import_isolated(f"sglang.kernels.ops.attention.{name}")
    for name in ("fused_qknorm_rope", "qk_norm_rope", "minimax_qknorm_rope")
)

BUILT = {"dtypes": ("bfloat16",), "table_dtype": "float32", "head_dims": (128,), "inplace": True}


@ropespec.kernel(
    layout="thd",
    precision="fp32",
    padding=False,  # SGLang sends padding to slot 0
    contiguous=("k_cache", "v_cache"),
    **BUILT,
)
def apply_rope_inplace_with_kvcache(q, k, v, cos_sin, positions, slots, k_cache, v_cache):
    rows = (each.flatten(2).flatten(0, 1) for each in (k_cache, v_cache))
    rope.apply_rope_inplace_with_kvcache(q, k, v, *rows, cos_sin, positions, slots, is_neox=True)


@ropespec.kernel(layout="thd", contiguous=("positions", "cos_sin"), **BUILT)
def qk_norm_rope(q, k, q_weight, k_weight, eps, cos_sin, positions):
    key = k.flatten(1)
    query = separate.qk_norm_rope(
        q.flatten(1), key, q_weight, k_weight, cos_sin, positions, 128, eps
    )
    return query.view(q.shape), key.view(k.shape)


@ropespec.kernel(
    norm="rms-offset",
    model=ropespec.Rope(128, rotary_dim=64).to_config(),
    partial=True,
    contiguous=True,
    **BUILT,
)
def minimax_qknorm_rope(qkv, heads, kv_heads, q_weight, k_weight, eps, cos_sin, positions):
    tensors = qkv, q_weight, k_weight, cos_sin, positions
    minimax.minimax_qknorm_rope(*tensors, heads, kv_heads, kv_heads, eps)
