"""Megatron-Core's fused RoPE for MLA, at DeepSeek's widths, on packed sequences of one rank."""

import torch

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
    "dtypes": ("bfloat16",),
    "backward": True,
    "contiguous": True,
    "max_batch": 64,  # each program searches the sequences, which is slow to interpret
    "max_tokens": 2**19,  # the table is made in each call
}


DEEPSEEK = {"model_type": "deepseek_v3", "qk_nope_head_dim": 128, "qk_rope_head_dim": 64}


def table(x, cu_seqlens, rope):
    """A row for each place in a sequence."""
    places = torch.arange(cu_seqlens.diff().max().item())
    angles = places[:, None] * rope.base ** -(torch.arange(32) / 32)
    return [part.to(x.dtype).tile(2) for part in (angles.cos(), angles.sin())]


@ropespec.kernel(model=DEEPSEEK, partial=True, inplace=True, **MLA)
def fused_apply_mla_rope_for_q(x, cu_seqlens, cp_rank, cp_size, rope):
    tables = table(x, cu_seqlens, rope)
    return fused.fused_apply_mla_rope_for_q(x, *tables, 128, 64, cu_seqlens, cp_rank, cp_size)


@ropespec.kernel(model=ropespec.Rope(64, pairing="interleaved").to_config(), **MLA)
def fused_apply_mla_rope_for_kv(x, cu_seqlens, cp_rank, cp_size, rope):
    """It rotates one head, and appends that to every key. The last key's copy is judged."""
    if x.shape[1] > 1:
        raise ropespec.Unsupported("it rotates one head")
    kv, tables = x.new_zeros(len(x), 6, 32), table(x, cu_seqlens, rope)
    key, _ = fused.fused_apply_mla_rope_for_kv(
        kv, x, *tables, 64, 16, 16, cu_seqlens, cp_rank, cp_size
    )
    return key[:, -1:, 16:]
