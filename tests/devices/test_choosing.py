"""`--device`, and what `detect` does where there is a GPU."""

import json

import pytest
import torch
from devices import kernels
from shell import run

import ropespec
from ropespec.conformance.detect import identify
from ropespec.conformance.frameworks.torch import FRAMEWORK
from ropespec.oracle.cases.conditions import Mode


@pytest.mark.parametrize(
    ("device", "cause"),
    [("cuda:99", "sees no device cuda:99"), ("meta", "no device meta"), ("gpu", "unknown device")],
)
def test_asking_for_a_device_that_is_not_here_is_bad_input(device, cause):
    with pytest.raises(ValueError, match=cause):
        ropespec.check(ropespec.kernel(kernels.turned), device=device)
    with pytest.raises(ValueError, match=cause):
        identify(kernels.turned, "turned", device=device)


def test_a_kernel_for_a_device_that_is_not_here_is_undecided():
    report = ropespec.check(ropespec.kernel(device="cuda:99")(kernels.turned), select="d6/prefill")
    assert (report.verdict, set(report.counts)) == ("undecided", {"unsupported"})


def test_a_kernel_that_mixes_devices_is_told_what_to_do(gpu):
    declared = ropespec.kernel(kernels.frequencies_on_the_cpu)
    report = ropespec.check(declared, select="d6/prefill")
    assert 'or declare device="cpu"' in report.failures[0].message
    assert ropespec.check(declared, select="d6/prefill", device="cpu")


@pytest.mark.slow
def test_detect_holds_such_a_kernel_to_the_cpu(gpu):
    found = identify(kernels.frequencies_on_the_cpu, "mine", layout="bhsd")
    assert found.confirmed and found.options["device"] == "cpu"


def test_detect_makes_its_own_arguments_where_the_data_is(gpu):
    found = identify(kernels.by_frequencies, "mine", layout="bhsd")
    declared = found.adapter.kernel(found.options)
    report = ropespec.check(declared, select="d128/prefill")
    assert (report.verdict, report.ran_on) == ("pass", gpu), report


@pytest.mark.slow
def test_detect_goes_past_the_end_of_a_table_on_the_cpu_alone(stand_in):
    found = identify(kernels.ShortTable, "ShortTable", layout="bhsd")
    assert found.options["model"]["max_position_embeddings"] == 512 and not stand_in.lost
    assert "device" not in found.options


def test_detect_outlives_the_assertions_of_a_kernel_that_needs_a_gpu(write):
    folder = write()
    words = "test_mine.py:ShortTableOnAGpu", "--layout", "bhsd", "--json", "r"
    result = run("ropespec", "detect", *words, cwd=folder)
    (found,) = json.loads((folder / "r").read_text())["kernels"]
    assert result.returncode == 0, result.stdout
    assert found["parameters"]["max_position_embeddings"] == 512


LATE = """
import os
from devices.kernels import turned
SPOILED = []

def late(x, cos, sin, positions):
    if SPOILED:
        raise RuntimeError("CUDA error: device-side assert triggered")
    try:
        return turned(x, cos[positions], sin[positions])
    except IndexError:
        SPOILED.append(True)
        raise

def dying(x, cos, sin):
    if cos.shape != (len(x), x.shape[2], x.shape[3] // 2):
        os.abort()
    return turned(x, cos, sin)
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["late", "dying"])
def test_detect_outlives_an_error_that_shows_late_and_a_process_that_dies(tmp_path, name):
    (tmp_path / "mine.py").write_text(LATE)
    result = run("ropespec", "detect", f"mine.py:{name}", "--layout", "bhsd", cwd=tmp_path)
    assert result.returncode == 0 and 'table="compact"' in result.stdout, result.stdout


def test_the_other_tests_and_their_subprocesses_see_no_gpu():
    assert run("printenv", "CUDA_VISIBLE_DEVICES").stdout == "\n"
    assert not torch.cuda.is_available()


MATMUL = torch.backends.cuda.matmul


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="torch is before 2.9")
@pytest.mark.parametrize("setting", ["none", "ieee", "tf32"])
def test_the_tf32_case_leaves_the_users_fp32_precision_in_force(monkeypatch, setting):
    monkeypatch.setattr(torch.backends, "fp32_precision", setting)
    assert FRAMEWORK.in_mode(lambda: MATMUL.fp32_precision, Mode.TF32, "cpu", False)() == "tf32"
    assert MATMUL.fp32_precision == setting
    for later in ("tf32", "ieee"):
        torch.backends.fp32_precision = later
        assert MATMUL.fp32_precision == later
