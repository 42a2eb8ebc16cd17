"""The argument is the folder that holds sglang/. It runs in Triton's own interpreter."""

import os
import runpy
import sys
from unittest.mock import MagicMock

import torch

os.environ["TRITON_INTERPRET"] = "1"
for name in "attention.minimax_sparse.common.nvfp4", "gemm.bf16_splitk_gemm":
    sys.modules[f"sglang.kernels.ops.{name}"] = sys.modules["sglang.srt.utils"] = MagicMock()


def function(file, name):
    return runpy.run_path(f"{sys.argv[1]}/sglang/kernels/ops/attention/{file}.py")[name]


def query(dtype):
    """Token 2's offset is 2^31, which wraps to -2^31. Few pages of this are touched."""
    memory = torch.empty(2**32 + 64, dtype=dtype)
    q = memory.as_strided((3, 64), (2**30, 1), 2**31)
    q[:], memory[:64] = 1, -1
    return q


zeros, k, weight = torch.zeros(3).long(), torch.ones(3, 64).half(), torch.zeros(64).half()
no_turn, half_turn = (torch.tensor([[cos] * 32 + [0.0] * 32]) for cos in (1, -1))

norm = function("minimax_m3_qk_norm_rope", "qk_gemma_rmsnorm_rope")
got, _ = norm(query(torch.half), k, weight, weight, zeros, no_turn, 0.0, 64, 64, True)
assert got[:, 0].tolist() == [1, 1, -1], "each should be 1"

store = function("qk_norm_rope_cache", "qk_norm_rope_cache")
cache, v = torch.zeros(1, 64, dtype=torch.float8_e4m3fn), k.bfloat16()
tensors = query(torch.bfloat16), v, v, zeros, no_turn, cache, cache, zeros - 1
got, _ = store(*tensors, None, 0.0, 1.0, None, None)
assert got[:, 0].tolist() == [1, 1, -1], "each should be 1"

mrope, q = function("rotary_triton", "triton_mrope_fused"), query(torch.half)
mrope(q, k, half_turn, zeros.repeat(3, 1), [8, 12, 12], 64, 64, False, False, True, None)
assert q[:, 0].tolist() == [-1, -1, 1], "each should be -1"
