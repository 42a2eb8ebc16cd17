"""Measures ropespec beside what users would run without it. Run it on an idle machine.

Each figure is a ratio of the least times that two rivals took, in turns. It exits with 1 if a
ratio is above its target.
"""

import os
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import torch

import ropespec

ROOT = Path(__file__).parents[1]
ROPE = ropespec.Rope(128, base=500000.0)
FREQUENCIES = ROPE.base ** -(np.arange(0, 128, 2) / 128)
ROWS, TOKENS = 131_072, 2048
KERNELS = {
    "examples/eager_rope.py:rope": 5,
    **{f"benchmarks/eager_kernels.py:{name}": 5 for name in ("given_table", "whole_cache")},
    **{f"benchmarks/eager_kernels.py:{name}": 5 for name in ("attention", "every_claim")},
}


def fastest(*rivals, turns):
    def seconds(rival):
        start = time.perf_counter()
        rival()
        return time.perf_counter() - start

    return np.min([[seconds(rival) for rival in rivals] for _ in range(turns)], axis=0)


def tables(rows):
    positions = np.arange(rows)

    def plain():
        angles = np.outer(positions, FREQUENCIES)
        return np.cos(angles), np.sin(angles)

    return lambda: ropespec.table(ROPE, positions), plain


def judges(tokens):
    x = torch.randn(1, 32, tokens, 128, generator=torch.Generator().manual_seed(0))
    positions = torch.arange(tokens)

    def rotated(dtype):
        angles = positions[:, None] * torch.tensor(FREQUENCIES, dtype=dtype)
        cos, sin, (u, v) = angles.cos(), angles.sin(), x.to(dtype).chunk(2, -1)
        return torch.cat([u * cos - v * sin, v * cos + u * sin], -1)

    actual = rotated(torch.float32)
    return (
        lambda: ropespec.assert_conforms(actual, x, positions, ROPE),
        lambda: torch.testing.assert_close(
            actual.double(), rotated(torch.float64), rtol=0, atol=0.1
        ),
    )


def python(*words):
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests")}
    return lambda: subprocess.run(
        [sys.executable, *words], cwd=ROOT, env=environment, check=True, capture_output=True
    )


def peak_mebibytes(call):
    """NumPy reports its arrays to tracemalloc, and judging allocates nothing through torch."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def measurements():
    """What is measured, two quantities, and the most that their ratio may be."""
    yield "table / NumPy float64, s", *fastest(*tables(ROWS), turns=9), 0.75
    yield "assert_conforms / torch float64, s", *fastest(*judges(TOKENS), turns=7), 1
    for name, rivals, size in (("table", tables, ROWS), ("assert_conforms", judges, TOKENS)):
        times = fastest(rivals(10 * size)[0], rivals(size)[0], turns=9)
        yield f"{name}, ten times the size / usual, s", *times, 12
    yield "memory for judging at ten times, MiB", peak_mebibytes(judges(10 * TOKENS)[0]), 256, 1
    for kernel, target in KERNELS.items():
        rivals = python("-m", "ropespec", "check", kernel), python("-c", "import torch")
        yield f"check {kernel.split(':')[1]} / import torch, s", *fastest(*rivals, turns=3), target


def main():
    print(f"{os.cpu_count()} cores, torch {torch.__version__}, NumPy {np.__version__}")
    missed = False
    for name, ours, theirs, target in measurements():
        ratio = ours / theirs
        missed |= ratio > target
        verdict = "MISSED" if ratio > target else "met"
        print(
            f"{name:48}{ours:8.3f} /{theirs:8.3f} = {ratio:5.2f}   at most {target}: {verdict}",
            flush=True,
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
