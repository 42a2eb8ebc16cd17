"""Top-level keys that switch RoPE off, or that change it in a way that a Rope cannot follow."""

import re
from difflib import get_close_matches

from ropespec.spec.config.reading import SPELLINGS, Reading, agreed
from ropespec.spec.rope import CONVENTIONS
from ropespec.spec.validation import InputError, listed

_READ_KEYS = {
    *SPELLINGS["rope_theta"],
    *SPELLINGS["partial_rotary_factor"],
    *SPELLINGS["rope_interleave"],
    *(f"rope_{name}" for name in CONVENTIONS if name != "pairing"),
    "rope_scaling",
    "rope_parameters",
    "rope_local_base_freq",
    "global_rope_theta",
    "local_rope_theta",
    "rotary_dim",
    "qk_rope_head_dim",
    "axes_dims_rope",
    "mrope_section",
    "rope_xpos",
    "rope_causal",
    "max_position_embeddings",
    "original_max_position_embeddings",
    "layer_rope_theta",
    "rope_scaling_layers",
    "no_rope_layers",
    "no_rope_layer_interval",
    "indexer_rope_interleave",
}
_ABOUT_ROPE = re.compile(r"(^|[^a-z])(m?rope|rotary|yarn|ntk|xpos)", re.IGNORECASE)

_PER_LAYER = "give rope_parameters a block for each layer type"
# Each key, the value (beside null) at which it changes nothing, and what it means otherwise.
_UNSUPPORTED_KEYS: dict[str, tuple[object, str]] = {
    "rope_ratio": (1, "releases of ChatGLM apply it to the base or to the positions"),
    "use_dynamic_ntk": (False, "Qwen 1's dynamic NTK grows in steps"),
    "rotary_scaling_factor": (1, "state the scaling in rope_scaling"),
    "rope_position_scale": (1, "state the scaling in rope_scaling"),
    "rope_type": ("default", "it belongs inside rope_scaling or rope_parameters"),
    "use_scaled_rope": (False, "state the scaling in rope_scaling"),
    "rotary_emb_scale_base": (0, "state xPos in rope_xpos"),
    "rotary_value": (False, "the values are rotated too"),
    "position_encoding_2d": (False, "each half of the head has a RoPE of its own"),
    "compress_rope_theta": (None, _PER_LAYER),
    "swa_rope_theta": (None, _PER_LAYER),
    "partial_rotary_factors": (None, _PER_LAYER),
}
_SWITCHES = ("use_rope", "rope", "rotary", "use_rotary_embedding", "use_rotary_embeddings")
_POSITION_KEYS = ("position_embedding_type", "position_embeddings_type")


def check_top_level(whole: Reading) -> None:
    _check_rope_is_on(whole)
    for key, (neutral, reason) in _UNSUPPORTED_KEYS.items():
        entry = agreed(whole.top, [key])
        if entry and entry.value != neutral:
            raise InputError(f"{entry} is not supported: {reason}")
    if whole.kind.name and not whole.kind.known and not any(map(_ABOUT_ROPE.search, whole.top)):
        whole.assume("No key mentions RoPE, so it is only assumed that the model has it.")
    understood = {*_READ_KEYS, *_UNSUPPORTED_KEYS, *_SWITCHES, *whole.kind.requires}
    absent = sorted(_READ_KEYS - set(whole.top))
    for key, entry in whole.top.items():
        if key in understood or entry.value is None:
            continue
        # Only a slip of a letter or two: the top level is full of keys with similar names.
        typed = key.strip().lower()
        alike = [
            name for name in absent if name[0] == typed[:1] and abs(len(name) - len(typed)) < 3
        ]
        if near := get_close_matches(typed, alike, n=1, cutoff=0.9):
            raise InputError(f"unknown key {entry.origin}: did you mean {near[0]!r}?")
        if _ABOUT_ROPE.search(key):
            whole.assume(f"{entry.origin} is not a key that ropespec knows, and was ignored.")


def _check_rope_is_on(whole: Reading) -> None:
    kind = whole.kind
    for key, needed in kind.requires.items():
        if key not in whole.top or whole.top[key].value != needed:
            raise InputError(f"model_type {kind.name} has no RoPE unless {key} is {needed!r}")
    if absent := [key for key in kind.needs if key not in whole.top]:
        raise InputError(f"model_type {kind.name} needs {absent[0]}, which transformers saves")
    # Without a model_type, alibi is how Rope.to_config spells ALiBi.
    alibi = agreed(whole.top, ["alibi"]) if kind.name else None
    if alibi and alibi.value:
        raise InputError(f"model_type {kind.name} with {alibi.origin} has no RoPE")
    for key in _SWITCHES:
        if key in whole.top and whole.top[key].value is False:
            raise InputError(f"the model has no RoPE: {whole.top[key]}")
    # Known types carry stale values of this key, which their code does not read.
    style = None if kind.known else agreed(whole.top, _POSITION_KEYS)
    if style and not _ABOUT_ROPE.search(str(style.value)):
        raise InputError(f"the model has no RoPE: {style}")


def check_layer_lists(reading: Reading, base: float, scaled: bool) -> None:
    """Lists that go by layer number may switch RoPE off in a layer, but may not vary it."""
    if bases := reading.at_top("layer_rope_theta"):
        rotating = [entry for entry in listed(bases.origin, bases.value) if entry]
        if not rotating:
            raise InputError(f"the model has no RoPE: {bases}")
        if any(entry != base for entry in rotating):
            raise InputError(f"{bases.origin} has a base other than {base:g}: {_PER_LAYER}")
    if scaled and (chosen := reading.at_top("rope_scaling_layers")):
        count, numbers = reading.at_top("num_hidden_layers"), listed(chosen.origin, chosen.value)
        if not count or count.value != len(numbers):
            raise InputError(f"{chosen.origin} scales only some layers: {_PER_LAYER}")
