import math

import ml_dtypes
import numpy as np
import pytest
from formats.writing import CONFIG, LLAMA3, ladder, llama3_divisors, rotary, tables, write_onnx
from onnx import TensorProto, helper

from ropespec import Linear, Llama3, Rope, Yarn, diff, read_model

PLAIN = Rope(16, 500000, max_position_embeddings=4096)
MICROSOFT = {"domain": "com.microsoft"}


def yarn_ladder(width):
    """Factor 4 over 1,024 positions."""
    fast, slow = (
        width * math.log(1024 / math.tau / turns) / 2 / math.log(5e5) for turns in (32, 1)
    )
    ramp = (np.arange(width // 2) - math.floor(fast)) / (math.ceil(slow) - math.floor(fast))
    return ladder(width=width) * (1 - 0.75 * np.clip(ramp, 0, 1))


SCALED = {
    Rope(2).scaling: (ladder(width=64), 1),
    Linear(4): (ladder(width=64) / 4, 1),
    Llama3(8, 8192, 1, 4): (ladder(width=64) / llama3_divisors(64), 1),
    Yarn(4, 1024): (yarn_ladder(64), 1 + math.log(4) / 10),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("scaling", SCALED, ids=lambda scaling: scaling.rope_type)
def test_the_parameters_are_found_in_the_table(tmp_path, scaling, dtype):
    omega, amplitude = SCALED[scaling]
    path = write_onnx(tmp_path / "m.onnx", tables(omega, 4096, amplitude, dtype), shapes={})
    expected = Rope(64, 500000, scaling=scaling, max_position_embeddings=4096)
    model = read_model(path)
    assert (model.layer().rope, model.assumptions) == (expected, ())
    assert diff(expected.to_config(), model)


def test_a_partial_interleaved_node_with_external_data(tmp_path):
    nodes = [rotary(interleaved=1, rotary_embedding_dim=16, num_heads=3)]
    external = {"save_as_external_data": True, "location": "m.data"}
    write_onnx(tmp_path / "m.onnx", None, nodes, {"q": ["batch", "tokens", 120]}, **external)
    expected = Rope(40, 500000, "interleaved", rotary_dim=16, max_position_embeddings=4096)
    assert Rope.from_config(tmp_path) == expected


def test_the_operators_of_onnxruntime(tmp_path):
    inputs = ["qkv", "", "", "past_key", "past_value", "lengths", "total", "cos", "sin"]
    counts = {"num_heads": 6, "kv_num_heads": 2, "do_rotary": 1, "scale": 0.5}
    nodes = [helper.make_node("GroupQueryAttention", inputs, ["out"], **counts, **MICROSOFT)]
    for shapes in ({"past_key": ["batch", 2, "past", 32]}, {"qkv": ["batch", "tokens", 320]}):
        layer = read_model(write_onnx(tmp_path / "m.onnx", None, nodes, shapes)).layer()
        assert (layer.rope.head_dim, layer.rope.rotary_dim) == (32, 16)
        assert (layer.heads, layer.kv_heads, layer.softmax_scale) == (6, 2, 0.5)
    nodes = [helper.make_node("RotaryEmbedding", ["q", "ids", "cos", "sin"], ["out"], **MICROSOFT)]
    assert Rope.from_config(write_onnx(tmp_path / "m.onnx", None, nodes)) == PLAIN


def test_tables_in_constants_that_are_cast_and_looked_up(tmp_path):
    nodes = [rotary(cos="cos3", sin="sin3")]
    for name, table in zip(("cos", "sin"), tables(dtype=np.float16), strict=True):
        value = helper.make_tensor("", TensorProto.FLOAT16, table.shape, table.ravel())
        nodes += [
            helper.make_node("Constant", [], [f"{name}1"], value=value),
            helper.make_node("Cast", [f"{name}1"], [f"{name}2"], to=TensorProto.FLOAT),
            helper.make_node("Gather", [f"{name}2", "ids"], [f"{name}3"]),
        ]
    assert Rope.from_config(write_onnx(tmp_path / "m.onnx", tables(rows=2), nodes)) == PLAIN


def test_each_different_table_is_a_layer_type(tmp_path):
    nodes = [rotary(), rotary("k", "cos2", "sin2"), rotary("x", "cos3", "sin3")]
    others = zip(["cos2", "sin2", "cos3", "sin3"], tables() + tables(ladder(1e4)), strict=True)
    model = read_model(write_onnx(tmp_path / "m.onnx", None, nodes, tensors=others))
    assert [layer.rope.base for layer in model.layers] == [5e5, 1e4]
    gemma = CONFIG | {"model_type": "gemma3_text", "head_dim": 16, "rope_local_base_freq": 1e4}
    assert diff(gemma, model)
    assert not diff(gemma | {"rope_local_base_freq": 2e4}, model) and not diff(CONFIG, model)


def spoilt(row, pair):
    cos, sin = tables()
    cos[row, pair] += 0.25
    return [cos, sin]


ROUNDED = np.arange(4096).astype(ml_dtypes.bfloat16)


@pytest.mark.parametrize(
    ("table", "cause", "position"),
    [
        (tables(ladder(1e4)), "wrong-base", 1),
        (tables(ladder() / 2), "lost-scaling", 1),
        (tables(ladder().astype(ml_dtypes.bfloat16)), "low-precision-frequency", None),
        (tables(positions=ROUNDED), "irregular-table", 257),
        (tables(positions=np.arange(1, 4097)), "irregular-table", 0),
        (spoilt(3333, 5), "irregular-table", 3333),
        (tables(amplitude=1.2), "wrong-amplitude", 0),
    ],
    ids=range(7),
)
def test_a_wrong_table(tmp_path, table, cause, position):
    path, good = write_onnx(tmp_path / "m.onnx", table), write_onnx(tmp_path / "good.onnx")
    for sides in ((CONFIG, path), (path, good)):
        (difference,) = diff(*sides).differences
        assert difference.id == cause and position in (None, difference.position)
    assert diff(path, path)


def test_a_table_without_its_scaling(tmp_path):
    (difference,) = diff(
        CONFIG | {"rope_scaling": LLAMA3}, write_onnx(tmp_path / "m.onnx")
    ).differences
    assert (difference.id, difference.pairs) == ("lost-scaling", (4, 5, 6, 7))


def test_a_pairing_that_no_weights_explain(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", None, [rotary(interleaved=1)])
    assert [difference.id for difference in diff(CONFIG, path).differences] == ["wrong-pairing"]


@pytest.mark.parametrize(
    ("table", "nodes", "words"),
    [
        (None, [], "no RotaryEmbedding node"),
        (None, [rotary(cos="input")], "input is not stored"),
        (None, [rotary(rotary_embedding_dim=8)], "must both have 4 columns"),
        (None, [helper.make_node("GemmaRotaryEmbedding", [], [], **MICROSOFT)], "not supported"),
        (tables(rows=1), None, "two rows or more"),
        (tables(dtype=np.int32), None, "must hold floats"),
        (tables(amplitude=math.nan), None, "not rotations"),
    ],
    ids=range(7),
)
def test_refusals(tmp_path, table, nodes, words):
    with pytest.raises(ValueError, match=words):
        read_model(write_onnx(tmp_path / "m.onnx", table, nodes))
