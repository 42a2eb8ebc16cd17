"""Builds and calls a TVM FFI library, as SGLang and FlashInfer ship their launchers.

The package `tvm_ffi` would tell a launcher that its tensors are on the CPU, and be refused.
"""

import ctypes as c
from functools import partial

import torch

import ropespec
from survey.releases import TVM_FFI

# The numbers of dlpack.h and tvm/ffi/c_api.h.
CUDA, TENSOR = 2, 7
SCALARS = {type(None): 0, int: 1, bool: 2, float: 3}
CODES = {"int": 0, "float": 2, "bfloat": 4, "float8_e4m3fn": 10}


class DLTensor(c.Structure):
    _fields_ = (
        *(("data", c.c_void_p), ("device", c.c_int * 2), ("ndim", c.c_int)),
        *(("code", c.c_uint8), ("bits", c.c_uint8), ("lanes", c.c_uint16)),
        *(("shape", c.POINTER(c.c_long)), ("strides", c.POINTER(c.c_long)), ("offset", c.c_long)),
    )

    @classmethod
    def of(cls, x):
        code = CODES[str(x.dtype).removeprefix("torch.").rstrip("0123456789")]
        sizes = ((c.c_long * x.ndim)(*each) for each in (x.shape, x.stride()))
        return cls(x.data_ptr(), (CUDA, 0), x.ndim, code, 8 * x.itemsize, 1, *sizes)


class Library:
    def __init__(self, sources, options):
        root = TVM_FFI.unpacked() / "tvm_ffi"
        ffi = f"-I{root}/include", f"-L{root}/lib", "-ltvm_ffi", f"-Xlinker=-rpath={root}/lib"
        self._library = ropespec.cuda.load_library(sources, [*options, *ffi])

    def __getattr__(self, name):
        return partial(self._call, self._library[f"__tvm_ffi_{name}"])

    def _call(self, function, *arguments):
        held = [DLTensor.of(x) if isinstance(x, torch.Tensor) else x for x in arguments]
        packed = (c.c_long * (2 * len(held)))(*(word for x in held for word in _tagged(x)))
        if function(None, packed, len(held), (c.c_long * 2)()):
            error = c.POINTER(c.c_long)()
            self._library.TVMFFIErrorMoveFromRaised(c.byref(error))
            message = c.string_at(error[5], error[6]).decode()  # after its header and its kind
            # A launcher raises only to refuse its arguments: a fault in a launch is raised before.
            raise ropespec.Unsupported(f"the launcher refuses it: {' '.join(message.split())}")


def _tagged(value):
    if isinstance(value, DLTensor):
        return TENSOR, c.addressof(value)
    bits = c.c_long.from_buffer(c.c_double(value)).value if type(value) is float else value or 0
    return SCALARS[type(value)], bits
