"""Measures the float32 maths of CUDA, Triton and torch on a GPU, against float64 on the same GPU.

    python benchmarks/library_errors.py

A function of one argument gets every float32 in its range. A second argument is drawn at random.
Errors are in roundoffs of 2^-24, as are the constants of the `library.*` clauses.
"""

# mypy: allow-untyped-defs, allow-untyped-decorators, allow-incomplete-defs
import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra import libdevice

import ropespec

BLOCK, CHUNK = 256, 2**26
Function = Callable[[Tensor, Tensor], Tensor]
Error = Callable[[Tensor, Tensor, Tensor], Tensor]  # of the argument, the result and the exact one


@triton.jit
def _mapped(xs, ys, out, NAME: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x, y = tl.load(xs + at), tl.load(ys + at)
    if NAME == "x / y":
        value = x / y
    elif NAME == "tl.div_rn":
        value = tl.div_rn(x, y)
    elif NAME == "libdevice.pow":
        value = libdevice.pow(x, y)
    elif NAME == "tl.sin":
        value = tl.sin(x)
    elif NAME == "tl.cos":
        value = tl.cos(x)
    elif NAME == "tl.log":
        value = tl.log(x)
    elif NAME == "tl.exp":
        value = tl.exp(x)
    else:
        value = tl.exp2(x)
    tl.store(out + at, value)


def in_triton(name: str) -> tuple[str, Function]:
    def function(x: Tensor, y: Tensor) -> Tensor:
        out = torch.empty_like(x)
        _mapped[(len(x) // BLOCK,)](x, y, out, name, BLOCK)
        return out

    return f"Triton `{name}`", function


def in_cuda(expression: str) -> tuple[str, Function]:
    source = f"""extern "C" __global__ void mapped(const float* xs, const float* ys, float* out) {{
      const int i = blockIdx.x * blockDim.x + threadIdx.x;
      const float x = xs[i], y = ys[i];
      out[i] = {expression};
    }}"""

    def function(x: Tensor, y: Tensor) -> Tensor:
        out, path = torch.empty_like(x), Path(folder.name, "mapped.cu")
        path.write_text(source)
        ropespec.cuda.load(path).get_function("mapped")((len(x) // BLOCK,), (BLOCK,), (x, y, out))
        return out

    folder = TemporaryDirectory()
    return f"CUDA `{expression}`", function


def every_float(low: float, high: float) -> Iterator[Tensor]:
    """Of magnitudes from `low` to `high`, in chunks of whole blocks."""
    first, last = (int(np.float32(end).view(np.int32)) for end in (low, high))
    for start in range(first, last + 1, CHUNK):
        bits = torch.arange(start, start + CHUNK, device="cuda").clamp(max=last)
        yield bits.int().view(torch.float32)


def relative(x: Tensor, got: Tensor, exact: Tensor) -> Tensor:
    return (got / exact - 1).abs() * 2**24


def absolute(x: Tensor, got: Tensor, exact: Tensor) -> Tensor:
    return (got - exact).abs() * 2**24


def drift(x: Tensor, got: Tensor, exact: Tensor) -> Tensor:
    """For each radian, beyond the absolute error that `library.fast` allows."""
    return (absolute(x, got, exact) - 8) / x.abs()


def show(
    functions: list[tuple[str, Function]],
    exact: Function,
    span: tuple[float, float],
    signs: tuple[int, ...] = (1,),
    error: Error = relative,
    second: tuple[float, float] = (1, 2),
) -> None:
    for name, function in functions:
        torch.manual_seed(0)
        worst = []
        for x in (sign * chunk for chunk in every_float(*span) for sign in signs):
            y = torch.empty_like(x).uniform_(*second)
            worst.append(error(x, function(x, y).double(), exact(x.double(), y.double())).max())
        where = f"{'±' * (len(signs) - 1)}[{span[0]:.3g}, {span[1]:.3g}]"
        print(f"| {name} | {where} | {error.__name__} | {torch.stack(worst).max():.2f} |")


def main() -> int:
    if not torch.cuda.is_available():
        print("not measured: there is no GPU", file=sys.stderr)
        return 3
    print(torch.cuda.get_device_name())
    tiny, both, bases = 2.0**-100, (1, -1), (2, 1e12)

    def unary(name: str) -> Function:
        return lambda x, _: getattr(torch, name)(x)

    for name in ("sin", "cos"):
        show([in_cuda(f"{name}f(x)"), in_triton(f"tl.{name}")], unary(name), (tiny, 2**31), both)
        show([in_cuda(f"__{name}f(x)")], unary(name), (0, math.pi), both, absolute)
        show([in_cuda(f"__{name}f(x)")], unary(name), (math.pi, 2**31), both, drift)
    show([in_cuda("logf(x)"), in_triton("tl.log"), in_cuda("__logf(x)")], unary("log"), bases)
    show([in_cuda("__log2f(x)")], unary("log2"), bases)
    show([in_cuda("expf(x)"), in_triton("tl.exp")], unary("exp"), (0, 28), both)
    show([in_cuda("exp2f(x)"), in_triton("tl.exp2")], unary("exp2"), (0, 60), both)
    show([in_cuda("powf(x, y)"), in_triton("libdevice.pow")], torch.pow, bases, second=(-1, 1))
    divisions = [
        *map(in_cuda, ("x / y", "__fdividef(x, y)")),
        *map(in_triton, ("x / y", "tl.div_rn")),
    ]
    show(divisions, torch.div, bases)
    show([("torch `x / 96`", lambda x, _: x / 96)], lambda x, _: x / 96, bases)
    return 0


if __name__ == "__main__":
    sys.exit(main())
