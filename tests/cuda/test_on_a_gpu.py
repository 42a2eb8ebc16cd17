"""What only a card can show: the real CuPy, its maths library, and how near emulation comes."""

import runpy
import warnings
from pathlib import Path

import pytest
import torch

import ropespec

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
HALVE = "__global__ void halve(float* x) { x[threadIdx.x] *= 0.5f; }"


@pytest.fixture
def halve(tmp_path):
    """Its name is mangled, and is not listed."""
    (tmp_path / "halve.cu").write_text(HALVE)
    launch = ropespec.cuda.load(tmp_path / "halve.cu").get_function("halve")
    return lambda x: launch((1,), (len(x),), (x,))


def test_a_launch_is_on_torchs_stream_and_warns_of_nothing(halve):
    x, graph = torch.full((4,), 8.0, device="cuda"), torch.cuda.CUDAGraph()
    halve(x)
    # A graph records only what is launched on its own stream.
    with warnings.catch_warnings(action="error"), torch.cuda.graph(graph):
        halve(x)
    assert x.tolist() == [4] * 4
    graph.replay()
    assert x.tolist() == [2] * 4


def test_cupy_flushes_subnormals_to_zero(halve):
    x = torch.tensor([2.0**-125, 2.0**-126], device="cuda")
    halve(x)
    assert x.tolist() == [2.0**-126, 0]


def test_nvrtcs_error_is_one_line(tmp_path):
    (tmp_path / "bad.cu").write_text('extern "C" __global__ void k() { oops; }')
    with pytest.raises(ValueError, match=r'^bad\.cu does not compile: .*"oops" is undefined$'):
        ropespec.cuda.load(tmp_path / "bad.cu").get_function("k")((1,), (1,), ())


@pytest.mark.parametrize(
    "name",
    [
        *("triton_pow", "triton_exp", "triton_exp2"),
        *("cuda_pow", "cuda_exp", "cuda_fast_pow", "cuda_fast_exp"),
    ],
)
def test_angles_from_the_cards_own_maths_pass(name):
    report = ropespec.check(runpy.run_path(str(BENCHMARKS / "angle_kernels.py"))[name])
    assert set(report.counts) == {"pass"}, report
    assert report.ran_on == torch.cuda.get_device_name()


def test_fast_math_that_is_not_declared_fails():
    kernel = runpy.run_path(str(BENCHMARKS / "angle_kernels.py"))["cuda_fast_undeclared"]
    report = ropespec.check(kernel)
    assert (report.verdict, report.grade) == ("fail", "fast-math"), report


@pytest.mark.parametrize("example", ["rope.cu", "triton_rope.py"])
def test_without_fused_multiply_adds_the_card_gives_the_emulated_bits(emulation, example):
    script = runpy.run_path(str(BENCHMARKS / "gpu_agreement.py"))
    build = script["EXAMPLES"][example]
    emulated, real = (script["results"](build(fused=False), on) for on in ("cpu", "cuda"))
    assert [script["identical"](emulated[dtype], real[dtype]) for dtype in real] == [1, 1, 1]
