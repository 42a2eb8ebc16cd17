"""Stands in for `sglang.kernels.jit.utils`, through which SGLang builds each of its CUDA files."""

import runpy
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from ropespec.conformance.backends.cuda import nvcc
from ropespec.conformance.backends.cuda.host.tvm_ffi import FfiLibrary
from ropespec.conformance.backends.cuda.module import untraced
from ropespec.conformance.finding import Unavailable
from ropespec.spec.validation import InputError

_OPTIONS = "-std=c++20", "--expt-relaxed-constexpr", "-DSGL_CUDA_ARCH=900"


def jit_utilities(path: Path, tvm_ffi: Path | None) -> dict[str, object]:
    jit = path.absolute() / "sglang/kernels/jit"
    if not (template_arguments := jit / "utils/compile/cpp_args.py").is_file():
        raise InputError(f"{path} does not hold the package sglang, as laid out in its 1.0")

    def load_jit(
        name: str,
        *_: str,
        cuda_files: Sequence[str] = (),
        cuda_wrappers: Sequence[tuple[str, str]] = (),
        extra_cuda_cflags: Sequence[str] | None = None,
        **others: object,
    ) -> FfiLibrary:
        if given := sorted(key for key, value in others.items() if value is not None):
            raise Unavailable(f"SGLang's load_jit cannot be given {given[0]} here")
        lines = [
            *(f"#include <{file}>" for file in ("tvm/ffi/function.h", *cuda_files)),
            "namespace sglang {",
            *(f"TVM_FFI_DLL_EXPORT_TYPED_FUNC({to}, ({what}));" for to, what in cuda_wrappers),
            "}",
        ]
        source = nvcc.saved(f"{name}.cu", "\n".join(lines))
        folders = f"-I{jit}/include", f"-I{jit}/csrc"
        return FfiLibrary([source], [*_OPTIONS, *(extra_cuda_cflags or ()), *folders], tvm_ffi)

    utilities = {
        "load_jit": lambda *names, **files: untraced(load_jit)(*names, **files),
        "make_cpp_args": runpy.run_path(str(template_arguments))["make_cpp_args"],
        "cache_once": cache,
        "is_arch_support_pdl()": True,
    }
    return {f"sglang.kernels.jit.utils.{name}": value for name, value in utilities.items()}
