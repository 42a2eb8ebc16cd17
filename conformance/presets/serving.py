"""vLLM, SGLang, FlashInfer and ONNX. Each takes the pairing as a flag, so each has two presets.

The limits are those that the source of vLLM 0.36, SGLang 1.0 and FlashInfer 0.7.8 states.
"""

from functools import partial
from typing import Any

from ropespec.conformance.finding import Unsupported
from ropespec.conformance.frameworks.base import Array
from ropespec.conformance.kernel import kernel
from ropespec.spec.rope import Rope
from ropespec.spec.scalings.base import Unscaled
from ropespec.spec.scalings.linear import Linear
from ropespec.spec.scalings.llama3 import Llama3


def _vllm(function: Any, pairing: str, **limits: Any) -> Any:
    # Their wrappers view rows as [tokens, -1, head_size], which no empty tensor allows.
    @kernel(layout="thd", pairing=pairing, partial=True, inplace=True, empty=False, **limits)
    def adapted(q: Array, k: Array, positions: Array, cos_sin: Array) -> Any:
        # Heads that are not side by side are copied here, so results are read from these rows.
        rows = q.flatten(1), k.flatten(1)
        returned = function(positions, *rows, q.shape[-1], cos_sin, pairing == "half")
        query, key = rows if returned is None else returned
        return query.reshape(q.shape), key.reshape(k.shape)

    return adapted


def _vllm_heads(function: Any, pairing: str) -> Any:
    @kernel(layout="thd", pairing=pairing, partial=True, inplace=True, contiguous=_DENSE)
    def adapted(q: Array, k: Array, positions: Array, cos_sin: Array) -> Any:
        return function(positions, q, k, q.shape[-1], cos_sin, pairing == "half")

    return adapted


def _sglang(function: Any, pairing: str) -> Any:
    @kernel(layout="thd", pairing=pairing, inplace=True, table_dtype="float32", **_16_BITS)
    def adapted(q: Array, k: Array, positions: Array, cos_sin: Array) -> None:
        function(q, k, cos_sin, positions, is_neox=pairing == "half")

    return adapted


def _flashinfer(function: Any, pairing: str, scalings: tuple[str, ...]) -> Any:
    @kernel(contiguous=("positions",), **_flashinfer_claims(pairing, scalings))
    def adapted(q: Array, k: Array, positions: Array, rope: Rope) -> Any:
        return function(q, k, positions, **_settings(rope, pairing, scalings))

    return adapted


def _flashinfer_ragged(function: Any, pairing: str, scalings: tuple[str, ...]) -> Any:
    @kernel(contiguous=("cu_seqlens", "offsets"), **_flashinfer_claims(pairing, scalings))
    def adapted(q: Array, k: Array, cu_seqlens: Array, offsets: Array, rope: Rope) -> Any:
        starts = offsets.to(cu_seqlens.dtype)  # the launcher has one type for both
        return function(q, k, cu_seqlens, starts, **_settings(rope, pairing, scalings))

    return adapted


def _flashinfer_claims(pairing: str, scalings: tuple[str, ...]) -> dict[str, Any]:
    return {
        "layout": "thd",
        "pairing": pairing,
        "scalings": scalings,
        "partial": Llama3.rope_type not in scalings,  # models with that scaling rotate whole heads
        "inplace": True,
        "precision": "fast-math",
        "head_dims": (64, 128, 256, 512),
        "empty": False,
        **_16_BITS,
    }


def _settings(rope: Rope, pairing: str, scalings: tuple[str, ...]) -> dict[str, Any]:
    if rope.scaling.rope_type not in scalings:
        raise Unsupported(f"this signature has no place for {rope.scaling.rope_type} scaling")
    vector = max(8, rope.head_dim // 32)  # pos_enc.cuh: "limits of the vector path"
    if (rope.rotary_dim // 2 if pairing == "half" else rope.rotary_dim) % vector:
        raise Unsupported(f"FlashInfer rotates whole vectors of {vector} channels")
    settings = {"rotary_dim": rope.rotary_dim, "rope_theta": rope.base, **_scaling(rope)}
    return {"interleave": pairing != "half", **settings}


def _scaling(rope: Rope) -> dict[str, float]:
    scaling = rope.scaling
    if isinstance(scaling, Llama3):
        return {
            "rope_scale": scaling.factor,
            "low_freq_factor": scaling.low_freq_factor,
            "high_freq_factor": scaling.high_freq_factor,
            "old_context_len": scaling.original_max_position_embeddings,
        }
    return {"rope_scale": scaling.factor if isinstance(scaling, Linear) else 1.0}


def _onnx(function: Any, pairing: str) -> Any:
    @kernel(layout="bhsd", pairing=pairing, partial=True)
    def adapted(x: Array, cos: Array, sin: Array, positions: Array) -> Any:
        width, interleaved = 2 * cos.shape[-1], pairing != "half"
        return function(x, cos, sin, positions, interleaved=interleaved, rotary_embedding_dim=width)

    return adapted


_16_BITS: dict[str, Any] = {"dtypes": ("float16", "bfloat16"), "int32_positions": True}
_DENSE = "positions", "cos_sin"
_LINEAR, _LLAMA3 = (Unscaled.rope_type, Linear.rope_type), (Llama3.rope_type,)
_SIGNATURES: dict[str, Any] = {
    "vllm": partial(_vllm, contiguous=("cos_sin",)),
    "vllm-heads": _vllm_heads,
    "sglang": _sglang,
    "flashinfer": partial(_flashinfer, scalings=_LINEAR),
    "flashinfer-llama31": partial(_flashinfer, scalings=_LLAMA3),
    "flashinfer-ragged": partial(_flashinfer_ragged, scalings=_LINEAR),
    "flashinfer-llama31-ragged": partial(_flashinfer_ragged, scalings=_LLAMA3),
    "flashinfer-cache": partial(_vllm, table_dtype="float32", contiguous=_DENSE, **_16_BITS),
    "onnx": _onnx,
}
PRESETS: dict[str, Any] = {
    name + suffix: partial(adapter, pairing=pairing)
    for name, adapter in _SIGNATURES.items()
    for suffix, pairing in (("", "half"), ("-interleaved", "interleaved"))
}
