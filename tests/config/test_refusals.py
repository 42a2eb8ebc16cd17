"""What cannot be read faithfully is refused, in one line that names the cause."""

import pytest

from ropespec.spec.config.reader import read_model
from ropespec.spec.validation import InputError

BASIC = {"head_dim": 8, "max_position_embeddings": 4096}
LISTS = {"type": "longrope", "short_factor": [1] * 4, "long_factor": [2] * 4}


def refusal(config):
    with pytest.raises(InputError) as caught:
        read_model(config)
    assert str(caught.value).isprintable()
    return str(caught.value)


@pytest.mark.parametrize(
    ("block", "words"),
    [
        ({"type": "yarm", "factor": 2}, "'yarm': did you mean 'yarn'"),
        ({"rope_type": "xdrope"}, "rope_scaling.rope_type 'xdrope'"),
        ({"type": "yarn", "factor": 2, "beta_fst": 9}, "'beta_fst': did you mean 'beta_fast'"),
        ({"rope_typ": "linear", "factor": 2}, "did you mean 'rope_type'"),
        ({"factor": 2}, "factor needs a rope_type"),
        ({"type": "linear"}, "needs factor"),
        ({"type": "linear", "factor": "2*3"}, "factor must be a number"),
        ({"type": "linear", "factor": True}, "factor must be a number"),
        ({"type": "linear", "factor": float("nan")}, "factor must be from"),
        ({"type": "llama3", "factor": 8}, "needs low_freq_factor"),
        ({"type": "yarn", "factor": 2, "truncate": None}, "truncate must be true or false"),
        ({"type": "ntk", "alpha": 2, "factor": 3}, "disagree"),
        (LISTS | {"long_factor": [1, 2]}, "long_factor has 2 entries"),
        (LISTS | {"short_mscale": 1, "long_mscale": 1.2}, "long_mscale = 1.2 disagree"),
        ({"type": "mrope"}, "needs mrope_section"),
        ({"mrope_section": [1, 1, 1]}, "must add up to 4"),
        ({"use_fope": True}, "use_fope is not supported"),
        ("linear", "rope_scaling must be an object"),
        ({"factor": 2, "full_attention": {}}, "a block for each layer type"),
    ],
)
def test_rope_block(block, words):
    assert words in refusal(BASIC | {"rope_scaling": block})


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"head_dim": 7}, "head_dim gives an odd width, 7"),
        ({"head_dim": 8.5}, "head_dim must be an integer"),
        ({"head_dim": None}, "needs head_dim"),
        ({"rotary_pct": 0.4}, "rotary_pct gives an odd width, 3"),
        ({"rotary_dim": 16}, "rotary_dim, must be from 2 to 8"),
        ({"rotary_dim": 4, "partial_rotary_factor": 0.25}, "disagree"),
        ({"rope_theta": 100, "rotary_emb_base": 200}, "disagree"),
        ({"rope_theta": "1e4"}, "rope_theta must be a number"),
        ({"rope_theta": None}, "rope_theta is null"),
        ({"rope_tehta": 100}, "did you mean 'rope_theta'"),
        ({"rope_scalling": {"type": "linear"}}, "did you mean 'rope_scaling'"),
        ({"qk_rope_head_dim": 4}, "needs qk_nope_head_dim"),
        ({"rope_ratio": 500}, "rope_ratio"),
        ({"model_type": "novel", "use_dynamic_ntk": True}, "use_dynamic_ntk"),
        ({"model_type": "roformer", "rotary_value": True}, "rotary_value"),
        ({"model_type": "falcon", "alibi": True}, "falcon with alibi has no RoPE"),
        ({"model_type": "esm"}, "no RoPE unless position_embedding_type"),
        ({"model_type": "novel", "position_embedding_type": "absolute"}, "no RoPE"),
        ({"model_type": "novel", "patch_size": 14}, "image model"),
        ({"_class_name": "MochiTransformer3DModel"}, "image model"),
        ({"model_type": "clvp"}, "clvp is not supported"),
        ({"model_type": "hunyuan_vl", "text_config": {}}, "XD-RoPE"),
        ({"model_type": "clip", "text_config": {}}, "no RoPE"),
        ({"model_type": "qwen3_vl", "num_heads": 16}, "needs a text_config"),
        ({"model_type": "modernbert", "local_rope_theta": None}, "local_rope_theta is null"),
        ({"layer_rope_theta": [1e4, 0, 5e5]}, "layer_rope_theta"),
        ({"per_layer_config": {"0": {"head_dim": 4}}, "layer_types": ["a", "a"]}, "per_layer"),
        ({"model_type": "GPT-J "}, "did you mean 'gptj'"),
        ({"model_type": ["llama"]}, "model_type must be a string"),
        ({"rope_scaling": {"line\nbreak": 1}}, r"line\nbreak"),
    ],
)
def test_top_level(keys, words):
    assert words in refusal(BASIC | keys)


@pytest.mark.parametrize("name", ["gpt2", "bert", "t5", "bloom", "opt", "mpt", "mamba", "jamba"])
def test_models_without_rope(name):
    assert refusal(BASIC | {"model_type": name}) == f"model_type {name} has no RoPE"
