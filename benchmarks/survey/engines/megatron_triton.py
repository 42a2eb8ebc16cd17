"""Megatron-Core's fused RoPE for MLA, on packed sequences under context parallelism."""

import ropespec
from survey.releases import MEGATRON

fused = ropespec.import_isolated(
    "megatron.core.fusions.fused_mla_yarn_rope_apply", MEGATRON.unpacked()
)

MLA = {
    "layout": "thd",
    "pairing": "interleaved",
    "output": "deinterleaved",
    "window": "trailing",
    "table": "tiled",
    "partial": True,
    "backward": True,
    "contiguous": True,
    "max_batch": 64,  # each program searches the sequences, which is slow to interpret
}


def require_powers_of_two(*widths):
    if any(width < 4 or width & (width - 1) for width in widths):
        raise ropespec.Unsupported("it compiles only for a power of two, from 4")


@ropespec.kernel(inplace=True, **MLA)
def fused_apply_mla_rope_for_q(x, cos, sin, cu_seqlens, cp_rank, cp_size):
    width = cos.shape[-1]
    require_powers_of_two(width)
    sizes = x.shape[-1] - width, width
    return fused.fused_apply_mla_rope_for_q(x, cos, sin, *sizes, cu_seqlens, cp_rank, cp_size)


@ropespec.kernel(**MLA | {"partial": False})
def fused_apply_mla_rope_for_kv(x, cos, sin, cu_seqlens, cp_rank, cp_size):
    """It rotates one head, and appends that to every key. The last key's copy is judged."""
    tokens, heads, width = x.shape
    require_powers_of_two(width)
    if heads > 1:
        raise ropespec.Unsupported("it rotates one head")
    kv, sizes = x.new_zeros(tokens, 6, 32), (width, 16, 16)
    key, _ = fused.fused_apply_mla_rope_for_kv(
        kv, x, cos, sin, *sizes, cu_seqlens, cp_rank, cp_size
    )
    return key[:, -1:, 16:]
