"""Eager kernels with a switch. Flipped, each is wrong, but only past the shapes that are listed."""

import torch
from verify.verifying import rope

import ropespec

LONG = 200
FAMILIES = {}


def family(obligation="values", **options):
    """The function takes `wrong`, and returns the kernel's own."""
    claims = {"layout": "bshd", "dtypes": ("float32",), "contiguous": True} | options

    def declare(make):
        FAMILIES[make.__name__] = lambda wrong: ropespec.kernel(**claims)(make(wrong)), obligation
        return make

    return declare


def late(x, wrong):
    """1 for each token from LONG on, if the switch is flipped, and else 0."""
    return (torch.arange(x.shape[1]) >= (LONG if wrong else x.shape[1])).long()


@family()
def branch_on_length(wrong):
    return lambda x, cos, sin: rope(x, cos, -sin if wrong and len(x[0]) > LONG else sin)


@family()
def branch_on_type(wrong):
    def kernel(x, cos, sin):
        rows = int(x.shape[0])
        return rope(x, cos, -sin if wrong and isinstance(rows, int) and rows > LONG else sin)

    return kernel


@family()
def in_two_chunks(wrong):
    def kernel(x, cos, sin):
        if x.shape[1] <= LONG:
            return rope(x, cos, sin)
        out = torch.empty_like(x)
        for part in slice(LONG - wrong), slice(LONG, None):
            out[:, part] = rope(x[:, part], cos[:, part], sin[:, part])
        return out

    return kernel


@family()
def floor_division(wrong):
    def kernel(x, cos, sin):
        steps = torch.arange(x.shape[1])
        pages = torch.div(steps - LONG, LONG, rounding_mode="floor") + 1
        rows = (pages.clamp(max=0) if wrong else pages) * LONG + steps % LONG
        return rope(x, cos[:, rows], sin[:, rows])

    return kernel


@family("result")
def asserting_positions(wrong):
    def kernel(x, cos, sin, positions):
        assert positions.min() >= 0 and int(positions.max()) < (LONG if wrong else len(cos))
        return rope(x, cos[positions], sin[positions])

    return kernel


@family()
def branch_on_positions(wrong):
    def kernel(x, cos, sin, positions):
        if (positions >= LONG).any():
            positions = positions.clamp(max=LONG - 1) if wrong else positions.clone()
        return rope(x, cos[positions], sin[positions])

    return kernel


@family(pairing="interleaved")
def in_complex(wrong):
    def kernel(x, freqs_cis):
        turns = torch.where(late(x, wrong).bool()[:, None], freqs_cis.conj(), freqs_cis)
        pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * turns[:, :, None]).flatten(-2)

    return kernel


@family(table="tiled")
def rolled_and_flipped(wrong):
    def kernel(x, cos, sin):
        half = x.shape[-1] // 2
        sign = torch.tensor([-1.0, 1.0]).repeat_interleave(half)
        mate = x.flip(1).roll((half, -int(wrong and x.shape[1] > LONG)), (-1, 1)).flip(1)
        return torch.addcmul(x * cos[:, :, None], mate * sign, sin[:, :, None])

    return kernel


@family("gradient", pairing="interleaved", backward=True)
def through_slices(wrong):
    def kernel(x, cos, sin):
        u, v, cos, sin = x[..., ::2], x[..., 1::2], cos[:, :, None], sin[:, :, None]
        v = torch.where(late(x, wrong).bool()[:, None, None], v.detach(), v)
        return torch.stack([u * cos - v * sin, v * cos + u * sin], -1).flatten(-2)

    return kernel


@family()
def own_angles(wrong):
    class Kernel(torch.nn.Module):
        def __init__(self, config):
            super().__init__()
            rungs = torch.arange(0, config["rotary_dim"], 2) / config["rotary_dim"]
            self.register_buffer("ladder", config["rope_theta"] ** -rungs)

        def forward(self, x, offsets):
            positions = offsets[:, None] + torch.arange(x.shape[1]) - late(x, wrong)
            ladder = self.ladder[None, :, None].expand(len(x), -1, 1)
            with torch.autocast("cpu", enabled=False):
                angles = (ladder @ positions[:, None].float()).transpose(1, 2)
            return rope(x, angles.cos(), angles.sin())

    return Kernel
