"""A set as one C header: support.h, and then every tensor as an array of exact literals."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.oracle.golden.contents import tensor_name
from ropespec.oracle.golden.entry import ManifestEntry
from ropespec.oracle.golden.manifest import VectorSet
from ropespec.oracle.rounding import numpy_dtype
from ropespec.spec.precision import FLOAT8

_C_TYPES = {
    "float64": "double",
    "float32": "float",
    "float16": "uint16_t",
    "bfloat16": "uint16_t",
    "int64": "int64_t",
    "int32": "int32_t",
    **dict.fromkeys(("uint8", *FLOAT8), "uint8_t"),
}
_OUTPUT_PARTS = ("expected", "rounded", "budget", "pairs", "norm_budget")
_PER_LINE = 8


def c_header(stored: VectorSet, entries: Iterable[ManifestEntry]) -> str:
    lines = [Path(__file__).with_name("support.h").read_text(encoding="ascii")]
    cases, fused = list[str](), list[str]()
    for number, entry in enumerate(entries):
        symbol = f"ropespec_{number}"
        tensors = stored.checked(entry) | dict(_numbers(entry.config))
        tensors |= dict(_numbers(entry.fused["numbers"] if entry.fused else {}))
        lines += _tensors(symbol, _typed(entry, tensors))
        (fused if entry.fused else cases).append(_case(symbol, entry, list(tensors)))
    lines += [
        f"#define ROPESPEC_VERSION {stored.version}",
        f"#define ROPESPEC_PRECISION {_string(stored.precision.name)}",
        *_array("ropespec_cases", "ROPESPEC_CASE_COUNT", cases),
        *_array("ropespec_fused_cases", "ROPESPEC_FUSED_CASE_COUNT", fused),
        "#endif\n",
    ]
    return "\n".join(lines)


def _array(name: str, count: str, cases: list[str]) -> Iterator[str]:
    yield f"#define {count} {len(cases)}"
    if cases:
        yield from (f"static const ropespec_case {name}[{count}] = {{", *cases, "};\n")
    else:  # C has no empty array
        yield f"static const ropespec_case *const {name} = NULL;\n"


def _typed(entry: ManifestEntry, tensors: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """With the 8-bit floats, which a file holds as bits, in their own dtypes."""
    typed = dict(tensors)
    for output in entry.outputs:
        for name in {output, tensor_name(output, "rounded")} & tensors.keys():
            if tensors[name].dtype == np.uint8 and entry.dtype_of(output) in FLOAT8:
                typed[name] = tensors[name].view(numpy_dtype(entry.dtype_of(output)))
    return typed


def _numbers(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
    """So that a runner needs no JSON parser. true and false become 1 and 0."""
    for key, value in config.items():
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{key}.")
        elif (array := np.atleast_1d(value)).size and array.dtype.kind in "bif":
            yield prefix + key, array.astype(np.float64)


def _tensors(symbol: str, tensors: Mapping[str, NDArray[Any]]) -> Iterator[str]:
    for index, tensor in enumerate(tensors.values()):
        literals = _literals(tensor.ravel())
        yield f"static const {_C_TYPES[tensor.dtype.name]} {symbol}_{index}[] = {{"
        for start in range(0, len(literals), _PER_LINE):
            yield ",".join(literals[start : start + _PER_LINE]) + ","
        yield "};"
    yield f"static const ropespec_tensor {symbol}[] = {{"
    for index, (name, tensor) in enumerate(tensors.items()):
        shape = _braces(*tensor.shape)
        fields = _string(name), _dtype(tensor.dtype.name), tensor.ndim, shape, tensor.size
        yield f"    {_braces(*fields, f'{symbol}_{index}')},"
    yield "};\n"


def _literals(values: NDArray[Any]) -> list[str]:
    if values.dtype.itemsize == 2 or values.dtype.name in FLOAT8:
        return list(map(hex, values.view(f"u{values.itemsize}").tolist()))
    if values.dtype.kind != "f":
        return list(map(str, values.tolist()))
    suffix = "f" if values.dtype == np.float32 else ""
    parts = (value.hex().partition("p") for value in values.tolist())
    return [f"{digits.rstrip('0')}p{exponent}{suffix}" for digits, _, exponent in parts]


def _case(symbol: str, entry: ManifestEntry, names: list[str]) -> str:
    def output(result: str) -> str:
        wanted = (tensor_name(result, part) for part in _OUTPUT_PARTS)
        pointers = (f"&{symbol}[{names.index(n)}]" if n in names else "NULL" for n in wanted)
        return _braces(_string(result), *pointers)

    rope, config = entry.case.rope, json.dumps(entry.config)
    texts = entry.id, entry.file, entry.scope, entry.variant, entry.layout, entry.pairing
    fields = (
        *map(_string, (*texts, entry.table or "", rope.scaling.rope_type, config)),
        *(_dtype(entry.dtype), rope.head_dim, rope.rotary_dim, rope.base.hex()),
        *(len(names), symbol, len(entry.outputs), _braces(*map(output, entry.outputs))),
        _string(", ".join(entry.fused["stages"]) if entry.fused else ""),
        _string(json.dumps(entry.fused["options"] if entry.fused else {})),
    )
    return f"    {_braces(*fields)},"


def _braces(*fields: object) -> str:
    return "{" + ", ".join(map(str, fields)) + "}"


def _dtype(name: str) -> str:
    return f"ROPESPEC_{name.upper()}"


def _string(text: str) -> str:
    """A manifest's text stays text. A question mark could begin a trigraph."""
    escapes = {ord(char): f"\\{char}" for char in '"\\?'}
    plain = (
        escapes.get(byte, chr(byte)) if 32 <= byte < 127 else f"\\{byte:03o}"
        for byte in text.encode(errors="replace")
    )
    return f'"{"".join(plain)}"'
