from ctypes import c_long
from os import environ

import ropespec

data = f"{environ['ENGINE']}/flashinfer/data"
folders = [f"-I{data}/{each}" for each in ("include", "cccl/libcudacxx/include", "cccl/cub")]
options = [*folders, "-use_fast_math", "--expt-relaxed-constexpr"]
library = ropespec.cuda.load_library("flashinfer_adapter.cu", options)
IN_PLACE = "IN_PLACE" in environ
CLAIMS = {"dtypes": ("float16",), "table_dtype": "float32", "contiguous": ("cos_sin", "positions")}


@ropespec.kernel(layout="thd", partial=True, inplace=True, precision="fp32", **CLAIMS)
def rope(q, k, cos_sin, positions):
    data = [q, k, *(x if IN_PLACE else x.new_empty(x.shape) for x in (q, k))]
    pointers = [c_long(each.data_ptr()) for each in (*data, cos_sin, positions)]
    strides = (c_long * 8)(*(stride for x in data for stride in x.stride()[:2]))
    assert library.rope(*pointers, *q.shape[:2], *k.shape[1:], cos_sin.shape[1], strides) == 0
    return data[2:]
