"""tests/releases/test_diffusers.py holds these readings to diffusers' own modules."""

import pytest

from ropespec import Axial, Rope
from ropespec.spec.config.reader import read_model

ROTARY = {"use_rotary_positional_embeddings": True}


@pytest.mark.parametrize(
    ("name", "keys", "base", "widths", "heads"),
    [
        ("WanTransformer3DModel", {"rope_theta": 5}, 1e4, (44, 42, 42), (40, 40)),
        ("HunyuanVideoTransformer3DModel", {}, 256, (16, 56, 56), (24, 24)),
        ("CogVideoXTransformer3DModel", ROTARY, 1e4, (16, 24, 24), (30, 30)),
        ("Lumina2Transformer2DModel", {}, 1e4, (32, 32, 32), (24, 8)),
        ("Flux2Transformer2DModel", {}, 2000, (32, 32, 32, 32), (48, 48)),
    ],
)
def test_the_defaults(name, keys, base, widths, heads):
    layer = read_model({"_class_name": name, **keys}).layer()
    rope = layer.rope
    assert (rope.base, rope.pairing, rope.axes) == (base, "interleaved", Axial(widths))
    assert (layer.heads, layer.kv_heads) == heads
    assert Rope.from_config(rope.to_config()) == rope


@pytest.mark.parametrize(
    ("name", "keys", "cause"),
    [
        ("CogVideoXTransformer3DModel", {}, "has no RoPE"),
        ("WanTransformer3DModel", {"attention_head_dim": "wide"}, "attention_head_dim"),
        ("HunyuanVideoTransformer3DModel", {"rope_axes_dim": None}, "rope_axes_dim"),
        ("Flux2Transformer2DModel", {"axes_dims_rope": [32, 32, 32]}, "add up to 128"),
    ],
)
def test_refusals(name, keys, cause):
    with pytest.raises(ValueError, match=cause):
        read_model({"_class_name": name, **keys})
