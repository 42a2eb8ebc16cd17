"""Meta's and Mistral's params.json, rewritten in the keys that the reader knows."""

from dataclasses import replace
from typing import Any

from ropespec.spec.config.layers import block_of
from ropespec.spec.config.model import PARAMS
from ropespec.spec.config.model_types import ModelType
from ropespec.spec.config.own_keys import Top, take
from ropespec.spec.config.reading import ConfigValue, Reading, stated_keys
from ropespec.spec.validation import InputError, flag, number, one_of

# Both makers' code takes neighbouring channels for a complex number.
_KIND = ModelType(
    PARAMS,
    known=True,
    pairing="interleaved",
    reads=["qk_rope_head_dim"],
    spellings={"hidden_size": ["dim"]},
)
_YARN_KEYS = {
    "factor": "factor",
    "original_max_position_embeddings": "original_max_position_embeddings",
    "beta": "beta_fast",
    "alpha": "beta_slow",
}


def is_params(config: dict[str, Any]) -> bool:
    """By its keys, since the file may have any name. DistilBERT's config.json has these too."""
    typed = config.get("model_type") not in (None, "transformer")
    return {"dim", "n_heads"} <= config.keys() and not typed


def params_reading(config: dict[str, Any]) -> Reading:
    top = stated_keys(config, "")
    reading = Reading(_KIND, top, {}, [])
    if length := take(top, "max_seq_len"):
        top.setdefault("max_position_embeddings", length)
    yarn, scaled = take(top, "yarn"), take(top, "use_scaled_rope")
    if scaled and flag(scaled.origin, scaled.value):
        if yarn:
            raise InputError(f"{scaled} and {yarn.origin} are two scalings: keep one")
        top["rope_scaling"] = replace(scaled, value=_llama3(top, reading, scaled))
    elif yarn:
        top["rope_scaling"] = replace(yarn, value=_yarn(yarn))
    return reading


def _llama3(top: Top, reading: Reading, switch: ConfigValue) -> Top:
    """The numbers are in Meta's code, and Llama 4's are not Llama 3's."""
    llama, factor, high = (4, 16, 1) if "moe_args" in top else (3, 8, 4)
    usual = {
        "rope_type": "llama3",
        "factor": factor,
        "low_freq_factor": 1,
        "high_freq_factor": high,
        "original_max_position_embeddings": 8192,
    }
    origin = f"{switch.origin}, in Meta's code for Llama {llama}"
    block = {key: ConfigValue(value, origin) for key, value in usual.items()}
    if stated := take(top, "rope_high_freq_factor"):
        block["high_freq_factor"] = stated
    if stated := take(top, "rope_scaling_factor"):
        block["factor"] = stated
    else:
        aside = " The config.json of Llama 3.2 1B and 3B has 32." * (llama == 3)
        reading.assume(f"{switch.origin} has the factor {factor} in Meta's code.{aside}")
    return block


def _yarn(yarn: ConfigValue) -> Top:
    block = {"rope_type": replace(yarn, value="yarn")}
    for key, entry in block_of(yarn).items():
        if one_of(f"key in {yarn.origin},", key, [*_YARN_KEYS, "apply_scale"]) in _YARN_KEYS:
            block[_YARN_KEYS[key]] = replace(entry, value=number(entry.origin, entry.value))
        elif not flag(entry.origin, entry.value):
            block["attention_factor"] = replace(entry, value=1.0)
    return block
