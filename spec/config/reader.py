"""From a config to a Model: find the language model's part, then read each layer type."""

from reprlib import repr as brief
from typing import Any

from ropespec.spec.config import attention, geometry, scaling
from ropespec.spec.config.layers import rotated_layer_type, split_by_layer
from ropespec.spec.config.model import Layer, Model
from ropespec.spec.config.model_types import model_type, refuse_by_type, text_type
from ropespec.spec.config.reading import ConfigValue, Reading, stated_keys
from ropespec.spec.config.refusals import check_layer_lists, check_top_level
from ropespec.spec.config.sources import Source, decode, load
from ropespec.spec.rope import Rope
from ropespec.spec.scalings.base import Unscaled
from ropespec.spec.scalings.proportional import Proportional
from ropespec.spec.validation import InputError, flag, printable

# Where a multimodal config keeps its language model.
_TEXT_PARTS = ("text_config", "thinker_config", "llm_config", "language_config")


def read_model(source: Source) -> Model:
    """Read a dict, a config.json, a folder holding one, a preset or a Hugging Face id."""
    prefix = ""
    try:
        document = load(source)
        prefix = f"{document.name}: " if document.name else ""
        config = decode(document.content)
        whole = language_model(config)
        check_top_level(whole)
        layers = tuple(_read_layer(reading) for reading in split_by_layer(whole))
    except InputError as error:
        raise InputError(printable(f"{prefix}{error}")) from None
    name = document.name or _type_name(config, "") or "config"
    assumptions = tuple(dict.fromkeys(map(printable, whole.assumptions)))
    return Model(printable(name), layers, assumptions, document.record)


def language_model(config: dict[str, Any]) -> Reading:
    assumptions: list[str] = []
    prefix, outer, name = "", None, _type_name(config, "")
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
    sentences = [
        f"{prefix}{key} was ignored: the language model reads only {prefix}{part}."
        for key in ("rope_scaling", "rope_parameters", "rope_theta")
        if config.get(key) and config[key] != config[part].get(key)
    ]
    if config.get("vision_config"):
        sentences.append(f"Only the language model was read, and not {prefix}vision_config.")
    return sentences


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
