"""ggml's rope.cu, reached through a graph of one node."""

from ctypes import c_float, c_long
from pathlib import Path

import ropespec
from survey.releases import CUBLAS, GGML

(src,) = GGML.unpacked().glob("*/vendor/llama.cpp/ggml/src")
core = ".c -quants.c -alloc.c -threading.cpp -backend.cpp -backend-meta.cpp"
files = [f"{src}/ggml-cuda/rope.cu", "ggml_cuda.cu", *(f"{src}/ggml{e}" for e in core.split())]
folders = src, src / "../include", CUBLAS.unpacked() / "nvidia/cu13/include", Path(__file__).parent
options = [*(f"-I{each}" for each in folders), "-use_fast_math", "-D_GNU_SOURCE"]
library = ropespec.cuda.load_library(files, options)
CLAIMS = {"dtypes": ("float32", "float16"), "precision": "fast-math", "empty": False}


@ropespec.kernel(layout="thd", partial=True, contiguous=True, **CLAIMS)
def rope(x, positions, rope):
    out, positions = x.new_empty(x.shape), positions.int()
    pointers = [c_long(each.data_ptr()) for each in (x, positions, out)]
    library.rope(*pointers, int(x.itemsize == 2), *x.shape, rope.rotary_dim, c_float(rope.base))
    return out
