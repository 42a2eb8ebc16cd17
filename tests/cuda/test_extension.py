"""A compiled torch extension is a callable like any other."""

import shutil

import pytest
import torch

import ropespec

SOURCE = """
#include <ATen/Dispatch.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

// x is [tokens, heads, channels], and the tables are [tokens, channels / 2].
at::Tensor rotate(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin, int64_t skip) {
  at::Tensor out = at::empty(x.sizes(), x.options());
  AT_DISPATCH_REDUCED_FLOATING_TYPES(x.scalar_type(), "rotate", [&] {
    auto from = x.accessor<scalar_t, 3>(), to = out.accessor<scalar_t, 3>();
    auto c = cos.accessor<scalar_t, 2>(), s = sin.accessor<scalar_t, 2>();
    const int64_t pairs = x.size(2) / 2;
    for (int64_t t = 0; t < x.size(0); ++t)
      for (int64_t h = 0; h < x.size(1); ++h)
        for (int64_t i = 0; i < pairs - skip; ++i) {
          const float a = from[t][h][i], b = from[t][h][i + pairs];
          to[t][h][i] = a * float(c[t][i]) - b * float(s[t][i]);
          to[t][h][i + pairs] = b * float(c[t][i]) + a * float(s[t][i]);
        }
  });
  return out;
}

TORCH_LIBRARY(ropespec_test, library) { library.def("rotate", rotate); }
"""


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("c++") and shutil.which("ninja")), reason="needs c++, ninja")
def test_an_extension_passes_and_its_unwritten_output_fails(tmp_path):
    from torch.utils.cpp_extension import load

    (tmp_path / "rotate.cpp").write_text(SOURCE)
    sources = [str(tmp_path / "rotate.cpp")]
    load("ropespec_test", sources, build_directory=str(tmp_path), is_python_module=False)

    def check(skipped_pairs):
        @ropespec.kernel(layout="thd", dtypes=("float16", "bfloat16"), device="cpu")
        def extension(x, cos, sin):
            return torch.ops.ropespec_test.rotate(x, cos, sin, skipped_pairs)

        return ropespec.check(extension)

    right = check(0)
    assert (right.verdict, right.ran_on) == ("pass", "cpu"), right
    assert check(1).verdict == "fail"
