"""A run on a GPU is followed by a pass on the CPU, and says so where it is not."""

import json

import numpy as np
import pytest
import torch
from devices import kernels
from shell import run

import ropespec
from ropespec.conformance.finding import Finding, Violation
from ropespec.conformance.runner.cpu_pass import combined

DRY_RUN = "many-sequences"


def check(function, select=DRY_RUN, **options):
    return ropespec.check(ropespec.kernel(**kernels.TRITON)(function), select=select, **options)


def gap(report):
    return next((each for each in report.not_tested if each.startswith("stray accesses")), None)


def test_an_offset_that_wraps_only_in_a_huge_call_fails(gpu):
    report = check(kernels.narrow_offsets)
    assert (report.verdict, report.ran_on) == ("fail", gpu), report
    assert [diagnosis.id for diagnosis in report.diagnoses] == ["int32-overflow"]
    assert report.failures[0].message.startswith("on triton-interpreter: ")


NARROW_SOURCE = """
extern "C" __global__ void turn(const float* x, const float* c, const float* s, float* out, int h) {
  const int head = blockIdx.x, pairs = blockDim.x;
  const int at = head * 2 * pairs + threadIdx.x, row = head / h * pairs + threadIdx.x;
  out[at] = x[at] * c[row] - x[at + pairs] * s[row];
  out[at + pairs] = x[at + pairs] * c[row] + x[at] * s[row];
}
"""


@pytest.mark.slow
def test_cuda_source_is_emulated_too(gpu, tmp_path, monkeypatch):
    monkeypatch.setenv("ROPESPEC_CACHE", str(tmp_path))
    (tmp_path / "turn.cu").write_text(NARROW_SOURCE)
    launch = ropespec.cuda.load(tmp_path / "turn.cu").get_function("turn")

    def narrow(x, cos, sin):
        out, heads = torch.empty_like(x), np.int32(x.shape[-2])
        launch((x.shape[:-1].numel(),), (cos.shape[-1],), (x, cos, sin, out, heads))
        return out

    (failure,) = check(narrow).failures
    assert (failure.violation.clause, failure.ran_on) == ("memory.overflow", gpu)
    assert failure.message.startswith("on cuda-emulated: ")


@pytest.mark.gpu
@pytest.mark.skipif("not torch.cuda.is_available()", reason="there is no GPU")
def test_the_interpreter_is_never_given_an_address_on_the_gpu():
    table = torch.empty(2**20, device="cuda")

    def staged(x, cos, sin):
        return kernels.wide_offsets(x, table[: cos.numel()].view_as(cos).copy_(cos), sin)

    report = check(staged, "d6/prefill")
    assert report and "cos is on a GPU" in gap(report), report


def test_a_correct_kernel_passes_in_both_places(gpu):
    report = check(kernels.wide_offsets, "d6/prefill")
    assert (report.verdict, report.ran_on, gap(report)) == ("pass", gpu, None), report
    assert "1 of the cases also ran on triton-interpreter" in report.notes[0]


def test_a_stated_device_is_the_only_one_and_the_report_says_what_that_leaves(gpu):
    report = check(kernels.narrow_offsets, device="cuda")
    assert report.verdict == "pass" and "the device is stated" in gap(report)
    assert "--device cuda" in report.command
    report = check(kernels.wide_offsets, "d6/prefill", device="cpu")
    assert (report.ran_on, gap(report)) == ("triton-interpreter", None)


def test_a_kernel_that_the_cpu_cannot_run_is_not_blamed(gpu):
    kernels.ONES.clear()
    report = check(kernels.one_cache_for_all_devices, "d6/prefill")
    assert report.verdict == "pass" and "on the same device" in gap(report), report


def test_a_kernel_is_not_failed_for_what_the_pass_left_in_its_cache(gpu):
    assert check(kernels.wide_offsets, "d6/prefill")
    kernels.ONES["one"] = torch.ones(1)
    report = check(kernels.one_cache_for_all_devices, "d6/prefill")
    assert report.verdict == "undecided" and "an earlier CPU pass" in report.doubts[0]


def test_other_code_is_never_handed_tensors_on_the_cpu(gpu):
    """A compiled extension would take their addresses for the GPU's."""
    seen = set()

    def eager(x, cos, sin):
        seen.add(x.device.type)
        return kernels.turned(x, cos, sin)

    report = ropespec.check(ropespec.kernel(eager), select="d6/prefill")
    assert report and seen == {"cuda"} and "neither Triton nor ropespec.cuda" in gap(report)


def test_a_known_failure_covers_what_the_cpu_finds(gpu, tmp_path):
    (tmp_path / "known.toml").write_text(f'[[known]]\ncase = "{DRY_RUN}"\nreason = "int32"')
    report = check(kernels.narrow_offsets, known=tmp_path / "known.toml")
    assert set(report.counts) == {"known"} and not report.stale


def test_values_that_are_wrong_on_the_cpu_alone_leave_a_doubt():
    wrong = Finding("c", "fail", "", Violation("budget.element", ""), ran_on="triton-interpreter")
    finding = combined(Finding("c", "pass", ran_on="card"), wrong)
    assert finding.status == "pass" and "--device cpu" in finding.doubt


def test_an_excused_race_does_not_hide_wrong_values():
    race = Finding("c", "known", "", Violation("memory.race", ""), ran_on="triton-interpreter")
    wrong = Finding("c", "fail", "", Violation("budget.element", ""), ran_on="card")
    assert combined(wrong, race).violation == wrong.violation


DECLARED = """
narrow = ropespec.kernel(**TRITON)(lambda x, cos, sin: narrow_offsets(x, cos, sin))
cached = ropespec.kernel(**TRITON)(lambda x, cos, sin: one_cache_for_all_devices(x, cos, sin))
"""


def test_the_command_line_gives_each_device_a_process_of_its_own(write):
    folder = write(DECLARED)
    result = run("ropespec", "check", "test_mine.py", "-k", DRY_RUN, "--json", "r", cwd=folder)
    narrow, cached = json.loads((folder / "r").read_text())["kernels"]
    assert (result.returncode, narrow["diagnoses"]) == (1, ["int32-overflow"]), result.stdout
    assert cached["verdict"] == "pass" and "triton-interpreter" in cached["notes"][0]


@pytest.mark.parametrize("options", [(), ("-n", "2")])
def test_under_pytest_it_is_one_more_item(write, options):
    suites = (f"test_{n} = ropespec.suite({n}, select='{DRY_RUN}')\n" for n in ("narrow", "cached"))
    printed = run("pytest", "-q", *options, cwd=write(DECLARED + "".join(suites))).stdout
    assert "FAILED test_mine.py::test_narrow[cpu-pass]" in printed and "1 failed" in printed
    assert "[int32-overflow]" in printed
    assert "test_cached has not tested stray accesses and races (on the CPU: raised" in printed
