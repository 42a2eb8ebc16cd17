"""`ropespec detect`, and `ropespec check` on what it prints."""

import json
import re
import sys
import textwrap
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import ropespec
from ropespec.cli.detect import detect
from ropespec.conformance.targets import load_kernels
from ropespec.spec.validation import InputError

APPLY = """
    first, second = x[..., ::2], x[..., 1::2]
    cos, sin = cos[:, :, None], sin[:, :, None]
    return torch.stack([first * cos - second * sin, second * cos + first * sin], -1).flatten(-2)
"""
HARD_CODED = """
def helper(x):
    return x


def rope(t, position_ids):
    assert t.shape[-1] == 16
    angles = position_ids[:, None, :, None] * 500.0 ** -(torch.arange(8) / 8)
    first, second = t.float().chunk(2, -1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(t.dtype)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    app = typer.Typer()
    app.command()(detect)

    def run(source, *arguments, name=""):
        file, report = tmp_path / "mine.py", tmp_path / "found.json"
        file.write_text(f"import torch\nimport ropespec\n{textwrap.dedent(source)}")
        line = [f"{file}{name}", "--json", str(report), *arguments]
        result = CliRunner().invoke(app, line, catch_exceptions=False)
        (kernel,) = json.loads(report.read_text())["kernels"]
        return result, kernel, file

    return run


def test_the_printed_adapter_passes_check_when_pasted(run):
    result, kernel, file = run(HARD_CODED, "--head-dim", "16")
    assert (result.exit_code, kernel["parameters"]["rope_theta"]) == (0, 500)
    assert kernel["declaration"] in result.stdout
    pasted = file.with_name("pasted.py")
    pasted.write_text(f"{file.read_text()}\n\n{kernel['declaration']}\n")
    (declared,) = load_kernels(str(pasted))
    assert ropespec.check(declared, select="float32").verdict == "pass"


@pytest.mark.slow
def test_the_example_in_the_docs_is_what_it_prints(run):
    page = (Path(__file__).parents[2] / "docs" / "detect.md").read_text()
    source, printed = re.findall(r"```(?:python|text)\n(.*?)```", page, re.DOTALL)
    assert run(source, name=":apply_rope")[0].stdout == printed


def test_a_wrong_declaration_is_corrected(run):
    wrong = '@ropespec.kernel(layout="bhsd", dtypes="float32")\ndef mine(x, cos, sin):'
    result, kernel, _ = run(wrong + APPLY)
    assert result.exit_code == 0
    assert 'layout="bhsd" becomes "bshd"' in result.stdout
    assert 'pairing="half" becomes "interleaved"' in result.stdout
    assert kernel["declaration"].startswith("@ropespec.kernel(")
    assert kernel["options"]["dtypes"] == ["float32"]


def test_a_near_miss_is_not_confirmed(run):
    source = "def mine(x, cos, sin):\n    cos = cos * 1.001" + APPLY
    result, kernel, _ = run(source, "--layout", "bshd", name=":mine")
    assert (result.exit_code, kernel["confirmed"]) == (1, False)
    assert kernel["convention"]["pairing"] == "interleaved"
    assert kernel["failures"]


def test_what_cannot_be_called_is_undecided(run):
    result, kernel, _ = run("def mine(a, b): ...", name=":mine")
    assert (result.exit_code, kernel["declaration"]) == (3, None)


@pytest.mark.parametrize(
    ("source", "arguments", "name", "words"),
    [
        ("def helper(x): ...", [], "", "name one"),
        ("mine = 3", [], ":mine", "must be callable"),
        ("class Mine: ...", [], ":Mine", "neither forward nor __call__"),
        (HARD_CODED, ["--head-dim", "7"], "", "must be even"),
        (HARD_CODED, ["--layout", "bsd"], "", "unknown layout"),
    ],
)
def test_bad_input(run, source, arguments, name, words):
    with pytest.raises(InputError, match=words):
        run(source, *arguments, name=name)
