"""`mx.fast.rope`, and the modules of MLX and mlx-lm that are built on it."""

from functools import partial
from typing import Any

from ropespec.conformance.finding import Unsupported
from ropespec.conformance.frameworks.base import Array
from ropespec.conformance.kernel import kernel
from ropespec.spec.rope import Rope
from ropespec.spec.scalings.base import Unscaled
from ropespec.spec.scalings.linear import Linear

_COMMON: dict[str, Any] = {
    "framework": "mlx",
    "partial": True,
    "backward": True,
    "precision": "fast-math",  # on Metal it takes the fast sine and cosine
}


def _scale(rope: Rope) -> float:
    if not isinstance(rope.scaling, Unscaled | Linear):
        raise Unsupported(f"this signature has no place for {rope.scaling.rope_type} scaling")
    return 1 / rope.scaling.factor if isinstance(rope.scaling, Linear) else 1.0


def _fast(function: Any, pairing: str) -> Any:
    @kernel(pairing=pairing, scalings=("default", "linear"), int32_positions=True, **_COMMON)
    def adapted(x: Array, offsets: Array, rope: Rope) -> Any:
        settings = {"traditional": pairing != "half", "base": rope.base, "scale": _scale(rope)}
        return function(x, rope.rotary_dim, offset=offsets, **settings)

    return adapted


def _module(module: Any, pairing: str) -> Any:
    @kernel(pairing=pairing, scalings=("default", "linear"), int32_positions=True, **_COMMON)
    class MlxModule:
        def __init__(self, rope: Rope) -> None:
            settings = {"traditional": pairing != "half", "base": rope.base, "scale": _scale(rope)}
            self.inner = module(rope.rotary_dim, **settings)

        def forward(self, x: Array, offsets: Array) -> Any:
            return self.inner(x, offset=offsets)

    return MlxModule


def _mlx_lm(initialize: Any, pairing: str) -> Any:
    """As a model with a plain KV cache calls it: with one offset, which is a Python int."""
    scalings = ("default", "linear", "dynamic", "yarn", "llama3", "longrope", "proportional")

    @kernel(pairing=pairing, scalings=scalings, shared_table=True, **_COMMON)
    class MlxLmModule:
        def __init__(self, rope: Rope, config: dict[str, Any]) -> None:
            # A config.json leaves out the keys that it does not set.
            block = {k: v for k, v in (config["rope_scaling"] or {}).items() if v is not None}
            settings = rope.rotary_dim, rope.base, pairing != "half", block or None
            self.inner = initialize(*settings, rope.max_position_embeddings)

        def forward(self, x: Array, offsets: Array) -> Any:
            return self.inner(x, offset=offsets.item())

    return MlxLmModule


PRESETS: dict[str, Any] = {
    name + suffix: partial(adapter, pairing=pairing)
    for name, adapter in {"mlx": _fast, "mlx-nn": _module, "mlx-lm": _mlx_lm}.items()
    for suffix, pairing in (("", "half"), ("-interleaved", "interleaved"))
}
