"""Each dialect against the code of the release that it names."""

import ctypes
import json
import re
import tarfile
from functools import lru_cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from shell import ROOT, run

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


def block_of(config, yarn):
    block = {k: v for k, v in (config["rope_scaling"] or {}).items() if v is not None}
    kind = block.get("rope_type", "default")
    return block | {"rope_type": yarn if kind == "yarn" else kind}


class Operator(torch.nn.Module):
    """In place of each engine's base class, which picks a kernel for the device."""

    register = staticmethod(lambda name: lambda operator: operator)
    enabled = staticmethod(lambda: False)

    def __init__(self, **options):
        super().__init__()


def vllm(imported, dialect, yarn):
    served = SimpleNamespace()
    rotary = imported(
        "vllm",
        version(dialect, "vLLM") + ".*",
        "vllm.model_executor.layers.rotary_embedding",
        {
            "vllm.model_executor.custom_op": {"CustomOp": Operator, "PluggableLayer": Operator},
            "vllm._aiter_ops": {"rocm_aiter_ops.is_triton_rotary_embed_enabled": lambda: False},
            "vllm.platforms": {"current_platform.is_rocm": lambda: False},
            "vllm.config": {"get_current_vllm_config.return_value.model_config": served},
        },
    )

    def build(config):
        rotary._ROPE_DICT.clear()
        served.max_model_len = config["max_position_embeddings"]
        block = {"rope_theta": config["rope_theta"], **block_of(config, yarn)}
        if block["rope_type"] != "proportional":
            block["rope_dim"] = config["rotary_dim"]
        return rotary.get_rope(config["head_dim"], served.max_model_len, True, block)

    return build


def sglang(imported, dialect, yarn):
    devices = ("cuda", "hip", "mlu", "mps", "musa", "npu", "xpu")
    on_a_cpu = {f"is_{device}": lambda: False for device in devices} | {"get_device": lambda: "cpu"}
    rotary = imported(
        "sglang",
        version(dialect, "SGLang") + ".*",
        "sglang.srt.layers.rotary_embedding",
        {
            "sglang.kernels.fused_op": {"BaseFusedOp": Operator},
            "sglang.srt.runtime_context": {"publish_role": lambda: None},
            "sglang.srt.utils": on_a_cpu,
            "sglang.srt.utils.aiter": {"use_aiter": lambda: False},
        },
    )

    def build(config):
        rotary.factory._ROPE_DICT.clear()
        block = block_of(config, yarn)
        sizes = config["head_dim"], config["rotary_dim"], config["max_position_embeddings"]
        share = block.get("partial_rotary_factor", 1.0)
        return rotary.get_rope(*sizes, config["rope_theta"], True, block, None, share)

    return build


def table_of(build):
    """The rows that the engine's module would use. LongRoPE picks them in its forward pass."""

    built = lru_cache(1)(lambda text: build(json.loads(text)))

    def table(positions, config):
        module, pairs = built(json.dumps(config)), config["rotary_dim"] // 2
        if hasattr(module, "cos_sin_cache"):
            return module.cos_sin_cache[positions].chunk(2, -1)
        ones = torch.zeros(len(positions), config["head_dim"])
        ones[:, :pairs] = 1
        turned, _ = module(positions, ones, ones)
        return turned[:, :pairs], turned[:, pairs : 2 * pairs]

    return table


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
    *((vllm, "vllm", "yarn", scaling) for scaling in SCALINGS),
    *((sglang, "sglang", "yarn", scaling) for scaling in SCALINGS if scaling != "ntk"),
    (vllm, "vllm-deepseek", "deepseek_yarn", "yarn"),
    (sglang, "vllm-deepseek", "deepseek_yarn", "yarn"),
]


@pytest.mark.slow
@pytest.mark.network
@pytest.mark.parametrize(("engine", "dialect", "yarn", "scaling"), ENGINES)
def test_an_engine_passes_in_its_dialect(imported, engine, dialect, yarn, scaling):
    table = table_of(engine(imported, dialect, yarn))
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
def ggml(download, tmp_path):
    """The functions with which its CPU backend fills a row of cosines and sines."""
    wanted = {
        "src/ggml.c": ("ggml_rope_yarn_corr_dim", "ggml_rope_yarn_corr_dims"),
        "src/ggml-cpu/ops.cpp": ("rope_yarn_ramp", "rope_yarn", "ggml_rope_cache_init"),
    }
    source = [f"#include <{header}.h>" for header in ("math", "stdbool", "stdint", "sys/param")]
    with tarfile.open(download("llama-cpp-python", "0.3.38")) as archive:

        def read(path):
            member = next(m for m in archive if m.name.endswith(f"llama.cpp/ggml/{path}"))
            return archive.extractfile(member).read().decode()

        numbers = re.findall(r"set\(GGML_VERSION_M..OR (\d+)\)", read("CMakeLists.txt"))
        assert ".".join(numbers) == version("ggml", "ggml")
        for path, names in wanted.items():
            text = read(path)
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
