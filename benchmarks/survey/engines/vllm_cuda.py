"""vLLM's fused CUDA kernels, with their launchers."""

import torch

import ropespec
from survey.releases import CUBLAS, VLLM_CUDA

(csrc,) = VLLM_CUDA.unpacked().glob("*/csrc")
files = "fused_qknorm_rope_kernel", "cache_kernels_fused"
sources = [*(csrc / f"{each}.cu" for each in files), "vllm_cuda.cpp"]
flags = ["-DUSE_CUDA", "-DTORCH_TARGET_VERSION=0x020B000000000000", f"-I{csrc}"]
flags += [f"-I{CUBLAS.unpacked()}/nvidia/cu13/include", "-DENABLE_FP8"]
ropespec.cuda.load_extension("vllm_fused", sources, flags, flags, is_python_module=False)

fused_qk_norm_rope, concat_and_cache_mla_rope_fused = torch.ops.vllm.norm, torch.ops.vllm.mla
