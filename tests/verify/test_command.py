"""`ropespec verify`, and the files that it writes."""

import json
import re
from hashlib import sha256

import pytest
import torch
from golden.files import ropespec
from second_solver import cvc5_answer
from shell import ROOT, run
from verify.verifying import SMALL, slow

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
    return turn(x.nan_to_num(), cos, sin)
"""
# The variable would leave its kernel without IR.
IN_TRITON = """
import os
os.environ["TRITON_INTERPRET"] = "1"
from verify.triton_styles import serving
rope = serving()
"""


@pytest.fixture
def file(tmp_path, no_workers):
    path = tmp_path / f"kernels_{tmp_path.name}.py"
    path.write_text(KERNELS)
    return path


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("right", 0, "Rounding is left to"),
        ("wrong", 1, "at     T = 1;"),
        ("opaque", 3, "aten.nan_to_num.default is not understood"),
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


# Each is right at every shape that a proof lists, and over the reals.
FAILS_A_CHECK = {
    "long": ("turn(x, cos, -sin if len(x) > 100 else sin)", 1, "refuted, since a default check"),
    "rounded": ("turn(x.half(), cos.half(), sin.half()).float()", 1, "refuted, since a default"),
    "undecided": ("turn(x, sin, cos) if GPU else turn(x, cos, sin)", 3, "unknown, since a default"),
}


@pytest.mark.parametrize("name", ["long", slow("rounded"), slow("undecided")])
@pytest.mark.usefixtures("at_shapes_only")
def test_a_kernel_is_proved_only_if_a_default_check_passes(file, tmp_path, name):
    code, status, words = FAILS_A_CHECK[name]
    if name == "undecided" and torch.cuda.is_available():
        pytest.skip("with a GPU, the branch is taken")
    kernel = f"GPU = torch.cuda.is_available()\n@declare\ndef mine(x, cos, sin): return {code}"
    file.write_text(KERNELS + kernel)
    options = ["--model", SMALL, "--cite", "--json", tmp_path / "out.json"]
    done = ropespec("verify", f"{file}:mine", *options)
    assert done.status == status and done.out.startswith(f"mine: {words}"), done.out
    assert "rerun  ropespec check" in done.out and "cannot be cited" in done.err
    (entry,) = json.loads((tmp_path / "out.json").read_text())["kernels"]
    assert {each["verdict"] for each in entry["obligations"]} == {"proved"}
    assert entry["hash"] is None and words.startswith(entry["verdict"])


@pytest.mark.slow
def test_a_kernel_that_declares_a_gpu_is_verified_without_one(file):
    file.write_text(KERNELS.replace("contiguous=True", 'contiguous=True, device="cuda"'))
    assert ropespec("verify", f"{file}:right", "--model", SMALL).status == 0


DYING = """
import ctypes, os

@declare
def segfaults(x, cos, sin):
    ctypes.string_at(0)

@declare
def exits(x, cos, sin):
    os._exit(7)

@declare
def hangs(x, cos, sin):
    while True: pass
"""


@pytest.mark.parametrize(
    ("name", "seconds", "words"),
    [
        ("segfaults", 300, "the process was killed: Segmentation fault (mine.py, line"),
        slow("exits", 300, "the process exited with status 7"),
        slow("hangs", 1, "gave no result in 1 s"),
    ],
)
def test_a_kernel_that_dies_or_hangs_is_unknown(tmp_path, name, seconds, words):
    (tmp_path / "mine.py").write_text(KERNELS + DYING)
    done = ropespec("verify", f"{tmp_path}/mine.py:{name}", "--timeout", seconds)
    assert done.status == 3
    assert words in " ".join(done.out.split())


@pytest.mark.slow
def test_the_kernels_after_one_that_dies_are_still_verified(tmp_path):
    dies = "import os\n@declare\ndef dies(x, cos, sin): os.abort()\n"
    (tmp_path / "mine.py").write_text(KERNELS.replace("@declare", dies + "@declare", 1))
    done = ropespec("verify", tmp_path / "mine.py", "--model", SMALL)
    verdicts = re.findall(r"^\w+: (\w+)", done.out, re.MULTILINE)
    assert verdicts == ["unknown", "proved", "refuted", "unknown"]


@pytest.mark.usefixtures("at_shapes_only")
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
        (["{file}", "--timeout", "0"], "--timeout"),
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


@pytest.mark.slow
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
