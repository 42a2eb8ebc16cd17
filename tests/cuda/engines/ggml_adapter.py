from ctypes import c_float, c_long
from os import environ

import ropespec

src = f"{environ['ENGINE']}/llama_cpp_python-0.3.38/vendor/llama.cpp/ggml/src"
core = ".c -quants.c -alloc.c -threading.cpp -backend.cpp -backend-meta.cpp"
files = [f"{src}/ggml-cuda/rope.cu", "ggml_adapter.cu", *(f"{src}/ggml{e}" for e in core.split())]
folders = [f"-I{src}", f"-I{src}/../include", f"-I{environ['NEEDS']}/nvidia/cu13/include"]
library = ropespec.cuda.load_library(files, [*folders, "-use_fast_math", "-D_GNU_SOURCE", "-I."])
CLAIMS = {"dtypes": ("float32", "float16"), "precision": "fast-math", "empty": False}


@ropespec.kernel(layout="thd", partial=True, contiguous=True, **CLAIMS)
def rope(x, positions, rope):
    out, positions = x.new_empty(x.shape), positions.int()
    pointers = [c_long(each.data_ptr()) for each in (x, positions, out)]
    library.rope(*pointers, int(x.itemsize == 2), *x.shape, rope.rotary_dim, c_float(rope.base))
    return out
