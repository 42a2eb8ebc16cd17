"""Faults planted in engines' kernels and launchers, and proofs, through the survey's adapters.

In a copy of each, the kernel has a fault that only some sizes reach, and the launcher has one that
PLANTED switches on, so that one build serves both.
"""

import json
import os
from dataclasses import dataclass

import pytest
import shell
from edits import edited
from survey import releases
from survey.downloads import Release

from ropespec.conformance.backends.cuda.nvcc import cache_folder

pytestmark = [pytest.mark.slow, pytest.mark.network, pytest.mark.usefixtures("emulation")]

ON = '!!getenv("PLANTED")'

# SGLang builds each width anew.
LOAD = """
import json, sys
import ropespec
from ropespec.conformance.targets import load_kernels
(kernel,), limits = load_kernels(*sys.argv[1:3]), {"head_dims": (128,)}
"""
CHECK = """
cases = (f"default/d128/{probe}/*/float16" for probe in sys.argv[3:])
print(json.dumps([ropespec.check(kernel, select=case, **limits).verdict for case in cases]))
"""
PROVE = """
from verify.verifying import proof_of
print(json.dumps([(o.name, o.verdict, o.reason) for o in proof_of(kernel, **limits).obligations]))
"""


@dataclass(frozen=True)
class Engine:
    name: str
    kernel: str  # in the survey's adapters
    preset: str
    release: Release
    file: str
    in_kernel: tuple[str, str]
    in_launcher: tuple[str, str]
    refuted: tuple[str, ...] = ()  # the obligations that its own faults break, at a proof's shapes

    def planted(self):
        """The variable for a cache of builds in which the adapter finds the faulty copy."""
        copy = edited(self.release.unpacked(), self.file, [self.in_kernel, self.in_launcher])
        cache = cache_folder() / "planted"
        (folder := cache / "cuda/releases").mkdir(parents=True, exist_ok=True)
        links = {each.unpacked(): each.unpacked() for each in (releases.CUBLAS, releases.TVM_FFI)}
        for original, target in (links | {self.release.unpacked(): copy}).items():
            if not (link := folder / original.name).exists():
                link.symlink_to(target)
        return {"ROPESPEC_CACHE": str(cache)}


ENGINES = [
    Engine(
        "vllm",
        "vllm_plain_cuda:rotary_embedding",
        "vllm-heads",
        releases.VLLM_CUDA,
        "*/csrc/pos_encoding_kernels.cu",
        in_kernel=("i < nk;", "i < nk + (token_idx == 9);"),
        in_launcher=("dim3 grid(num_tokens);", f"dim3 grid(num_tokens + {ON});"),
        refuted=("bounds",),
    ),
    Engine(
        "flashinfer",
        "flashinfer_cuda:rope.apply_rope_with_cos_sin_cache",
        "flashinfer-cache",
        releases.FLASHINFER,
        "flashinfer/data/include/flashinfer/pos_enc.cuh",
        in_kernel=("if (bx * bdy + ty < nnz) {", "if (bx * bdy + ty < nnz + (nnz > 9)) {"),
        in_launcher=(
            "nblks_x = (nnz + bdy - 1) / bdy;",
            f"nblks_x = (nnz + bdy - 1) / bdy - {ON};",
        ),
    ),
    Engine(
        "sglang",
        "sglang_plain_cuda:rope.apply_rope_inplace",
        "sglang",
        releases.SGLANG,
        "sglang/kernels/jit/csrc/elementwise/rope.cuh",
        in_kernel=("idx += num_workers", "idx += num_workers + 1"),
        in_launcher=(".num_tokens = num_tokens,", f".num_tokens = num_tokens - {ON},"),
    ),
    Engine(
        "ggml",
        "ggml_cuda:library.ggml_rope_ext",
        "ggml-cuda",
        releases.GGML,
        "*/vendor/llama.cpp/ggml/src/ggml-cuda/rope.cu",
        in_kernel=("pos[i2]*powf", "pos[i2 - (i2 == 9)]*powf"),
        in_launcher=("block_nums(nr, ", f"block_nums(nr + {ON}, "),
    ),
]
each_engine = pytest.mark.parametrize("engine", ENGINES, ids=lambda engine: engine.name)


def judged(engine, script, *words, **variables):
    """In a process of its own, since a library and an isolated package stay loaded."""
    variables["PYTHONPATH"] = os.pathsep.join([str(shell.ROOT), str(shell.ROOT / "tests")])
    arguments = f"survey.engines.{engine.kernel}", engine.preset, *words
    done = shell.run(
        "python", "-c", LOAD + script, *arguments, cwd=shell.ROOT / "benchmarks", **variables
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def verdicts(engine, *probes, **variables):
    return judged(engine, CHECK, *probes, **variables)


@each_engine
def test_a_fault_in_the_kernel_and_one_in_the_launcher_are_caught(engine):
    faulty = engine.planted()
    assert verdicts(engine, "prefill", "single") == ["pass", "pass"]
    assert verdicts(engine, "prefill", "single", **faulty) == ["fail", "pass"]
    assert verdicts(engine, "single", **faulty, PLANTED="1") == ["fail"]


def unproved(engine, **variables):
    """The obligations that are refuted. If none is, all must be proved."""
    found = judged(engine, PROVE, **variables)
    outcomes = {verdict for _, verdict, _ in found}
    assert "refuted" in outcomes or outcomes == {"proved"}, found
    return tuple(name for name, verdict, _ in found if verdict == "refuted")


@each_engine
def test_as_released_its_proof_is_decided(engine):
    assert unproved(engine) == engine.refuted


@pytest.mark.parametrize("engine", ENGINES[1:], ids=lambda engine: engine.name)
def test_a_fault_in_a_kernel_that_is_proved_is_refuted(engine):
    # SGLang keeps the H100's count of SMs, so at a proof's shapes its faulty loop has one turn.
    assert unproved(
        engine, **engine.planted(), **{"PLANTED": "1"} if engine.name == "sglang" else {}
    )
