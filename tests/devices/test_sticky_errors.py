"""After a failed assertion on a GPU, every later call there fails. One case is to blame."""

import sys

import pytest
import torch
from devices import kernels
from shell import run

import ropespec

DECLARED = """
short = ropespec.kernel(dtypes=["float32"])(
    lambda x, positions, config: short_table(x, positions, config)
)
right = ropespec.kernel(dtypes=["float32"])(lambda x, cos, sin: turned(x, cos, sin))
"""
BLAME = "left the CUDA context unusable: nothing more"


def test_the_stand_in_refuses_mixed_devices_and_its_errors_stick(stand_in):
    there, here = torch.ones(2, device="cuda"), torch.ones(2)
    assert (there + here.cuda()).cpu().tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="same device"):
        there + here
    for call in (lambda: there[torch.tensor([2])], there.sum, torch.cuda.synchronize):
        with pytest.raises(RuntimeError, match="device-side assert"):
            call()
    assert here.sum() == 2


def test_check_blames_one_case_and_stops(stand_in):
    report = ropespec.check(ropespec.kernel(kernels.short_table))
    assert report.failures == [report.findings[-1]] and BLAME in report.failures[0].message
    assert "after the CUDA context was lost" in report.not_tested[0]


def test_the_next_kernel_is_not_blamed(stand_in):
    stand_in.lost = True
    report = ropespec.check(ropespec.kernel(kernels.turned))
    assert (report.verdict, report.counts) == ("undecided", {"unsupported": 1})
    assert "an earlier error" in str(report)


def test_a_known_failure_that_ends_the_run_is_no_pass(stand_in, tmp_path):
    (tmp_path / "known.toml").write_text('[[known]]\ncase = "*"\nreason = "short"')
    declared = ropespec.kernel(dtypes=["float32"])(kernels.short_table)
    assert ropespec.check(declared, known=tmp_path / "known.toml").verdict == "undecided"


def test_in_a_process_of_its_own(write):
    script = "from test_mine import *; print(ropespec.check(short), ropespec.check(right))"
    printed = " ".join(run(sys.executable, "-c", script, cwd=write(DECLARED)).stdout.split())
    assert printed.count(BLAME) == 1 and "1 crashed" in printed and "UNDECIDED" in printed


def test_pytest_explains_it_once_and_skips_the_rest(write):
    suites = "test_short, test_right = ropespec.suite(short), ropespec.suite(right)"
    printed = run("pytest", "-q", "-rN", cwd=write(DECLARED + suites)).stdout
    assert " ".join(printed.split()).count(BLAME) == 1, printed
    assert "1 failed" in printed and "test_right ran on nothing: UNDECIDED" in printed


def test_the_command_line_goes_on_in_a_new_worker(write):
    printed = run("ropespec", "check", "test_mine.py", "-k", "d128/far", cwd=write(DECLARED)).stdout
    assert "left the CUDA context unusable" in " ".join(printed.split())
    assert "1 crashed" in printed and "PASS right" in printed, printed
