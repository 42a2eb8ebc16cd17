"""The package works as users install it, away from the checkout."""

import shutil
import sys
import sysconfig

import pytest
from shell import ROOT, run

FOLDERS = ("spec", "oracle", "proofs", "conformance")
LLAMA = "transformers.models.llama.modeling_llama:apply_rotary_pos_emb"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    for name in (*FOLDERS, "ropespec"):
        shutil.copytree(
            ROOT / name, copy / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    return copy


def shipped(folder):
    return {p.relative_to(folder) for p in folder.rglob("*") if p.is_file() and p.suffix != ".pyc"}


def test_the_wheel_has_every_file_and_works_beside_a_users_oracle(source, tmp_path):
    site = tmp_path / "site"
    install = run("pip", "install", "--no-deps", "--no-build-isolation", "--target", site, source)
    assert install.returncode == 0, install.stderr
    assert {p.name.split("-")[0] for p in site.iterdir()} == {"ropespec", "bin"}
    for name in FOLDERS:
        assert shipped(site / "ropespec" / name) == shipped(source / name)

    for name in ("oracle", "spec"):
        (tmp_path / f"{name}.py").write_text("raise RuntimeError('this is the user\\'s own')")
    # -S leaves out the editable install, so only the wheel can supply ropespec.
    command = [
        sys.executable,
        "-S",
        "-m",
        "ropespec",
        "check",
        LLAMA,
        "--like",
        "hf-llama",
        "-k",
        "d64",
    ]
    result = run(*command, cwd=tmp_path, PYTHONPATH=f"{site}:{sysconfig.get_path('purelib')}")
    assert result.returncode == 0, result.stdout + result.stderr
