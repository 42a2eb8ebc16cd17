"""A model's RoPE from the nodes of an ONNX graph that rotate, and the tables that they take."""

import math
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from ropespec.spec.checkpoints.onnx import OnnxGraph, read_onnx
from ropespec.spec.checkpoints.tensor import StoredTensor
from ropespec.spec.config.attention import MAX_HEADS
from ropespec.spec.config.layers import MAX_LAYER_TYPES
from ropespec.spec.config.model import ONNX, Layer, Model
from ropespec.spec.config.tables import rope_of_table
from ropespec.spec.precision import FLOAT32
from ropespec.spec.rope import Rope
from ropespec.spec.validation import InputError, number, printable, whole

MAX_TABLE_ENTRIES = 2**27

# The input that takes the cosines, by domain and operator. The sines are the next.
_COSINES = {
    ("", "RotaryEmbedding"): 1,
    ("ai.onnx", "RotaryEmbedding"): 1,
    ("com.microsoft", "RotaryEmbedding"): 2,
    ("com.microsoft", "GroupQueryAttention"): 7,
}


@dataclass(frozen=True)
class _RotaryNode:
    """What sets the rotation of a node. Nodes that agree on it make one layer type."""

    cos: str
    sin: str
    interleaved: bool
    rotary_dim: int  # 0 for the table's width


_Groups = dict[_RotaryNode, list[Any]]


def onnx_model(path: Path) -> Model:
    graph = read_onnx(path)
    makers = {output: node for node in graph.nodes for output in node.output}
    groups: _Groups = {}
    for node in filter(_rotates, graph.nodes):
        first = _COSINES.get((node.domain, node.op_type))
        if first is None:
            raise InputError(f"the operator {node.domain}.{node.op_type} is not supported")
        if len(node.input) < first + 2:
            raise InputError(f"its {node.op_type} node {node.name} has no tables")
        cos, sin = (_stored(graph, makers, name) for name in node.input[first : first + 2])
        interleaved = _integer(node, "interleaved") or _integer(node, "rotary_interleaved")
        key = _RotaryNode(cos, sin, bool(interleaved), _integer(node, "rotary_embedding_dim"))
        groups.setdefault(key, []).append(node)
    if not groups:
        raise InputError(
            "it has no RotaryEmbedding node, and no GroupQueryAttention that rotates: "
            "RoPE that is written out in plain operators is not read"
        )
    assumptions: list[str] = []
    layers = [_layer(graph, key, nodes, assumptions) for key, nodes in _merged(graph, groups)]
    if len(layers) == 1:
        layers = [replace(layers[0], layer_type=None)]
    return Model(ONNX, tuple(layers), tuple(assumptions), format=ONNX)


def _merged(graph: OnnxGraph, groups: _Groups) -> list[tuple[_RotaryNode, list[Any]]]:
    """An exporter may give each node its own copy of one table."""
    merged: dict[_RotaryNode, tuple[_RotaryNode, list[Any]]] = {}
    for key, nodes in groups.items():
        cos, sin = (_digest(graph.tensors[name]) for name in (key.cos, key.sin))
        merged.setdefault(replace(key, cos=cos, sin=sin), (key, []))[1].extend(nodes)
        if len(merged) > MAX_LAYER_TYPES:
            raise InputError(f"it has more than {MAX_LAYER_TYPES} different tables")
    return list(merged.values())


def _digest(tensor: StoredTensor) -> str:
    digest = sha256(repr(tensor.shape).encode())
    for run in tensor.runs(tensor.rows):
        digest.update(tensor.read(run).tobytes())
    return digest.hexdigest()


def _rotates(node: Any) -> bool:
    return "Rotary" in str(node.op_type) or bool(_integer(node, "do_rotary"))


def _integer(node: Any, name: str) -> int:
    return next((int(attribute.i) for attribute in node.attribute if attribute.name == name), 0)


def _stored(graph: OnnxGraph, makers: dict[str, Any], given: str) -> str:
    """The stored table behind an input, which may have been cast, or had its rows looked up."""
    name = given
    for _ in range(8):
        node = makers.get(name)
        if name in graph.tensors or node is None or not node.input:
            break
        looks_up = node.op_type == "Gather" and _integer(node, "axis") == 0
        if looks_up or node.op_type in ("Cast", "Identity"):
            name = node.input[0]
    if not (tensor := graph.tensors.get(name)):
        raise InputError(f"the table {given} is not stored, but given or computed when it runs")
    if not tensor.encoding or len(tensor.shape) < 2 or tensor.rows != tensor.shape[-2]:
        raise InputError(f"the table {name} must hold floats, with a row for each position")
    if tensor.rows < 2 or not 0 < tensor.rows * tensor.columns <= MAX_TABLE_ENTRIES:
        raise InputError(
            f"the table {name} must have two rows or more, and up to {MAX_TABLE_ENTRIES:,} entries"
        )
    return name


def _layer(graph: OnnxGraph, key: _RotaryNode, nodes: list[Any], assumptions: list[str]) -> Layer:
    cos, sin, node = graph.tensors[key.cos], graph.tensors[key.sin], nodes[0]
    rotary_dim = key.rotary_dim or 2 * cos.columns
    if cos.shape != sin.shape or rotary_dim != 2 * cos.columns:
        raise InputError(
            f"{key.cos} and {key.sin} must both have {rotary_dim // 2} columns, and equal shapes"
        )
    origins = {"rotary_dim": key.cos, "pairing": f"{node.op_type}'s attributes"}
    head_dim = next(filter(None, (_head_dim(graph, each) for each in nodes)), None)
    if head_dim or (node.op_type == "RotaryEmbedding" and not key.rotary_dim):
        origins["head_dim"] = f"{node.op_type}'s input"
    else:
        assumptions.append("No shape gives the head's width, so all of it was taken to rotate.")
    geometry = Rope(
        head_dim or rotary_dim,
        pairing="interleaved" if key.interleaved else "half",
        rotary_dim=rotary_dim,
        max_position_embeddings=cos.rows,
    )
    rope, doubt = rope_of_table(geometry, cos, sin)
    assumptions += [f"{key.cos} {doubt}"] if doubt else []
    fitted = ["base", "direction", "scaling", *vars(rope.scaling)]
    origins |= dict.fromkeys(fitted, f"fitted to {key.cos}")
    origins["max_position_embeddings"] = f"the rows of {key.cos}"
    counts = {_integer(each, name) for each in nodes for name in ("num_heads", "kv_num_heads")}
    counts = {whole("num_heads", count, 1, MAX_HEADS) for count in counts - {0}}
    heads, kv_heads = (max(counts), min(counts)) if counts else (None, None)
    origins |= dict.fromkeys(["heads", "kv_heads", "softmax_scale"], origins["pairing"])
    grouped = kv_heads if heads and kv_heads and heads % kv_heads == 0 else None
    label = printable(f"{key.cos}, from {node.name or node.op_type}")
    return Layer(label, rope, origins, False, heads, grouped, _scale(node, rope), (cos, sin))


def _head_dim(graph: OnnxGraph, node: Any) -> int | None:
    """From the shape of the data, or else of the cache of keys."""
    attention = node.op_type == "GroupQueryAttention"
    cache = graph.shapes.get(node.input[3], []) if attention else []
    data, heads = graph.shapes.get(node.input[0], []), _integer(node, "num_heads")
    if attention and not node.input[1]:  # q, k and v come packed
        heads += 2 * _integer(node, "kv_num_heads")
    widths = [shape[-1] for shape in (data, cache) if len(shape) == 4]
    widths += [data[-1] // heads] if len(data) == 3 and heads else []
    return next(filter(None, widths), None)


def _scale(node: Any, rope: Rope) -> float | None:
    stated = [attribute.f for attribute in node.attribute if attribute.name == "scale"]
    if node.op_type != "GroupQueryAttention" or not any(stated):
        return None
    usual = math.isclose(stated[0], rope.head_dim**-0.5, rel_tol=2 * FLOAT32.roundoff)
    return None if usual else number("scale", stated[0])
