"""The argument is the folder that holds vllm/."""

import sys
from pathlib import Path
from unittest.mock import MagicMock

import torch


class Operator(torch.nn.Module):
    register = staticmethod(lambda name: lambda operator: operator)
    enabled = staticmethod(lambda: False)

    def __init__(self, **options):
        super().__init__()


# The subpackage alone, since vllm/__init__.py needs a GPU.
others = "_aiter_ops config distributed kernels logger platforms triton_utils utils.flashinfer"
others += " utils.torch_utils"
for name in ("vllm", *(f"vllm.{each}" for each in others.split())):
    sys.modules[name] = MagicMock()
sys.modules["vllm.model_executor.custom_op"] = MagicMock(CustomOp=Operator, PluggableLayer=Operator)
sys.modules["vllm._aiter_ops"].rocm_aiter_ops.is_triton_rotary_embed_enabled = lambda: False
sys.path.insert(0, str(Path(sys.argv[1], "vllm/model_executor/layers")))
get_rope = __import__("rotary_embedding").get_rope


def table(original, **more):
    yarn = {"rope_type": "yarn", "rope_theta": 1e6, "factor": 4.0, **more}
    yarn["original_max_position_embeddings"] = original
    return get_rope(128, 8192, True, yarn, torch.float32).cos_sin_cache[:2048]


# For text, M-RoPE's three positions are equal, so its table should be plain YaRN's.
mrope = table(2048, mrope_section=[16, 24, 24])
print("largest difference from YaRN's table:", float((mrope - table(2048)).abs().max()))
assert not torch.allclose(mrope, table(2048), atol=0.5)
assert torch.equal(mrope, table(4 * 2048))
