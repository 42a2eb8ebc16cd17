"""Reading the base, the context length and the scaling."""

from dataclasses import MISSING, fields
from typing import Any

from ropespec.spec.config.reading import ConfigValue, Reading, agreed
from ropespec.spec.scalings import SCALINGS
from ropespec.spec.scalings.base import Scaling
from ropespec.spec.validation import InputError, number, one_of, whole

_ORIGINAL = "original_max_position_embeddings"
_TYPE_NAMES = {"mrope": "default", "axial": "default", "su": "longrope"}

_SCALING_KEYS = {field.name for scaling in SCALINGS.values() for field in fields(scaling)}
# Keys that any block may hold, whatever its type.
_COMMON_KEYS = {
    "rope_type",
    "type",
    "rope_theta",
    "partial_rotary_factor",
    "mrope_section",
    "mrope_interleaved",
    "interleaved",
    "axes_dims_rope",
    "axes_alternating",
    "axes_woven",
}
# Keys of real blocks that leave the rotation alone. llama_4_scaling_beta scales the queries.
_INERT_KEYS = {"finetuned", "llama_4_scaling_beta", "max_position_embeddings"}
# Keys that transformers passes over and some engines read, with the value at which they agree.
_ENGINE_KEYS = {"attn_factor": 1, "extrapolation_factor": 1, "apply_yarn_scaling": True}
_LONGROPE_AMPLITUDES = ("short_mscale", "long_mscale")
_UNSUPPORTED_KEYS = {
    "xdrope_section": "XD-RoPE gives the two channels of a pair different axes",
    "use_fope": "Fourier position embedding mixes frequencies with learned weights",
    "fope_init_factor": "Fourier position embedding mixes frequencies with learned weights",
    "mixed_b": "mixed-radix NTK is not among the scalings",
    "video_rope": "VideoRoPE's layout of the axes is not specified",
    "rope_dim": "state the width as partial_rotary_factor or rotary_dim",
}
_BLOCK_KEYS = sorted(
    {*_SCALING_KEYS, *_COMMON_KEYS, *_INERT_KEYS, *_ENGINE_KEYS, *_LONGROPE_AMPLITUDES}
)


def read_base(reading: Reading) -> float:
    kind, layer_type = reading.kind, reading.layer_type or ""
    key = kind.base_keys.get(layer_type, "rope_theta")
    unused = agreed(reading.top, ["rope_theta"])
    if unused and kind.base_keys and "rope_theta" not in kind.base_keys.values():
        reading.assume(f"{unused} was ignored: each layer type has a key of its own.")
    outer = reading.at_top(key)
    entry = reading.inner_or_top("rope_theta", outer if outer and outer.stated else None)
    if entry is None and (null := reading.block.get("rope_theta") or reading.top.get(key)):
        # OLMo's hybrid means no RoPE by it, and ModernBERT once meant the global base.
        raise InputError(f"{null.origin} is null: give the base, if the model has RoPE")
    usual = kind.layers.get(layer_type, {}).get("rope_theta", kind.defaults.get(key, 10000))
    entry = entry or ConfigValue(usual, kind.origin, stated=False)
    base = number(entry.origin, reading.use(key, entry), low=1)
    if entry is outer and base != usual:
        spelling = entry.origin.rpartition(".")[2]
        if spelling in kind.ignores or f"{layer_type}.{spelling}" in kind.ignores:
            reading.taken_at_its_word(entry)
        elif entry is not reading.top.get(key):
            reading.note_if_unread(entry)
    return reading.record("base", base, entry.origin)


def read_context(reading: Reading) -> int | None:
    key = "max_position_embeddings"
    entry = reading.at_top(key)
    if entry is None:
        return reading.record(key, None, "default")
    return reading.record(key, whole(entry.origin, reading.use(key, entry)), entry.origin)


def read_scaling(reading: Reading, context: int | None) -> Scaling:
    _check_keys(reading)
    rope_type = _read_type(reading)
    scaling = SCALINGS[rope_type]
    values: dict[str, Any] = {}
    for field in fields(scaling):
        entry = _parameter(reading, rope_type, field.name, context)
        if entry is None and field.default is MISSING:
            raise InputError(f"{reading.origins['scaling']} is {rope_type}: it needs {field.name}")
        entry = entry or ConfigValue(field.default, "default")
        values[field.name] = reading.record(field.name, entry.value, entry.origin)
    _note_unused_keys(reading, rope_type)
    try:
        return scaling(**values)
    except InputError as error:
        raise InputError(f"{error} ({reading.origins['scaling']} is {rope_type})") from None


def _check_keys(reading: Reading) -> None:
    for key, entry in reading.block.items():
        if key in _UNSUPPORTED_KEYS:
            if entry.value:
                raise InputError(f"{entry.origin} is not supported: {_UNSUPPORTED_KEYS[key]}")
        else:
            one_of(f"key in {entry.origin.removesuffix('.' + key)},", key, _BLOCK_KEYS)


def _read_type(reading: Reading) -> str:
    names = _TYPE_NAMES | dict(reading.kind.rope_types)
    new, old = reading.in_block("rope_type"), reading.in_block("type")
    entry = new or old
    if entry is None:
        for key in sorted(_SCALING_KEYS - {"partial_rotary_factor", _ORIGINAL}):
            if orphan := reading.in_block(key):
                raise InputError(f"{orphan.origin} needs a rope_type beside it")
        return reading.record("scaling", "default", "default")
    spelt = one_of(entry.origin, entry.value, [*SCALINGS, *names])
    rope_type = names.get(spelt, spelt)
    if old and names.get(str(old.value), old.value) != rope_type:
        reading.prefer(new, old)
    if rope_type != "default":
        reading.use("rope_type", entry)
    if rope_type == "dynamic" and (alpha := reading.in_block("alpha")):  # Hunyuan's spelling
        reading.note_if_unread(alpha)
        return reading.record("scaling", "ntk", f"{entry.origin} with alpha")
    return reading.record("scaling", rope_type, entry.origin)


def _parameter(
    reading: Reading, rope_type: str, key: str, context: int | None
) -> ConfigValue | None:
    entry = reading.in_block(key)
    if key == _ORIGINAL:
        return _original_length(reading, context)
    if key == "partial_rotary_factor":
        return reading.inner_or_top(key, reading.at_top(key))
    if key == "alpha" and not reading.origins["scaling"].endswith("with alpha"):
        return reading.in_block("alpha", "factor")
    if key == "factor" and entry is None and rope_type in ("yarn", "longrope"):
        original = _original_length(reading, context)
        if context is None or original is None:
            return None
        ratio = context / whole(original.origin, original.value)
        return ConfigValue(ratio, f"max_position_embeddings / {_ORIGINAL}")
    if key == "attention_factor" and rope_type == "longrope":
        return _longrope_amplitude(reading)
    if key == "truncate" and key in reading.block:
        entry = reading.block[key]  # a null is refused: transformers takes it for false
        if reading.layer_type and entry.value is False:
            reading.taken_at_its_word(entry)
    return entry


def _original_length(reading: Reading, context: int | None) -> ConfigValue | None:
    inner, outer = reading.in_block(_ORIGINAL), reading.at_top(_ORIGINAL)
    if reading.layer_type is None:
        entry = reading.prefer(outer, inner)
    else:
        entry = inner
        if outer and not inner:
            reading.assume(f"{outer} was ignored: it does not reach a layer type's block.")
    if entry and entry is outer:
        reading.use(_ORIGINAL, entry)
    if entry or context is None:
        return entry
    reading.assume(f"{_ORIGINAL} is not given, so max_position_embeddings was used.")
    return ConfigValue(context, reading.origins["max_position_embeddings"])


def _longrope_amplitude(reading: Reading) -> ConfigValue | None:
    """PhiMoE gives each list an amplitude. A Rope has one, so they must agree."""
    given = [reading.in_block(key) for key in _LONGROPE_AMPLITUDES]
    if any(given) and not all(given):
        raise InputError("short_mscale and long_mscale must be given together")
    if given[0]:
        reading.note_if_unread(given[0])
    return reading.in_block("attention_factor", *_LONGROPE_AMPLITUDES)


def _note_unused_keys(reading: Reading, rope_type: str) -> None:
    used = {field.name for field in fields(SCALINGS[rope_type])} | _COMMON_KEYS | _INERT_KEYS
    if rope_type == "longrope":
        used |= set(_LONGROPE_AMPLITUDES)
    # Rope.to_config writes these for vLLM's sake, and they only repeat what was read.
    repeats = {_ORIGINAL: reading.at_top("max_position_embeddings")}
    if rope_type == "ntk":
        repeats["factor"] = reading.in_block("alpha") or reading.in_block("factor")
    for key, entry in reading.block.items():
        if key in used or entry.value is None or key in _UNSUPPORTED_KEYS:
            continue
        if key in _ENGINE_KEYS:
            if entry.value != _ENGINE_KEYS[key]:
                reading.assume(f"{entry} was ignored, as in transformers. SGLang may read it.")
        elif not ((same := repeats.get(key)) and same.value == entry.value):
            reading.assume(f"{entry} was ignored: it plays no part in {rope_type} RoPE.")
