"""Transformer Engine's PyTorch code. Its released packages hold no CUDA source."""

import sys
from types import ModuleType

import torch

import ropespec
from survey.releases import TRANSFORMER_ENGINE

sys.modules["transformer_engine_torch"] = ModuleType("compiled")  # only fused=True calls it
attention = ropespec.import_isolated(
    "transformer_engine.pytorch.attention.rope", TRANSFORMER_ENGINE.unpacked()
)


@ropespec.kernel(layout="thd", table="tiled", scalings=("default", "linear"), empty=False)
class RotaryPositionEmbedding(torch.nn.Module):
    def __init__(self, rope):
        super().__init__()
        factor = getattr(rope.scaling, "factor", None)
        lengths = factor, rope.max_position_embeddings
        self.inner = attention.RotaryPositionEmbedding(rope.head_dim, 1.0, *lengths, rope.base)

    def forward(self, positions):
        angles = self.inner(positions.max().item() + 1)[positions, 0, 0]
        return angles.cos().float(), angles.sin().float()
