"""`ropespec.cuda.load_tvm_ffi`, on a small library."""

import pytest
import torch
from survey.releases import TVM_FFI

import ropespec

pytestmark = [pytest.mark.slow, pytest.mark.network]


@pytest.fixture(scope="module")
def library(emulation):
    return ropespec.cuda.load_tvm_ffi("ffi.cu", ["-std=c++17"], tvm_ffi=TVM_FFI.unpacked())


def test_tensors_numbers_and_strings_arrive(library, device):
    x = torch.zeros(6)
    assert library.add_to(x[::2], 1.5, True, "x") == 3
    assert library.add_to(x, 7.0, False, "x") == 6
    assert x.tolist() == [1.5, 0, 1.5, 0, 1.5, 0]


def test_a_refusal_declines_and_an_error_of_cuda_s_does_not(library, device):
    with pytest.raises(ropespec.Unsupported, match="positions is no float"):
        library.add_to(torch.zeros(2).long(), 1.0, True, "positions")
    with pytest.raises(RuntimeError, match="CUDA error"):
        library.add_to(torch.zeros(0), 1.0, True, "x")


def test_what_cannot_be_passed_is_named(library):
    with pytest.raises(ropespec.Unsupported, match="a list cannot be passed"):
        library.add_to([1.0], 1.0, True, "x")
