"""Engines' kernels as they are released, each through its own launcher.

In a copy of each, the kernel has a fault that only some sizes reach, and the launcher has one that
PLANTED switches on, so that one build serves both.
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import shell
from edits import edited
from survey.downloads import Release
from survey.releases import CUBLAS, GGML, TVM_FFI, VLLM_CUDA

pytestmark = [pytest.mark.slow, pytest.mark.network, pytest.mark.usefixtures("emulation")]

ON = '!!getenv("PLANTED")'


@dataclass(frozen=True)
class Engine:
    name: str
    release: Release
    needs: Release | None
    file: str
    in_kernel: tuple[str, str]
    in_launcher: tuple[str, str]
    known: tuple[str, ...]  # its own faults, as patterns for a case and its message
    refuted: tuple[str, ...] = ()  # the obligations that those break, at a proof's shapes


ENGINES = [
    Engine(
        "vllm",
        VLLM_CUDA,
        CUBLAS,
        "*/csrc/pos_encoding_kernels.cu",
        in_kernel=("i < nk;", "i < nk + (token_idx == 9);"),
        in_launcher=("dim3 grid(num_tokens);", f"dim3 grid(num_tokens + {ON});"),
        # Line 70 rotates the key, which it finds by the query's stride between heads.
        known=("/empty/.*Floating point exception", "(sliced|transposed).*, line 70,"),
        refuted=("bounds",),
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
        known=("/empty/.*an empty grid",),
    ),
    Engine(
        "sglang",
        Release("sglang==1.0.1", r"^sglang/kernels/jit/(include|csrc)/"),
        TVM_FFI,
        "sglang/kernels/jit/csrc/elementwise/rope.cuh",
        in_kernel=("idx += num_workers", "idx += num_workers + 1"),
        in_launcher=(".num_tokens = num_tokens,", f".num_tokens = num_tokens - {ON},"),
        known=("/empty/.*an empty grid",),
    ),
    Engine(
        "ggml",
        GGML,
        CUBLAS,
        "*/vendor/llama.cpp/ggml/src/ggml-cuda/rope.cu",
        in_kernel=("pos[i2]*powf", "pos[i2 - (i2 == 9)]*powf"),
        in_launcher=("block_nums(nr, ", f"block_nums(nr + {ON}, "),
        known=("an offset that has wrapped",),
    ),
]
each_engine = pytest.mark.parametrize("engine", ENGINES, ids=lambda engine: engine.name)


def reported(verb, engine, folder, *options, **variables):
    needs = str(engine.needs.unpacked()) if engine.needs else ""
    variables |= {"ENGINE": str(folder), "NEEDS": needs, "PYTHONPATH": str(shell.ROOT)}
    with TemporaryDirectory() as scratch:
        report = Path(scratch, "report.json")
        command = "ropespec", verb, f"{engine.name}_adapter.py", "--json", str(report)
        done = shell.run("python", "-m", *command, *options, cwd=Path(__file__).parent, **variables)
        assert report.exists(), done.stderr
        (kernel,) = json.loads(report.read_text())["kernels"]
    return kernel


def checked(engine, folder, *options, **variables):
    """The verdict, and the findings that failed."""
    kernel = reported("check", engine, folder, *options, **variables)
    assert kernel["ran_on"] == "cuda-emulated" or kernel["verdict"] == "fail"
    return kernel["verdict"], [f for f in kernel["findings"] if f["status"] in ("fail", "crash")]


@each_engine
def test_as_released_it_fails_only_by_its_known_faults(engine):
    _, failed = checked(engine, engine.release.unpacked(), "--timeout", "600")
    faults = [
        next((f for f in engine.known if re.search(f, f"{each['case']} {each['message']}")), each)
        for each in failed
    ]
    assert [each for each in faults if each not in engine.known] == []
    assert set(faults) == set(engine.known)


@each_engine
def test_a_fault_in_the_kernel_and_one_in_the_launcher_are_caught(engine):
    released = engine.release.unpacked()
    faulty = edited(released, engine.file, [engine.in_kernel, engine.in_launcher])
    assert checked(engine, released, "-k", "d128/prefill")[0] == "pass"
    assert checked(engine, faulty, "-k", "d128/prefill")[0] == "fail"
    assert checked(engine, faulty, "-k", "d128/single")[0] == "pass"
    assert checked(engine, faulty, "-k", "d128/single", PLANTED="1")[0] == "fail"


def unproved(engine, folder, **variables):
    """The obligations that are refuted. If none is, all must be proved."""
    kernel = reported("verify", engine, folder, "--timeout", "600", **variables)
    verdicts = {each["name"]: each["verdict"] for each in kernel["obligations"]}
    assert kernel["method"] == "cuda"
    assert "refuted" in verdicts.values() or set(verdicts.values()) == {"proved"}, kernel
    return tuple(name for name, verdict in verdicts.items() if verdict == "refuted")


@each_engine
def test_as_released_its_proof_is_decided(engine):
    assert unproved(engine, engine.release.unpacked()) == engine.refuted


@pytest.mark.parametrize("engine", ENGINES[1:], ids=lambda engine: engine.name)
def test_a_fault_in_a_kernel_that_is_proved_is_refuted(engine):
    faulty = edited(engine.release.unpacked(), engine.file, [engine.in_kernel, engine.in_launcher])
    # SGLang keeps the H100's count of SMs, so at a proof's shapes its faulty loop has one turn.
    assert unproved(engine, faulty, **{"PLANTED": "1"} if engine.name == "sglang" else {})


def test_in_place_the_lanes_of_flashinfers_warps_race():
    (engine,) = (each for each in ENGINES if each.name == "flashinfer")
    _, failed = checked(engine, engine.release.unpacked(), "-k", "d128/single", IN_PLACE="1")
    assert failed and all("with no barrier between them" in each["message"] for each in failed)
