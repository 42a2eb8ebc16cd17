"""SGLang's wrappers over its CUDA files, which it builds for one width and dtype at a time."""

from functools import cache

import torch

import ropespec
from ropespec.conformance.backends.cuda.nvcc import saved
from survey.engines.tvm_ffi import Library
from survey.releases import SGLANG

jit = SGLANG.unpacked() / "sglang/kernels/jit"
OPTIONS = "-std=c++20", "--expt-relaxed-constexpr", "-DSGL_CUDA_ARCH=900"


def load_jit(name, *_, cuda_files, cuda_wrappers, extra_cuda_cflags=()):
    lines = [f"#include <{file}>" for file in ("tvm/ffi/function.h", *cuda_files)]
    lines += [f"TVM_FFI_DLL_EXPORT_TYPED_FUNC({to}, (sglang::{f}));" for to, f in cuda_wrappers]
    source = saved(f"{name}.cu", "\n".join([*lines[:2], "namespace sglang {", *lines[2:], "}"]))
    return Library(source, [*OPTIONS, *extra_cuda_cflags, f"-I{jit}/include", f"-I{jit}/csrc"])


class TemplateArguments(tuple):
    def __str__(self):
        return ", ".join(str(each).lower().replace("torch.", "__nv_") for each in self)


given = {
    "sglang.kernels.jit.utils.load_jit": load_jit,
    "sglang.kernels.jit.utils.cache_once": cache,
    "sglang.kernels.jit.utils.is_arch_support_pdl()": True,
    "sglang.kernels.jit.utils.make_cpp_args": lambda *values: TemplateArguments(values),
}
plain, norm = (
    ropespec.import_isolated(f"sglang.kernels.ops.attention.{name}", SGLANG.unpacked(), given=given)
    for name in ("rope", "fused_qknorm_rope")
)
# Built here, so that no case has to wait for nvcc.
plain._jit_fused_rope_module(True, 128, torch.bfloat16, torch.bfloat16)
norm._jit_fused_qknorm_rope_module(128, True, False)

BUILT = {"dtypes": ("bfloat16",), "table_dtype": "float32", "head_dims": (128,)}


@ropespec.kernel(
    layout="thd",
    inplace=True,
    precision="fp32",
    padding=False,  # SGLang sends padding to slot 0
    contiguous=("k_cache", "v_cache"),
    **BUILT,
)
def apply_rope_inplace_with_kvcache(q, k, v, cos_sin, positions, slots, k_cache, v_cache):
    rows = (each.flatten(2).flatten(0, 1) for each in (k_cache, v_cache))
    plain.apply_rope_inplace_with_kvcache(q, k, v, *rows, cos_sin, positions, slots, is_neox=True)
