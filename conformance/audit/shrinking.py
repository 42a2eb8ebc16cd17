"""The config of a small model with the RoPE and the layers of a large one."""

import copy
import re
from collections.abc import Iterator
from typing import Any

from ropespec.spec.config.reader import read_model
from ropespec.spec.validation import InputError

MAX_LAYERS = 512
_VOCABULARY, _WIDTH, _EXPERTS = 128, 32, 4

# The most that each of these keys may be. No width of a head is among them.
_CAPS = {
    r".*vocab_size(_per_layer_input|_base)?": _VOCABULARY,
    r".*(intermediate|ffn_hidden|ffn|ff)_(size|dim)(_mlp)?|n_inner|.*_lora_rank": _WIDTH,
    r"(n|num|moe_num)_(routed_|local_)?experts|zero_expert_num": _EXPERTS,
    r"num_experts_per_tok(en)?|moe_topk|moe_top_k|moe_k|top_k_experts": 2,
    r"n_group|num_expert_group|topk_group": 1,
    r"index_num_heads": 2,
    r"(mamba_)?chunk_size|mamba_d_state": 8,
}
_TOKEN = re.compile(r".*_token_(id|index)")


def shrunken_configs(config: Any) -> Iterator[Any]:
    """Of the language model, the smallest first. Some types tie their widths to each other, and
    so cannot be built from the smallest."""
    text = config.get_text_config(decoder=True)
    if getattr(text, "num_hidden_layers", 0) > MAX_LAYERS:
        raise InputError(f"the config has more than {MAX_LAYERS} layers")
    capped = _capped(text.to_dict())
    wanted = _rotations(text)
    for keys in (_narrowed(text, capped), capped):
        try:
            smaller = type(text).from_dict(copy.deepcopy(keys))
            same = _rotations(smaller) == wanted
        except Exception:  # each config class has checks, and errors, of its own
            continue
        if same:
            yield smaller


def _rotations(config: Any) -> list[Any]:
    layers = read_model(config.to_dict()).layers
    return [(layer.layer_type, layer.rope, layer.softmax_scale) for layer in layers]


def _capped(keys: dict[str, Any]) -> dict[str, Any]:
    def smaller(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return _capped(value)
        if isinstance(value, list):
            return [smaller(key, each) for each in value]
        if type(value) is not int:
            return value
        if _TOKEN.fullmatch(key):
            return value if value < _VOCABULARY else 0
        return min([value, *(cap for form, cap in _CAPS.items() if re.fullmatch(form, key))])

    dropped = ("quantization_config", "auto_map")
    return {key: smaller(str(key), value) for key, value in keys.items() if key not in dropped}


def _narrowed(config: Any, keys: dict[str, Any]) -> dict[str, Any]:
    """With at most four heads, and the hidden size in proportion."""
    spelt = {
        key: config.attribute_map.get(key, key) for key in ("num_attention_heads", "hidden_size")
    }
    heads, hidden = (keys.get(key) for key in spelt.values())
    if not isinstance(heads, int) or not isinstance(hidden, int) or heads <= 4:
        return keys
    narrow = keys | {spelt["num_attention_heads"]: 4}
    narrow[spelt["hidden_size"]] = 4 * (hidden // heads) if hidden % heads == 0 else 4 * _WIDTH
    for key, value in keys.items():
        if re.fullmatch(r".*(key_value|kv)_heads", key) and isinstance(value, int):
            narrow[key] = 4 if value == heads else min(value, 2)
    # Mamba's heads together are as wide as a multiple of the hidden size.
    for key in {"mamba_n_heads", "mamba_d_ssm"} & keys.keys():
        if isinstance(keys[key], int):
            narrow[key] = keys[key] * narrow[spelt["hidden_size"]] // hidden
    return narrow
