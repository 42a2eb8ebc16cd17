"""From a source to a Model. In a config: find each part, then read each of its layer types."""

from dataclasses import replace
from reprlib import repr as brief
from typing import Any

from ropespec.spec.config import attention, diffusers, geometry, scaling
from ropespec.spec.config.from_gguf import gguf_model
from ropespec.spec.config.from_onnx import onnx_model
from ropespec.spec.config.layers import rotated_layer_type, split_by_layer
from ropespec.spec.config.model import CONFIG, GGUF, ONNX, PARAMS, PARTS, Layer, Model
from ropespec.spec.config.model_types import model_type, refuse_by_type, table, text_type
from ropespec.spec.config.own_keys import in_usual_keys
from ropespec.spec.config.params import is_params, params_reading
from ropespec.spec.config.parts import indexer, vision_tower
from ropespec.spec.config.reading import ConfigValue, Reading, stated_keys
from ropespec.spec.config.refusals import check_layer_lists, check_top_level
from ropespec.spec.config.sources import Document, Source, decode, load, without_part
from ropespec.spec.rope import Rope
from ropespec.spec.scalings.base import Unscaled
from ropespec.spec.scalings.proportional import Proportional
from ropespec.spec.validation import InputError, flag, one_of, printable

# Where a multimodal config keeps its language model.
_TEXT_PARTS = ("text_config", "thinker_config", "llm_config", "language_config")
_BINARY_READERS = {GGUF: gguf_model, ONNX: onnx_model}


def read_model(source: Source, part: str | None = None) -> Model:
    """Read a dict, a model's file or folder, a preset or a Hugging Face id. `part` is "vision" or
    "indexer", and may also follow the name, after a colon."""
    prefix = ""
    try:
        source, part = (source, one_of("part", part, PARTS)) if part else without_part(source)
        document = load(source)
        prefix = f"{document.name}: " if document.name else ""
        model = _read(document, part)
    except InputError as error:
        raise InputError(printable(f"{prefix}{error}")) from None
    return _finished(model, (document.name or model.name) + (f":{part}" if part else ""), document)


def _finished(model: Model, name: str, document: Document) -> Model:
    return replace(
        model,
        name=printable(name),
        assumptions=tuple(dict.fromkeys(map(printable, model.assumptions))),
        source=document.record,
        parts={
            key: _finished(part, f"{name}:{key}", document) for key, part in model.parts.items()
        },
        from_hub=document.from_hub,
    )


def _read(document: Document, part: str | None) -> Model:
    if document.path and document.format in _BINARY_READERS:
        model = _BINARY_READERS[document.format](document.path)
    elif part == "vision":  # which a model may have although its language model has no RoPE
        return _vision(decode(document.content))
    else:
        model = _from_config(decode(document.content), strict=bool(part))
    if part and part not in model.parts:
        raise InputError(f"it has no {part} part with RoPE that ropespec reads")
    return model.parts[part] if part else replace(model, path=document.path)


def _from_config(config: dict[str, Any], strict: bool) -> Model:
    """A part that cannot be read is only mentioned, unless the indexer is what was asked for."""
    name = _type_name(config, "")
    if name in table()["vision_types"] and "patch_size" in config and "vocab_size" not in config:
        return _vision({"model_type": name, "vision_config": config})  # a vision_config alone
    parts, unread = {}, []
    if _holder_of_vision(config):
        try:
            parts["vision"] = _vision(config)
        except InputError as error:
            unread.append(f"Only the language model was read, and not vision_config: {error}.")
    try:
        whole = params_reading(config) if is_params(config) else language_model(config)
        model = _from_keys(whole, name or "config")
    except InputError as error:
        advice = "; for its vision tower's RoPE, add :vision to the name" if parts else ""
        raise InputError(f"{error}{advice}") from None
    try:
        # DeepSeek-V4's indexer belongs to its compressed layers, which are listed first.
        if layer := indexer(whole, model.layers[0]):
            parts["indexer"] = Model("indexer", (layer,))
    except InputError as error:
        if strict:
            raise
        unread.append(f"The indexer was not read: {error}.")
    format = PARAMS if is_params(config) else CONFIG
    return replace(model, assumptions=(*unread, *model.assumptions), parts=parts, format=format)


def _from_keys(whole: Reading, name: str) -> Model:
    whole = in_usual_keys(whole)
    check_top_level(whole)
    layers = tuple(_read_layer(reading) for reading in split_by_layer(whole))
    rotating, types = (_list_under(whole, key) for key in ("no_rope_layers", "layer_types"))
    return Model(
        name,
        layers,
        tuple(whole.assumptions),
        rotating=tuple(map(bool, rotating)),  # whatever its name says, a 1 there means RoPE
        layer_types=tuple(map(str, types)),
    )


def _list_under(whole: Reading, key: str) -> list[object]:
    entry = whole.top.get(key)
    return entry.value if entry and isinstance(entry.value, list) else []


def _holder_of_vision(config: dict[str, Any]) -> tuple[dict[str, Any], str] | None:
    for holder, prefix in ((config, ""), (config.get("thinker_config"), "thinker_config.")):
        if isinstance(holder, dict) and isinstance(holder.get("vision_config"), dict):
            return holder, prefix
    return None


def _vision(config: dict[str, Any]) -> Model:
    if not (found := _holder_of_vision(config)):
        raise InputError("it has no vision_config")
    holder, prefix = found
    outer = _type_name(holder, prefix)
    tower = vision_tower(holder["vision_config"], f"{prefix}vision_config.", outer)
    model = _from_keys(tower, outer or "config")
    # Every patch sees every other.
    layers = (replace(layer, rope=replace(layer.rope, causal=False)) for layer in model.layers)
    return replace(model, layers=tuple(layers))


def language_model(config: dict[str, Any]) -> Reading:
    assumptions: list[str] = []
    prefix, outer, name = "", None, _type_name(config, "")
    if name and name in diffusers.CLASSES:
        return diffusers.diffusers_reading(name, config)
    while part := next((key for key in _TEXT_PARTS if config.get(key) is not None), None):
        if not isinstance(config[part], dict):
            raise InputError(f"{prefix}{part} must be an object, not {brief(config[part])}")
        assumptions += _passed_over(config, prefix, part)
        outer, config, prefix = name, config[part], f"{prefix}{part}."
        name = _type_name(config, prefix) or text_type(outer) or outer
        if name == outer:
            refuse_by_type(name)
    if inner := text_type(name):
        # Older multimodal configs keep the language model's keys at the top level.
        if "num_attention_heads" not in config:
            raise InputError(f"model_type {name} needs a text_config, or num_attention_heads")
        name = inner
    kind = model_type(name, inside=outer)
    if kind.note:
        assumptions.append(kind.note)
    if name and not kind.known:
        assumptions.append(f"model_type {name} is not known, so the general rules were followed.")
    top = stated_keys(config, prefix)
    if isinstance(attention := config.get("attn_config"), dict):  # DBRX keeps its base there
        top |= stated_keys({f"attn_config.{key}": attention[key] for key in attention}, prefix)
    return Reading(kind, top, {}, assumptions)


def _passed_over(config: dict[str, Any], prefix: str, part: str) -> list[str]:
    """An edit at the top of a multimodal config does not reach its language model."""
    return [
        f"{prefix}{key} was ignored: the language model reads only {prefix}{part}."
        for key in ("rope_scaling", "rope_parameters", "rope_theta")
        if config.get(key) and config[key] != config[part].get(key)
    ]


def _type_name(config: dict[str, Any], prefix: str) -> str | None:
    for key in ("model_type", "_class_name"):  # the second is diffusers'
        name = config.get(key)
        if not isinstance(name, str | None):
            raise InputError(f"{prefix}{key} must be a string, not {brief(name)}")
        if name:
            return name
    return None


def _read_layer(reading: Reading) -> Layer:
    context = scaling.read_context(reading)
    scaled = scaling.read_scaling(reading, context)
    base = scaling.read_base(reading)
    check_layer_lists(reading, base, scaled != Unscaled())
    head_dim, rotary_dim = geometry.read_widths(reading, isinstance(scaled, Proportional))
    axes = geometry.read_axes(reading, rotary_dim)
    if axes is None and not reading.kind.known:
        _refuse_image_model(reading)
    alibi = reading.at_top("alibi") or ConfigValue(False, "default")
    rope = Rope(
        head_dim,
        base,
        rotary_dim=rotary_dim,
        max_position_embeddings=context,
        scaling=scaled,
        axes=axes,
        xpos=geometry.read_xpos(reading),
        alibi=reading.record("alibi", flag(alibi.origin, alibi.value), alibi.origin),
        causal=attention.read_causal(reading),
        softmax_scale=attention.read_stated_scale(reading),
        **geometry.read_conventions(reading),
    )
    heads, kv_heads = attention.read_heads(reading)
    return Layer(
        rotated_layer_type(reading),
        rope,
        reading.origins,
        mla=geometry.is_mla(reading),
        heads=heads,
        kv_heads=kv_heads,
        softmax_scale=attention.read_softmax_scale(reading, rope),
    )


def _refuse_image_model(reading: Reading) -> None:
    """Patches have several axes, so the general rules' single one would be wrong."""
    for key in ("_class_name", "patch_size"):
        if key in reading.top and "vocab_size" not in reading.top:
            raise InputError(
                f"{reading.top[key]} marks an image model, whose axes are not known: "
                "give their widths as axes_dims_rope"
            )
