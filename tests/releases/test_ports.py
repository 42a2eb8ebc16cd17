"""ggml's operator on the CPU, through its presets."""

import shutil

import pytest
from shell import run

pytestmark = [pytest.mark.slow, pytest.mark.network]


@pytest.fixture(scope="module")
def ggml(pytestconfig):
    prefix = pytestconfig.cache.mkdir("llama.cpp-9222") / "env"
    if not prefix.exists():
        if not shutil.which("micromamba"):
            pytest.skip("llama.cpp is installed with micromamba")
        package = "llama.cpp=9222=cpu*"
        done = run(
            shutil.which("micromamba"), "create", "-y", "-p", prefix, "-c", "conda-forge", package
        )
        assert done.returncode == 0, done.stderr
    return prefix / "lib" / "libggml-cpu.so"


@pytest.mark.parametrize(
    ("name", "preset", "more"),
    [
        ("ggml_rope_ext", "ggml", ()),
        ("ggml_rope_ext", "ggml-interleaved", ()),
        ("ggml_rope_multi", "ggml-mrope", ()),
        ("ggml_rope_multi", "ggml-imrope", ()),
        ("ggml_rope_multi", "ggml-imrope", ("--model", "qwen3-vl")),
        ("ggml_rope_multi", "ggml-vision", ()),
    ],
)
def test_ggml_s_operator_passes(ggml, name, preset, more):
    result = run("ropespec", "check", f"{ggml}:{name}", "--like", preset, *more)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("library", "name", "cause"),
    [
        ("libggml-base.so", "ggml_rope_ext", "no CPU backend"),
        ("libggml-cpu.so", "ggml_add", "libggml-cpu.so:ggml_rope_ext"),
        ("libggml-cpu.so", "ggml_roap", "cannot load ggml_roap"),
    ],
)
def test_the_wrong_library_or_function_is_refused(ggml, library, name, cause):
    result = run("ropespec", "check", f"{ggml.with_name(library)}:{name}", "--like", "ggml")
    assert result.returncode == 2 and cause in result.stderr
