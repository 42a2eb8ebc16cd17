"""The lower bounds in pyproject.toml. `make test-oldest` runs the last two tests at them."""

import os
import re
import tomllib
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement
from packaging.version import Version
from shell import ROOT, run

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
README = (ROOT / "README.md").read_text()

oldest = pytest.mark.skipif("ROPESPEC_OLDEST" not in os.environ, reason="for make test-oldest")


def requirements(*extras):
    lists = PROJECT["dependencies"], *(PROJECT["optional-dependencies"][name] for name in extras)
    return {each.name: each for lines in lists for each in map(Requirement, lines)}


@pytest.mark.parametrize(
    ("name", "pinned"),
    [("triton", "3.2.0"), ("triton", "3.3.1"), ("sympy", "1.13.1")],  # by torch 2.6 and 2.7
)
def test_no_requirement_conflicts_with_a_pin_of_torch(name, pinned):
    assert pinned in requirements(*PROJECT["optional-dependencies"])[name].specifier


@oldest
def test_every_lower_bound_is_installed():
    for name, requirement in requirements("hub", "plot", "cvc5").items():
        (bound,) = requirement.specifier
        assert Version(Version(version(name)).base_version) == Version(bound.version), name


def commands():
    blocks = re.findall(r"^```sh\n(.*?)^```", README, re.M | re.S)
    lines = [line.partition("#")[0].strip() for block in blocks for line in block.splitlines()]
    return [line for line in lines if not line.startswith(("make ", "pip "))]


@oldest
@pytest.mark.parametrize(
    ("command", "status"),
    [
        # The Triton that this torch pins is too old for us, which is no fault of a kernel.
        *((command, 3 if "triton" in command else 0) for command in commands()),
        ("ropespec check examples/eager_rope.py:faulty_rope", 1),
        ("ropespec check examples/eager_rope.py:rope -k d6 --fuzz 5 --html report.html", 0),
        ("ropespec detect examples/eager_rope.py:rope", 0),
        ("ropespec check examples/triton_rope.py:rope_half -k d64", 3),
        ("ropespec check --help", 0),
        ("ropespec prove", 0),
        ("ropespec vectors verify", 0),
        ("ropespec explain llama-3.1-8b --plot llama.png", 0),
    ],
)
def test_a_command(command, status, tmp_path):
    (tmp_path / "mine.py").write_text(re.search(r"```python\n(.*?)```", README, re.S)[1])
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    result = run("sh", "-c", command, cwd=tmp_path)
    assert result.returncode == status, result.stdout[-3000:] + result.stderr[-3000:]
