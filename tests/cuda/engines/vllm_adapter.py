from os import environ

import torch

import ropespec

csrc, cublas = f"{environ['ENGINE']}/vllm-0.36.0/csrc", f"{environ['NEEDS']}/nvidia/cu13/include"
sources = [f"{csrc}/pos_encoding_kernels.cu", "vllm_adapter.cpp"]
flags = ["-DUSE_CUDA", "-DTORCH_TARGET_VERSION=0x020B000000000000", f"-I{csrc}", f"-I{cublas}"]
ropespec.cuda.load_extension("engine", sources, flags, flags, is_python_module=False)


DENSE = ("cos_sin", "positions")


@ropespec.kernel(layout="thd", partial=True, inplace=True, precision="fp32", contiguous=DENSE)
def rope(q, k, cos_sin, positions):
    torch.ops.engine.rope(positions, q, k, q.shape[-1], cos_sin, True, 0, False)
