from ctypes import c_long
from os import environ

import ropespec

data = f"{environ['ENGINE']}/flashinfer/data"
folders = [f"-I{data}/{each}" for each in ("include", "cccl/libcudacxx/include", "cccl/cub")]
options = [*folders, "-use_fast_math", "--expt-relaxed-constexpr"]
library = ropespec.cuda.load_library("flashinfer_adapter.cu", options)
CLAIMS = {"dtypes": ("float16",), "table_dtype": "float32", "contiguous": ("cos_sin", "positions")}


@ropespec.kernel(layout="thd", partial=True, inplace=True, precision="fp32", **CLAIMS)
def rope(q, k, cos_sin, positions):
    sizes = *q.shape[:2], *k.shape[1:], cos_sin.shape[1], *q.stride()[:2], *k.stride()[:2]
    pointers = [each.data_ptr() for each in (q, k, cos_sin, positions)]
    assert library.rope(*map(c_long, (*pointers, *sizes))) == 0
