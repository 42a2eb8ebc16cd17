import json

import pytest

from ropespec import Llama3, Rope, Yarn, diff, read_model

LLAMA = {"dim": 4096, "n_heads": 32, "n_kv_heads": 8, "n_layers": 32, "rope_theta": 500000.0}
YARN = {"original_max_position_embeddings": 16384, "factor": 16, "beta": 24, "alpha": 2}


def test_a_folder_with_a_params_json(tmp_path):
    (tmp_path / "params.json").write_text(json.dumps(LLAMA | {"head_dim": 64, "max_seq_len": 99}))
    layer = read_model(tmp_path).layer()
    assert layer.rope == Rope(64, 500000, "interleaved", max_position_embeddings=99)
    assert (layer.heads, layer.kv_heads, layer.origins["pairing"]) == (32, 8, "params.json")


@pytest.mark.parametrize(
    ("keys", "scaling"),
    [
        ({"use_scaled_rope": False, "yarn": None}, Rope(2).scaling),
        ({"use_scaled_rope": True}, Llama3(8, 8192, 1, 4)),
        ({"use_scaled_rope": True, "moe_args": {}}, Llama3(16, 8192, 1, 1)),
        ({"use_scaled_rope": True, "rope_scaling_factor": 32}, Llama3(32, 8192, 1, 4)),
        ({"yarn": YARN}, Yarn(16, 16384, 24, 2)),
        ({"yarn": YARN | {"apply_scale": True}}, Yarn(16, 16384, 24, 2)),
        ({"yarn": YARN | {"apply_scale": False}}, Yarn(16, 16384, 24, 2, attention_factor=1)),
    ],
)
def test_scalings(keys, scaling):
    assert Rope.from_config(LLAMA | keys).scaling == scaling


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"yarn": YARN | {"betta": 1}}, "did you mean 'beta'"),
        ({"yarn": 4}, "yarn must be an object"),
        ({"yarn": {"beta": 32}}, "it needs factor"),
        ({"yarn": YARN, "use_scaled_rope": True}, "two scalings"),
        ({"use_scaled_rope": "yes"}, "true or false"),
        ({"model_type": "distilbert"}, "has no RoPE"),
    ],
)
def test_refusals(keys, words):
    with pytest.raises(ValueError, match=words):
        read_model(LLAMA | keys)


def test_the_makers_files_agree_with_transformers():
    assert diff(LLAMA | {"use_scaled_rope": True}, "llama-3.1-8b")
    yarn = YARN | {"beta": 32, "alpha": 1, "apply_scale": False}
    assert diff(LLAMA | {"rope_theta": 1e6, "yarn": yarn}, {"model_type": "ministral3"})
    assert not diff(LLAMA | {"rope_theta": 1e6}, {"model_type": "ministral3"})
