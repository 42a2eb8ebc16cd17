import math
import sys

import numpy as np
import pytest
from formats.writing import KEYS, LLAMA3, llama3_divisors, weights, write_gguf

from ropespec import Linear, Llama3, LongRope, MRope, Proportional, Rope, Yarn, read_model
from ropespec.spec.checkpoints.gguf import _encodings

YARN = {
    "rope.scaling.type": "yarn",
    "rope.scaling.factor": 4.0,
    "rope.scaling.original_context_length": 1024,
}


@pytest.fixture
def read(tmp_path):
    def model(keys=(), tensors=(), architecture="llama"):
        return read_model(write_gguf(tmp_path / "m.gguf", KEYS | dict(keys), tensors, architecture))

    return model


@pytest.mark.parametrize(("architecture", "pairing"), [("llama", "interleaved"), ("qwen2", "half")])
def test_the_architecture_gives_the_pairing(read, architecture, pairing):
    model = read(architecture=architecture)
    layer = model.layer()
    assert layer.rope == Rope(16, 500000, pairing, max_position_embeddings=4096)
    assert (layer.heads, layer.kv_heads, model.assumptions) == (4, 2, ())
    assert layer.origins["base"] == f"{architecture}.rope.freq_base"


@pytest.mark.parametrize(
    ("keys", "scaling"),
    [
        ({"rope.scaling.factor": 2.5}, Linear(2.5)),
        ({"rope.scale_linear": 1.1}, Linear(1.1)),
        ({"rope.scaling.type": "none", "rope.scaling.factor": 4.0}, Rope(2).scaling),
        ({"rope.scaling.type": "linear", "rope.scaling.factor": 0.0}, Rope(2).scaling),
        (YARN, Yarn(4, 1024)),
        ({"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0}, Yarn(4, 4096)),
        (YARN | {"rope.scaling.yarn_attn_factor": 0.8}, Yarn(4, 1024)),
        (YARN | {"rope.scaling.yarn_log_multiplier": 1.0}, Yarn(4, 1024)),
    ],
)
def test_scalings_in_keys(read, keys, scaling):
    assert read(keys).layer().rope.scaling == scaling


def test_the_attention_factor_multiplies_yarn_s_own(read):
    scaling = read(YARN | {"rope.scaling.attn_factor": 2.0}).layer().rope.scaling
    assert scaling.attention_factor == pytest.approx(2 * (1 + math.log(4) / 10))


@pytest.mark.parametrize(("architecture", "ignored"), [("llama", True), ("mistral3", False)])
def test_a_key_that_llama_cpp_ignores_is_followed_and_named(read, architecture, ignored):
    model = read(YARN | {"rope.scaling.yarn_beta_fast": 8.0}, architecture=architecture)
    assert model.layer().rope.scaling.beta_fast == 8
    assert any("llama.cpp ignores it" in sentence for sentence in model.assumptions) == ignored


@pytest.mark.parametrize(("width", "factor"), [(128, 8), (64, 32)])
def test_llama3_is_recognised_in_its_divisors(read, width, factor):
    model = read({"attention.key_length": width}, {"rope_freqs": llama3_divisors(width, factor)})
    assert model.layer().rope.scaling == Llama3(factor, 8192, 1, 4)
    assert model.layer().rope.to_config()["rope_scaling"] == LLAMA3 | {"factor": factor}


def test_other_divisors_are_kept_as_they_are(read):
    divisors = (1, 3, 2, 5, 1.5, 7, 7, 2)
    model = read(tensors={"rope_freqs": np.array(divisors)})
    assert model.layer().rope.scaling == LongRope(divisors, divisors, 4096, 1, 1)
    assert "no named scaling" in model.assumptions[0]


def test_longrope(read):
    short, long = (1.1,) * 8, tuple(range(1, 9))
    keys = {"rope.scaling.original_context_length": 512, "rope.scaling.attn_factor": 1.19}
    lists = {"rope_factors_short": np.array(short), "rope_factors_long": np.array(long)}
    assert read(keys, lists, "phi3").layer().rope.scaling == LongRope(short, long, 512, 8, 1.19)


def test_sliding_window_layers_have_their_own_base_and_no_scaling(read):
    model = read({"attention.sliding_window": 512, "rope.scaling.factor": 8.0}, (), "gemma3")
    ropes = [model.layer(name).rope for name in ("full_attention", "sliding_attention")]
    assert [(rope.base, rope.scaling) for rope in ropes] == [
        (5e5, Linear(8)),
        (1e4, Rope(2).scaling),
    ]


def test_gemma_4(read):
    keys = {
        "attention.sliding_window": 512,
        "attention.sliding_window_pattern": [True, False],
        "attention.head_count_kv": [4, 1],
        "attention.key_length": 32,
        "attention.key_length_swa": 16,
        "rope.freq_base_swa": 100.0,
    }
    model = read(keys, {"rope_freqs": np.array([1] * 4 + [1e30] * 12)}, "gemma4")
    found = [(x.rope.head_dim, x.rope.base, x.rope.scaling, x.kv_heads) for x in model.layers]
    assert found == [(32, 5e5, Proportional(0.25), 1), (16, 100, Rope(2).scaling, 4)]


def test_mla_and_its_indexer(read):
    keys = YARN | {
        "attention.key_length": 576,
        "attention.key_length_mla": 192,
        "rope.dimension_count": 64,
        "rope.scaling.yarn_log_multiplier": 0.1,
        "attention.indexer.key_length": 128,
    }
    model = read(keys, (), "deepseek32")
    layer, indexer = model.layer(), model.layer("indexer").rope
    assert (layer.rope.head_dim, layer.rope.window, layer.kv_heads) == (192, "trailing", 4)
    assert layer.softmax_scale == pytest.approx((1 + math.log(4) / 10) ** 2 / math.sqrt(192))
    assert (indexer.head_dim, indexer.window, indexer.pairing) == (128, "leading", "half")


@pytest.mark.parametrize(
    ("name", "interleaved"), [("qwen2vl", False), ("glm4", False), ("qwen3vl", True)]
)
def test_sections(read, name, interleaved):
    rope = read({"rope.dimension_sections": [4, 2, 2, 0]}, (), name).layer().rope
    assert (rope.axes, rope.pairing) == (MRope((4, 2, 2), interleaved), "half")


@pytest.mark.parametrize(
    ("architecture", "keys", "tensors", "words"),
    [
        ("novel", {}, {}, "architecture novel is not supported"),
        ("gpt2", {}, {}, "has no RoPE"),
        ("baichuan", {"block_count": 40}, {}, "has no RoPE"),
        ("granitehybrid", {"rope.scaling.finetuned": False}, {}, "has no RoPE"),
        ("llama", {"rope.freq_base": "high"}, {}, "llama.rope.freq_base must be a number"),
        ("llama", {"rope.freq_base": math.nan}, {}, "llama.rope.freq_base must be from"),
        ("llama", {"rope.scaling.type": "yarm"}, {}, "did you mean 'yarn'"),
        ("llama", {"rope.dimension_count": 32}, {}, "rotary_dim must be from 2 to 16"),
        ("llama", {}, {"rope_freqs": np.ones(3)}, "for 8 pairs"),
        ("llama", {}, {"rope_freqs": np.zeros(8)}, "must be a positive number"),
        ("llama", YARN, {"rope_freqs": np.ones(8)}, "YaRN on top of"),
        ("phi3", {}, {"rope_factors_long": np.ones(8)}, "must be given together"),
    ],
)
def test_refusals(read, architecture, keys, tensors, words):
    with pytest.raises(ValueError, match=words):
        read(keys, tensors, architecture)


def test_a_folder_a_file_without_a_suffix_and_a_split_model(tmp_path):
    tensors = weights() | {"rope_freqs": llama3_divisors(128)}
    write_gguf(
        tmp_path / "m.gguf", KEYS | {"attention.key_length": 128}, tensors, split_max_tensors=2
    )
    first, second, last = sorted(tmp_path.iterdir())
    assert {Rope.from_config(path).scaling for path in (tmp_path, second)} == {
        Llama3(8, 8192, 1, 4)
    }
    last.unlink()
    with pytest.raises(ValueError, match=f"its part {last.name}: cannot read"):
        read_model(first)
    assert Rope.from_config(write_gguf(tmp_path / "sha256-0123")).base == 500000


def test_without_the_extra(read, monkeypatch, tmp_path):
    path = write_gguf(tmp_path / "m.gguf")
    _encodings.cache_clear()
    monkeypatch.setitem(sys.modules, "gguf", None)
    with pytest.raises(ValueError, match=r'pip install "\.\[gguf\]"'):
        read_model(path)
