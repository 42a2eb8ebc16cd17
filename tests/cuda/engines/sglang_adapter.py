from ctypes import c_long
from os import environ

import ropespec

jit, ffi = f"{environ['ENGINE']}/sglang/kernels/jit", f"{environ['NEEDS']}/tvm_ffi"
folders = [f"-I{jit}/include", f"-I{jit}/csrc", f"-I{ffi}/include", f"-L{ffi}/lib"]
options = ["-std=c++20", "--expt-relaxed-constexpr", "-DSGL_CUDA_ARCH=900", "-ltvm_ffi", *folders]
library = ropespec.cuda.load_library("sglang_adapter.cu", [*options, f"-Xlinker=-rpath={ffi}/lib"])
BUILT = {"dtypes": ("bfloat16",), "table_dtype": "float32", "head_dims": (128,)}


@ropespec.kernel(layout="thd", inplace=True, precision="fp32", **BUILT)
def rope(q, k, cos_sin, positions):
    tensors = [(t.data_ptr(), t.ndim, *t.shape, *t.stride()) for t in (q, k, cos_sin, positions)]
    if library.rope(*((c_long * 8)(*each) for each in tensors)):
        raise ropespec.Unsupported("the launcher refuses it")
