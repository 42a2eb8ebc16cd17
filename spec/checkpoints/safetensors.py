"""Where the tensors of a folder's safetensors files lie.

The safetensors package maps a whole file into memory, and gives NumPy no float8.
"""

import json
from pathlib import Path
from typing import Any

from ropespec.spec.checkpoints.tensor import (
    Encoding,
    StoredTensor,
    beside,
    exactly,
    opened,
    size_of,
)
from ropespec.spec.files import LIMITS, read_file
from ropespec.spec.validation import InputError, listed, whole

_DTYPES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "I8": "int8",
}
_INDEX = "safetensors index"


def shards(folder: Path, stem: str) -> list[Path]:
    """Those that the index names, or else those that are there."""
    index = folder / f"{stem}.safetensors.index.json"
    if (single := folder / f"{stem}.safetensors").exists():
        return [single]
    if not index.exists():
        return sorted(folder.glob(f"{stem}*.safetensors"))
    homes = _object(read_file(index, _INDEX), index.name).get("weight_map")
    if not isinstance(homes, dict):
        raise InputError(f"{index} has no weight_map")
    return sorted({beside(index, name) for name in homes.values()})


def read_safetensors(path: Path) -> dict[str, StoredTensor]:
    with opened(path) as file:
        try:
            length, end = int.from_bytes(exactly(file, 8), "little"), size_of(file)
            if length > LIMITS[_INDEX] << 20:
                raise InputError(f"not safetensors, or its header is over {LIMITS[_INDEX]} MiB")
            header = _object(exactly(file, length), "its header")
            header.pop("__metadata__", None)
            return {
                name: _tensor(path, name, entry, 8 + length).checked(end)
                for name, entry in header.items()
            }
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


def _object(content: bytes, name: str) -> dict[str, Any]:
    try:
        found = json.loads(content)
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, dict):
        raise InputError(f"damaged: {name} is not a JSON object")
    return found


def _tensor(path: Path, name: str, entry: object, data: int) -> StoredTensor:
    keys = entry if isinstance(entry, dict) else {}

    def sizes(key: str) -> tuple[int, ...]:
        label = f"{key} of {name}"
        return tuple(whole(label, size, 0, 2**62) for size in listed(label, keys.get(key)))

    shape, offsets, dtype = sizes("shape"), sizes("data_offsets"), str(keys.get("dtype"))
    if len(offsets) != 2 or len(shape) > 64:
        raise InputError(f"damaged: {name} has no sensible shape and place")
    encoding = Encoding.of(_DTYPES[dtype]) if dtype in _DTYPES else None
    return StoredTensor(name, path, data + offsets[0], shape, encoding).checked(data + offsets[1])
