"""Types that state their RoPE in keys of their own, rewritten in the keys that the reader knows.

Each function takes the top-level keys, removes those that it has understood, and adds the usual
ones. A value keeps its origin, so that errors and `explain` name the key that the user wrote.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ropespec.spec.config.layers import block_of
from ropespec.spec.config.reading import ConfigValue, Reading, agreed
from ropespec.spec.validation import InputError, flag, listed, number, whole

Top = dict[str, ConfigValue]

_FRACTION = "partial_rotary_factor"
_CONTEXT = "max_position_embeddings"
_LOCAL, _GLOBAL = "sliding_attention", "full_attention"


def in_usual_keys(reading: Reading) -> Reading:
    top = dict(reading.top)
    if rewrite := _BY_TYPE.get(reading.kind.name or ""):
        rewrite(top, reading)
    return replace(reading, top=top)


def take(top: Top, key: str) -> ConfigValue | None:
    """Removes the key. A null counts as absent."""
    entry = top.pop(key, None)
    return entry if entry and entry.value is not None else None


def _scaling(top: Top) -> Top:
    entry = take(top, "rope_scaling") or take(top, "rope_parameters")
    return block_of(entry) if entry else {}


def _has_nested_blocks(top: Top) -> bool:
    """As transformers saves these types, once it has loaded them."""
    entry = agreed(top, ["rope_parameters"])
    return bool(entry and any(isinstance(inner.value, dict) for inner in block_of(entry).values()))


def _set_blocks(top: Top, blocks: dict[str, Any]) -> None:
    top["rope_parameters"] = ConfigValue(blocks, "rope_parameters")


def _baichuan(top: Top, reading: Reading) -> None:
    if _CONTEXT not in top:  # the 7B models have the key, and the 13B ones model_max_length alone
        raise InputError(f"model_type baichuan without {_CONTEXT} uses ALiBi, and has no RoPE")


def _chatglm(top: Top, reading: Reading) -> None:
    if style := take(top, "original_rope"):
        top["rope_interleave"] = style
    if groups := take(top, "multi_query_group_num"):
        grouped = agreed(top, ["multi_query_attention"])
        if grouped and grouped.value:
            top["num_key_value_heads"] = groups
    ratio = take(top, "rope_ratio")
    if not ratio or number(ratio.origin, ratio.value) == 1:
        return
    name = top.get("_name_or_path")
    if name and "chatglm2" in str(name.value).lower():
        top["rope_scaling"] = replace(ratio, value={"rope_type": "linear", "factor": ratio})
        reading.assume(f"{ratio} divides the positions, as {name.origin} says ChatGLM2.")
    else:
        top["rope_theta"] = ConfigValue(10000 * ratio.value, f"10000 * {ratio.origin}")
        reading.assume(f"{ratio} multiplies the base, as in ChatGLM3 and GLM-4 but not ChatGLM2.")


def _deepseek_v4(top: Top, reading: Reading) -> None:
    """Local layers are plain. Those that compress their keys have their own base, and the YaRN."""
    if width := take(top, "qk_rope_head_dim"):
        top["rotary_dim"] = width
    base, wide_base = take(top, "rope_theta"), take(top, "compress_rope_theta")
    if _has_nested_blocks(top):
        saved = block_of(top["rope_parameters"])
        local, compressed = (block_of(saved[k]) if k in saved else {} for k in ("main", "compress"))
    else:
        local = {"rope_theta": base} if base else {}
        compressed = _scaling(top) | ({"rope_theta": wide_base} if wide_base else {})
        if any(str(entry.value) == "yarn" for entry in compressed.values()):
            compressed.setdefault("attention_factor", ConfigValue(1.0, reading.kind.origin))
    _set_blocks(top, dict.fromkeys(reading.kind.layers, compressed) | {_LOCAL: local})


def _gemma4_vision(top: Top, reading: Reading) -> None:
    """Its code applies a one-axis RoPE to each half of a head, so a half is taken for the head."""
    take(top, "global_head_dim")
    if head := reading.at_top("head_dim"):
        top["head_dim"] = ConfigValue(whole(head.origin, head.value) // 2, f"{head.origin} / 2")
    scaling = _scaling(top)
    _set_blocks(top, {key: scaling[key] for key in scaling if scaling[key].value != "axial"})


def _kimi_vision(top: Top, reading: Reading) -> None:
    if published := agreed(top, ["vt_hidden_size"]):  # a key that transformers does not have
        top["rope_interleave"] = replace(published, value=True)
        reading.assume(
            "The tower's pairing is that of the published weights. transformers permutes them as "
            "it loads them, and pairs by halves."
        )
    if projected := take(top, "qkv_hidden_size"):
        take(top, "vt_hidden_size")
        top["hidden_size"] = projected


def _mimo_v2(top: Top, reading: Reading) -> None:
    local_base, local_head = take(top, "swa_rope_theta"), take(top, "swa_head_dim")
    head = reading.at_top("head_dim")
    if local_head and head and local_head.value != head.value:
        top |= {"head_dim": local_head, "global_head_dim": head}
    if local_base and not _has_nested_blocks(top):
        base = take(top, "rope_theta")
        scaled = _scaling(top) | ({"rope_theta": base} if base else {})
        _set_blocks(top, {_GLOBAL: scaled, _LOCAL: {"rope_theta": local_base}})


def _nemotron_nas(top: Top, reading: Reading) -> None:
    style = agreed(top, ["position_embedding_type"])
    if style and style.value in ("mistral_yarn", "rope_llama4"):
        top["rope_interleave"] = replace(style, value=True)
    blocks, heads = take(top, "block_configs"), reading.at_top("num_attention_heads")
    if blocks and heads:
        key = "attention.n_heads_in_group"
        groups = [_inside(block, key) for block in listed(blocks.origin, blocks.value)]
        count = whole(heads.origin, heads.value)
        each = [count // whole(key, group) for group in groups if group is not None]
        top["num_key_value_heads_per_layer"] = ConfigValue(each, f"{blocks.origin}' {key}")


def _inside(value: object, path: str) -> object:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _qwen(top: Top, reading: Reading) -> None:
    dynamic, trained = take(top, "use_dynamic_ntk"), reading.at_top("seq_length")
    if dynamic and flag(dynamic.origin, dynamic.value) and trained:
        top[_CONTEXT] = trained
        reading.assume(
            f"Only calls of up to {trained} tokens are described. Past that, {dynamic.origin} "
            "brings an NTK alpha of 3, 7, 15 and so on, with a step for each doubling."
        )


def _step3p5(top: Top, reading: Reading) -> None:
    """Bases and widths are lists by layer number. A scaling reaches only the global layers."""
    types = agreed(top, ["layer_types"])
    names = [str(name) for name in listed(types.origin, types.value)] if types else [_GLOBAL]
    others = take(top, "attention_other_setting")
    local_heads = others and block_of(others).get("num_attention_heads")
    if local_heads and (heads := reading.at_top("num_attention_heads")):
        each = [(local_heads if name == _LOCAL else heads).value for name in names]
        top["num_attention_heads_per_layer"] = replace(local_heads, value=each)
    by_layer = {"rope_theta": take(top, "rope_theta"), _FRACTION: take(top, f"{_FRACTION}s")}
    if _has_nested_blocks(top):
        return
    blocks: dict[str, Top] = {name: {} for name in names}
    for key, entry in by_layer.items():
        if entry is None:
            continue
        values = entry.value if isinstance(entry.value, list) else [entry.value] * len(names)
        if len(values) < len(names):
            raise InputError(f"{entry.origin} has fewer entries than layer_types")
        for name, value in zip(names, values, strict=False):
            if blocks[name].setdefault(key, replace(entry, value=value)).value != value:
                raise InputError(f"{entry.origin} varies among the {name} layers")
    blocks.get(_GLOBAL, {}).update(_scaling(top))
    _set_blocks(top, blocks)


def _zamba2(top: Top, reading: Reading) -> None:
    """Attention takes the hidden state and the embedding side by side, so a head is twice as wide
    as kv_channels. The softmax scale is still that of the single width."""
    if (long := take(top, "use_long_context")) and flag(long.origin, long.value):
        raise InputError(
            f"{long} is not supported: transformers says that it rescales the base, and does not"
        )
    hidden, heads = reading.at_top("hidden_size"), reading.at_top("num_attention_heads")
    take(top, "kv_channels")
    take(top, "attention_head_dim")  # which transformers works out again
    if hidden and heads:
        width = 2 * whole(hidden.origin, hidden.value) // whole(heads.origin, heads.value)
        top["head_dim"] = ConfigValue(width, f"2 * {hidden.origin} / {heads.origin}")
        top["query_pre_attn_scalar"] = ConfigValue(width / 2, reading.kind.origin)


_BY_TYPE: dict[str, Callable[[Top, Reading], None]] = {
    "baichuan": _baichuan,
    "chatglm": _chatglm,
    "deepseek_v4": _deepseek_v4,
    "gemma4_vision": _gemma4_vision,
    "kimi_k25_vision": _kimi_vision,
    "mimo_v2_flash": _mimo_v2,
    "nemotron-nas": _nemotron_nas,
    "qwen": _qwen,
    "step3p5": _step3p5,
    "zamba2": _zamba2,
}
