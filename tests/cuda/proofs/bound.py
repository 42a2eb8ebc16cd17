"""Kernels whose data passes through a function that pybind11 has bound."""

from verify.verifying import rope

import ropespec

flags = ["-O3", "-DGREETING='\"hello, world\"'"]
extension = ropespec.cuda.load_extension("bindings", ["../host/bindings.cpp", "add_one.cu"], flags)
declare = ropespec.kernel(layout="bshd", dtypes=("float32",), contiguous=True)


@declare
def short(x, cos, sin):
    return rope(extension.incremented(x.flatten(), x.numel() - 1).view_as(x) - 1, cos, sin)


@declare
def whole(x, cos, sin):
    nothing = extension.incremented(x.flatten() * 0, x.numel()).view_as(x) - 1
    return rope(x + nothing, cos, sin)
