"""Small models in each format, written by the format's own package."""

import json
import math

import gguf
import ml_dtypes
import numpy as np
from onnx import TensorProto, helper, numpy_helper, save
from safetensors.numpy import save_file

HEADS, KV_HEADS, WIDTH, HIDDEN, LAYERS = 4, 2, 16, 64, 2
CONFIG = {
    "model_type": "llama",
    "hidden_size": HIDDEN,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "max_position_embeddings": 4096,
    "rope_theta": 500000.0,
}
KEYS = {
    "embedding_length": HIDDEN,
    "attention.head_count": HEADS,
    "attention.head_count_kv": KV_HEADS,
    "context_length": 4096,
    "rope.freq_base": 500000.0,
}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}


def ladder(base=500000.0, width=WIDTH):
    return base ** (-np.arange(0, width, 2) / width)


def llama3_divisors(width=WIDTH, factor=8.0, low=1.0, high=4.0, original=8192):
    turns = original * ladder(width=width) / math.tau
    kept = np.clip((turns - low) / (high - low), 0, 1) if high > low else turns > high
    return (1 / (kept + (1 - kept) / factor)).astype(np.float32)


def weights(bias=False, seed=0):
    """By layer, projection and kind. Rows of a head have much in common, as trained ones do."""
    random = np.random.default_rng(seed)
    made = {}
    for layer in range(LAYERS):
        for name, heads in (("q", HEADS), ("k", KV_HEADS)):
            rows = random.normal(size=(heads, WIDTH, HIDDEN)) + random.normal(
                size=(heads, 1, HIDDEN)
            )
            made[layer, name, "weight"] = rows.reshape(-1, HIDDEN).astype(np.float32)
            if bias:
                made[layer, name, "bias"] = random.normal(size=heads * WIDTH).astype(np.float32)
    return made


def interleave(rows, width=WIDTH):
    """From the half pairing's order to the interleaved one's."""
    return rows.reshape(-1, 2, width // 2, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)


def each(tensors, change):
    return {key: change(rows) for key, rows in tensors.items()}


def write_folder(folder, config=CONFIG, tensors=(), shards=1, dtype=ml_dtypes.bfloat16):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    named = {
        f"model.layers.{layer}.self_attn.{name if '_' in name else name + '_proj'}.{kind}": rows
        for (layer, name, kind), rows in dict(tensors).items()
    }
    files = [f"model-{n + 1:05}-of-{shards:05}.safetensors" for n in range(shards)]
    homes = {
        name: files[n % shards] if shards > 1 else "model.safetensors"
        for n, name in enumerate(named)
    }
    for file in set(homes.values()):
        save_file({n: named[n].astype(dtype) for n in named if homes[n] == file}, folder / file)
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    return folder


def write_gguf(path, keys=KEYS, tensors=(), architecture="llama", quantised=None, **options):
    writer = gguf.GGUFWriter(path, architecture, **options)
    adders = {int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}
    adders |= {bool: writer.add_bool, list: writer.add_array}
    for key, value in keys.items():
        adders[type(value)](f"{architecture}.{key}", value)
    writer.add_token_list([f"word{n}" for n in range(50)])
    for key, rows in dict(tensors).items():
        name = f"{key}.weight" if isinstance(key, str) else "blk.{}.attn_{}.{}".format(*key)
        if quantised and rows.ndim == 2:
            kind = gguf.GGMLQuantizationType[quantised]
            writer.add_tensor(name, gguf.quantize(rows, kind), raw_dtype=kind)
        else:
            writer.add_tensor(name, np.ascontiguousarray(rows, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def tables(omega=None, rows=4096, amplitude=1.0, dtype=np.float32, positions=None):
    """As exporters make them: in float32, and then cast."""
    positions = np.arange(rows) if positions is None else positions
    omega = ladder() if omega is None else omega
    angles = np.outer(positions.astype(np.float32), omega.astype(np.float32))
    return [(turn(angles) * np.float32(amplitude)).astype(dtype) for turn in (np.cos, np.sin)]


def rotary(data="q", cos="cos", sin="sin", **attributes):
    return helper.make_node("RotaryEmbedding", [data, cos, sin, "ids"], [f"{data}'"], **attributes)


def write_onnx(path, table=None, nodes=None, shapes=None, tensors=(), **options):
    stored = dict(zip(("cos", "sin"), table or tables(), strict=True)) | dict(tensors)
    shapes = {"q": ["batch", HEADS, "tokens", WIDTH]} if shapes is None else shapes
    graph = helper.make_graph(
        [rotary()] if nodes is None else nodes,
        "model",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shapes[name]) for name in shapes],
        [],
        [numpy_helper.from_array(array, name) for name, array in stored.items()],
    )
    save(helper.make_model(graph), path, **options)
    return path
