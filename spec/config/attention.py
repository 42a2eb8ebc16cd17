"""Reading attention's head counts and softmax scale.

The rotation does not depend on them, so a value that makes no sense is reported and left unknown.
It never makes a config unreadable.
"""

import math
from collections.abc import Callable
from typing import TypeVar

from ropespec.spec.config.geometry import is_mla
from ropespec.spec.config.layers import shared_by_layers
from ropespec.spec.config.reading import ConfigValue, Reading
from ropespec.spec.rope import Rope
from ropespec.spec.scalings.base import Unscaled, s
from ropespec.spec.scalings.yarn import YARN_AMPLITUDE, mscale_all, softmax_gain
from ropespec.spec.validation import InputError, flag, number, whole

T = TypeVar("T")

MAX_HEADS = 4096
_KV_HEADS = "num_key_value_heads"
# The keys that set the softmax scale, each with the power of its value that the scale is.
_SCALE_POWERS = {"query_pre_attn_scalar": -0.5, "attention_multiplier": 1.0}


def read_heads(reading: Reading) -> tuple[int | None, int | None]:
    """The numbers of query heads and of key heads."""
    heads = _leniently(reading, "heads", lambda: _heads(reading), _count)
    if heads is None:
        return None, None

    def divisor(entry: ConfigValue) -> int:
        if heads % _count(entry):
            raise InputError(f"{entry} does not divide the {heads} heads")
        return _count(entry)

    return heads, _leniently(reading, "kv_heads", lambda: _kv_heads(reading, heads), divisor)


def read_causal(reading: Reading) -> bool:
    entry = reading.at_top("rope_causal") or ConfigValue(True, "default")
    return reading.record("causal", flag(entry.origin, entry.value), entry.origin)


def read_stated_scale(reading: Reading) -> float | None:
    """The key that `Rope.to_config` writes. It is the only scale that belongs on a Rope."""
    entry = reading.at_top("softmax_scale")
    scale = _leniently(reading, "softmax_scale", lambda: entry, _positive)
    if entry and scale:
        reading.taken_at_its_word(entry)
    return scale


def read_softmax_scale(reading: Reading, rope: Rope) -> float | None:
    """The factor on q.k, or None where the model's is the usual 1 / sqrt(head_dim)."""
    if rope.softmax_scale is not None:
        return rope.softmax_scale
    scale = _leniently(reading, "softmax_scale", lambda: _implied_scale(reading, rope), _positive)
    return None if scale is None or math.isclose(scale, rope.head_dim**-0.5) else scale


def _leniently(
    reading: Reading,
    name: str,
    find: Callable[[], ConfigValue | None],
    check: Callable[[ConfigValue], T],
) -> T | None:
    try:
        entry = find()
        return reading.record(name, check(entry), entry.origin) if entry else None
    except InputError as error:
        reading.assume(f"{error}, so {name} was left unset.")
        return None


def _count(entry: ConfigValue) -> int:
    return whole(entry.origin, entry.value, 1, MAX_HEADS)


def _positive(entry: ConfigValue) -> float:
    return number(entry.origin, entry.value)


def _is_on(reading: Reading, key: str, absent: bool = False) -> bool:
    entry = reading.at_top(key)
    return flag(entry.origin, entry.value) if entry else absent


def _heads(reading: Reading) -> ConfigValue | None:
    if key := reading.kind.group_size_key:
        groups, size = reading.at_top(_KV_HEADS), reading.at_top(key)
        if groups and size:
            return ConfigValue(_count(groups) * _count(size), f"{_KV_HEADS} * {key}")
    return shared_by_layers(reading, "num_attention_heads")


def _kv_heads(reading: Reading, heads: int) -> ConfigValue | None:
    kind = reading.kind
    ungrouped = ConfigValue(heads, reading.origins["heads"])
    if is_mla(reading):  # the latent is expanded to a key for each head, whatever the config says
        return ungrouped
    if _is_multi_query(reading):
        return ConfigValue(1, "multi_query")
    entry = _global_kv_heads(reading) or shared_by_layers(reading, _KV_HEADS)
    if entry is None:
        # A null means a key for each head. An unknown type may have a spelling of its own.
        told = kind.known or _KV_HEADS in reading.top or "multi_query" in reading.top
        return ungrouped if told else None
    if not kind.grouped and entry.value != heads:
        reading.taken_at_its_word(entry)
    if factor := kind.kv_factors.get(reading.layer_type or ""):
        return ConfigValue(factor * _count(entry), f"{factor} * {entry.origin}")
    return entry


def _is_multi_query(reading: Reading) -> bool:
    """Falcon's switch, which its newer architecture leaves on and passes over."""
    if reading.kind.known and "multi_query" not in reading.kind.defaults:
        return False
    return _is_on(reading, "multi_query") and not _is_on(reading, "new_decoder_architecture")


def _global_kv_heads(reading: Reading) -> ConfigValue | None:
    """Gemma 4's count for global layers, which holds only where keys double as values."""
    if reading.layer_type != "full_attention" or "per_layer_config" in reading.top:
        return None
    entry = reading.at_top("num_global_key_value_heads")
    return entry if entry and _is_on(reading, "attention_k_eq_v", absent=True) else None


def _implied_scale(reading: Reading, rope: Rope) -> ConfigValue | None:
    kind = reading.kind
    rule = kind.softmax_scale if kind.known else _guess_scale_key(reading, rope)
    if rule is None:
        return None
    if not isinstance(rule, str):
        return ConfigValue(rule, kind.origin)
    if rule == "mscale_all_dim":
        return _deepseek_scale(reading, rope)
    entry = shared_by_layers(reading, rule)
    return entry and ConfigValue(_positive(entry) ** _SCALE_POWERS[rule], entry.origin)


def _guess_scale_key(reading: Reading, rope: Rope) -> str | None:
    if is_mla(reading) and _deepseek_scale(reading, rope):
        reading.assume("mscale_all_dim was taken to scale the softmax, as in DeepSeek's MLA.")
        return "mscale_all_dim"
    for key, power in _SCALE_POWERS.items():
        if entry := reading.at_top(key):
            reading.assume(f"The softmax scale was taken to be {entry.origin} ** {power:g}.")
            return key
    return None


def _deepseek_scale(reading: Reading, rope: Rope) -> ConfigValue | None:
    """As in transformers, any scaling with a factor brings the gain, and not only YaRN."""
    entry, factor = reading.in_block("mscale_all_dim"), getattr(rope.scaling, "factor", None)
    if not entry or not entry.value or not factor or rope.scaling == Unscaled():
        return None
    values = {s: factor, mscale_all: _positive(entry)}
    gain = float(YARN_AMPLITUDE.defines[softmax_gain].subs(values))
    return ConfigValue(gain * rope.head_dim**-0.5, entry.origin)
