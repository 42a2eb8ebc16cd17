"""The kernels of launchers.cu."""

from ctypes import c_void_p

import torch

import ropespec

library = ropespec.cuda.load_library("launchers.cu")
CLAIMS = {"layout": "thd", "pairing": "interleaved", "dtypes": ("float32",), "head_dims": (8,)}


def twisted(twist):
    @ropespec.kernel(contiguous=True, max_tokens=4096, **CLAIMS)
    def rope(x, cos, sin):
        assert x.is_cuda
        out, stream = torch.empty_like(x), c_void_p(torch.cuda.current_stream().cuda_stream)
        pointers = (c_void_p(each.data_ptr()) for each in (x, cos, sin, out))
        library.rope(*pointers, *x.shape[:2], twist, stream)
        return out

    return rope


correct, peeks = twisted(0), twisted(4)
