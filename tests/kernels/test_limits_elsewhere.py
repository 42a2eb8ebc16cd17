"""Limits and declines mean the same for stored vectors, for `detect` and under pytest."""

import json

import pytest
import recipes
from golden.files import CORE
from shell import run

import ropespec

DECLINING = """
import ropespec
from recipes import rotate

@ropespec.kernel(dtypes=["float32"], backward=True, max_tokens=64)
def mine(x, positions, config):
    if {declines}:
        raise NotImplementedError
    return rotate((x + x.detach()) / 2, positions, config)

test_rope = ropespec.suite(mine)
"""
FLAT_TABLE = """
from recipes import turn

def mine(x, cos, sin):
    cos = cos.as_strided(cos.shape, cos.contiguous().stride())
    return turn(x, cos[:, None], sin[:, None])
"""


def test_stored_vectors_past_a_limit_are_left_out_and_listed():
    widths = set()

    @ropespec.kernel(head_dims=(8,), dtypes=["float32"])
    def narrow(x, positions, config):
        widths.add(x.shape[-1])
        return recipes.rotate(x, positions, config)

    report = ropespec.check(narrow, vectors=CORE)
    assert (report.verdict, widths) == ("pass", {8})
    assert any("past its limits" in gap for gap in report.not_tested)


@pytest.mark.slow
def test_detect_names_the_table_that_must_be_contiguous(tmp_path):
    (tmp_path / "mine.py").write_text(FLAT_TABLE)
    result = run("ropespec", "detect", "mine.py:mine", "--json", "found.json", cwd=tmp_path)
    assert result.returncode == 0, result.stdout
    options = json.loads((tmp_path / "found.json").read_text())["kernels"][0]["options"]
    assert options["contiguous"] == ["cos", "sin"]  # which are one table, with one set of strides


def test_under_pytest_a_declined_case_fails_for_its_stand_in(tmp_path):
    (tmp_path / "test_mine.py").write_text(DECLINING.format(declines="x.shape[-1] != 64"))
    result = run("pytest", "-q", "-k", "/d128/gradient/", cwd=tmp_path)
    assert result.returncode == 1
    assert "1 failed" in result.stdout and "x.grad" in result.stdout


@pytest.mark.slow
def test_under_pytest_a_claim_that_is_always_declined_does_not_succeed(tmp_path):
    (tmp_path / "test_mine.py").write_text(DECLINING.format(declines="x.requires_grad"))
    result = run("pytest", "-q", cwd=tmp_path)
    assert result.returncode == 1
    assert "UNDECIDED" in result.stdout and "backward" in result.stdout
