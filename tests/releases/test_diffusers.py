"""What is read from each config, against the module that diffusers' own model builds from it."""

import importlib

import pytest

import ropespec

pytestmark = [pytest.mark.slow, pytest.mark.network]


ROTARY = {"use_rotary_positional_embeddings": True}
MODELS = [
    ("WanTransformer3DModel", {}),
    ("WanTransformer3DModel", {"attention_head_dim": 80, "rope_max_seq_len": 300}),
    ("HunyuanVideoTransformer3DModel", {}),
    ("HunyuanVideoTransformer3DModel", {"rope_theta": 99.0, "rope_axes_dim": [40, 56, 32]}),
    ("CogVideoXTransformer3DModel", ROTARY),
    ("CogVideoXTransformer3DModel", ROTARY | {"patch_size_t": 2, "attention_head_dim": 96}),
    ("Lumina2Transformer2DModel", {}),
    ("Lumina2Transformer2DModel", {"axes_dim_rope": [16, 48, 32], "axes_lens": [900, 700, 800]}),
    ("FluxTransformer2DModel", {}),
    ("Flux2Transformer2DModel", {}),
    ("Flux2Transformer2DModel", {"rope_theta": 500, "axes_dims_rope": [8, 56, 40, 24]}),
]


@pytest.mark.parametrize(("name", "keys"), MODELS)
def test_the_model_s_own_table_passes(name, keys):
    saved, kernel = importlib.import_module("survey.engines.diffusers_eager").built(name, **keys)
    read = ropespec.Rope.from_config
    assert read({"_class_name": name, **keys}) == read(saved)
    report = ropespec.check(kernel)
    assert report, report
