"""Kernels that were written apart from the catalogue, each with a model's label of its fault."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch

import ropespec

SUBJECTS = []
F32 = ("float32",)
TWO = ("float32", "bfloat16")


@dataclass(frozen=True)
class Subject:
    kind: str | None  # None for a correct kernel
    function: Callable
    options: dict
    # Other ids, or their beginnings, that are also true of this kernel.
    also: tuple[str, ...] = ()
    request: dict = field(default_factory=dict)  # options of `ropespec.check`

    @property
    def name(self):
        return self.function.__name__

    def declared(self):
        """With its caches empty, as in a new process."""
        MEMORY.clear()
        return ropespec.kernel(self.function, **self.options)


# What the functions here keep between calls.
MEMORY = {}


def faulty(kind, *also, request=None, **options):
    def register(function):
        SUBJECTS.append(Subject(kind, function, {"dtypes": F32} | options, also, request or {}))
        return function

    return register


def correct(**options):
    return faulty(None, **{"dtypes": ("float32", "float16", "bfloat16")} | options)


def inv_freq(config):
    width = config["rotary_dim"]
    return 1.0 / config["rope_theta"] ** (torch.arange(0, width, 2).float() / width)


def rotate_half(x):
    first, second = x.chunk(2, -1)
    return torch.cat([-second, first], -1)


def rotate_neighbours(x):
    return torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)


def spin(x, angles, gain=1.0):
    """Half pairing for bhsd data, by [batch, token, pair] angles, in transformers' style."""
    doubled = torch.cat([angles, angles], -1)[:, None]
    cos, sin = (doubled.cos() * gain).to(x.dtype), (doubled.sin() * gain).to(x.dtype)
    return x * cos + rotate_half(x) * sin


def tabulate(positions, frequencies, gain=1.0):
    angles = positions[..., None].float() * frequencies
    return angles.cos() * gain, angles.sin() * gain


def length_of(positions):
    return int(positions.max()) + 1 if positions.numel() else 0
