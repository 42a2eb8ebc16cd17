"""A bad file gets an InputError, and never another exception."""

import json
import struct
from contextlib import suppress

import numpy as np
import onnx
import pytest
from formats.writing import (
    CONFIG,
    KEYS,
    ladder,
    tables,
    weights,
    write_folder,
    write_gguf,
    write_onnx,
)

from ropespec import diff, read_model
from ropespec.spec.validation import InputError


def gguf_file(folder):
    tensors = weights() | {"rope_freqs": np.ones(8)}
    return write_gguf(folder / "m.gguf", KEYS, tensors, "qwen2", "Q8_0"), folder / "m.gguf"


def onnx_file(folder):
    return write_onnx(folder / "m.onnx", tables(ladder(), 4)), folder / "m.onnx"


def safetensors_file(folder):
    return write_folder(folder / "m", CONFIG, weights()), folder / "m" / "model.safetensors"


FILES = [gguf_file, onnx_file, safetensors_file]


@pytest.mark.parametrize("write", FILES)
def test_a_truncated_file(tmp_path, write):
    model, path = write(tmp_path)
    whole = path.read_bytes()
    for size in (0, 3, *range(9, 400, 23), len(whole) // 2, len(whole) - 40):
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match=r"truncated|not a GGUF|not an ONNX") as error:
            diff(CONFIG, model)
        assert path.name in str(error.value)


@pytest.mark.parametrize("count", [12, pytest.param(400, marks=pytest.mark.slow)])
@pytest.mark.parametrize("write", FILES)
def test_changed_bytes(tmp_path, write, count):
    model, path = write(tmp_path)
    source, whole = write_folder(tmp_path / "source", CONFIG, weights()), path.read_bytes()
    random, refused = np.random.default_rng(0), 0
    for _ in range(count):
        changed = bytearray(whole)
        changed[random.integers(min(len(whole), 1500))] = random.choice([0, 1, 9, 57, 128, 255])
        path.write_bytes(changed)
        refused += 1
        with suppress(InputError):
            str(diff(source, model))
            refused -= 1
    assert 0 < refused < count


def header(tensors, keys, rest=b""):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + rest


def key(kind):
    return struct.pack("<Q1sI", 1, b"a", kind)


@pytest.mark.parametrize(
    ("name", "start", "words"),
    [
        ("m.gguf", header(2**60, 0), "claims 1,152,921,504,606,846,976 tensors"),
        ("m.gguf", header(0, 2**30), "keys, of 65,536 at most"),
        ("m.gguf", header(0, 1, key(8) + struct.pack("<Q", 2**63)), "past the end"),
        ("m.gguf", header(0, 1, key(9) + struct.pack("<IQ", 8, 2**28)), "more strings"),
        ("m.gguf", header(0, 1, key(9) + struct.pack("<IQ", 9, 1)), "has the type 9"),
        ("m.gguf", header(0, 9), "appears twice"),
        ("m.gguf", header(0, 0), "no general.architecture"),
        ("m.gguf", b"GGUF" + struct.pack(">I", 3), "little-endian"),
        ("m.gguf", b"version https://git-lfs", "not a GGUF file"),
        ("m.onnx", b"", "over 2 GiB"),
    ],
    ids=range(10),
)
def test_a_huge_file_of_zeros_is_not_read_through(tmp_path, name, start, words):
    with (tmp_path / name).open("wb") as file:
        file.write(start)
        file.truncate(2**33)
    with pytest.raises(InputError, match=words):
        read_model(tmp_path / name)


@pytest.mark.parametrize("name", ["../m.data", "ABSOLUTE", ""])
def test_a_file_cannot_name_one_outside_its_folder(tmp_path, name):
    name, folder = name.replace("ABSOLUTE", str(tmp_path / "m.data")), write_folder(tmp_path / "m")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"q": name}}))
    path = write_onnx(tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = name
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    for source in (folder, folder / "m.onnx"):
        with pytest.raises(InputError, match="not a file in its folder"):
            diff(CONFIG, source)


def test_a_missing_shard(tmp_path):
    write_folder(tmp_path, CONFIG, weights(), shards=2)
    (tmp_path / "model-00002-of-00002.safetensors").unlink()
    with pytest.raises(InputError, match=r"cannot read .*00002-of"):
        diff(tmp_path, CONFIG)
