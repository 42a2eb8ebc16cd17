"""A correct eager kernel, and one with a fault that short tests miss.

ropespec check examples/eager_rope.py:rope
ropespec check examples/eager_rope.py:faulty_rope
"""

import torch

import ropespec


def inverse_frequencies(config: dict, device: torch.device) -> torch.Tensor:
    width = config["rotary_dim"]
    return config["rope_theta"] ** -(torch.arange(0, width, 2, device=device) / width)


def rotate(x: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
    cos, sin = angles.cos()[:, None], angles.sin()[:, None]
    first, second = x.float().chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1).to(x.dtype)


@ropespec.kernel(layout="bhsd", pairing="half", precision="fp32")
def rope(q, k, positions, config):
    angles = positions[..., None] * inverse_frequencies(config, q.device)
    return rotate(q, angles), rotate(k, angles)


@ropespec.kernel(layout="bhsd", pairing="half")
def faulty_rope(q, k, positions, config):
    angles = positions[..., None] * inverse_frequencies(config, q.device)
    angles = angles.bfloat16().float()  # as a cache in the model's dtype would
    return rotate(q, angles), rotate(k, angles)
