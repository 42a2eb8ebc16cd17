"""The argument is the folder that holds megatron/. It runs in Triton's own interpreter."""

import os
import runpy
import sys
from unittest.mock import MagicMock

import torch

os.environ["TRITON_INTERPRET"] = "1"
sys.modules["megatron.core.utils"] = MagicMock()
file = f"{sys.argv[1]}/megatron/core/fusions/fused_mla_yarn_rope_apply.py"
kernel = runpy.run_path(file)["rotary_fwd_kv_kernel"].fn  # without the autotuner

# One token of 3 heads, in tiles of 2. The fourth head of each tensor is not the kernel's.
kv, shared, cos, sin = torch.ones(4, 8), torch.ones(4), torch.ones(4), torch.zeros(4)
key, value = torch.zeros(4, 8), torch.zeros(4, 4)
sizes, strides = (4, 4, 4, 3, 1, None, None), (24, 8, 4, 24, 8, 12, 4)
kernel[1, 2](kv, shared, key, value, cos, sin, *sizes, *strides, 0, 1, BLOCK_H=2)
print("past the last head, the key should still be 0:", key[3])
assert key[3].all()
