"""The pinned releases. Nothing of theirs is committed."""

import re
from pathlib import Path

from survey.downloads import Release


def installed(package: str) -> str:
    """The version of one that `make` does install."""
    pins = (Path(__file__).parents[2] / "constraints.txt").read_text("utf-8")
    return re.findall(rf"^{package}==(.*)", pins, re.M)[0]


VLLM = Release("vllm==0.36.0", r"^vllm/.*\.py$", label="-python")
VLLM_CUDA = Release("vllm==0.36.0", r"^[^/]*/csrc/", sdist=True)
SGLANG = Release(
    "sglang==1.0.1", r"^sglang/(kernels|srt/layers/rotary_embedding)/", label="-kernels"
)
FLASHINFER = Release(
    "flashinfer-python==0.7.8", r"^flashinfer/(rope.py|data/(include|cccl|csrc)/)", label="-rope"
)
GGML = Release("llama-cpp-python==0.3.38", r"/llama.cpp/ggml/(include|src)/", sdist=True)
UNSLOTH = Release(
    "unsloth==2026.10.9", r"^(unsloth/kernels|studio/backend/core/inference)/", label="-kernels"
)
LMDEPLOY = Release("lmdeploy==0.18.0", r"^lmdeploy/pytorch/.*\.py$", label="-python")
FLAGGEMS = Release("flag-gems==5.0.2", r"^flag_gems/(fused|utils)/")
FLA = Release("fla-core==0.6.2", r"^fla/.*\.py$", label="-python")
FLASH_ATTN = Release("flash-attn==2.8.3.post2", r"^[^/]*/flash_attn/.*\.py$", sdist=True)
MEGATRON = Release("megatron-core==0.16.1", r"^megatron/core/(fusions|models/common)/")
TRANSFORMER_ENGINE = Release("transformer-engine==2.21.0", r"^transformer_engine/pytorch/")
MLX_LM = Release("mlx-lm==0.32.2", r"^mlx_lm/models/rope_utils.py")
DIFFUSERS = Release("diffusers==0.43.0", r"^diffusers/")
TORCHTUNE = Release("torchtune==0.6.1", r"^torchtune/modules/")

# What their CUDA sources include.
CUBLAS = Release("nvidia-cublas==13.1.1.3", r"/include/")
TVM_FFI = Release("apache-tvm-ffi==0.1.11", r"^tvm_ffi/(include|lib)/")
