"""Kernels that behave differently on a GPU and on the CPU. None is declared."""

import torch
import triton
import triton.language as tl


@triton.jit
def _turn(x, cos, sin, out, heads, pairs, INDEX: tl.constexpr, BLOCK: tl.constexpr):
    head, pair = tl.program_id(0).to(INDEX), tl.arange(0, BLOCK)
    kept, row, at = pair < pairs, head // heads * pairs + pair, head * 2 * pairs + pair
    c, s = tl.load(cos + row, kept), tl.load(sin + row, kept)
    a, b = tl.load(x + at, kept), tl.load(x + at + pairs, kept)
    tl.store(out + at, a * c - b * s, kept)
    tl.store(out + at + pairs, b * c + a * s, kept)


def _launch(x, cos, sin, index):
    out, pairs = torch.empty_like(x), cos.shape[-1]
    grid, block = (x.shape[:-1].numel(),), triton.next_power_of_2(pairs)
    _turn[grid](x, cos, sin, out, x.shape[-2], pairs, index, block)
    return out


TRITON = {"layout": "bshd", "dtypes": ("float32",), "contiguous": True}


def wide_offsets(x, cos, sin):
    return _launch(x, cos, sin, tl.int64)


def narrow_offsets(x, cos, sin):
    """Right in every call that is small enough to be judged."""
    return _launch(x, cos, sin, tl.int32)


ONES = {}


def one_cache_for_all_devices(x, cos, sin):
    if not ONES:
        ONES["one"] = torch.ones(1, device=x.device)
    return _launch(x, cos * ONES["one"], sin, tl.int64)


def turned(x, cos, sin):
    first, second = x.float().chunk(2, -1)
    cos, sin = cos[:, None], sin[:, None]
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)


def by_frequencies(x, positions, inv_freq):
    angles = positions[..., None] * inv_freq
    return turned(x, angles.cos(), angles.sin())


def frequencies_on_the_cpu(x, positions, config):
    width = config["rotary_dim"]
    return by_frequencies(
        x, positions, config["rope_theta"] ** -(torch.arange(0, width, 2) / width)
    )


class ShortTable(torch.nn.Module):
    """Past its table, it raises on the CPU, and fails an assertion on a GPU."""

    def __init__(self, head_dim):
        super().__init__()
        exponents = torch.arange(0, head_dim, 2) / head_dim
        self.angles = torch.arange(512)[:, None] * 10000.0**-exponents

    def forward(self, x, positions):
        angles = self.angles.to(x.device)[positions]
        return turned(x, angles.cos(), angles.sin())


class ShortTableOnAGpu(ShortTable):
    def forward(self, x, positions):
        assert x.is_cuda
        return super().forward(x, positions)


def short_table(x, positions, config):
    width = config["rotary_dim"]
    frequencies = config["rope_theta"] ** -(torch.arange(0, width, 2) / width)
    angles = (torch.arange(512)[:, None] * frequencies).to(x.device)[positions]
    return turned(x, angles.cos(), angles.sin())
