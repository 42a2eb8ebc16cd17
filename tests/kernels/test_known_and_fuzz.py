import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from recipes import ALL_SCALINGS, attend, rotate

import ropespec
from ropespec.conformance.runner.known import KnownFailures

ENTRY = '[[known]]\ncase = "{}"\nreason = "positions are rounded"\n'


@ropespec.kernel(dtypes=["float32"])
def rounds_positions(x, positions, config):
    return rotate(x, positions.bfloat16(), config)


def checked(tmp_path, text, encoding="utf-8"):
    (tmp_path / "known.toml").write_bytes(text.encode(encoding))
    return ropespec.check(rounds_positions, select="d6", known=tmp_path / "known.toml")


def test_a_known_failure_is_neither_a_pass_nor_a_failure(tmp_path):
    report = checked(tmp_path, ENTRY.format("d6/edges").replace("\n", "\r\n"), "utf-8-sig")
    assert [finding.status for finding in report.findings] == ["pass", "known"]
    assert (report.verdict, report.grade, report.stale) == ("pass", None, ())


def test_stale_entries_are_reported(tmp_path):
    entries = [ENTRY.format(glob) for glob in ("d6", "d7", "d64/edges", "d6")]
    report = checked(tmp_path, "".join(entries) + 'kernel = "renamed"\n')
    passing, unmatched, stranger = report.stale  # d64's entry is merely not selected
    assert "'d6' now passes in 1 of its 2 cases" in passing
    assert "'d7' matches no case" in unmatched
    assert "'renamed' match no kernel" in stranger
    assert unmatched in str(report)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[[known]]\ncase = "x"', "entry 1 needs some text for `reason`"),
        (ENTRY + 'kernal = "k"', "did you mean 'kernel'"),
        ('[known]\ncase = "x"', r"must start with \[\[known\]\]"),
        ("format = 2", "needs a newer ropespec"),
        ("case = ", "not a known-failure file"),
        (ENTRY + "clause = 3", "entry 1 needs some text for `clause`"),
        (ENTRY.format("[" * 1001), "`case` in entry 1 is over 1,000 characters"),
        ("[" + "'a'." * 200 + "a]", "more than 100 dots"),
        ('x = ["\\\\", \'"\', """a"""", {' + '"#" . ' * 200 + "a = 1}]", "more than 100 dots"),
    ],
    ids=range(9),
)
def test_a_bad_file_is_refused_by_name(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause):
        checked(tmp_path, text)


@pytest.mark.parametrize("quote", ['"', "'", '"""', "'''"])
def test_dots_in_text_are_not_counted(tmp_path, quote):
    dots = "a.b" * 200
    path = tmp_path / "known.toml"
    path.write_text(f'# it\'s {dots}\n[[known]]\ncase = "#"\nreason = {quote}{dots}{quote}')
    assert KnownFailures.read(path).entries[0].reason == dots


@given(cut=st.integers(0, len(ENTRY)), noise=st.binary(max_size=6))
def test_any_file_gives_entries_or_a_clear_error(tmp_path_factory, cut, noise):
    path = tmp_path_factory.getbasetemp() / "fuzzed.toml"
    path.write_bytes(ENTRY[:cut].encode() + noise + ENTRY[cut:].encode())
    try:
        assert all(entry.case and entry.reason for entry in KnownFailures.read(path).entries)
    except ValueError as error:
        assert str(error).startswith(f"{path} is not a known-failure file")


@pytest.fixture
def seeded(monkeypatch):
    from random import Random

    monkeypatch.setattr("ropespec.conformance.runner.fuzz.Random", lambda: Random(0))


def test_fuzzing_shrinks_to_a_script_that_fails_alone(seeded, tmp_path):
    report = ropespec.check(rounds_positions, select="d6/prefill", fuzz=200)
    (failure,) = report.failures
    assert "batch=1, tokens=1, heads=1" in failure.reproducer
    assert failure.violation.element.position[0] > 256  # the first that bfloat16 rounds is 257
    (tmp_path / "again.py").write_text(failure.reproducer)
    environment = {"PYTHONPATH": str(Path(__file__).parents[1]), "OMP_NUM_THREADS": "1"}
    rerun = subprocess.run(
        [sys.executable, tmp_path / "again.py"], capture_output=True, text=True, env=environment
    )
    assert f"AssertionError: fail: {failure.case}" in rerun.stderr


def test_fuzzing_raises_no_false_alarm(seeded):
    @ropespec.kernel(scalings=ALL_SCALINGS, partial=True)
    def rotates(x, positions, config):
        return rotate(x, positions, config, recipe="exp")

    @ropespec.kernel(scalings=ALL_SCALINGS, partial=True)
    def attends(q, k, v, positions, k_positions, config):
        q, k = rotate(q, positions, config), rotate(k, k_positions, config)
        return attend(q, k, v, positions, k_positions)

    for kernel in (rotates, attends):
        report = ropespec.check(kernel, select="d6/prefill", fuzz=40)
        assert report.verdict == "pass" and len(report.findings) > 20, report
