"""SGLang's Triton kernels, through their wrappers."""

import ropespec
from survey.releases import SGLANG

GIVEN = {
    "sglang.srt.environ.envs.SGLANG_FUSED_ROPE_KV_TILED.get()": False,  # for one AMD card
}


def isolated(module):
    name, also = f"sglang.kernels.ops.attention.{module}", ["sglang.kernels.numerics"]
    return ropespec.import_isolated(name, SGLANG.unpacked(), also=also, given=GIVEN)


cache, table = isolated("fused_qk_rope_reshape_and_cache"), isolated("table_qk_norm_rope")

HALVES = {"layout": "thd", "dtypes": ("float16", "bfloat16")}
DENSE = {"contiguous": ("positions", "cos_sin")}


@ropespec.kernel(
    cache_dtype="float8_e4m3fn",
    head_dims=(64, 128, 256),
    block_sizes=(16, 1, 64),
    contiguous=("positions",),
    **HALVES,
)
def fused_qk_rope_reshape_and_cache(
    q, k, v, cos_sin, positions, slots, k_cache, v_cache, k_scale, v_scale
):
    tensors = q, k, v, k_cache, v_cache, slots, positions, cos_sin, k_scale, v_scale
    query, key, *_ = cache.fused_qk_rope_reshape_and_cache(*tensors, True, True, output_zeros=False)
    return query.view(q.shape), key


@ropespec.kernel(
    dtypes=("bfloat16",), table_dtype="float32", inplace=True, head_dims=(64, 128, 256), **DENSE
)
def table_qk_norm_rope(qkv, heads, kv_heads, q_weight, k_weight, eps, cos_sin, positions):
    sizes = heads, kv_heads, len(q_weight)
    table.table_qk_norm_rope_(qkv, positions, q_weight, k_weight, cos_sin, *sizes, eps)
