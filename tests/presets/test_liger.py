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
from ropespec.oracle.cases.case import matches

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


# The faults of 0.8.7. The first and the last take the stride of an axis of one token.
FAULTS = {
    "liger": ("mix-b3s1h*-cos+sin.transposed*", "memory.bounds"),
    "liger-strided": ("one-sequence", "memory.overflow"),
    "liger-llama4": ("mix-b3s1h*transposed*", "memory.race"),
}


@interpreted
@pytest.mark.slow
@pytest.mark.parametrize("preset", KERNELS)
def test_a_default_run_fails_for_the_faults_of_the_release_alone(preset):
    report = ropespec.check(KERNELS[preset], like=preset)
    select, clause = FAULTS.get(preset, ("no case", None))
    assert report.verdict == ("fail" if clause else "pass")
    assert all(matches(f.case, select) and f.violation.clause == clause for f in report.failures)


@interpreted
@pytest.mark.parametrize("preset", FAULTS)
@pytest.mark.slow
def test_the_faults_of_the_release(preset):
    select, clause = FAULTS[preset]
    report = ropespec.check(KERNELS[preset], like=preset, select=f"d[61]*[48]/{select}")
    assert {finding.violation.clause for finding in report.failures} == {clause}


def test_llama4_takes_the_first_row_s_table_for_every_row():
    @ropespec.kernel(layout="bshd", pairing="interleaved", inplace=True)
    def per_row(q, k, freqs_cis):
        return LigerLlama4RopeFunction.apply(q, k, freqs_cis)

    report = ropespec.check(per_row, select="d128/rows/*/float32")
    assert report.failures[0].violation.element.index[0] > 0
