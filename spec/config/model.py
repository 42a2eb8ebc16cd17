"""What reading a config gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ropespec.spec.checkpoints.tensor import StoredTensor
from ropespec.spec.rope import Rope
from ropespec.spec.validation import InputError, one_of

CONFIG, PARAMS, GGUF, ONNX = "config.json", "params.json", "GGUF", "ONNX"
PARTS = ("vision", "indexer")

_RECURRENT = ("linear_attention", "mamba", "conv")


@dataclass(frozen=True)
class Layer:
    """The RoPE of one layer type. `layer_type` is None where the config has one for all."""

    layer_type: str | None
    rope: Rope
    # Where each field of the Rope, of its scaling and of attention came from.
    origins: Mapping[str, str] = field(hash=False)
    mla: bool = False
    # Of attention, where the config tells them.
    heads: int | None = None
    kv_heads: int | None = None
    softmax_scale: float | None = None  # where it is not 1 / sqrt(head_dim)
    # The cosines and sines, by position and pair, of a file that stores those and no parameters.
    table: tuple[StoredTensor, StoredTensor] | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Model:
    name: str
    layers: tuple[Layer, ...]
    # Sentences on whatever was not simply read from the config.
    assumptions: tuple[str, ...] = ()
    # For a preset, where its values came from.
    source: str | None = None
    # Those with a RoPE of their own. `layers` are the language model's.
    parts: Mapping[str, "Model"] = field(default_factory=dict, hash=False)
    format: str = CONFIG
    # By layer number, where the file lists them: whether it rotates, and its layer type.
    rotating: tuple[bool, ...] = ()
    layer_types: tuple[str, ...] = ()
    # The file that was read, by which the weights are found, and whether it is the hub's copy.
    path: Path | None = field(default=None, compare=False)
    from_hub: bool = field(default=False, compare=False)

    def layer(self, layer_type: str | None = None) -> Layer:
        """A part's name serves as a layer type."""
        if layer_type in PARTS:
            if layer_type not in self.parts:
                raise InputError(f"no {layer_type} part with RoPE was read in {self.name}")
            return self.parts[layer_type].layer()
        first = self.layers[0]
        if first.layer_type is None:
            if layer_type in _RECURRENT:
                raise InputError(f"{layer_type} layers have no RoPE")
            return first
        by_type = {str(layer.layer_type): layer for layer in self.layers}
        if layer_type is not None:
            return by_type[one_of("rotated layer type", layer_type, by_type)]
        if any(layer.rope != first.rope for layer in self.layers):
            raise InputError(
                f"{self.name} has a RoPE for each layer type: choose from {', '.join(by_type)}"
            )
        return first
