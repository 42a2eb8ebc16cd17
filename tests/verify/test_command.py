"""`ropespec verify`, and the files that it writes."""

import json
import re
from hashlib import sha256

import pytest
from golden.files import ropespec
from second_solver import cvc5_answer
from shell import ROOT, run
from verify.verifying import SMALL

KERNELS = """
import torch
import ropespec

declare = ropespec.kernel(layout="thd", dtypes=("float32",), contiguous=True)

def turn(x, cos, sin):
    (u, v), cos, sin = x.chunk(2, -1), cos[:, None], sin[:, None]
    return torch.cat([u * cos - v * sin, v * cos + u * sin], -1)

@declare
def right(x, cos, sin):
    return turn(x, cos, sin)

@declare
def wrong(x, cos, sin):
    return turn(x, cos, -sin)

@declare
def opaque(x, cos, sin):
    return turn(x.clamp(max=1e6), cos, sin)
"""
# The variable would leave its kernel without IR.
IN_TRITON = """
import os
os.environ["TRITON_INTERPRET"] = "1"
from verify.triton_styles import serving
rope = serving()
"""


@pytest.fixture
def file(tmp_path):
    path = tmp_path / f"kernels_{tmp_path.name}.py"
    path.write_text(KERNELS)
    return path


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("right", 0, "Rounding is left to"),
        ("wrong", 1, "at     T = 1;"),
        ("opaque", 3, "aten.clamp.default is not understood"),
    ],
)
def test_each_verdict_has_its_status(file, name, status, words):
    done = ropespec("verify", f"{file}:{name}", "--model", SMALL)
    assert done.status == status
    assert words in done.out


def test_json(file, tmp_path):
    done = ropespec("verify", file, "--model", SMALL, "--json", tmp_path / "out.json")
    document = json.loads((tmp_path / "out.json").read_text())
    assert (done.status, document["format"]) == (1, 1)
    kernels = {kernel["name"]: kernel for kernel in document["kernels"]}
    verdicts = {name: kernel["verdict"] for name, kernel in kernels.items()}
    assert verdicts == {"right": "proved", "wrong": "refuted", "opaque": "unknown"}
    for kernel in kernels.values():
        for obligation in kernel["obligations"]:
            assert (obligation["counterexample"] is None) == (obligation["verdict"] != "refuted")
    assert kernels["right"]["sources"] == {str(file): sha256(file.read_bytes()).hexdigest()}
    assert [name for name, kernel in kernels.items() if kernel["hash"]] == ["right"]


def test_a_citation_is_tied_to_the_source(file):
    def cited(path):
        done = ropespec("verify", f"{path}:right", "--model", SMALL, "--cite")
        assert done.status == 0
        assert f"{path.name}:right --model {SMALL}" in done.out
        return set(re.findall(r"\b[0-9a-f]{16}\b", done.out))

    edited = file.with_name("edited.py")
    edited.write_text(KERNELS + "# edited\n")
    hashes = cited(file)
    assert sha256(file.read_bytes()).hexdigest()[:16] in hashes
    assert hashes.isdisjoint(cited(edited))


def test_only_a_proof_is_cited(file):
    done = ropespec("verify", f"{file}:opaque", "--cite")
    assert done.status == 3
    assert "cannot be cited" in done.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["{file}:absent"], "absent"),
        (["{file}.missing.py"], "missing.py"),
        (["{file}", "--max-tokens", "0"], "max_tokens"),
        (["{file}", "--format", "pdf"], "pdf"),
        (["{file}", "--model", "{file}"], "JSON"),
        (["{file}:right", "--like", "hf-lama"], "hf-llama"),
        (["{file}", "--json", "{file}/out.json"], "out.json"),
        (["{file}", "--smt2", "{file}"], "kernels_"),
    ],
)
def test_bad_input_is_one_line(file, arguments, words):
    done = ropespec("verify", *(argument.format(file=file) for argument in arguments))
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1), done.err
    assert words in done.err


def confirm(folder):
    files = sorted(folder.iterdir())
    assert [file.name for file in files if cvc5_answer(file.read_text()) != "unsat"] == []
    return {file.name.split(".")[1] for file in files}


def test_cvc5_confirms_a_triton_proof(tmp_path):
    (tmp_path / "mine.py").write_text(IN_TRITON)
    done = run("ropespec", "verify", "mine.py", "--model", SMALL, "--smt2", "out", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stderr == ""
    assert confirm(tmp_path / "out") >= {
        "sizes",
        "grid",
        "overflow",
        "bounds",
        "disjoint",
        "values",
    }


@pytest.mark.slow
def test_cvc5_confirms_the_example(tmp_path):
    target = f"{ROOT / 'examples' / 'triton_rope.py'}:rope_half"
    assert run("ropespec", "verify", target, "--smt2", str(tmp_path)).returncode == 0
    assert "gradient" in confirm(tmp_path)
