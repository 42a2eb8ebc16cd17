"""Seeded random Triton programs give the same bits from their PTX as in the interpreter."""

import random
import runpy

import pytest
import torch

pytest.importorskip("triton")

from triton.runtime.jit import JITFunction

from ropespec.conformance.backends.triton import compiled
from ropespec.conformance.backends.triton.launch import bind, launch
from ropespec.conformance.backends.triton.shims import imitating_cuda

# f and g are tiles of floats, and i and j of integers. None of these leaves a rounding open.
FLOATS = (
    "{f} + {g}",
    "{f} * {g}",
    "tl.div_rn({f}, tl.abs({g}) + 1)",
    "tl.sqrt_rn(tl.abs({f}))",
    "tl.minimum({f}, {g})",
    "tl.floor({f} * 3)",
    "tl.where({i} > {j}, {f}, -{g})",
    "{f}.to(tl.bfloat16).to(tl.float32)",
    "(tl.clamp({f}, -9.0, 9.0).to(tl.float16) * 0.3).to(tl.float32)",
    "({f}.to(tl.float64) * 0.1).to(tl.float32)",
    "({i} % 1000).to(tl.float32)",
    "{f} - tl.max({g}, 1, keep_dims=True)",
    "tl.trans({f}).reshape(R, C)",
)
INTEGERS = (
    "{i} + {j} * 7",
    "{i} // (({j} & 15) + 1)",
    "{i} % 13 - ({j} >> 3)",
    "{i} ^ ({j} << 2)",
    "tl.clamp({f}, -99.0, 99.0).to(tl.int32)",
    "({i}.to(tl.int64) * {j} >> 9).to(tl.int32)",
    "{i}.to(tl.int8).to(tl.int32)",
    "{i} + tl.sum({j} & 255, 0, keep_dims=True)",
    "tl.cumsum({i} & 63, 1)",
    "tl.flip({i}, 1)",
    "({f} < {g}).to(tl.int32) + {i}",
)
PROGRAM = """
import triton
import triton.language as tl

@triton.jit
def kernel(X, N, Y, M, width, R: tl.constexpr, C: tl.constexpr):
    row, column = tl.program_id(0) * R + tl.arange(0, R)[:, None], tl.arange(0, C)[None, :]
    at, inside = row * width + column, column < width
    f0, i0 = tl.load(X + at, inside, 2.0).to(tl.float32), tl.load(N + at, inside, 3)
    f1, i1 = f0 * 0.75, at
    for turn in range(tl.program_id(0) % 3 + 1):
{body}
    tl.store(Y + at, f0 + f1, inside)
    tl.store(M + at, i0 ^ i1, inside)
"""


def program(draw):
    lines = []
    for _ in range(12):
        kind, choices = draw.choice([("f", FLOATS), ("i", INTEGERS)])
        names = {name: f"{'fi'[name in 'ij']}{draw.randrange(2)}" for name in "fgij"}
        line = f"{kind}{draw.randrange(2)} = {draw.choice(choices).format(**names)}"
        condition = "if (turn + tl.program_id(0)) % 2 == 0: " * (draw.random() < 0.2)
        lines.append(f"        {condition}{line}")
    lines += [f"        f{n} = tl.clamp(f{n}, -1e4, 1e4)" for n in (0, 1)]  # so that none overflows
    return PROGRAM.format(body="\n".join(lines))


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed > 4)) for seed in range(60)]
)
def test_a_random_program(seed, tmp_path, device):
    draw, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    (tmp_path / "program.py").write_text(program(draw))
    kernel = runpy.run_path(str(tmp_path / "program.py"))["kernel"]
    rows, columns = draw.choice([2, 8, 32]), draw.choice([4, 16, 64])
    width, dtype = draw.choice([columns, columns - 1]), draw.choice([torch.float32, torch.bfloat16])
    x = torch.randn(5 * rows, width, generator=generator).to(dtype)
    n = torch.randint(-(2**15), 2**15, x.shape, generator=generator, dtype=torch.int32)
    keywords = {"num_warps": draw.choice([1, 2, 4, 8]), "enable_fp_fusion": False}

    def arguments(device):
        tensors = (each.to(device) for each in (x, n, torch.zeros_like(x), torch.zeros_like(n)))
        return *tensors, width, rows, columns

    wanted, got = arguments("cpu"), arguments(device)
    assert launch(kernel, (5,), bind(kernel, wanted, {})) is None
    if device == "cpu":
        with imitating_cuda():
            assert compiled.launch(JITFunction.run, kernel, (5,), got, keywords, None) is None
    else:
        kernel[(5,)](*got, **keywords)
    assert torch.equal(got[2].cpu(), wanted[2]) and torch.equal(got[3].cpu(), wanted[3])
