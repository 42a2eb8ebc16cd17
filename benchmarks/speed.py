"""Measures ropespec beside what users would run without it. Run it on an idle machine.

Each figure is a ratio of the least times that two rivals took, in turns. It exits with 1 if a
ratio is above its target.
"""

import os
import subprocess
import sys
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import torch

import ropespec

ROOT = Path(__file__).parents[1]
ROPE = ropespec.Rope(128, base=500000.0)
FREQUENCIES = ROPE.base ** -(np.arange(0, 128, 2) / 128)
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROWS, TOKENS = 131_072, 2048
# The most times `import torch` that a check may take, and the most gigabytes.
KERNELS = {
    "examples/eager_rope.py:rope": (3, 1),
    **{f"benchmarks/eager_kernels.py:{name}": (3, 1) for name in ("given_table", "whole_cache")},
    "benchmarks/eager_kernels.py:attention": (3, 1),
    "benchmarks/eager_kernels.py:every_claim": (5, 1),
    "examples/triton_rope.py:rope_half": (8, 2),
    "examples/cuda_rope.py:rope_half": (8, 2),
}
# A fused kernel, and the same one with no stages.
TWINS = {"examples/fused_eager.py": "benchmarks/eager_kernels.py:unfused"}
# What `verify` is timed on: the plain and fused examples in each backend, and transformers' Llama.
PROOFS = (
    ["examples/eager_rope.py:rope"],
    *([f"examples/{name}_rope.py:rope_half"] for name in ("triton", "cuda")),
    *([f"examples/fused_{name}.py"] for name in ("eager", "triton", "cuda")),
    ["transformers.models.llama.modeling_llama:apply_rotary_pos_emb", "hf-llama"],
)
# The proof alone, in a process of its own. The check that `verify` adds to it is timed above.
PROVE = """
import sys
from ropespec.conformance.runner.options import RunOptions
from ropespec.verification.run import load_prover
target, like, *_ = *sys.argv[1:], None
assert load_prover(target, like, RunOptions()).prove(0).verdict == "proved"
"""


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
    """Gives the most memory that any of its processes held, in gigabytes."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests"), "CUDA_VISIBLE_DEVICES": ""}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([sys.executable, *words], cwd=ROOT, env=environment, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"python {' '.join(words)} failed")
    return usage.ru_maxrss * 1024 / 1e9


def auditors():
    """The first turn downloads the model, if it is not in the hub's cache."""
    load = f"import transformers; transformers.AutoModelForCausalLM.from_pretrained({MODEL!r})"
    return partial(python, "-m", "ropespec", "audit", MODEL), partial(python, "-c", load)


def peak_mebibytes(call):
    """NumPy reports its arrays to tracemalloc, and judging allocates nothing through torch."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def measurements():
    """What is measured, two quantities, and the most that their ratio may be."""
    yield from of_checks()  # first, since a child's memory is counted from this process's
    yield from of_proofs()
    yield "audit / loading the model, s", *fastest(*auditors(), turns=3), 3
    yield "table / NumPy float64, s", *fastest(*tables(ROWS), turns=9), 0.5
    yield "assert_conforms / torch float64, s", *fastest(*judges(TOKENS), turns=7), 0.4
    for name, rivals, size in (("table", tables, ROWS), ("assert_conforms", judges, TOKENS)):
        times = fastest(rivals(10 * size)[0], rivals(size)[0], turns=9)
        yield f"{name}, ten times the size / usual, s", *times, 12
    yield "memory for judging at ten times, MiB", peak_mebibytes(judges(10 * TOKENS)[0]), 256, 1


def of_checks():
    for kernel, (times, gigabytes) in KERNELS.items():
        name, check = Path(kernel).name, partial(python, "-m", "ropespec", "check", kernel)
        yield f"memory for {name}, GB", check(), gigabytes, 1  # which also caches its builds
        rivals = check, partial(python, "-c", "import torch")
        yield f"{name} / import torch, s", *fastest(*rivals, turns=3), times
    for fused, plain in TWINS.items():
        rivals = (partial(python, "-m", "ropespec", "check", each) for each in (fused, plain))
        yield f"{Path(fused).name} / its plain twin, s", *fastest(*rivals, turns=3), 2


def of_proofs():
    proofs = [partial(python, "-c", PROVE, *words) for words in PROOFS]
    yield "most memory for a proof, GB", max(proof() for proof in proofs), 2, 1
    *times, importing = fastest(*proofs, partial(python, "-c", "import torch"), turns=2)
    yield "the median proof / import torch, s", np.median(times), importing, 15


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
