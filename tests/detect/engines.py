"""The signatures of vLLM 0.36, SGLang 1.0.1, FlashInfer 0.7.8 and flash-attn 2.8, over bodies of
our own; and flags that no engine has."""

import torch
from recipes import ladder, turn


def _turn(x, cos, sin, halves):
    return turn(x, cos, sin, "half" if halves else "interleaved")


def vllm_op(
    positions: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor | None,
    head_size: int,
    cos_sin_cache: torch.Tensor,
    is_neox: bool,
    rope_dim_offset: int = 0,
    inverse: bool = False,
):
    assert query.dim() == 2 and not rope_dim_offset
    cos, sin = cos_sin_cache[positions, None].chunk(2, -1)
    for rows in (query, key):
        heads = rows.view(len(rows), -1, head_size)
        heads.copy_(_turn(heads, cos, -sin if inverse else sin, is_neox))


def vllm_static(positions, query, key, head_size, rotary_dim, cos_sin_cache, is_neox_style):
    assert cos_sin_cache.shape[-1] == rotary_dim
    cos, sin = cos_sin_cache[positions.flatten(), None].chunk(2, -1)
    return tuple(
        _turn(x.reshape(len(cos), -1, head_size), cos, sin, is_neox_style).reshape(x.shape)
        for x in (query, key)
    )


class VllmModule(torch.nn.Module):
    def __init__(
        self, head_size, rotary_dim, max_position_embeddings, base, is_neox_style: bool, dtype
    ):
        super().__init__()
        self.head_size, self.halves = head_size, is_neox_style
        self.omega = ladder(rotary_dim, base)

    def forward(self, positions, query, key=None, offsets=None):
        angles = positions.flatten()[:, None, None] * self.omega
        cos, sin = angles.cos(), angles.sin()
        return tuple(
            _turn(x.reshape(len(cos), -1, self.head_size), cos, sin, self.halves).reshape(x.shape)
            for x in (query, key)
        )


def sglang_apply(x, cos, sin, is_neox_style: bool):
    return _turn(x, cos.unsqueeze(-2), sin.unsqueeze(-2), is_neox_style)


def sglang_in_place(q, k, cos_sin_cache, positions, *, is_neox: bool, rope_dim: int = 0):
    assert q.dim() == 3 and cos_sin_cache.dtype == torch.float32
    assert cos_sin_cache.shape[-1] == (rope_dim or q.shape[-1])
    cos, sin = cos_sin_cache[positions, None].chunk(2, -1)
    for x in (q, k):
        x.copy_(_turn(x, cos, sin, is_neox))


def flashinfer_pos_ids(
    q, k, pos_ids, rotary_dim=None, interleave=False, rope_scale=1, rope_theta=1e4
):
    assert q.dim() == 3 and q.dtype != torch.float32
    angles = pos_ids[:, None, None] * ladder(rotary_dim or q.shape[-1], rope_theta) / rope_scale
    return tuple(_turn(x, angles.cos(), angles.sin(), not interleave) for x in (q, k))


def _packed_positions(cu_seqlens, offsets):
    lengths = cu_seqlens.diff().long()
    return torch.arange(lengths.sum()) + (offsets - cu_seqlens[:-1]).repeat_interleave(lengths)


def flashinfer_ragged(
    q, k, indptr, offsets, rotary_dim=None, interleave=False, rope_scale=1, rope_theta=1e4
):
    positions = _packed_positions(indptr, offsets)
    return flashinfer_pos_ids(q, k, positions, rotary_dim, interleave, rope_scale, rope_theta)


def flash_attn(
    x,
    cos,
    sin,
    seqlen_offsets=0,
    cu_seqlens=None,
    max_seqlen=None,
    interleaved=False,
    inplace=False,
    conjugate=False,
):
    if cu_seqlens is None:
        _, length, _, _ = x.shape
        positions = torch.as_tensor(seqlen_offsets).reshape(-1, 1) + torch.arange(length)
    else:
        assert max_seqlen >= cu_seqlens.diff().max()
        positions = _packed_positions(cu_seqlens, seqlen_offsets)
    cos, sin = cos[positions].unsqueeze(-2), sin[positions].unsqueeze(-2)
    turned = _turn(x, cos, -sin if conjugate else sin, not interleaved)
    return x.copy_(turned) if inplace else turned


def counted_heads(positions, q, k, num_heads, num_kv_heads, cos_sin_cache, traditional=False, /):
    cos, sin = cos_sin_cache[positions, None].chunk(2, -1)
    return tuple(
        _turn(x.unflatten(1, (heads, -1)), cos, sin, not traditional).flatten(1)
        for x, heads in ((q, num_heads), (k, num_kv_heads))
    )


def unheard_of(x, cos, sin, zipped):
    return sglang_apply(x, cos, sin, not zipped)


def wrong_when_interleaved(x, cos, sin, interleaved=False):
    return sglang_apply(x, cos, cos if interleaved else sin, not interleaved)


def switched(x, cos, sin, enabled=True):
    return sglang_apply(x, cos, sin, True) if enabled else x.clone()


def with_extras(x, cos, sin, return_table=False):
    turned = sglang_apply(x, cos, sin, True)
    return (turned, cos) if return_table else turned


def sectioned(x, cos, sin, sections):
    return torch.cat([sglang_apply(part, cos, sin, True) for part in x.split(list(sections))])
