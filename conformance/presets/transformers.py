"""transformers' `apply_rotary_pos_emb`: one name, which its models give several meanings."""

from functools import partial
from typing import Any

from ropespec.conformance.frameworks.base import Array
from ropespec.conformance.kernel import kernel


def _query_and_key(function: Any, **options: Any) -> Any:
    @kernel(layout="bhsd", **options)
    def adapted(q: Array, k: Array, cos: Array, sin: Array) -> Any:
        return function(q, k, cos, sin)

    return adapted


def _one_tensor(function: Any) -> Any:
    @kernel(layout="bhsd", table="tiled")
    def adapted(x: Array, cos: Array, sin: Array) -> Any:
        return function(x, cos, sin)

    return adapted


def _gptj(function: Any) -> Any:
    @kernel(layout="bshd", pairing="interleaved")
    def adapted(x: Array, cos: Array, sin: Array) -> Any:
        return function(x, sin, cos)

    return adapted


def _llama4(function: Any) -> Any:
    # It views the channels as [-1, 2], which no empty tensor allows.
    @kernel(layout="bshd", pairing="interleaved", empty=False)
    def adapted(q: Array, k: Array, freqs_cis: Array) -> Any:
        return function(q, k, freqs_cis)

    return adapted


PRESETS: dict[str, Any] = {
    "hf-llama": partial(_query_and_key, table="tiled"),
    "hf-neox": partial(_query_and_key, table="tiled", partial=True),
    "hf-gpt-oss": partial(_query_and_key, table="compact"),
    "hf-cohere": partial(_query_and_key, table="repeated", pairing="interleaved"),
    "hf-glm": partial(_query_and_key, table="tiled", pairing="interleaved", partial=True),
    "hf-deepseek": partial(
        _query_and_key, table="tiled", pairing="interleaved", output="deinterleaved"
    ),
    "hf-gemma3n": _one_tensor,
    "hf-gptj": _gptj,
    "hf-llama4": _llama4,
}
