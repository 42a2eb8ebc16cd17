"""Input past a limit is refused by name, within a cap on memory and time. Ctrl-C leaves nothing."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path
from unittest import mock

import pytest
from golden.files import CORE, manifest
from shell import BIN, ROOT, run

from ropespec.cli.common import write_text

KERNEL = ROOT / "examples" / "eager_rope.py"


def sparse(path):
    with path.open("wb") as file:
        file.truncate(2**31)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    document = manifest(CORE)
    case = document["cases"][0]
    for name in ("manifest", "vector", "set", "results"):
        (folder / name).mkdir()
    for name in ("vector", "set"):
        (folder / name / "manifest.json").write_text(json.dumps(document | {"cases": [case]}))
    shutil.copy(CORE / case["file"], folder / "set")
    for name in ("large", "manifest/manifest.json", f"vector/{case['file']}"):
        sparse(folder / name)
    sparse(folder / "results" / case["file"])
    configs = {
        "wide": {"head_dim": 2**30},
        "long": {"head_dim": 8, "max_position_embeddings": 2**40},
    }
    for name, config in configs.items():
        (folder / name).write_text(json.dumps({"rope_theta": 1e4, **config}))
    (folder / "deep").write_text('{"a":' * 10**6)
    (folder / "many").write_text('[[known]]\ncase = "a"\nreason = "b"\n' * 10_001)
    (folder / "dotted").write_text("a." * 40_000 + "a = 1")
    return folder


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("explain large", 2, "over 32 MiB"),
        ("explain /dev/zero", 2, "over 32 MiB"),
        ("explain deep", 2, "more than 32 levels"),
        ("explain wide", 2, "16,384"),
        ("explain long", 2, "2,147,483,648"),
        ("vectors verify manifest", 2, "over 256 MiB"),
        ("vectors verify vector", 2, "over 512 MiB"),
        ("vectors judge set results", 1, "over 512 MiB"),
        (f"check {KERNEL} --known large", 2, "over 4 MiB"),
        (f"check {KERNEL} --known many", 2, "more than 10,000 entries"),
        (f"check {KERNEL} --known dotted", 2, "more than 100 dots"),
    ],
    ids=lambda value: str(value).replace(str(KERNEL), "kernel"),
)
def test_past_a_limit(folder, command, status, cause):
    result = run("sh", "-c", f"ulimit -d 1000000; ulimit -t 30; ropespec {command}", cwd=folder)
    said = " ".join((result.stdout + result.stderr).split())
    assert (result.returncode, cause in said, "Traceback" in said) == (status, True, False), said


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_check_leaves_no_worker_and_the_old_report(tmp_path, stop):
    (tmp_path / "mine.py").write_text(
        "import os, pathlib, time, ropespec\n"
        "@ropespec.kernel\n"
        "def hangs(x, cos, sin):\n"
        "    pathlib.Path(f'{os.getpid()}.pid').touch()\n"
        "    time.sleep(1000)\n"
    )
    (tmp_path / "report.json").write_text("old")
    command = [BIN / "ropespec", "check", "mine.py", "--json", "report.json"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # as in a terminal
    ) as check:
        (mark,) = eventually(lambda: list(tmp_path.glob("*.pid")))
        check.send_signal(stop)
        _, errors = check.communicate(timeout=120)

    def running():
        state = Path("/proc", mark.stem, "stat")
        return state.exists() and state.read_text().split()[2] != "Z"

    assert eventually(lambda: not running())
    assert check.returncode == (-stop if stop == signal.SIGKILL else 128 + stop)
    assert stop == signal.SIGKILL or not list(tmp_path.glob("ropespec-*"))
    assert (errors, (tmp_path / "report.json").read_text()) == (b"", "old")


def test_a_terminated_generate_leaves_no_partial_folder(tmp_path):
    with subprocess.Popen([BIN / "ropespec", "vectors", "generate", tmp_path]) as generate:
        assert eventually(lambda: list(tmp_path.glob(".ropespec-partial/*")))
        generate.terminate()
    assert (generate.returncode, list(tmp_path.iterdir())) == (143, [])


def test_an_interrupted_write_leaves_the_old_file_alone(tmp_path):
    def half(path, content):
        with path.open("wb") as file:
            file.write(content[:1])
        raise KeyboardInterrupt

    (tmp_path / "report").write_text("old")
    with mock.patch.object(Path, "write_bytes", half), pytest.raises(KeyboardInterrupt):
        write_text(tmp_path / "report", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
