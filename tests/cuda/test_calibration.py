"""The calibration can tell good hardware from bad. Only the gpu test says anything of a card."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "calibrate_fast_math.py"))


def exceeded(compute, samples=2**11):
    return {m.constant for m in SCRIPT["measure"](compute, samples) if not m.holds}


def test_the_approximations_keep_to_the_profile(device):
    assert not exceeded(SCRIPT["on_device"](device), 2**11 if device == "cpu" else 2**20)


@pytest.mark.parametrize(
    ("function", "spoil", "constant"),
    [
        ("cosine", lambda x, y: y + 1e-6 * (abs(x) < 1), "k_trig_abs"),
        ("sine", lambda x, y: np.where(x > 99, np.sin(x * (1 + 3e-7)), y), "k_reduce"),
        ("logarithm2", lambda x, y: y * (1 + 5e-7), "k_log"),
        ("quotient", lambda x, y: y * (1 + 4e-7), "k_div"),
        ("power_of_two", lambda x, y: y * np.nan, "k_pow"),
        ("frequency_by_pow", lambda x, y: y * (1 + 2e-6), "kappa_w"),
    ],
)
def test_worse_hardware_is_noticed(emulation, function, spoil, constant):
    emulated = SCRIPT["on_device"]("cpu")

    def compute(name, *inputs):
        result = emulated(name, *inputs)
        return spoil(inputs[0], result) if name == function else result

    assert exceeded(compute) == {constant}


def test_nothing_is_recorded_without_a_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("sys.argv", ["calibrate", "--json", str(tmp_path / "card.json")])
    assert SCRIPT["main"]() == 3
    assert not list(tmp_path.iterdir())
