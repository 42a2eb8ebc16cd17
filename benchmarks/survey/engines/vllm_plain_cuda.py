"""vLLM's pos_encoding_kernels.cu, with its launcher."""

import torch

import ropespec
from survey.releases import CUBLAS, VLLM_CUDA

(csrc,) = VLLM_CUDA.unpacked().glob("*/csrc")
sources = csrc / "pos_encoding_kernels.cu", "vllm_plain_cuda.cpp"
flags = ["-DUSE_CUDA", "-DTORCH_TARGET_VERSION=0x020B000000000000", f"-I{csrc}"]
flags += [f"-I{CUBLAS.unpacked()}/nvidia/cu13/include"]
ropespec.cuda.load_extension("engine", sources, flags, flags, is_python_module=False)
rotary_embedding = torch.ops.engine.rope
