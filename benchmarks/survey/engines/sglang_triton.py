"""SGLang's Triton kernels, through their wrappers."""

import ropespec
from survey.releases import SGLANG

GIVEN = {
    "sglang.kernels.arch.current_arch().supports_pdl": True,
    "sglang.srt.environ.envs.SGLANG_FUSED_ROPE_KV_TILED.get()": False,  # for one AMD card
}


def isolated(module):
    name = f"sglang.kernels.ops.{module}"
    also = "sglang.kernels.numerics", "sglang.kernels.ops.diffusion.rope.complex_rope_triton"
    return ropespec.import_isolated(name, SGLANG.unpacked(), also=also, given=GIVEN)


cache = isolated("attention.fused_qk_rope_reshape_and_cache")
table = isolated("attention.table_qk_norm_rope")
gate = isolated("attention.fused_qk_rmsnorm_rope_gate")
minimax = isolated("attention.minimax_m3_qk_norm_rope")
deepseek = isolated("attention.dsv4.rope")
muse = isolated("attention.qk_norm_rope_cache")
diffusion = isolated("diffusion.rope.qknorm_complex_rope_triton")
mrope = isolated("attention.rotary_triton")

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
    pairing="interleaved",
    window="trailing",
    partial=True,
    inplace=True,
    contiguous=("positions",),
    **HALVES,
)
def fused_norm_rope_inplace_triton(x, weight, eps, freqs_cis, positions):
    """It takes one head."""
    for head in x.unbind(1):
        deepseek.fused_norm_rope_inplace_triton(head, weight, eps, freqs_cis, positions)


@ropespec.kernel(
    layout="thd",
    dtypes=("bfloat16",),
    pairing="interleaved",
    norm_of=("q", "k"),
    cache_dtype="float8_e4m3fn",
    head_dims=(64,),
    contiguous=("positions", "k_cache", "v_cache"),
)
def qk_norm_rope_cache(q, k, v, eps, cos_sin, positions, slots, k_cache, v_cache, k_scale, v_scale):
    tensors = q.flatten(1), k.flatten(1), v.flatten(1), positions, cos_sin, k_cache, v_cache, slots
    query, key = muse.qk_norm_rope_cache(*tensors, None, eps, 1.0, k_scale, v_scale)
    return query.view(q.shape), key.view(k.shape)


@ropespec.kernel(
    layout="bshd",
    dtypes=("float16", "bfloat16"),
    pairing="interleaved",
    shared_table=True,
    head_dims=(128,),
    empty=False,
)
def qknorm_complex_rope(x, weight, eps, freqs_cis):
    return diffusion.qknorm_complex_rope(x, weight, freqs_cis[0], eps)


@ropespec.kernel(layout="thd", axes="mrope-interleaved", partial=True, inplace=True, **DENSE)
def triton_mrope_fused(q, k, positions, cos_sin, rope):
    query, key = q.flatten(1), k.flatten(1)
    sizes = list(rope.axes.sections), rope.head_dim, rope.rotary_dim
    mrope.triton_mrope_fused(query, key, cos_sin, positions, *sizes, True, False, True, None)
    return query.view(q.shape), key.view(k.shape)
