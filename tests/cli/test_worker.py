"""The worker runs ahead of the process that judges. Nothing that a user sees may show it."""

import json

import pytest
from shell import run

import ropespec
from ropespec.conformance.report.json import document

SELECT = "d8/*/*/float32"
SOURCE = """
import os
import ropespec
from recipes import rotate

@ropespec.kernel(dtypes=["float32"])
def rope(q, k, positions, config):
    with open("calls", "a") as log:
        print(list(q.shape), int(positions.sum()), file=log)
    if q.shape[:3] == (13, 4, 1):  # the decode probe
        {in_decoding}
    return rotate(q, positions, config), rotate(k, positions, config)
"""


def in_a_worker(folder, in_decoding):
    (folder / "mine.py").write_text(SOURCE.format(in_decoding=in_decoding))
    result = run("ropespec", "check", "mine.py", "-k", SELECT, "--json", "r.json", cwd=folder)
    assert "Traceback" not in result.stderr
    return json.loads((folder / "r.json").read_text())["kernels"][0]["findings"]


def in_this_process(folder, in_decoding, monkeypatch):
    folder.mkdir()
    monkeypatch.chdir(folder)
    exec(SOURCE.format(in_decoding=in_decoding), names := {"__name__": "mine"})
    return document([ropespec.check(names["rope"], select=SELECT)])["kernels"][0]["findings"]


def statuses(findings):
    return [(finding["case"], finding["status"]) for finding in findings]


@pytest.mark.parametrize("in_decoding", ["pass", "raise NotImplementedError"])
def test_the_kernel_gets_the_same_calls_in_the_same_order(tmp_path, monkeypatch, in_decoding):
    expected = in_this_process(tmp_path / "here", in_decoding, monkeypatch)
    assert statuses(in_a_worker(tmp_path, in_decoding)) == statuses(expected)
    assert (tmp_path / "calls").read_text() == (tmp_path / "here" / "calls").read_text()


def test_a_lost_process_is_put_down_to_the_case_that_was_running(tmp_path, monkeypatch):
    expected = statuses(in_this_process(tmp_path / "here", "1 / 0", monkeypatch))
    crashes = [at for at, (_, status) in enumerate(expected) if status == "crash"]
    assert crashes and crashes[0] > 1 and crashes[-1] < len(expected) - 1
    assert statuses(in_a_worker(tmp_path, "os._exit(1)")) == expected


@pytest.mark.parametrize(("word", "status"), [("--help", 0), ("--no-such-option", 2)])
def test_a_worker_that_was_started_early_and_is_not_needed_leaves_quietly(word, status):
    result = run("ropespec", "check", word)  # which waits for all that hold its output open
    assert result.returncode == status and "Traceback" not in result.stderr
