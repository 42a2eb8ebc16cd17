"""Compares the CUDA emulator and the Triton interpreter with a GPU, element by element.

python benchmarks/gpu_agreement.py
"""

import os
import runpy
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest.mock import patch

import torch

import ropespec

ROOT = Path(__file__).resolve().parents[1]
FUNCTIONS = (
    *("sincosf: sin", "sincosf: cos", "__sincosf: sin", "__sincosf: cos"),
    *("sincospif: sin", "sincospif: cos", "rsqrtf", "__powf + __expf + __log2f"),
    *("__fmaf_rn of __fdividef", "min, max, __float2int_rd"),
)

Rotation = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


def cuda_example(fused: bool) -> Rotation:
    example = runpy.run_path(str(ROOT / "examples" / "cuda_rope.py"))
    launch = example["launch"]
    launch.__globals__["module"] = ropespec.cuda.load(
        ROOT / "examples" / "rope.cu",
        options=[f"--fmad={str(fused).lower()}"],
        name_expressions=example["KERNELS"].values(),
    )

    def rotate(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
        rows = torch.arange(x.shape[0] * x.shape[1], device=x.device)
        turned: torch.Tensor = launch(x, x, cos, sin, rows, False, 1)[0]
        return turned

    return rotate


def triton_example(fused: bool) -> Rotation:
    launch = runpy.run_path(str(ROOT / "examples" / "triton_rope.py"))["launch"]

    def rotate(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
        with patch.dict(os.environ, TRITON_DEFAULT_FP_FUSION=str(int(fused))):
            turned: torch.Tensor = launch(x, cos, sin, False)
        return turned

    return rotate


EXAMPLES = {"rope.cu": cuda_example, "triton_rope.py": triton_example}


def results(rotate: Rotation, device: str) -> dict[torch.dtype, torch.Tensor]:
    """For the suite's own inputs, which are the same on every device, as [elements, 128]."""
    seen = defaultdict(list)

    @ropespec.kernel(layout="bshd", table_dtype="float32", precision="fp32", device=device)
    def recorded(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
        turned = rotate(x, cos, sin)
        seen[x.dtype].append(turned.cpu().flatten(0, -2))
        return turned

    for probe in ("prefill", "edges", "far", "aligned"):
        report = ropespec.check(recorded, select=f"d128/{probe}")
        assert report, report
    return {dtype: torch.cat(calls[::2]) for dtype, calls in seen.items()}  # each is made twice


def identical(emulated: torch.Tensor, real: torch.Tensor) -> float:
    bits = getattr(torch, f"int{8 * real.itemsize}")
    return float((emulated.view(bits) == real.view(bits)).double().mean())


def ulps(emulated: torch.Tensor, real: torch.Tensor, size: torch.Tensor) -> float:
    """The worst difference, in ulps of numbers of the given size."""
    info = torch.finfo(real.dtype)
    ulp = size.double().abs().clamp(info.smallest_normal).log2().floor().exp2() * info.eps
    return float(((emulated.double() - real.double()).abs() / ulp).max())


def row(name: str, emulated: torch.Tensor, real: torch.Tensor, norm: torch.Tensor) -> str:
    same, own, whole = identical(emulated, real), *(ulps(emulated, real, s) for s in (real, norm))
    return f"| {name} | {real.numel():,} | {same:.3%} | {own:,.0f} | {whole:.2f} |"


def rotations() -> Iterator[str]:
    for name, build in EXAMPLES.items():
        emulated = results(build(True), "cpu")
        for fused in (True, False):
            for dtype, real in results(build(fused), "cuda").items():
                norm = real.double().hypot(real.double().roll(64, -1))
                label = f"{name}, {'fused' if fused else 'unfused'}, {dtype}"
                yield row(label, emulated[dtype], real, norm)


def functions() -> Iterator[str]:
    launch = ropespec.cuda.load(ROOT / "tests" / "cuda" / "features.cu").get_function("functions")

    def computed(device: str) -> torch.Tensor:
        x = torch.linspace(0.1, 3, 2**14).to(device)
        out = x.new_empty(len(x), len(FUNCTIONS))
        for some, target in zip(x.chunk(16), out.chunk(16), strict=True):
            launch((1,), (1024,), (some, target))
        return out.cpu().T

    for name, emulated, real in zip(FUNCTIONS, computed("cpu"), computed("cuda"), strict=True):
        yield row(f"features.cu, {name}", emulated, real, real.abs().clamp(0.5))


def main() -> int:
    if not torch.cuda.is_available():
        print("not compared: there is no GPU", file=sys.stderr)
        return 3
    print(torch.cuda.get_device_name())
    print("| Kernel | Elements | Identical | Worst ulps | Of the pair's norm (a function: 0.5+) |")
    for rows in (functions(), rotations()):
        print(*rows, sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
