import sys
from xml.etree import ElementTree

from shell import run

import ropespec

TEST_FILE = """
import ropespec
from recipes import rotate

@ropespec.kernel(dtypes=["float32"])
def mine(x, positions, config):
    if x.shape[-1] == 2:
        raise ropespec.Unsupported("too narrow")
    return rotate(x, positions.bfloat16(), config)

test_rope = ropespec.suite(mine, known="known.toml")
"""
KNOWN = """
[[known]]
case = "d6"
reason = "rounded positions"

[[known]]
case = "d7"
reason = "there is no such case"
"""


def pytest_in(folder, *options):
    (folder / "test_mine.py").write_text(TEST_FILE)
    (folder / "known.toml").write_text(KNOWN)
    return run("pytest", "-q", *options, cwd=folder)


def test_items_have_the_command_lines_ids_under_xdist_and_junit(tmp_path):
    result = pytest_in(
        tmp_path, "-n", "2", "-k", "/d6/ or /d2/ or /d80/ and not mix", "--junitxml", "r.xml"
    )
    assert result.returncode == 1
    assert "2 failed, 2 passed, 1 xfailed, 1 xpassed" in result.stdout
    assert "stand-in    rotate/default/d4/edges" in result.stdout
    assert "'d7' matches no case" in result.stdout
    assert "ran on cpu" in result.stdout and "error over budget" in result.stdout

    same = ropespec.kernel(dtypes=["float32"])(lambda x, positions, config: x)
    globs = "d6", "d2", "d80/[!m]*"
    cases = [f.case for glob in globs for f in ropespec.check(same, select=glob).findings]
    names = [item.get("name") for item in ElementTree.parse(tmp_path / "r.xml").iter("testcase")]
    assert sorted(names) == sorted(f"test_rope[{case}]" for case in cases)


def test_a_suite_that_is_all_skipped_does_not_succeed(tmp_path):
    (tmp_path / "test_mine.py").write_text(TEST_FILE.replace("x.shape[-1] == 2", "True"))
    (tmp_path / "known.toml").write_text("")
    result = run("pytest", "-q", "-k", "/d2/", cwd=tmp_path)
    assert result.returncode == 1 and "UNDECIDED" in result.stdout


def test_a_case_with_no_elements_is_counted_apart_and_decides_nothing(tmp_path):
    result = pytest_in(tmp_path, "-k", "/empty/")
    assert result.returncode == 1
    assert "UNDECIDED, as no case passed, besides 1 with no elements" in result.stdout


def test_a_failure_reads_the_same_under_pytest_in_python_and_on_the_command_line(tmp_path):
    tested = pytest_in(tmp_path, "-k", "/d80/").stdout
    command = run("ropespec", "check", "test_mine.py", "-k", "d80", cwd=tmp_path).stdout
    script = "import ropespec, test_mine; print(ropespec.check(test_mine.mine, select='d80'))"
    assert run(sys.executable, "-c", script, cwd=tmp_path).stdout == command
    failure = command.split("\n\n")[1].partition("\n")[2].strip()
    assert all(label in failure for label in ("[low-precision-angle]", "fix", "theorems", "rerun"))
    assert failure in tested


def test_under_exitfirst_no_later_case_is_run(tmp_path):
    dying = TEST_FILE.replace(
        'raise ropespec.Unsupported("too narrow")', '__import__("os")._exit(9)'
    )
    (tmp_path / "test_mine.py").write_text(dying)
    (tmp_path / "known.toml").write_text("")
    result = run("pytest", "-q", "-x", cwd=tmp_path)
    assert result.returncode == 1 and "[low-precision-angle]" in result.stdout
