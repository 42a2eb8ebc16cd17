"""FlashInfer's rope.py over its own rope.cu, which is built without e5m2."""

from enum import Enum

import ropespec
from survey.releases import FLASHINFER, TVM_FFI

data = FLASHINFER.unpacked() / "flashinfer/data"
sources = data / "csrc/rope.cu", data / "csrc/flashinfer_rope_binding.cu"
options = [f"-I{data}/{each}" for each in ("include", "cccl/libcudacxx/include", "cccl/cub")]
options += ["-use_fast_math", "--expt-relaxed-constexpr", "-std=c++17"]
options += [f"-DFLASHINFER_ENABLE_{each}" for each in ("F16", "BF16", "FP8_E4M3")]
library = ropespec.cuda.load_tvm_ffi(sources, options, tvm_ffi=TVM_FFI.unpacked())
given = {
    "flashinfer.jit.rope.gen_rope_module().build_and_load()": library,
    "flashinfer.utils.TensorLayout": Enum("TensorLayout", {"NHD": 0}),
}
rope = ropespec.import_isolated("flashinfer.rope", FLASHINFER.unpacked(), given=given)
