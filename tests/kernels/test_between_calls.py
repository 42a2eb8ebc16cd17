"""State that one call leaves for the next is tested by default."""

import pytest
import torch
from faults.kernels.subject import inv_freq, spin
from faults.running import check

import ropespec


def angles_at(positions, config):
    return positions[..., None].float() * inv_freq(config)


def last_angles_for_backward():
    class Turn(torch.autograd.Function):
        @staticmethod
        def forward(_, x, angles):
            Turn.angles = angles
            return spin(x, angles)

        @staticmethod
        def backward(_, upstream):
            return spin(upstream, -Turn.angles), None

    return lambda x, positions, config: Turn.apply(x, angles_at(positions, config))


def one_buffer_for_results():
    class Turn(torch.nn.Module):
        def __init__(self, config):
            super().__init__()
            self.config, self.buffer = config, None

        def forward(self, x, positions):
            result = spin(x, angles_at(positions, self.config))
            if x.requires_grad or torch.is_inference_mode_enabled():
                return result
            if self.buffer is None or self.buffer.shape != x.shape:
                self.buffer = torch.empty_like(result)
            return self.buffer.copy_(result)

    return Turn


def angles_kept_by_tensor():
    kept = {}

    def rope(x, positions, config):
        if kept.get("positions") is not positions:
            kept.update(positions=positions, angles=angles_at(positions, config))
        return spin(x, kept["angles"])

    return rope


@pytest.mark.parametrize(
    "build, probe",
    [
        (last_angles_for_backward, "two-forwards"),
        (one_buffer_for_results, "stale-"),
        (angles_kept_by_tensor, "overwritten"),
    ],
)
def test_state_between_calls_fails_by_default(build, probe):
    report = check(ropespec.kernel(build(), dtypes=("float32",), backward=True, max_tokens=64))
    assert any(probe in finding.case for finding in report.failures), report
