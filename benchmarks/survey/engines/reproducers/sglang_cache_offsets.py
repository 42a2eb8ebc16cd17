"""The argument is the folder that holds sglang/. It runs in Triton's own interpreter."""

import os
import runpy
import sys
from unittest.mock import MagicMock

import torch

os.environ["TRITON_INTERPRET"] = "1"
sys.modules["sglang.srt.environ"] = sys.modules["sglang.srt.utils"] = MagicMock()
file = f"{sys.argv[1]}/sglang/kernels/ops/attention/fused_qk_rope_reshape_and_cache.py"
rope = runpy.run_path(file)["fused_qk_rope_reshape_and_cache"]

# Few pages of this are touched. Token 2's offset is 2^31, which wraps to -2^31.
memory = torch.empty(2**32 + 16, dtype=torch.float16)
q = memory.as_strided((3, 1, 16), (2**30, 16, 1), 2**31)
q[:], memory[:16] = 1, 7
k, cache = torch.zeros(3, 1, 16).half(), torch.zeros(3, 1, 1, 16).half()
no_turn, zeros = torch.tensor([[1.0] * 8 + [0.0] * 8]).half(), torch.zeros(3).long()
got, *_ = rope(q, k, k, cache, cache, torch.arange(3), zeros, no_turn, None, None, True, True)
print("each token should be 1:", got[:, 0].tolist())
assert got[:, 0].tolist() == [1, 1, 7]
