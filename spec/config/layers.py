"""Finding the rope block, and giving each layer type its own view of the config."""

from collections.abc import Mapping
from dataclasses import replace
from reprlib import repr as brief
from typing import Any

from ropespec.spec.config.model_types import model_type
from ropespec.spec.config.reading import (
    SPELLINGS,
    ConfigValue,
    Keys,
    Reading,
    agreed,
    default_keys,
    stated_keys,
)
from ropespec.spec.validation import InputError, listed

MAX_LAYER_TYPES = 64

# Keys that split an old-style config by layer type, and the model type whose rule they bring.
_SPLITTING_KEYS = {
    "rope_local_base_freq": "gemma3_text",
    "global_rope_theta": "modernbert",
    "local_rope_theta": "modernbert",
}
_WIDTH_KEYS = ("head_dim", "hidden_size", "num_attention_heads", "max_position_embeddings")


def split_by_layer(whole: Reading) -> list[Reading]:
    """One reading for each layer type that has RoPE, or a single one that serves them all."""
    whole = _with_splitting_rule(whole)
    blocks = _blocks(whole)
    in_use = _layer_types(whole.top)
    if in_use and None not in blocks:
        blocks = {name: block for name, block in blocks.items() if name in in_use}
    if not blocks:
        raise InputError("no layer type in use has a rope block, so the model has no RoPE")
    if len(blocks) > MAX_LAYER_TYPES:
        raise InputError(f"the config has more than {MAX_LAYER_TYPES} layer types")
    return [
        replace(whole, top=_top_for(whole, name), block=block, layer_type=name, origins={})
        for name, block in blocks.items()
    ]


def rotated_layer_type(reading: Reading) -> str | None:
    """Some models have a single block, and rotate only the layers whose attention is local."""
    for key, layer_type in reading.kind.only_local.items():
        if reading.layer_type is None and (key not in reading.top or reading.top[key].value):
            return layer_type
    return reading.layer_type


def shared_by_layers(reading: Reading, key: str) -> ConfigValue | None:
    """A top-level key that may vary by layer number, as all the layers of this type have it."""
    usual = reading.at_top(key)
    by_number = _by_layer_number(reading.top, key)
    if not by_number:
        return usual
    layer_type = rotated_layer_type(reading)
    if names := _layer_types(reading.top):
        numbers = [str(number) for number, name in enumerate(names) if layer_type in (None, name)]
        own = [by_number.get(number, usual) for number in numbers]
    else:  # any layer may be of this type, and per_layer_config lists only the exceptions
        own = [*by_number.values(), *([usual] if "per_layer_config" in reading.top else [])]
    values = [entry and entry.value for entry in own]
    if any(value != values[0] for value in values):
        raise InputError(f"{key} varies among layers that share a rope block")
    return own[0] if own else usual


def _by_layer_number(top: Keys, key: str) -> dict[str, ConfigValue]:
    if each := agreed(top, [f"{key}_per_layer"]):  # Laguna's spelling
        values = enumerate(listed(each.origin, each.value))
        return {str(number): ConfigValue(value, each.origin) for number, value in values}
    table = _container(top, "per_layer_config")
    return {
        number.lstrip("0") or "0": change
        for number, entry in (block_of(table) if table else {}).items()
        if (change := agreed(block_of(entry), SPELLINGS.get(key, [key])))
    }


def _with_splitting_rule(whole: Reading) -> Reading:
    for key, like in _SPLITTING_KEYS.items():
        entry = agreed(whole.top, [key])
        if entry and key not in whole.kind.base_keys.values():
            if whole.kind.base_keys:
                raise InputError(f"{entry.origin} does not belong to {whole.kind.name}")
            rule = model_type(like)
            whole.taken_at_its_word(entry)
            whole.assume(f"{entry.origin} splits the layers, which were read as {like}'s are.")
            kind = replace(whole.kind, base_keys=rule.base_keys, scaled=rule.scaled)
            whole = replace(whole, kind=kind)
    return whole


def _blocks(whole: Reading) -> Mapping[str | None, Keys]:
    kind = whole.kind
    old, new = (_container(whole.top, key) for key in ("rope_scaling", "rope_parameters"))
    if kind.base_keys and not (old and _is_nested(old)):
        return _old_style_layers(whole, old, new)
    container = whole.prefer(old, new)
    if container is None:
        if kind.layers:
            return {name: default_keys(block, kind) for name, block in kind.layers.items()}
        return {None: default_keys(kind.block, kind)}
    if ("rope_scaling" if old else "rope_parameters") in kind.ignores:
        whole.taken_at_its_word(container)
    if _is_nested(container) or kind.layers:
        return _nested(container)
    return {None: block_of(container)}


def _old_style_layers(
    whole: Reading, old: ConfigValue | None, new: ConfigValue | None
) -> dict[Any, Keys]:
    """A flat rope_scaling is laid over the blocks of the layer types that it reaches."""
    blocks: dict[Any, Keys] = {name: {} for name in whole.kind.base_keys}
    blocks |= _nested(new) if new else {}
    if old:
        scaling = block_of(old)
        if "rope_type" not in scaling and "type" in scaling:
            scaling["rope_type"] = scaling["type"]
            whole.taken_at_its_word(scaling["type"])
        blocks |= {name: {**blocks[name], **scaling} for name in whole.kind.scaled}
    return blocks


def _container(top: Keys, key: str) -> ConfigValue | None:
    entry = agreed(top, [key])
    return entry if entry and block_of(entry) else None


def block_of(entry: ConfigValue) -> dict[str, ConfigValue]:
    if not isinstance(entry.value, dict):
        raise InputError(f"{entry.origin} must be an object or null, not {brief(entry.value)}")
    return stated_keys(entry.value, f"{entry.origin}.")


def _is_nested(container: ConfigValue) -> bool:
    return any(isinstance(value, dict) for value in container.value.values())


def _nested(container: ConfigValue) -> dict[Any, Keys]:
    blocks: dict[Any, Keys] = {}
    for name, entry in block_of(container).items():
        # A null is a layer type without RoPE. Some releases save a stray rope_type beside them.
        if entry.value is None or (name, entry.value) == ("rope_type", "default"):
            continue
        if not isinstance(entry.value, dict) or not name.isprintable():
            raise InputError(
                f"{container.origin} must hold a block for each layer type here, not {entry}"
            )
        blocks[name] = block_of(entry)
    return blocks


def _layer_types(top: Keys) -> tuple[object, ...]:
    entry = agreed(top, ["layer_types"])
    return listed(entry.origin, entry.value) if entry else ()


def _top_for(whole: Reading, layer_type: str | None) -> Keys:
    top = dict(whole.top)
    if "per_layer_config" in top:
        return top | _overrides(whole.top, layer_type)
    if wide := whole.at_top("global_head_dim"):
        if layer_type is None:
            raise InputError(f"{wide.origin} needs a rope block for each layer type")
        if layer_type == "full_attention":
            top["head_dim"] = wide
    return top


def _overrides(top: Keys, layer_type: str | None) -> dict[str, ConfigValue]:
    """What per_layer_config, which goes by layer number, changes for a whole layer type."""
    table = _container(top, "per_layer_config")
    changes: dict[str, dict[str, ConfigValue]] = {}
    for number, entry in (block_of(table) if table else {}).items():
        change = {key: value for key, value in block_of(entry).items() if _shapes_rope(key)}
        if change:
            changes[number.lstrip("0") or "0"] = change
    if not table or not changes:
        return {}
    names = _layer_types(top)
    numbers = [str(number) for number in range(len(names))]
    if not set(changes) <= set(numbers):
        raise InputError(f"{table.origin} changes layers that layer_types does not list")
    own = [
        changes.get(number, {})
        for number, name in zip(numbers, names, strict=True)
        if layer_type in (None, name)
    ]
    values = [{key: entry.value for key, entry in change.items()} for change in own]
    if any(other != values[0] for other in values):
        raise InputError(f"{table.origin} gives layers that share a rope block different widths")
    for key, entry in own[0].items():
        if "rope" in key or "rotary" in key:
            raise InputError(f"{entry.origin} is not supported: only widths may vary by layer")
    return own[0]


def _shapes_rope(key: str) -> bool:
    widths = ("qk_nope_head_dim", *(name for k in _WIDTH_KEYS for name in SPELLINGS[k]))
    return "rope" in key or "rotary" in key or key in widths
