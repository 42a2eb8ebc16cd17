"""Code that only a GPU would run has not been tested on the CPU."""

import pytest
import torch
from faults.kernels.subject import inv_freq, spin
from faults.running import check

import ropespec

HAS_GPU = torch.cuda.is_available()


def plain(x, positions, config):
    return spin(x, positions[..., None].float() * inv_freq(config))


def by_type(x, positions, config):
    return x.flip(-1) if x.device.type == "cuda" else plain(x, positions, config)


def by_attribute(x, positions, config):
    return plain(x, positions, config) if x.is_cpu else torch.ops.absent.rope(x)


def by_global(x, positions, config):
    return x if HAS_GPU else plain(x, positions, config)


def only_when_decoding(x, positions, config):
    if x.shape[2] == 1 and positions.is_cuda:
        return x.clone()
    return plain(x, positions, config)


class ByConstructor(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config, self.fused = config, torch.cuda.is_available()

    def forward(self, x, positions):
        return -x if self.fused else plain(x, positions, self.config)


def for_autocast(x, positions, config):
    with torch.autocast(x.device.type if x.device.type != "mps" else "cpu", enabled=False):
        return plain(x, positions, config)


def for_placing(x, positions, config):
    frequencies = inv_freq(config).to(x.device) * torch.ones(1, device=x.device)
    return spin(x, positions[..., None].float() * frequencies)


class Turn(torch.autograd.Function):
    @staticmethod
    def forward(context, x, angles):
        context.angles = angles
        return spin(x, angles)

    @staticmethod
    def backward(context, upstream):
        result = torch.empty(upstream.shape, device=upstream.device)
        return result.copy_(spin(upstream, -context.angles.to(upstream.device))), None


def for_placing_a_gradient(x, positions, config):
    return Turn.apply(x, positions[..., None].float() * inv_freq(config))


@torch.library.custom_op("test_gpu_branch::placed", mutates_args=())
def placed(x: torch.Tensor) -> torch.Tensor:
    return torch.empty(x.shape, device=x.device).copy_(x)


def for_placing_in_an_operator(x, positions, config):
    return plain(x, placed(positions), config)


def for_a_cache(x, positions, config, kept={}):  # noqa: B006
    key = x.device, config["rotary_dim"], config["rope_theta"]
    if key not in kept or kept[key].device != x.device:
        kept[key] = inv_freq(config).to(x.device)
    return spin(x, positions[..., None].float() * kept[key])


def checked(function, **options):
    return check(ropespec.kernel(function, dtypes=("float32",), max_tokens=8, **options))


@pytest.mark.parametrize(
    "function", [by_type, by_attribute, by_global, only_when_decoding, ByConstructor]
)
def test_a_branch_that_was_never_taken_is_undecided(function):
    report = checked(function)
    assert report.verdict == "undecided"
    assert report.doubts[0].startswith("on a GPU it would run other code")


@pytest.mark.parametrize(
    "function",
    [for_autocast, for_placing, for_placing_a_gradient, for_placing_in_an_operator, for_a_cache],
)
def test_reading_the_device_is_harmless(function):
    assert checked(function, backward=True).verdict == "pass"


def test_the_cpu_path_alone_can_be_asked_for():
    assert checked(by_type, device="cpu").verdict == "pass"
