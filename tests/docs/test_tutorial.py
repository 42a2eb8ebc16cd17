"""Follows the tutorial: makes its edits, runs its commands, and compares what they print."""

import re

import pytest
from shell import ROOT, run

PAGE = ROOT / "docs/tutorial.md"
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.M | re.S)


def patch(path, diff):
    before, after = (
        "".join(line[1:] for line in diff.splitlines(keepends=True) if line[0] != other)
        for other in "+-"
    )
    source = path.read_text()
    assert source.count(before) == 1, before
    path.write_text(source.replace(before, after))


def steady(text):
    """Without what varies between machines: times, and the last digits of a kernel's results."""
    return re.sub(r"(got -?\d\.\d{3})\d*|[\d.]+ s\b", r"\1", text)


def test_the_tutorial_holds_its_whole_example():
    quoted = [text for language, text in BLOCK.findall(PAGE.read_text()) if language == "py"]
    assert quoted == [(ROOT / "examples/tutorial.py").read_text()]


@pytest.mark.slow
def test_the_tutorial_shows_real_output(tmp_path):
    """In an empty folder: its reader may have no clone."""
    for language, text in BLOCK.findall(PAGE.read_text()):
        if language == "py":
            (tmp_path / "rope.py").write_text(text)
        elif language == "diff":
            patch(tmp_path / "rope.py", text)
        elif language == "console":
            command, _, shown = text.removeprefix("$ ").partition("\n")
            result = run("sh", "-c", command, cwd=tmp_path)
            assert result.returncode == command.endswith("# fails"), result.stdout + result.stderr
            if shown != "...\n":
                assert steady(shown) == steady(result.stdout)
