"""Proofs through a library's launcher and an extension's, and what the command says of them."""

import json
import runpy
from pathlib import Path

import pytest
import shell
from verify.verifying import SMALL, outcome, proof_of, reasons

from ropespec.proofs.kernels.claims import coverage

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("emulation")]

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def twisted():
    return runpy.run_path(HERE / "launched.py")["twisted"]


def verify(target, *options):
    command = "python", "-m", "ropespec", "verify", target, *options
    return shell.run(*command, cwd=HERE)


def test_a_launcher_is_proved_on_each_card(twisted):
    proof = proof_of(twisted(0))
    assert (proof.method, proof.verdict) == ("cuda", "proved"), reasons(proof)
    assert "as the kernel asks, the card = an H100, a card with 4 SMs" in coverage(proof)


def test_a_short_copy_is_refuted(twisted):
    assert outcome(proof_of(twisted(1)), "values").verdict == "refuted"


def test_a_grid_that_falls_short_only_on_a_small_card_is_refuted(twisted):
    (found,) = outcome(proof_of(twisted(2)), "values").counterexamples
    assert found.suspect.what.startswith("on a card with 4 SMs")


def test_a_value_that_is_copied_to_the_host_is_unknown(twisted):
    proof = proof_of(twisted(3))
    assert proof.verdict == "unknown" and "cudaMemcpy takes the inputs" in reasons(proof)


def test_a_launcher_that_reads_a_tensor_itself_is_unknown():
    done = verify("launched.py:peeks")
    assert done.returncode == 3 and "Segmentation fault" in done.stdout, done.stdout


def test_a_citation_names_the_shapes_the_sources_and_the_compiler(tmp_path):
    done = verify("launched.py:correct", "--cite", "--json", str(tmp_path / "proof.json"))
    assert done.returncode == 0, done.stdout + done.stderr
    (entry,) = json.loads((tmp_path / "proof.json").read_text())["kernels"]
    assert sorted(Path(file).name for file in entry["sources"]) == ["launched.py", "launchers.cu"]
    said = " ".join(done.stdout.split())
    for words in ("only these shapes", "T = 67; 1 head of 8", "launchers.cu", "nvcc 1", "an H100"):
        assert words in said


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("cuda_rope.py", "rope_half"),
        ("cuda_rope.py", "rope_interleaved"),
        ("extension/rope.py", "rope"),
    ],
)
def test_the_examples_are_proved(file, name):
    proof = proof_of(runpy.run_path(shell.ROOT / "examples" / file)[name])
    assert (proof.method, proof.verdict) == ("cuda", "proved"), reasons(proof)


def test_a_call_through_pybind11_is_followed():
    said = verify("bound.py", "--model", SMALL).stdout
    assert "short: refuted (CUDA)" in said and "whole: proved" in said, said
