"""Another package adds a backend and a preset, through the metadata that pip would install."""

import json
import os
import subprocess
import sys

import pytest

import ropespec
from ropespec.conformance import backends

PLUGIN = """
from contextlib import contextmanager

import ropespec
from ropespec.conformance.backends import Backend
from ropespec.conformance.finding import Violation

launches = []


class Accelerator(Backend):
    def prepare(self):
        launches.append("ready")

    @contextmanager
    def watch(self, trace):
        before = len(launches)
        yield
        if len(launches) > before:
            trace.ran_on = "acme-simulator"
        if "stray" in launches[before:]:
            trace.violations.append(Violation("memory.bounds", "the simulator saw a stray read"))


def tables_first(function):
    @ropespec.kernel(layout="thd")
    def adapted(x, cos, sin):
        return function(cos, sin, x)

    return adapted


def undeclared(function):
    return function
"""

KERNEL = """
import acme, torch

assert acme.launches == ["ready"]


def rotate(cos, sin, x):
    acme.launches.append("stray" if x.dtype == torch.float16 else "clean")
    (a, b), cos, sin = x.chunk(2, -1), cos[:, None], sin[:, None]
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)
"""


def install(folder, entries):
    (folder / "acme.py").write_text(PLUGIN)
    metadata = folder / "acme-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(entries)


def test_a_backend_and_a_preset_reach_the_command_line(tmp_path):
    entries = "[ropespec.backends]\nacme = acme:Accelerator\n"
    install(tmp_path, entries + "[ropespec.presets]\nacme = acme:tables_first\n")
    (tmp_path / "mine.py").write_text(KERNEL)
    arguments = ["mine.py:rotate", "--like", "acme", "-k", "d6/prefill", "--json", "out.json"]
    done = subprocess.run(
        [sys.executable, "-m", "ropespec", "check", *arguments],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1, done.stderr
    assert "the simulator saw a stray read" in done.stdout
    (report,) = json.loads((tmp_path / "out.json").read_text())["kernels"]
    assert report["ran_on"] == "acme-simulator"
    assert [finding["status"] for finding in report["findings"]] == ["pass", "fail", "pass"]


@pytest.mark.parametrize(
    ("preset", "message"),
    [
        ("absent", "cannot use the preset absent: AttributeError"),
        ("plain", "must return what @ropespec.kernel returns"),
        ("plian", "plain"),
    ],
)
def test_a_broken_preset_is_named(preset, message, tmp_path, monkeypatch):
    install(tmp_path, "[ropespec.presets]\nabsent = acme:nothing\nplain = acme:undeclared\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ValueError, match=message):
        ropespec.check(len, like=preset)


@pytest.mark.parametrize(
    ("target", "message"),
    [("acme:nothing", "cannot load the backend odd"), ("builtins:dict", "not a subclass")],
)
def test_a_broken_backend_is_named(target, message, tmp_path, monkeypatch):
    install(tmp_path, f"[ropespec.backends]\nodd = {target}\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ValueError, match=message):
        backends.installed.__wrapped__()
