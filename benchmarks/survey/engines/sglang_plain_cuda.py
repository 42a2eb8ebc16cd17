"""SGLang's rope.py, which builds its CUDA files for one width and dtype at a time."""

import ropespec
from survey.releases import SGLANG, TVM_FFI

given = ropespec.cuda.sglang_jit(SGLANG.unpacked(), tvm_ffi=TVM_FFI.unpacked())
rope = ropespec.import_isolated("sglang.kernels.ops.attention.rope", SGLANG.unpacked(), given=given)
