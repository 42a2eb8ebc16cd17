"""mlx-lm's modules and ggml's operator, through their presets."""

import shutil

import mlx.core as mx
import numpy as np
import pytest
import torch
from shell import run
from survey.downloads import Release
from transformers import LlamaConfig
from transformers.models.llama import modeling_llama

import ropespec

pytestmark = [pytest.mark.slow, pytest.mark.network]


@pytest.fixture
def initialize_rope():
    root = Release("mlx-lm==0.32.2", r"^mlx_lm/models/rope_utils.py").unpacked()
    return ropespec.import_isolated("mlx_lm.models.rope_utils", root).initialize_rope


def test_mlx_lm_fails_only_where_it_departs_from_transformers(initialize_rope):
    report = ropespec.check(initialize_rope, like="mlx-lm")
    failing = {"/".join(finding.case.split("/")[1:3]) for finding in report.failures}
    yarn = ["untruncated", "high-clamp", "one-mscale", "zero-mscale", "attention-factor"]
    others = {name for name in failing if not name.startswith("longrope/")}
    assert others == {"proportional/factor", *(f"yarn/{name}" for name in yarn)}
    assert "longrope/s32" in failing


YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 512}
LONG = {
    "rope_type": "longrope",
    "short_factor": [1.0] * 32,
    "long_factor": [4.0] * 32,
    "original_max_position_embeddings": 512,
}


@pytest.mark.parametrize(
    ("block", "offset", "agrees"),
    [
        (YARN, 900, True),
        (YARN | {"truncate": False}, 900, False),
        (YARN | {"attention_factor": 1.5}, 900, False),
        (YARN | {"mscale": 0.8}, 900, False),
        (YARN | {"mscale": 1.2, "mscale_all_dim": 0}, 900, False),
        (LONG, 900, True),
        (LONG, 100, False),
        (LONG | {"attention_factor": 1.5}, 900, False),
        (LONG | {"factor": 3.0}, 900, False),
        ({"rope_type": "proportional", "partial_rotary_factor": 0.25}, 900, True),
        ({"rope_type": "proportional", "partial_rotary_factor": 0.4}, 900, False),
    ],
)
def test_those_departures_show_without_ropespec(initialize_rope, block, offset, agrees):
    x = torch.arange(192.0).cos().reshape(1, 1, 3, 64)
    parameters = block | {"rope_theta": 1e4}
    config = LlamaConfig(head_dim=64, max_position_embeddings=4096, rope_parameters=parameters)
    table = modeling_llama.LlamaRotaryEmbedding(config)(x, offset + torch.arange(3)[None])
    theirs, _ = modeling_llama.apply_rotary_pos_emb(x, x, *table)
    ported = initialize_rope(64, 1e4, False, block, 4096)(mx.array(x.numpy()), offset=offset)
    assert np.allclose(ported, theirs, atol=1e-3) == agrees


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
