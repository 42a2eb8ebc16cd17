"""Reading a model's RoPE from its files, without transformers and without the model's code.

Start at `reader.py`. `model_types.toml` holds what a `model_type` implies.
"""

from ropespec.spec.config.model import PARTS, Layer, Model

__all__ = ["PARTS", "Layer", "Model"]
