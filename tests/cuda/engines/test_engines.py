"""Engines' kernels as they are released, each through its own launcher.

In a copy of each, the kernel has a fault that only some sizes reach, and the launcher has one that
PLANTED switches on, so that one build serves both.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest
import shell
from releases import Release

pytestmark = [pytest.mark.slow, pytest.mark.network, pytest.mark.usefixtures("emulation")]

CUBLAS = Release("nvidia-cublas==13.1.1.3", r"/include/")
ON = '!!getenv("PLANTED")'


@dataclass(frozen=True)
class Engine:
    name: str
    release: Release
    needs: Release | None
    file: str
    in_kernel: tuple[str, str]
    in_launcher: tuple[str, str]


ENGINES = [
    Engine(
        "vllm",
        Release("vllm==0.36.0", r"^[^/]*/csrc/", sdist=True),
        CUBLAS,
        "*/csrc/pos_encoding_kernels.cu",
        in_kernel=("i < nk;", "i < nk + (token_idx == 9);"),
        in_launcher=("dim3 grid(num_tokens);", f"dim3 grid(num_tokens + {ON});"),
    ),
    Engine(
        "flashinfer",
        Release("flashinfer-python==0.7.8", r"^flashinfer/data/(include|cccl)/"),
        None,
        "flashinfer/data/include/flashinfer/pos_enc.cuh",
        in_kernel=("if (bx * bdy + ty < nnz) {", "if (bx * bdy + ty < nnz + (nnz > 9)) {"),
        in_launcher=(
            "nblks_x = (nnz + bdy - 1) / bdy;",
            f"nblks_x = (nnz + bdy - 1) / bdy - {ON};",
        ),
    ),
    Engine(
        "sglang",
        Release("sglang==1.0.1", r"^sglang/kernels/jit/(include|csrc)/"),
        Release("apache-tvm-ffi==0.1.11", r"^tvm_ffi/(include|lib)/"),
        "sglang/kernels/jit/csrc/elementwise/rope.cuh",
        in_kernel=("idx += num_workers", "idx += num_workers + 1"),
        in_launcher=(".num_tokens = num_tokens,", f".num_tokens = num_tokens - {ON},"),
    ),
    Engine(
        "ggml",
        Release("llama-cpp-python==0.3.38", r"/llama.cpp/ggml/(include|src)/", sdist=True),
        CUBLAS,
        "*/vendor/llama.cpp/ggml/src/ggml-cuda/rope.cu",
        in_kernel=("pos[i2]*powf", "pos[i2 - (i2 == 9)]*powf"),
        in_launcher=("block_nums(nr, ", f"block_nums(nr + {ON}, "),
    ),
]
BY_NAME = {engine.name: engine for engine in ENGINES}


def checked(engine, folder, report, *options, **variables):
    """The verdict, and the findings by their cases."""
    needs = str(engine.needs.unpacked()) if engine.needs else ""
    command = "ropespec", "check", f"{engine.name}_adapter.py", "--timeout", "600", "--json", report
    variables |= {"ENGINE": str(folder), "NEEDS": needs}
    done = shell.run("python", "-m", *command, *options, cwd=Path(__file__).parent, **variables)
    assert report.exists(), done.stderr
    return json.loads(report.read_text())
