"""Reading a model's RoPE from its files, without transformers and without the model's code.

Start at `reader.py`. `model_types.toml` holds what a `model_type` implies.
"""

from ropespec.spec.config.model import PARTS, Layer, Model
from ropespec.spec.config.presets import preset_names
from ropespec.spec.config.reader import read_model

__all__ = ["PARTS", "Layer", "Model", "preset_names", "read_model"]
