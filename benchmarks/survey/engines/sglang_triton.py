"""SGLang's Triton kernels, through their wrappers."""

import ropespec
from survey.releases import SGLANG

GIVEN = {
    "sglang.kernels.arch.current_arch().supports_pdl": False,
    "sglang.srt.environ.envs.SGLANG_FUSED_ROPE_KV_TILED.get()": False,  # for one AMD card
}


def isolated(module):
    name, also = f"sglang.kernels.ops.attention.{module}", ["sglang.kernels.numerics"]
    return ropespec.import_isolated(name, SGLANG.unpacked(), also=also, given=GIVEN)


cache, table = isolated("fused_qk_rope_reshape_and_cache"), isolated("table_qk_norm_rope")
gate, minimax = isolated("fused_qk_rmsnorm_rope_gate"), isolated("minimax_m3_qk_norm_rope")
deepseek = isolated("dsv4.rope")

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


@ropespec.kernel(norm="rms-offset", partial=True, contiguous=("positions",), **HALVES)
def fused_qk_gemma_rmsnorm_rope_gate(q, k, q_weight, k_weight, eps, cos_sin, positions):
    tensors = q.flatten(1), k.flatten(1), q_weight, k_weight, cos_sin, positions
    sizes = q.shape[1], *k.shape[1:], cos_sin.shape[-1]
    query, key, _ = gate.fused_qk_gemma_rmsnorm_rope_gate(*tensors, eps, *sizes, has_gate=False)
    return query.view(q.shape), key.view(k.shape)


@ropespec.kernel(norm="rms-offset", partial=True, **HALVES, **DENSE)
def qk_gemma_rmsnorm_rope(q, k, q_weight, k_weight, eps, cos_sin, positions):
    tensors = q.flatten(1), k.flatten(1), q_weight, k_weight, positions, cos_sin
    query, key = minimax.qk_gemma_rmsnorm_rope(*tensors, eps, q.shape[-1], cos_sin.shape[-1], True)
    return query.view(q.shape), key.view(k.shape)


@ropespec.kernel(
    pairing="interleaved", window="trailing", partial=True, inplace=True, layout="thd",
    contiguous=("positions", "freqs_cis"),
)  # fmt: skip
def fused_norm_rope_inplace_triton(x, weight, eps, freqs_cis, positions):
    """It takes rows of one head, so each head is passed as a token."""
    rows, at = x.flatten(0, 1), positions.repeat_interleave(x.shape[1])
    deepseek.fused_norm_rope_inplace_triton(rows, weight, eps, freqs_cis, at)
    return rows.view(x.shape)


@ropespec.kernel(
    layout="thd", pairing="interleaved", inplace=True, contiguous=("positions", "freqs_cis")
)
def apply_rotary_emb_triton(x, freqs_cis, positions):
    deepseek.apply_rotary_emb_triton(x, freqs_cis, positions)
