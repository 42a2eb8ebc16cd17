"""What a config says of each layer, by its number."""

from dataclasses import dataclass
from typing import Any

from ropespec.spec.config.model import Layer, Model

_WITHOUT_ATTENTION = ("linear_attention", "mamba", "conv", "recurrent", "mlp", "moe")


@dataclass(frozen=True)
class LayerRule:
    layer: Layer  # for one that does not rotate, only its softmax scale counts
    rotates: bool


@dataclass(frozen=True)
class Schedule:
    stated: Model
    config: Any  # of the language model, with the lists that transformers has filled in

    def _entry(self, number: int, *keys: str) -> Any:
        lists = (getattr(self.config, key, None) or () for key in keys)
        return next((each[number] for each in lists if number < len(each)), None)

    def layer_type(self, number: int) -> str | None:
        name: str | None = self._entry(number, "layer_types", "layers_block_type")
        return name

    def attends(self, number: int) -> bool:
        """Whether text attends to text in this layer."""
        crosses = number in (getattr(self.config, "cross_attention_layers", None) or ())
        return not crosses and self.layer_type(number) not in _WITHOUT_ATTENTION

    @property
    def rotates_values(self) -> bool:
        """DeepSeek-V4's rotated keys are also its values."""
        return bool(self.config.model_type == "deepseek_v4")

    def expected(self, number: int) -> LayerRule:
        kind = self.layer_type(number)
        layers = self.stated.layers
        own = [layer for layer in layers if kind is None or layer.layer_type in (None, kind)]
        rotates = bool(own)
        # Despite its name, no_rope_layers has a 1 for each layer that rotates.
        if (switch := self._entry(number, "no_rope_layers", "layer_rope_theta")) is not None:
            rotates = bool(switch)
        elif self.config.model_type == "cohere2_moe":
            dense = self._entry(number, "mlp_layer_types") == "dense"
            forced = dense and self.config.prefix_dense_sliding_window_pattern == 1
            rotates = forced or kind == "sliding_attention"
        return LayerRule((own or layers)[0], rotates)
