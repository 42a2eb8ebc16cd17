"""Each dialect against the code of the release that it names."""

import ctypes
import re
from functools import partial
from importlib import import_module

import numpy as np
import pytest
import torch
from shell import ROOT, run
from survey.downloads import Release
from survey.engines.modules import table_of
from survey.releases import GGML, SGLANG, VLLM

import ropespec
from ropespec.conformance.kernel import declaration_of
from ropespec.oracle.suite.selection import cases_for
from ropespec.spec.scalings import SCALINGS
from ropespec.spec.scalings.base import DIALECTS


def version(dialect, project):
    return re.search(rf"{project} ([\d.]+\d)", DIALECTS[dialect])[1]


def test_the_tests_run_the_transformers_that_its_dialect_names():
    pin = f"transformers=={version('transformers', 'transformers')}."
    assert pin in (ROOT / "constraints.txt").read_text()


@pytest.mark.parametrize(
    ("dialect", "project", "release"), [("vllm", "vLLM", VLLM), ("sglang", "SGLang", SGLANG)]
)
def test_the_survey_runs_the_release_that_a_dialect_names(dialect, project, release):
    assert release.version.startswith(version(dialect, project) + ".")


def failures(table, dialect, scaling, **options):
    declare = ropespec.kernel(
        layout="thd", scalings=[scaling], dialect=dialect, partial=True, device="cpu", **options
    )
    # Every setting has `edges`, and `length` is where a scaling switches.
    probes = ["edges"] + ["length-*"] * (scaling in ("dynamic", "longrope"))
    most = 2**15 if scaling == "default" else None  # whose caches would have a million rows
    found = []
    for probe in probes:
        report = ropespec.check(declare(table), select=f"{scaling}/*/{probe}", max_position=most)
        assert "unsupported" not in report.counts
        found += report.failures
    return found


ENGINES = [
    *(("vllm", "vllm", "yarn", scaling) for scaling in SCALINGS),
    *(("sglang", "sglang", "yarn", scaling) for scaling in SCALINGS if scaling != "ntk"),
    ("vllm", "vllm-deepseek", "deepseek_yarn", "yarn"),
    ("sglang", "vllm-deepseek", "deepseek_yarn", "yarn"),
]


@pytest.mark.slow
@pytest.mark.network
@pytest.mark.parametrize(("engine", "dialect", "yarn", "scaling"), ENGINES)
def test_an_engine_passes_in_its_dialect(engine, dialect, yarn, scaling):
    table = table_of(partial(import_module(f"survey.engines.{engine}_eager").build, yarn=yarn))
    found = failures(table, dialect, scaling, precision="fp32")
    if (dialect, scaling) == ("sglang", "longrope"):
        # The release's own fault: position L reads past the short cache, in a call that ends there.
        ends = {(f.violation.element.position[0], f.traits.reach - 1) for f in found}
        assert ends == {(original, original) for original in (8, 256, 1000, 2048, 4096)}
    else:
        assert found == []
    # It fails as transformers exactly where the dialect claims to differ.
    as_transformers = failures(table, "transformers", scaling, precision="fp32")
    assert (len(as_transformers) > len(found)) == (dialect in SCALINGS[scaling].dialects)


@pytest.fixture
def ggml(tmp_path):
    """The functions with which its CPU backend fills a row of cosines and sines."""
    wanted = {
        "src/ggml.c": ("ggml_rope_yarn_corr_dim", "ggml_rope_yarn_corr_dims"),
        "src/ggml-cpu/ops.cpp": ("rope_yarn_ramp", "rope_yarn", "ggml_rope_cache_init"),
    }
    source = [f"#include <{header}.h>" for header in ("math", "stdbool", "stdint", "sys/param")]
    files = rf"/llama.cpp/ggml/(CMakeLists.txt|{'|'.join(wanted)})$"
    release = Release(GGML.requirement, files, sdist=True, label="-cpu")
    (folder,) = release.unpacked().glob("*/vendor/llama.cpp/ggml")
    build = (folder / "CMakeLists.txt").read_text()
    numbers = re.findall(r"set\(GGML_VERSION_M..OR (\d+)\)", build)
    assert ".".join(numbers) == version("ggml", "ggml")
    for path, names in wanted.items():
        text = (folder / path).read_text()
        for name in names:
            definition = rf"^(?:static )?(\w+ {name}\(.*?^}})"
            source.append(re.search(definition, text, re.M | re.S)[1])
    (tmp_path / "rope.c").write_text("\n".join(source))
    built = run("cc", "-shared", "-fPIC", "rope.c", "-o", "rope.so", "-lm", cwd=tmp_path)
    assert built.returncode == 0, built.stderr
    return ctypes.CDLL(tmp_path / "rope.so")


@pytest.mark.slow
@pytest.mark.network
def test_ggml_passes_in_its_dialect(ggml):
    real, wide = ctypes.c_float, ctypes.c_int64

    def table(positions, rope):
        yarn, width, ends = rope.scaling, rope.rotary_dim, (real * 2)()
        original, betas = yarn.original_max_position_embeddings, (yarn.beta_fast, yarn.beta_slow)
        ggml.ggml_rope_yarn_corr_dims(width, original, *map(real, (rope.base, *betas)), True, ends)
        # The caller's factor is on top of the paper's gain.
        gain = ropespec.table(rope, [0])[0][0, 0] / (1 + np.log(yarn.factor) / 10)
        rows = np.empty((len(positions), width), np.float32)
        for position, row in zip(positions.tolist(), rows, strict=True):
            ggml.ggml_rope_cache_init(
                *(real(position), real(1 / yarn.factor), None, ends, wide(width)),
                *(real(1), real(gain), row.ctypes, real(1), real(rope.base ** (-2 / width))),
            )
        return torch.from_numpy(rows[:, 0::2]), torch.from_numpy(rows[:, 1::2])

    assert failures(table, "ggml", "yarn") == []
    assert {f.case.split("/")[2] for f in failures(table, "transformers", "yarn")} == {
        "untruncated",
        "high-clamp",
    }


def test_no_call_outgrows_sglang_s_dynamic_cache():
    @ropespec.kernel(scalings=["dynamic"], dialect="sglang", partial=True)
    def table(positions, config): ...

    kernel = declaration_of(table)
    for case in cases_for(kernel.signature, kernel.capabilities):
        assert case.probe.reach <= case.rope.scaling.factor * case.rope.max_position_embeddings
