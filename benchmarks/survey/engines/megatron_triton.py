"""Megatron-Core's fused RoPE for MLA's queries, on packed sequences under context parallelism."""

import ropespec
from survey.releases import MEGATRON

fused = ropespec.import_isolated(
    "megatron.core.fusions.fused_mla_yarn_rope_apply", MEGATRON.unpacked()
)


@ropespec.kernel(
    layout="thd",
    pairing="interleaved",
    output="deinterleaved",
    window="trailing",
    table="tiled",
    partial=True,
    inplace=True,
    backward=True,
    contiguous=True,
)
def fused_apply_mla_rope_for_q(x, cos, sin, cu_seqlens, cp_rank, cp_size):
    width = cos.shape[-1]
    if width % 4 or width & (width - 1):
        raise ropespec.Unsupported("it compiles only for a power of two, from 4")
    sizes = x.shape[-1] - width, width
    return fused.fused_apply_mla_rope_for_q(x, cos, sin, *sizes, cu_seqlens, cp_rank, cp_size)
