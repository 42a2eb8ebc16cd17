"""The setting for one layer type of a model: the model's numbers, in the kernel's own form."""

import json
import re
from dataclasses import replace
from hashlib import sha256
from typing import Any

import numpy as np

from ropespec.oracle.angles import spectrum
from ropespec.oracle.cases.capabilities import Capabilities
from ropespec.oracle.cases.settings import Setting
from ropespec.spec.axes import MRope
from ropespec.spec.call.signature import Signature
from ropespec.spec.config import Layer
from ropespec.spec.rope import Rope

# To change any of these, and keep the scores, the query and key weights must be permuted.
OF_WEIGHTS = ("pairing", "window", "direction")


def model_setting(layer: Layer, signature: Signature, capabilities: Capabilities) -> Setting:
    rope, scope = layer.rope, signature.scope
    if hands_over_window(layer, signature, capabilities):
        rope = replace(rope, head_dim=rope.rotary_dim)
    takes_axes = signature.takes("grid") or ("axes" in scope.options and not signature.consecutive)
    if isinstance(rope.axes, MRope) and not takes_axes:
        rope = replace(rope, axes=None)  # as for text, whose axes are all equal
    rope = with_fourth_axis(rope, capabilities)
    conventions: dict[str, Any] = capabilities.conventions | imposed(layer, signature, capabilities)
    if conventions["pairing"] != "interleaved":
        conventions["output"] = "same"
    rope = replace(rope, **conventions)
    if scope.mixes_tokens:
        rope = replace(rope, causal=capabilities.causal, softmax_scale=layer.softmax_scale)
    needed = replace(capabilities, axes="mrope" if rope.axes else None, xpos=bool(rope.xpos))
    needed.check_against(signature)
    label = re.sub(r"\W", "_", layer.layer_type or "model", flags=re.ASCII)
    heads = (layer.heads, layer.kv_heads or layer.heads) if layer.heads else None
    return Setting(
        f"{label}-{digest(rope)}",
        "the model's own parameters",
        rope,
        "full",
        heads=heads,
        layer_type=layer.layer_type,
    )


def with_fourth_axis(rope: Rope, capabilities: Capabilities) -> Rope:
    """ggml's operator serves a model's three sections as four, of which the last is 0."""
    axes = rope.axes
    if isinstance(axes, MRope) and capabilities.axes in ("mrope-4d", "mrope-interleaved-4d"):
        padding = (0,) * (4 - len(axes.sections))
        return replace(rope, axes=replace(axes, sections=axes.sections + padding))
    return rope


def hands_over_window(layer: Layer, signature: Signature, capabilities: Capabilities) -> bool:
    """Engines hand MLA's rotated channels over on their own. Attention needs the whole head."""
    return layer.mla and capabilities.window != "trailing" and not signature.scope.mixes_tokens


def imposed(layer: Layer, signature: Signature, capabilities: Capabilities) -> dict[str, str]:
    """The model's conventions, where the kernel's own would change what the model computes."""
    rope = layer.rope
    names: list[str] = []
    # A config that names no known type, and no pairing, says nothing of its weights.
    if (
        signature.data
        and not capabilities.converted_weights
        and layer.origins["pairing"] != "default"
    ):
        names += OF_WEIGHTS
        if rope.rotary_dim == rope.head_dim or hands_over_window(layer, signature, capabilities):
            names.remove("window")
        if rope.output != "same" and "output" not in signature.scope.options:
            names.remove("pairing")  # a cached key may have been written in either order
    if signature.scope.computes_table and _changes_numbers(rope, capabilities.dialect):
        names.append("dialect")
    theirs = {name: getattr(rope, name) for name in names}
    return {name: value for name, value in theirs.items() if value != getattr(capabilities, name)}


def _changes_numbers(rope: Rope, dialect: str) -> bool:
    other = replace(rope, dialect=dialect)
    if other.clauses() == rope.clauses():
        return False
    for length in (1, other.scaling.served_length(other) or 1):
        ours, theirs = spectrum(rope, length), spectrum(other, length)
        if ours.amplitude != theirs.amplitude or not np.array_equal(ours.omega, theirs.omega):
            return True
    return False


def digest(rope: Rope) -> str:
    return sha256(json.dumps(rope.to_config(), sort_keys=True).encode()).hexdigest()[:8]
