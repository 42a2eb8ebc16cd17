"""The image and video transformers of diffusers 0.43. Their code fixes much that no key says.

Each turns neighbouring channels, and gives every axis a ladder of its own. FLUX.1 has the usual
keys, and is in model_types.toml.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ropespec.spec.config.model_types import ModelType
from ropespec.spec.config.reading import ConfigValue, Reading
from ropespec.spec.validation import MAX_WIDTH, InputError, flag, listed, whole

_HEADS, _WIDTH, _BASE = "num_attention_heads", "attention_head_dim", "rope_theta"


@dataclass(frozen=True)
class _Arguments:
    """Those of the class's constructor: the config's, and else their defaults."""

    name: str
    config: Mapping[str, Any]
    assumptions: list[str]

    def get(self, key: str, default: object) -> ConfigValue:
        if key in self.config:
            return ConfigValue(self.config[key], key)
        self.assumptions.append(
            f"{key} is not given, so {self.name}'s default, {default}, was used."
        )
        return self.in_code(default)

    def size(self, key: str, default: int) -> ConfigValue:
        entry = self.get(key, default)
        return ConfigValue(whole(key, entry.value, high=MAX_WIDTH * MAX_WIDTH), entry.origin)

    def in_code(self, value: object) -> ConfigValue:
        return ConfigValue(value, f"the code of {self.name}")

    def fixed_base(self) -> ConfigValue:
        if self.config.get(_BASE) not in (None, 10_000):
            self.assumptions.append(f"{_BASE} was ignored: the code of {self.name} has 10000.")
        return self.in_code(10_000)


Keys = dict[str, ConfigValue]


def _flux2(arguments: _Arguments) -> Keys:
    return {
        _HEADS: arguments.size(_HEADS, 48),
        "head_dim": arguments.size(_WIDTH, 128),
        _BASE: arguments.get(_BASE, 2000),
        "axes_dims_rope": arguments.get("axes_dims_rope", [32, 32, 32, 32]),
    }


def _hunyuan_video(arguments: _Arguments) -> Keys:
    return {
        _HEADS: arguments.size(_HEADS, 24),
        "head_dim": arguments.size(_WIDTH, 128),
        _BASE: arguments.get(_BASE, 256),
        "axes_dims_rope": arguments.get("rope_axes_dim", [16, 56, 56]),
    }


def _wan(arguments: _Arguments) -> Keys:
    head = arguments.size(_WIDTH, 128)
    side = 2 * (head.value // 6)
    return {
        _HEADS: arguments.size(_HEADS, 40),
        "head_dim": head,
        _BASE: arguments.fixed_base(),
        "axes_dims_rope": arguments.in_code([head.value - 2 * side, side, side]),
        "max_position_embeddings": arguments.size("rope_max_seq_len", 1024),
    }


def _cogvideox(arguments: _Arguments) -> Keys:
    switch = "use_rotary_positional_embeddings"
    if not flag(switch, arguments.get(switch, False).value):
        raise InputError(f"the model has no RoPE: {switch} is not true")
    if arguments.config.get("patch_size_t") is None:
        arguments.assumptions.append(
            "At any size but the one that it was trained at, CogVideoX 1.0's pipeline stretches "
            "the coordinates of rows and columns, so its positions are then not a grid's."
        )
    head = arguments.size(_WIDTH, 64)
    side = head.value // 8 * 3
    return {
        _HEADS: arguments.size(_HEADS, 30),
        "head_dim": head,
        _BASE: arguments.fixed_base(),
        "axes_dims_rope": arguments.in_code([head.value // 4, side, side]),
    }


def _lumina2(arguments: _Arguments) -> Keys:
    lengths = arguments.get("axes_lens", [300, 512, 512])
    shortest = min((whole("axes_lens", n) for n in listed("axes_lens", lengths.value)), default=0)
    return {
        _HEADS: arguments.size(_HEADS, 24),
        "num_key_value_heads": arguments.size("num_kv_heads", 8),
        "hidden_size": arguments.size("hidden_size", 2304),
        _BASE: arguments.fixed_base(),
        "axes_dims_rope": arguments.get("axes_dim_rope", [32, 32, 32]),
        # Every axis has a table of at least this many rows.
        "max_position_embeddings": ConfigValue(shortest, lengths.origin),
    }


CLASSES: dict[str, Callable[[_Arguments], Keys]] = {
    "CogVideoXTransformer3DModel": _cogvideox,
    "Flux2Transformer2DModel": _flux2,
    "HunyuanVideoTransformer3DModel": _hunyuan_video,
    "Lumina2Transformer2DModel": _lumina2,
    "WanTransformer3DModel": _wan,
}


def diffusers_reading(name: str, config: Mapping[str, Any]) -> Reading:
    """What one of CLASSES makes of its config, under the usual keys."""
    arguments = _Arguments(name, config, [])
    keys = CLASSES[name](arguments)
    if empty := next((entry for entry in keys.values() if entry.value is None), None):
        raise InputError(f"{empty.origin} must not be null")
    kind = ModelType(name, known=True, pairing="interleaved")
    return Reading(kind, keys, {}, arguments.assumptions)
