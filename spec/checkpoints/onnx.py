"""An ONNX model's nodes and shapes, and where its tensors lie.

`onnx.load` would bring every weight into memory. So the outer levels of the protobuf are walked
here, and the onnx package parses each node, and each tensor without its data.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from ropespec.spec.checkpoints.tensor import (
    Encoding,
    StoredTensor,
    beside,
    exactly,
    opened,
    size_of,
)
from ropespec.spec.validation import InputError

MAX_FIELDS = 2**19
MAX_BYTES = 2**31  # protobuf's own limit. Larger models keep their weights in another file.

# Numbers from onnx.proto: of fields in ModelProto, GraphProto and TensorProto, and of data types.
_GRAPH, _NODE, _INITIALIZER, _VALUE_INFOS, _RAW_DATA = 7, 1, 5, (11, 12, 13), 9
_DTYPES = {1: "float32", 10: "float16", 11: "float64", 16: "bfloat16"}
_NOT_ONNX = "not an ONNX model, or a damaged one"


@dataclass(frozen=True)
class OnnxGraph:
    """With its subgraphs, such as the branches of an If."""

    nodes: list[Any] = field(default_factory=list)
    tensors: dict[str, StoredTensor] = field(default_factory=dict)
    shapes: dict[str, list[int]] = field(default_factory=dict)  # 0 for a size that is not fixed


def read_onnx(path: Path) -> OnnxGraph:
    try:
        from google.protobuf.message import DecodeError
        from onnx import NodeProto, ValueInfoProto
    except ImportError:
        raise InputError(
            'reading ONNX needs the onnx package: run pip install ".[onnx]" in a clone of ropespec'
        ) from None
    graph = OnnxGraph()
    with opened(path) as file:
        if (size := size_of(file)) > MAX_BYTES:
            raise InputError("it is over 2 GiB, too large to be an ONNX model")
        wire = _Protobuf(file)
        graphs = [span for number, _, span in wire.fields(range(size)) if number == _GRAPH]
        if len(graphs) != 1:
            raise InputError(f"{_NOT_ONNX}: it needs one graph")
        try:
            for number, _, span in wire.fields(graphs[0]):
                if number == _NODE:
                    _add_node(graph, NodeProto.FromString(wire.read(span)), path)
                elif number in _VALUE_INFOS:
                    _add_shape(graph, ValueInfoProto.FromString(wire.read(span)))
                elif number == _INITIALIZER:
                    tensor = _initializer(wire, span, path)
                    graph.tensors[tensor.name] = tensor
        except (DecodeError, UnicodeError):
            raise InputError(_NOT_ONNX) from None
    return graph


def _add_node(graph: OnnxGraph, node: Any, path: Path) -> None:
    graph.nodes.append(node)
    for attribute in node.attribute:
        if node.op_type == "Constant" and attribute.HasField("t") and node.output:
            graph.tensors[node.output[0]] = _tensor(attribute.t, path)
        graph.tensors.update(
            {proto.name: _tensor(proto, path) for proto in attribute.g.initializer}
        )
        for info in attribute.g.value_info:
            _add_shape(graph, info)
        for inner in attribute.g.node:
            _add_node(graph, inner, path)


def _add_shape(graph: OnnxGraph, info: Any) -> None:
    graph.shapes[info.name] = [size.dim_value for size in info.type.tensor_type.shape.dim]


def _initializer(wire: "_Protobuf", whole: range, path: Path) -> StoredTensor:
    from onnx import TensorProto

    rest, data = [], None
    for number, start, span in wire.fields(whole):
        if number == _RAW_DATA:
            data = span
        else:
            rest.append(wire.read(range(start, span.stop)))
    return _tensor(TensorProto.FromString(b"".join(rest)), path, data)


def _tensor(proto: Any, path: Path, data: range | None = None) -> StoredTensor:
    from onnx import numpy_helper

    dtype, name, shape = _DTYPES.get(proto.data_type), str(proto.name), tuple(proto.dims)
    if dtype is None:
        return StoredTensor(name, b"", 0, shape, None)
    encoding = Encoding.of(dtype)
    if data is not None:
        return StoredTensor(name, path, data.start, shape, encoding).checked(data.stop)
    external = {entry.key: entry.value for entry in proto.external_data}
    try:
        if proto.data_location == proto.EXTERNAL:
            home, offset = beside(path, external.get("location")), int(external.get("offset", 0))
            with opened(home) as file:
                return StoredTensor(name, home, offset, shape, encoding).checked(size_of(file))
        content = numpy_helper.to_array(proto).tobytes()
    except ValueError as error:
        raise InputError(f"the data of {name}: {error}") from None
    return StoredTensor(name, content, 0, shape, encoding).checked(len(content))


class _Protobuf:
    def __init__(self, file: BinaryIO) -> None:
        self.file, self.seen = file, count(1)

    def fields(self, message: range) -> Iterator[tuple[int, int, range]]:
        """Each field's number, where it starts, and the bytes of its value."""
        start = message.start
        while start < message.stop:
            if next(self.seen) > MAX_FIELDS:
                raise InputError(f"damaged or too large: it has over {MAX_FIELDS:,} entries")
            self.file.seek(start)
            number, kind = divmod(self._varint(), 8)
            if not number or kind not in (0, 1, 2, 5):
                raise InputError(_NOT_ONNX)
            # Kinds 0 and 2 go on with a varint: the value itself, or the value's length.
            varint = self._varint() if kind in (0, 2) else 0
            here, size = self.file.tell(), {0: 0, 1: 8, 2: varint, 5: 4}[kind]
            if here + size > message.stop:
                raise InputError("truncated, or not an ONNX model: an entry runs past its end")
            yield number, start, range(here, here + size)
            start = here + size

    def read(self, span: range) -> bytes:
        self.file.seek(span.start)
        return exactly(self.file, len(span))

    def _varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            (byte,) = exactly(self.file, 1)
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise InputError(_NOT_ONNX)
