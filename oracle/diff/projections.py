"""Finds the tensors that have a row for each channel of q or k, under each format's names."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from ropespec.spec.checkpoints.gguf import read_gguf
from ropespec.spec.checkpoints.onnx import read_onnx
from ropespec.spec.checkpoints.safetensors import read_safetensors, shards
from ropespec.spec.checkpoints.tensor import StoredTensor
from ropespec.spec.config import Model
from ropespec.spec.config.model import CONFIG, GGUF, ONNX, PARAMS

_ROLES = {
    "q": ("q_proj", "wq", "attn_q", "q_b_proj", "wq_b", "attn_q_b"),
    "k": ("k_proj", "wk", "attn_k"),
    "latent": ("kv_a_proj_with_mqa", "wkv_a_with_mqa", "attn_kv_a_mqa"),  # ends in MLA's one key
    "qkv": ("qkv_proj", "attn_qkv", "W_pack", "c_attn", "query_key_value"),
    "q norm": ("q_norm", "q_layernorm", "attn_q_norm"),
    "k norm": ("k_norm", "k_layernorm", "attn_k_norm"),
}
_ROLE_OF = {name: role for role, names in _ROLES.items() for name in names}
_NAME = re.compile(
    r"(?:^|\.)(?:layers|blk|h)\.(\d{1,6})\.(?:(?:self_)?(?:attn|attention)\.)?(\w+)"
    r"(?:\.MatMul|\.Add|\.layernorm)?\.(weight|bias)$"
)
_OTHER_PART = re.compile(r"vision|visual|audio|mtp|^[av]\.")
_PICKLES = ("pytorch_model*.bin", "consolidated*.pth")


@dataclass(frozen=True, order=True)
class Slot:
    layer: int
    role: str
    kind: str  # "weight" or "bias"


@dataclass(frozen=True)
class Projection:
    tensor: StoredTensor
    rows: range


@dataclass(frozen=True)
class ModelWeights:
    projections: Mapping[Slot, Projection]
    # Where there are none, why. `exist` is whether the model has weights all the same.
    reason: str = "has no q and k weights under a name that is known"
    exist: bool = True


def weights_of(model: Model) -> ModelWeights:
    path, none = model.path, ModelWeights({}, "has no weights", exist=False)
    if path is None:
        return none
    if model.format == GGUF:
        tensors = read_gguf(path).tensors
    elif model.format == ONNX:
        tensors = _onnx_tensors(model)
    elif path.name not in (CONFIG, PARAMS):  # a config that was copied out of its folder
        return none
    else:
        files = shards(path.parent, "consolidated" if model.format == PARAMS else "model")
        if model.from_hub and not (files and all(file.exists() for file in files)):
            return ModelWeights(
                {}, f"has weights that are not here: run `hf download {model.name}`"
            )
        if not files and any(any(path.parent.glob(pattern)) for pattern in _PICKLES):
            return ModelWeights({}, "has its weights in a pickle, which is never opened")
        tensors = {k: v for file in files for k, v in read_safetensors(file).items()}
    if not any(len(tensor.shape) > 1 for tensor in tensors.values()):
        return none
    return ModelWeights(dict(_projections(model, tensors)))


def _onnx_tensors(model: Model) -> dict[str, StoredTensor]:
    """MatMul's weight has a column for each output. It may have lost its name, but not the node."""
    assert model.path
    graph = read_onnx(model.path)
    tables = {tensor.name for layer in model.layers for tensor in layer.table or ()}
    tensors = {name: tensor for name, tensor in graph.tensors.items() if tensor.name not in tables}
    for node in graph.nodes:
        if node.op_type == "MatMul" and len(node.input) == 2 and node.input[1] in tensors:
            weight = replace(tensors[node.input[1]], transposed=True)
            tensors[node.input[1]] = tensors[f"{node.name}.weight".replace("/", ".")] = weight
    return tensors


def _projections(
    model: Model, tensors: Mapping[str, StoredTensor]
) -> Iterator[tuple[Slot, Projection]]:
    first = model.layers[0]
    width, heads, kv_heads = first.rope.head_dim, first.heads, first.kv_heads
    for name, tensor in tensors.items():
        match = _NAME.search(name)
        if not match or _OTHER_PART.search(name) or not (role := _ROLE_OF.get(match[2])):
            continue
        if role != "qkv":
            spans = {role: range(tensor.rows)}
        elif heads and kv_heads and tensor.rows == (heads + 2 * kv_heads) * width:
            spans = {
                "q": range(heads * width),
                "k": range(heads * width, (heads + kv_heads) * width),
            }
        else:
            continue
        for role, rows in spans.items():
            yield Slot(int(match[1]), role, match[3]), Projection(tensor, rows)
