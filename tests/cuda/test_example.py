"""examples/rope.cu passes, and fails once a fault is planted in it."""

import runpy
from pathlib import Path

import pytest
import torch

import ropespec
from ropespec.conformance.kernel import declaration_of

EXAMPLES = Path(__file__).parents[2] / "examples"
PAIRINGS = ("rope_half", "rope_interleaved")

# Each is (old text, new text, the cases that show it, the clause, what the named line holds).
PLANTED = {
    "missing mask": (
        "i < pairs; i += blockDim.x * blockDim.y",
        "i <= pairs; i += blockDim.x * blockDim.y",
        "edges/*/float32",
        "memory.bounds",
        "cos_row[i] =",
    ),
    "wrong stride": (
        "token * strides.token",
        "token * heads * head_dim",
        "fused/*/float32",
        "memory.bounds",
        "from[first]",
    ),
    "int32 offset": (
        "x + batch * strides.batch",
        "x + int(batch) * int(strides.batch)",
        "d128/spread",
        "memory.overflow",
        "from[first]",
    ),
    "dropped barrier": ("__syncthreads();", "", "d128/prefill/*/float32", "memory.race", "_row[i]"),
    "read past the table": (
        "  __syncthreads();",
        "  const float prefetched = *(volatile float*)&cos[start + pairs];\n  __syncthreads();",
        "d128/edges/*/float32",
        "memory.bounds",
        "prefetched",
    ),
}


def kernel_on(device, name, folder=EXAMPLES):
    example = runpy.run_path(str(folder / "cuda_rope.py"))
    function = declaration_of(example[name]).function
    options = example["CLAIMS"] | {"pairing": name.removeprefix("rope_"), "device": device}
    return ropespec.kernel(**options)(function)


def passes(report):
    assert report, report
    assert not report.counts["unsupported"]
    return report.ran_on


@pytest.mark.parametrize("name", PAIRINGS)
@pytest.mark.parametrize("select", ["fused", "gradient-of-sum", "empty"])
def test_the_example_passes_when_emulated(emulation, name, select):
    report = ropespec.check(kernel_on("cpu", name), select=select)
    assert {finding.status for finding in report.findings} == {"pass"}, report
    assert report.ran_on == "cuda-emulated"


@pytest.mark.slow
@pytest.mark.parametrize("name", PAIRINGS)
def test_the_example_passes_every_case_when_emulated(emulation, name):
    assert passes(ropespec.check(kernel_on("cpu", name))) == "cuda-emulated"


@pytest.mark.parametrize("select", ["spread*", pytest.param("compiled", marks=pytest.mark.slow)])
def test_the_example_survives_huge_offsets_and_torch_compile(emulation, select):
    assert passes(ropespec.check(kernel_on("cpu", "rope_half"), select=select, thorough=True))


@pytest.mark.gpu
@pytest.mark.parametrize("name", PAIRINGS)
def test_the_example_passes_on_a_gpu(gpu, name):
    assert passes(ropespec.check(kernel_on("cuda", name))) == torch.cuda.get_device_name()


def planted(tmp_path, old, new):
    source = (EXAMPLES / "rope.cu").read_text()
    assert source.count(old) == 1
    source = source.replace(old, new)
    (tmp_path / "rope.cu").write_text(source)
    # One instantiation compiles sooner than six.
    wrapper = (EXAMPLES / "cuda_rope.py").read_text()
    wrapper = wrapper.replace("KERNELS.values()", "[KERNELS[torch.float32, False]]")
    (tmp_path / "cuda_rope.py").write_text(wrapper)
    return kernel_on("cpu", "rope_half", tmp_path), source


@pytest.mark.parametrize(
    "fault", [pytest.param(f, marks=[pytest.mark.slow] * (f != "dropped barrier")) for f in PLANTED]
)
def test_a_planted_fault_is_caught_at_its_line(emulation, cache, tmp_path, fault):
    old, new, select, clause, named = PLANTED[fault]
    kernel, source = planted(tmp_path, old, new)
    report = ropespec.check(kernel, select=select, thorough=fault == "int32 offset")
    assert report.verdict == "fail"
    lines = (number for number, text in enumerate(source.splitlines(), 1) if named in text)
    places = tuple(f"rope.cu, line {line}{end}" for line in lines for end in ",:")
    assert any(
        failure.violation.clause == clause and any(place in failure.message for place in places)
        for failure in report.failures
    ), report


def test_an_int32_offset_that_only_a_real_size_reaches(emulation, cache, tmp_path):
    kernel, _ = planted(tmp_path, "out + ((batch * tokens + token)", "out + (int(blockIdx.x)")
    (failure,) = ropespec.check(kernel, select="d128/many-sequences").failures
    assert failure.violation.clause == "memory.overflow"
    assert failure.message.endswith(f"max_tokens={2**31 // 128**2} would be safe")


def test_a_grid_past_the_limit_fails_its_case(emulation):
    launch = ropespec.cuda.load("faults.cu").get_function("large_shared")

    @ropespec.kernel(layout="bshd", device="cpu")
    def tokens_on_y(x, cos, sin):
        launch((1, x.shape[1]), (1,), (x,))
        return x

    (finding,) = ropespec.check(tokens_on_y, select="many-tokens").findings
    assert finding.violation.clause == "memory.grid"
    assert finding.message.startswith("test_example.py, line ")
