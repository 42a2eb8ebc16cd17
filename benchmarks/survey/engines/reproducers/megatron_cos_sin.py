"""The argument is the folder that holds megatron/. flash-attn must not be installed."""

import runpy
import sys
from unittest.mock import MagicMock

import torch

sys.modules["megatron.core"] = MagicMock()
file = f"{sys.argv[1]}/megatron/core/models/common/embeddings/rope_utils.py"
rotate = runpy.run_path(file)["apply_rotary_pos_emb_with_cos_sin"]

x = torch.tensor([1.0, 0.0]).view(1, 1, 1, 2)
got = rotate(x, cos=torch.ones(1, 1), sin=torch.zeros(1, 1))
print("a turn by no angle should leave", x.flatten(), "and gives", got.flatten())
assert got[..., 0] == torch.tensor(1.0).cos()
