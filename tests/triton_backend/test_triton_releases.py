"""Beside other releases of Triton, really installed."""

import os
import re

import pytest
import shell

pytestmark = [pytest.mark.slow, pytest.mark.network, pytest.mark.usefixtures("no_gpu")]


def beside(version, folder):
    """Runs commands with that release in front of ours."""
    options = ("--no-deps", "--no-compile", "--target", str(folder / "site"))
    done = shell.run("python", "-m", "pip", "install", *options, f"triton=={version}")
    assert done.returncode == 0, done.stderr
    path = os.pathsep.join([str(folder / "site"), str(shell.ROOT)])
    return lambda *words: shell.run("python", "-m", *words, PYTHONPATH=path)


def test_an_old_release_spares_eager_kernels_and_leaves_its_own_undecided(tmp_path):
    run = beside("3.3.1", tmp_path)
    readme = re.search(r"```python\n(.*?)```", (shell.ROOT / "README.md").read_text(), re.DOTALL)
    (tmp_path / "mine.py").write_text(
        f"import triton\nassert triton.__version__ == '3.3.1'\n{readme[1]}"
    )
    done = run("ropespec", "check", str(tmp_path / "mine.py"))
    assert done.returncode == 0, done.stdout + done.stderr
    done = run("ropespec", "check", "examples/triton_rope.py:rope_half", "-k", "prefill")
    assert done.stdout.startswith("UNDECIDED"), done.stdout + done.stderr
    assert " ".join(done.stdout.split()).count("cannot use triton 3.3.1") == 1


@pytest.mark.parametrize("version", ["3.5.1", "3.6.0"])
def test_a_supported_release_is_interpreted(version, tmp_path):
    done = beside(version, tmp_path)("pytest", "tests/triton_backend", "-m", "not slow")
    assert done.returncode == 0, done.stdout
