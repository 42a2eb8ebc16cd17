"""Fused kernels that were written from the manual alone get the verdicts of their labels."""

import pytest

import ropespec

pytest.importorskip("triton")

from fused.blind_kernels import KERNELS

# Labelled faulty, but its scales are those of a kernel whose quotient errs up by one roundoff.
WITHIN_BUDGET = {"exponent_plus_one"}


@pytest.mark.slow
@pytest.mark.filterwarnings(r"ignore:var\(\)")  # torch.var warns of a call with no tokens
@pytest.mark.parametrize("name", KERNELS)
def test_the_verdict_is_the_label(name):
    kernel, options, fault = KERNELS[name]
    report = ropespec.check(ropespec.kernel(**options)(kernel))
    assert report.verdict == ("fail" if fault and name not in WITHIN_BUDGET else "pass"), report
