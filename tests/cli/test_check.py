import json
import shlex
import sys
from importlib.metadata import version

import pytest
from shell import run

HEADER = "import ctypes, os, time\nimport ropespec\nfrom recipes import rotate\n"


def kernel(name, first_line="pass"):
    return f"""
@ropespec.kernel(dtypes=["float32"])
def {name}(x, positions, config):
    {first_line}
    return rotate(x, positions, config)
"""


def check(folder, source, *options):
    (folder / "mine.py").write_text(HEADER + source)
    return run("ropespec", "check", "mine.py", *options, cwd=folder)


def test_a_failure_fits_a_screen_and_reruns_alone(tmp_path):
    source = kernel("right") + kernel("wrong", "positions = positions + 1")
    result = check(tmp_path, source, "--json", "r.json", "--markdown", "r.md", "--html", "r.html")
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert len(result.stdout.splitlines()) <= 30
    for expected in (
        "PASS right",
        "FAIL wrong",
        "error over budget",
        "budget.element",
        "relative-position",
        "not tested",
    ):
        assert expected in result.stdout
    report = json.loads((tmp_path / "r.json").read_text())
    summary = [(k["name"], k["verdict"], k["grade"], k["ran_on"]) for k in report["kernels"]]
    assert summary == [("right", "pass", "fp32", "cpu"), ("wrong", "fail", None, "cpu")]
    assert report["format"] == 1 and report["kernels"][0]["diagnoses"] == []
    assert all("wrong" in (tmp_path / name).read_text() for name in ("r.md", "r.html"))

    command = next(line for line in result.stdout.splitlines() if "rerun" in line)
    rerun = run(*shlex.split(command)[1:], cwd=tmp_path)
    assert rerun.returncode == 1 and rerun.stdout.startswith("FAIL wrong: 1 failed")


def test_a_kernel_that_takes_its_process_down_spares_the_others(tmp_path):
    source = (
        kernel("segfaults", "ctypes.string_at(0)")
        + kernel("exits", "os._exit(0)")
        + kernel("hangs", "time.sleep(1000)")
        + kernel("right")
    )
    result = check(tmp_path, source, "-k", "d6/prefill", "--timeout", "5", "--json", "r.json")
    kernels = json.loads((tmp_path / "r.json").read_text())["kernels"]
    findings = [finding for kernel in kernels for finding in kernel["findings"]]
    assert result.returncode == 1
    assert [finding["status"] for finding in findings] == ["crash", "crash", "crash", "pass"]
    assert "Segmentation fault (mine.py, line 7)" in findings[0]["message"]
    assert "exited with status 0" in findings[1]["message"]
    assert "no result in 5 s (mine.py, line 17)" in findings[2]["message"]


def test_a_poisoned_cuda_context_gets_a_new_worker(tmp_path):
    """A stand-in for an illegal access: from then on, synchronising raises."""
    poison = """
import torch
def fail():
    raise RuntimeError("CUDA error: an illegal memory access was encountered")
def poison():
    torch.cuda.is_initialized, torch.cuda.synchronize = lambda: True, fail
    fail()
"""
    source = (
        poison
        + kernel("poisons", "poison()")
        + kernel("right", "assert torch.cuda.synchronize is not fail")
    )
    result = check(tmp_path, source, "-k", "d6/prefill")
    assert "left the CUDA context unusable" in " ".join(result.stdout.split())
    assert "PASS right" in result.stdout


def test_a_name_that_the_terminal_cannot_spell(tmp_path):
    (tmp_path / "mine.py").write_text(HEADER + kernel("drehen_\u00fc"), encoding="utf-8")
    words = "ropespec", "check", "mine.py", "-k", "d6/prefill"
    result = run(*words, cwd=tmp_path, PYTHONIOENCODING="ascii")
    assert result.stdout.startswith("PASS drehen_\\xfc")


def test_nothing_passing_is_undecided(tmp_path):
    result = check(tmp_path, kernel("shy", "raise ropespec.Unsupported('no')"), "-k", "d6")
    assert (result.returncode, result.stdout.split(":")[0]) == (3, "UNDECIDED shy")


@pytest.mark.parametrize(
    ("source", "words", "cause"),
    [
        ("", ["absent.py"], "no such file: absent.py"),
        (kernel("right"), ["mine.py:rihgt"], "did you mean 'right'"),
        ("", ["mine.py"], "declares no kernel"),
        ("1 / 0", ["mine.py"], "ZeroDivisionError: division by zero (mine.py, line 4)"),
        (kernel("k").replace("positions,", "pos,", 1), ["mine.py"], "unknown parameter 'pos'"),
        (kernel("k"), ["mine.py", "--model", "odd.json"], "an odd width, 7"),
        (kernel("k"), ["mine.py", "-k", "d7"], "no case matches 'd7'"),
        (kernel("k"), ["mine.py", "--json", "no/r.json"], "there is no folder no"),
    ],
    ids=["file", "name", "none", "import", "parameter", "width", "glob", "output"],
)
def test_bad_input_gets_one_line(tmp_path, source, words, cause):
    (tmp_path / "mine.py").write_text(HEADER + source)
    (tmp_path / "odd.json").write_text('{"head_dim": 7, "rope_theta": 10000}')
    result = run("ropespec", "check", *words, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert len(result.stderr.splitlines()) == 1 and cause in result.stderr


def test_starting_up_loads_nothing_heavy():
    code = "import sys, ropespec.cli, ropespec.pytest_plugin; print(*sys.modules)"
    loaded = set(run(sys.executable, "-c", code).stdout.split())
    assert "ropespec.cli" in loaded and not loaded & {"torch", "sympy", "numpy", "z3"}


def test_the_version_is_the_packages():
    assert run("ropespec", "--version").stdout == f"ropespec {version('ropespec')}\n"
