"""Libraries for training. Their functions have gradients, so these presets claim them."""

from functools import partial
from typing import Any

from ropespec.conformance.finding import Unsupported
from ropespec.conformance.frameworks.base import Array
from ropespec.conformance.kernel import kernel
from ropespec.spec.axes import MRope
from ropespec.spec.rope import Rope


def _liger(function: Any) -> Any:
    @kernel(layout="bhsd", table="tiled", partial=True, inplace=True, backward=True)
    def adapted(q: Array, k: Array, cos: Array, sin: Array) -> Any:
        return function(q, k, cos, sin)

    return adapted


def _liger_strided(function: Any) -> Any:
    @kernel(layout="sbhd", shared_table=True, partial=True, backward=True)
    def adapted(q: Array, k: Array, cos: Array, sin: Array) -> Any:
        return function(q, k, cos[0], sin[0])

    return adapted


def _liger_mrope(function: Any) -> Any:
    import torch

    @kernel(layout="bhsd", table="tiled", axes="mrope", inplace=True, backward=True)
    def adapted(q: Array, k: Array, cos: Array, sin: Array, positions: Array, rope: Rope) -> Any:
        if not isinstance(rope.axes, MRope):  # a text model: every axis has the same position
            positions, sections = positions.expand(3, -1, -1), [rope.rotary_dim // 2, 0, 0]
        else:
            sections = list(rope.axes.pairs(rope.rotary_dim))
        try:  # a branch on the positions' values would stop `verify`
            rows = [torch.embedding(table, positions) for table in (cos, sin)]
        except IndexError:
            raise Unsupported("this signature is handed rows, never a stray position") from None
        return function(q, k, *rows, sections)

    return adapted


def _liger_llama4(function: Any) -> Any:
    @kernel(layout="bshd", pairing="interleaved", shared_table=True, inplace=True, backward=True)
    def adapted(q: Array, k: Array, freqs_cis: Array) -> Any:
        return function(q, k, freqs_cis)

    return adapted


def _flash_attn(function: Any, pairing: str) -> Any:
    @kernel(layout="bshd", pairing=pairing, partial=True, backward=True, int32_positions=True)
    def adapted(x: Array, cos: Array, sin: Array, offsets: Array) -> Any:
        _decline_wide_heads(x)
        return function(x, cos, sin, interleaved=pairing != "half", seqlen_offsets=offsets)

    return adapted


def _flash_attn_varlen(function: Any, pairing: str) -> Any:
    @kernel(layout="thd", pairing=pairing, partial=True, backward=True, int32_positions=True)
    def adapted(x: Array, cos: Array, sin: Array, offsets: Array, cu_seqlens: Array) -> Any:
        _decline_wide_heads(x)
        packing = {"cu_seqlens": cu_seqlens, "max_seqlen": cu_seqlens.diff().max().item()}
        interleaved = pairing != "half"
        return function(x, cos, sin, interleaved=interleaved, seqlen_offsets=offsets, **packing)

    return adapted


def _flash_attn_qkv(function: Any, pairing: str) -> Any:
    claims: dict[str, Any] = {"partial": True, "inplace": True, "backward": True}

    @kernel(layout="bshd", pairing=pairing, int32_positions=True, **claims)
    def adapted(
        qkv: Array, heads: int, kv_heads: int, cos: Array, sin: Array, offsets: Array
    ) -> Any:
        packed = qkv.unflatten(-1, (heads + 2 * kv_heads, -1))
        _decline_wide_heads(packed)
        options = {"interleaved": pairing != "half", "num_heads_q": heads}
        return function(packed, cos, sin, seqlen_offsets=offsets, **options).flatten(-2)

    return adapted


def _decline_wide_heads(x: Array) -> None:
    if x.shape[-1] > 256:
        raise Unsupported("flash-attn takes heads of up to 256 channels")


def _transformer_engine(function: Any, pairing: str) -> Any:
    table = "tiled" if pairing == "half" else "repeated"

    @kernel(layout="sbhd", pairing=pairing, table=table, partial=True, backward=True)
    def adapted(x: Array, angles: Array, offsets: Array, cp_rank: int, cp_size: int) -> Any:
        options = {"interleaved": pairing != "half", "cp_size": cp_size, "cp_rank": cp_rank}
        return function(x, angles[:, None, None], start_positions=offsets, **options)

    return adapted


def _diffusers(function: Any) -> Any:
    claims: dict[str, Any] = {"shared_table": True, "backward": True, "empty": False}

    @kernel(pairing="interleaved", table="full", table_dtype="float32", **claims)
    def adapted(x: Array, cos: Array, sin: Array) -> Any:
        return function(x, (cos[0], sin[0]))

    return adapted


def _torchtune(module: Any) -> Any:
    """Its checkpointer permutes the weights of a model that pairs halves."""
    import torch

    @kernel(
        layout="bshd", pairing="interleaved", backward=True, empty=False, converted_weights=True
    )
    class Adapted(torch.nn.Module):
        def __init__(self, rope: Rope) -> None:
            super().__init__()
            rows = rope.max_position_embeddings
            self.inner = module(dim=rope.head_dim, max_seq_len=rows, base=rope.base)

        def forward(self, x: Array, positions: Array) -> Any:
            return self.inner(x, input_pos=positions)

    return Adapted


PRESETS: dict[str, Any] = {
    "liger": _liger,
    "liger-strided": _liger_strided,
    "liger-mrope": _liger_mrope,
    "liger-llama4": _liger_llama4,
    "diffusers": _diffusers,
    "torchtune": _torchtune,
} | {
    name + suffix: partial(adapter, pairing=pairing)
    for name, adapter in {
        "flash-attn": _flash_attn,
        "flash-attn-varlen": _flash_attn_varlen,
        "flash-attn-qkv": _flash_attn_qkv,
        "transformer-engine": _transformer_engine,
    }.items()
    for suffix, pairing in (("", "half"), ("-interleaved", "interleaved"))
}
