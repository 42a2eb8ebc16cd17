"""Fused kernels of vLLM 0.36, SGLang 1.0 and FlashInfer 0.7.8, within the limits that they state.

Each takes the pairing as a flag, so each has two presets.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from ropespec.conformance.finding import Unsupported
from ropespec.conformance.kernel import kernel
from ropespec.spec.rope import Rope

if TYPE_CHECKING:  # a check in another framework never loads torch
    from torch import Tensor

_16_BITS, _FP8 = ("float16", "bfloat16"), "float8_e4m3fn"
_PACKED: dict[str, Any] = {
    "partial": True,
    "inplace": True,
    "contiguous": True,
    "head_dims": (64, 128, 256),
}
_FLASHINFER: dict[str, Any] = {
    "layout": "thd",
    "dtypes": _16_BITS,
    "table_dtype": "float32",
    "out_dtype": _FP8,
    "partial": True,
    "int32_positions": True,
    "precision": "fast-math",  # it is built to flush subnormal numbers
    "contiguous": ("positions", "cos_sin"),
}


def _vllm_norm(function: Any, pairing: str) -> Any:
    @kernel(pairing=pairing, dtypes=_16_BITS, **_PACKED)
    def adapted(
        qkv: Tensor,
        heads: int,
        kv_heads: int,
        eps: float,
        q_weight: Tensor,
        k_weight: Tensor,
        cos_sin: Tensor,
        positions: Tensor,
    ) -> None:
        sizes = heads, kv_heads, kv_heads, len(q_weight)
        function(qkv, *sizes, eps, q_weight, k_weight, cos_sin, pairing == "half", positions)

    return adapted


def _sglang_norm(function: Any, pairing: str) -> Any:
    @kernel(pairing=pairing, dtypes=("bfloat16",), precision="fast-math", **_PACKED)
    def adapted(
        qkv: Tensor,
        heads: int,
        kv_heads: int,
        eps: float,
        q_weight: Tensor,
        k_weight: Tensor,
        positions: Tensor,
        rope: Rope,
    ) -> None:
        if rope.scaling.rope_type != "default":
            raise Unsupported("this preset passes no scaling")
        sizes, no_yarn = (heads, kv_heads, kv_heads, rope.head_dim), (1.0, 0.0, 0.0, 1.0)
        angles = float(rope.base), pairing == "half", positions.int(), *no_yarn
        function(qkv, *sizes, eps, q_weight, k_weight, *angles, rope.rotary_dim)

    return adapted


def _vllm_mla(function: Any, pairing: str) -> Any:
    import torch

    @kernel(
        layout="thd",
        pairing=pairing,
        shared_key=True,
        cache_layout="mla",
        cache_dtype=_FP8,
        inplace=True,
        contiguous=("positions", "cos_sin"),
    )
    def adapted(
        q: Tensor,
        k: Tensor,
        v: Tensor,
        positions: Tensor,
        cos_sin: Tensor,
        slots: Tensor,
        k_cache: Tensor,
        k_scale: Tensor,
    ) -> None:
        cache = slots, k_cache.view(torch.uint8), "fp8", k_scale
        function(positions, q, k[:, 0], v[:, 0], cos_sin, pairing == "half", *cache)

    return adapted


def _flashinfer_fp8(function: Any, pairing: str) -> Any:
    import torch

    @kernel(pairing=pairing, **_FLASHINFER)
    def adapted(
        q: Tensor, k: Tensor, cos_sin: Tensor, positions: Tensor, q_scale: Tensor, k_scale: Tensor
    ) -> Any:
        parts, options = _split(cos_sin, q, k), _options(pairing, q_scale, k_scale)
        q_rope, k_rope, q_nope, k_nope = function(*parts, cos_sin, positions, **options)
        return torch.cat([q_rope, q_nope], -1), torch.cat([k_rope, k_nope], -1)

    return adapted


def _flashinfer_append(function: Any, pairing: str) -> Any:
    import torch

    @kernel(pairing=pairing, cache_dtype=_FP8, key="cached", **_FLASHINFER)
    def adapted(
        q: Tensor,
        k: Tensor,
        v: Tensor,
        cos_sin: Tensor,
        positions: Tensor,
        slots: Tensor,
        k_cache: Tensor,
        v_cache: Tensor,
        q_scale: Tensor,
        kv_scale: Tensor,
    ) -> Any:
        # Each token is a request with one page, and padding is request -1.
        size, requests = k_cache.shape[1], torch.arange(len(slots) + 1, device=slots.device)
        pages = slots // size, requests, requests[:-1].where(slots >= 0, -1), slots % size
        data = *_split(cos_sin, q, k), v, cos_sin, positions, (k_cache, v_cache)
        options = _options(pairing, q_scale, kv_scale)
        return torch.cat(function(*data, *pages, page_size=size, **options), -1)

    return adapted


def _split(cos_sin: Tensor, q: Tensor, k: Tensor) -> tuple[Tensor, ...]:
    width = cos_sin.shape[-1]
    return q[..., :width], k[..., :width], q[..., width:], k[..., width:]


def _options(pairing: str, q_scale: Tensor, kv_scale: Tensor) -> dict[str, Any]:
    """FlashInfer multiplies by its scales."""
    scales = {"quant_scale_q": 1 / float(q_scale), "quant_scale_kv": 1 / float(kv_scale)}
    return {"is_neox": pairing == "half", **scales}


_SIGNATURES = {
    "vllm-norm": _vllm_norm,
    "vllm-mla": _vllm_mla,
    "sglang-norm": _sglang_norm,
    "flashinfer-fp8": _flashinfer_fp8,
    "flashinfer-append": _flashinfer_append,
}
PRESETS: dict[str, Any] = {
    name + suffix: partial(adapter, pairing=pairing)
    for name, adapter in _SIGNATURES.items()
    for suffix, pairing in (("", "half"), ("-interleaved", "interleaved"))
}
