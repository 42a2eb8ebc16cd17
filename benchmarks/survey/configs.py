"""Configs to build a rotary module from: its class's defaults, and those under each scaling."""

import copy
import inspect
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ropespec import Rope
from ropespec.spec.config.reader import read_model

# Some classes' defaults have no RoPE, an odd width, or sections that do not fill it.
_REPAIRS = (
    {},
    {"position_embedding_type": "rotary"},
    {"position_embedding_type": "rope"},
    {"head_dim": 128},
    {"partial_rotary_factor": 0.5},
    {"partial_rotary_factor": 0.25},
)
_ORIGINAL = 2048


def candidates(module: type) -> Iterator[Any]:
    """The config that it names, or one nested in that, the language model's first."""
    named = inspect.signature(module).parameters["config"].annotation
    kinds = dict.fromkeys(type(config) for config in _nested(named()))
    for repair in _REPAIRS:
        for kind in kinds:
            with suppress(Exception):  # not every class takes every key
                yield kind(**repair)


def _nested(config: Any) -> Iterator[Any]:
    yield config
    for name in sorted(config.sub_configs, key=lambda name: "text" not in name):
        if (inner := getattr(config, name, None)) is not None:
            yield from _nested(inner)


def ropes_of(config: Any) -> dict[str | None, Rope]:
    """By layer type, as ropespec reads the saved config.json."""
    model = read_model(json.loads(config.to_json_string(use_diff=False)))
    return {layer.layer_type: layer.rope for layer in model.layers}


def scaled(config: Any, pairs: int) -> Iterator[tuple[str, Any]]:
    """The same config under each scaling that its class accepts."""
    stretched = {"factor": 4.0, "original_max_position_embeddings": _ORIGINAL}
    lists = {
        "short_factor": [1 + pair / 64 for pair in range(pairs)],
        "long_factor": [1.5 + pair / 4 for pair in range(pairs)],
    }
    for name, keys in {
        "linear": {"factor": 4.0},
        "dynamic": {"factor": 4.0},
        "yarn": stretched | {"truncate": False},
        "llama3": stretched | {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
        "longrope": stretched | lists,
    }.items():
        saved = copy.deepcopy(config.to_dict())
        blocks = saved.get("rope_parameters") or {}
        for block in [b for b in blocks.values() if isinstance(b, dict)] or [blocks]:
            kept = {k: v for k, v in block.items() if k.startswith(("rope_theta", "mrope", "part"))}
            block.clear()
            block.update(kept, rope_type=name, **keys)
        saved["max_position_embeddings"] = _ORIGINAL * (1 if name == "dynamic" else 4)
        if "original_max_position_embeddings" in saved:
            saved["original_max_position_embeddings"] = _ORIGINAL
        if saved["model_type"] == "phimoe":  # whose config insists on these
            blocks.update(short_mscale=1.0, long_mscale=1.0, attention_factor=1.0)
        with suppress(Exception):  # the class refuses this scaling
            yield name, type(config)(**saved)
