"""The parts of a model that have a RoPE of their own: a vision tower, and an indexer."""

from dataclasses import replace
from typing import Any

from ropespec.spec.config.attention import MAX_HEADS
from ropespec.spec.config.model import Layer
from ropespec.spec.config.model_types import model_type, table
from ropespec.spec.config.reading import Keys, Reading, agreed, stated_keys
from ropespec.spec.validation import MAX_WIDTH, InputError, flag, whole

_WIDTH = ("index_head_dim", "indexer_head_dim", "sparse_index_dim")
_HEADS = ("index_n_heads", "indexer_n_heads", "sparse_num_index_heads")


def vision_tower(config: dict[str, Any], prefix: str, outer: str | None) -> Reading:
    """Real files give the tower the whole model's type, or none."""
    stated = config.get("model_type")
    named = isinstance(stated, str) and stated and stated != outer
    name = stated if named else table()["vision_types"].get(outer)
    kind = model_type(name)
    top = stated_keys(config, prefix)
    if not kind.known and not agreed(top, ["axes_dims_rope"]):
        raise InputError(f"it is not known whether the tower of {name or outer} has RoPE")
    return Reading(kind, top, {}, [kind.note] if kind.note else [])


def indexer(whole_model: Reading, attention: Layer) -> Layer | None:
    """Sparse attention chooses its keys with small heads of their own. These share attention's
    table, but often neither its pairing nor its window."""
    kind, top = whole_model.kind, _with_sparse_keys(whole_model.top)
    width, heads = agreed(top, _WIDTH), agreed(top, _HEADS)
    if width is None:
        return None
    if kind.name not in table()["indexers"]:
        raise InputError(f"it is not known whether the indexer of {kind.name} has RoPE")
    conventions = {"pairing": "half", "window": "leading", "output": "same"}
    conventions |= table()["indexers"][kind.name]
    origins = {**attention.origins, **dict.fromkeys(conventions, kind.origin)}
    if switch := agreed(top, ["indexer_rope_interleave"]):
        pairing = "interleaved" if flag(switch.origin, switch.value) else "half"
        if pairing != conventions["pairing"]:
            conventions |= {"pairing": pairing, "output": "same"}
        origins["pairing"] = switch.origin
    head_dim = whole(width.origin, width.value, attention.rope.rotary_dim, MAX_WIDTH)
    rope = replace(attention.rope, head_dim=head_dim, softmax_scale=None, **conventions)  # type: ignore[arg-type]
    origins |= {"head_dim": width.origin, "heads": (heads or width).origin, "kv_heads": kind.origin}
    count = whole(heads.origin, heads.value, high=MAX_HEADS) if heads else None
    return Layer(None, rope, origins, heads=count, kv_heads=1 if count else None)


def _with_sparse_keys(top: Keys) -> Keys:
    """MiniMax keeps them in a block."""
    block = top.get("sparse_attention_config")
    if block and isinstance(block.value, dict):
        return {**stated_keys(block.value, f"{block.origin}."), **top}
    return top
