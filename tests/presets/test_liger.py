"""Liger's released kernels, unmodified, forward and backward in three dtypes."""

import pytest
import torch

pytest.importorskip("liger_kernel")

from liger_kernel.ops import (
    LigerLlama4RopeFunction,
    LigerQwen2VLMRopeFunction,
    LigerRopeFunction,
    LigerStridedRopeFunction,
)

import ropespec

KERNELS = {
    "liger": LigerRopeFunction.apply,
    "liger-strided": LigerStridedRopeFunction.apply,
    "liger-mrope": LigerQwen2VLMRopeFunction.apply,
    "liger-llama4": LigerLlama4RopeFunction.apply,
}

interpreted = pytest.mark.skipif(torch.cuda.is_available(), reason="these check the interpreter")


@interpreted
@pytest.mark.parametrize("preset", KERNELS)
def test_forward_and_backward(preset):
    report = ropespec.check(KERNELS[preset], like=preset, select="d128/gradient-transposed")
    assert report.counts == {"pass": 3}, report
    assert report.ran_on == "triton-interpreter"


@pytest.mark.slow
@pytest.mark.parametrize("preset", KERNELS)
def test_every_case(preset):
    report = ropespec.check(KERNELS[preset], like=preset)
    assert all(f.status == "pass" or "/stray-" in f.case for f in report.findings), report


@interpreted
@pytest.mark.parametrize(
    ("preset", "select", "clause"),
    [
        ("liger-strided", "d128/spread-heads", "memory.overflow"),
        ("liger-llama4", "d128/transposed-decode", "memory.race"),
    ],
)
def test_faults_of_the_release_that_a_thorough_run_finds(preset, select, clause):
    report = ropespec.check(KERNELS[preset], like=preset, select=select, thorough=True)
    assert [finding.violation.clause for finding in report.failures] == [clause]


def test_llama4_takes_the_first_row_s_table_for_every_row():
    @ropespec.kernel(layout="bshd", pairing="interleaved", inplace=True)
    def per_row(q, k, freqs_cis):
        return LigerLlama4RopeFunction.apply(q, k, freqs_cis)

    report = ropespec.check(per_row, select="d128/rows/*/float32")
    assert report.failures[0].violation.element.index[0] > 0
