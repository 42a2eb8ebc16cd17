"""Fused vectors, read as docs/vectors.md says to, by a runner that shares nothing with ropespec."""

import json
import shutil
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from golden.files import CORE, edited, fused_cases, generate, manifest, ropespec, tensors
from safetensors.numpy import save_file

EXAMPLES = Path(__file__).parents[2] / "examples"
F32 = np.float32


def dtype_named(name):
    return np.dtype(getattr(ml_dtypes, name, name))


class Runner:
    """Every stage, in float32. `fault` names one mistake."""

    def __init__(self, case, given, fault=None):
        self.case, self.given, self.fault = case, given, fault
        self.options, self.numbers = case["fused"]["options"], case["fused"]["numbers"]
        self.width, self.rotary = case["config"]["head_dim"], case["config"]["rotary_dim"]

    def data(self):
        if "qkv" not in self.case["inputs"]:
            return {n: self.given[n].astype(F32) for n in "xqkv" if n in self.case["inputs"]}
        heads = self.given["qkv"].reshape(len(self.given["qkv"]), -1, self.width).astype(F32)
        cuts = np.cumsum([self.numbers["heads"], self.numbers["kv_heads"]])
        return dict(zip("qkv", np.split(heads, cuts, 1), strict=True))

    def table(self):
        given = self.given
        if "cos_sin" in given:
            return np.split(given["cos_sin"][given["positions"]], 2, -1)
        if "cu_seqlens" not in given:
            rows = self.held(len(given["cos"]))
            return given["cos"][rows], given["sin"][rows]
        positions = np.concatenate([self.held(n) for n in np.diff(given["cu_seqlens"])])
        rates = self.case["config"]["rope_theta"] ** (-np.arange(0, self.rotary, 2) / self.rotary)
        return np.cos(np.outer(positions, rates)), np.sin(np.outer(positions, rates))

    def held(self, length):
        rank, size = self.numbers.get("cp_rank", 0), self.numbers.get("cp_size")
        if not size:
            return np.arange(length)
        second = rank + 1 if self.fault == "no mirror" else 2 * size - 1 - rank
        return np.arange(length).reshape(2 * size, -1)[[rank, second]].ravel()

    def normed(self, name, x):
        if f"{name}_weight" not in self.given:
            return x
        kind, eps = self.options["norm"], F32(self.numbers["eps"])
        axes = (1, 2) if kind == "rms-all-heads" else 2
        x = x - x.mean(2, keepdims=True) if kind == "layer" else x
        square = np.square(x).mean(axes, keepdims=True)
        root = np.sqrt(square) + eps if self.fault == "eps outside" else np.sqrt(square + eps)
        weight = self.given[f"{name}_weight"].astype(F32).reshape(-1, x.shape[2])
        bias = self.given.get(f"{name}_bias", F32(0)).astype(F32)
        return x / root * (weight + F32(kind == "rms-offset")) + bias

    def rotated(self, x):
        cos, sin = (part.astype(F32)[:, None] for part in self.table())
        u, v, rest = np.split(x, [self.rotary // 2, self.rotary], -1)
        return np.concatenate([u * cos - v * sin, u * sin + v * cos, rest], -1)

    def coded(self, x, dtype, scale):
        if "float8" not in dtype:
            return x.astype(dtype_named(dtype))
        largest = float(ml_dtypes.finfo(dtype_named(dtype)).max)
        limit = np.inf if self.fault == "no saturation" else largest
        return (x / scale).clip(-limit, limit).astype(dtype_named(dtype))

    def computed_scale(self, x):
        tokens, heads, _ = x.shape
        shape = {"per-token": (1, 1), "per-head": (heads, 1)}.get(self.options["scales"])
        shape = shape or (heads, self.width // self.options["group_size"])
        amax = np.abs(x).reshape(tokens, *shape, -1).max(-1)
        floor = F32(self.options["min_amax"]) / (1 + 3 * (self.fault == "low floor"))
        scale = np.maximum(amax, floor) / F32(448)
        return np.exp2(np.ceil(np.log2(scale))) if self.options["power_of_two"] else scale

    def cache(self, name, x):
        dtype, slots = self.case["fused"]["dtypes"][name], self.given["slots"]
        cache = self.given[name].view(dtype_named(dtype)).copy()
        live = (slots >= 0) | (self.fault == "padding written")
        codes = self.coded(x[live], dtype, self.given.get(f"{name[0]}_scale"))
        axis = 3 if self.options["cache_layout"] == "split" else 1
        entries = np.moveaxis(cache, axis, 1)
        entries[divmod(slots[live], entries.shape[1])] = codes.reshape(-1, *entries.shape[2:])
        return cache

    def results(self):
        data, dtypes, found = self.data(), self.case["fused"]["dtypes"], {}
        for name in data.keys() - {"v"}:
            if self.options.get("norm_order") == "after":
                data[name] = self.normed(name, self.rotated(data[name]))
            else:
                data[name] = self.rotated(self.normed(name, data[name]))
        if self.fault == "v rotated" and "qkv" in self.given:
            data["v"] = self.rotated(data["v"])
        scale = self.given.get("scale")
        if "scale" in dtypes:
            found["scale"] = scale = self.computed_scale(data["x"])
            scale = scale.repeat(self.width // scale.shape[-1], -1)
        for name in dtypes.keys() & data.keys():
            found[name] = self.coded(data[name], dtypes[name], scale)
            if "slots" in self.given:
                found[name][self.given["slots"] < 0] = np.nan
        if self.options.get("cache_layout") == "mla":
            data["k"] = np.concatenate([data["v"], data["k"]], -1)
        return found | {n: self.cache(n, data[n[0]]) for n in dtypes if n.endswith("_cache")}


def judged(folder, results, fault=None):
    results.mkdir()
    for case in fused_cases(folder):
        with np.errstate(all="ignore"):
            found = Runner(case, tensors(case, folder), fault).results()
        bits = {n: a.view(np.uint8) if a.itemsize == 1 else a for n, a in found.items()}
        save_file({n: np.ascontiguousarray(a) for n, a in bits.items()}, results / case["file"])
    (results / "supports.json").write_text('{"variant": ["fused", "mla-fused"]}')
    return ropespec("vectors", "judge", folder, results)


def test_the_core_set_has_every_stage_where_an_older_runner_does_not_look():
    stages = {stage for case in fused_cases() for stage in case["fused"]["stages"]}
    assert len(stages) == 5
    assert not any("fused" in case["variant"] for case in manifest(CORE)["cases"])


def test_a_runner_written_from_the_manual_passes(tmp_path):
    run = judged(CORE, tmp_path / "results")
    assert run.status == 0, run.out
    assert f"{len(fused_cases())} passed" in run.out


@pytest.mark.slow
def test_it_passes_the_whole_standard_set(tmp_path):
    folder = generate(tmp_path / "set", "-k", "d16*")
    run = judged(folder, tmp_path / "results")
    assert run.status == 0, run.out
    assert ropespec("vectors", "verify", folder).status == 0


@pytest.mark.parametrize(
    "fault",
    ["eps outside", "padding written", "no saturation", "low floor", "v rotated", "no mirror"],
)
def test_a_mistake_in_any_stage_fails(tmp_path, fault):
    assert judged(CORE, tmp_path / "results", fault).status == 1


def test_a_runner_is_held_to_what_it_says_that_it_supports(tmp_path):
    select = "-k", "d8/basis/bhsd-half/float32"
    missing = ropespec("vectors", "judge", "core", tmp_path, *select)
    assert (missing.status, "supports.json" in missing.out) == (1, True)
    for stated, status in (({"scope": ["permute"]}, 3), ({"scope": ["rotate"]}, 1), ({"a": []}, 2)):
        (tmp_path / "supports.json").write_text(json.dumps(stated))
        assert ropespec("vectors", "judge", "core", tmp_path, *select).status == status


def test_a_runner_that_knows_of_no_stages_fails_none_of_their_cases(tmp_path):
    run = ropespec("vectors", "judge", "core", tmp_path, "-k", "d16")
    assert (run.status, "of fused kernels" in " ".join(run.out.split())) == (3, True)


def test_an_option_of_a_later_release_is_refused(tmp_path):
    folder = generate(tmp_path / "set", "-k", "d16/edges/*qkv")
    with edited(folder) as document:
        document["fused_cases"][0]["fused"]["options"]["gate"] = True
    run = ropespec("vectors", "export", folder, tmp_path / "vectors.h")
    assert (run.status, "no option 'gate'" in run.err) == (2, True)


@pytest.mark.parametrize(("wrong", "status"), [("v, v_scale)", 0), ("v, k_scale)", 1)])
def test_a_declared_kernel_is_held_to_the_stored_answers(tmp_path, wrong, status):
    source = (EXAMPLES / "fused_eager.py").read_text()
    (tmp_path / "mine.py").write_text(source.replace("v, v_scale)", wrong))
    run = ropespec("check", tmp_path / "mine.py", "--vectors", "core")
    assert run.status == status, run.out


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
class TestInC:
    def status(self, folder, source, select):
        assert ropespec("vectors", "export", "core", folder / "vectors.h", "-k", select).status == 0
        (folder / "main.c").write_text(source)
        flags = "-std=c99", "-Wall", "-Werror", "-lm"
        subprocess.run(["cc", "main.c", *flags], cwd=folder, check=True)
        return subprocess.run([folder / "a.out"], check=False).returncode

    @pytest.mark.parametrize(("right", "wrong"), [("", ""), ("/ scale", "* scale")])
    def test_the_example(self, tmp_path, right, wrong):
        source = (EXAMPLES / "c" / "fused.c").read_text().replace(right, wrong)
        assert self.status(tmp_path, source, "*cachedkey*") == bool(wrong)

    def test_the_rule_takes_each_rounded_output_and_refuses_nan(self, tmp_path):
        source = """#include "vectors.h"
        static unsigned char poison[1 << 20];
        int main(void) {
            for (int n = 0; n < ROPESPEC_FUSED_CASE_COUNT; n++)
                for (size_t i = 0; i < ropespec_fused_cases[n].output_count; i++) {
                    const ropespec_output *y = &ropespec_fused_cases[n].outputs[i];
                    int nan = y->rounded->dtype == ROPESPEC_FLOAT8_E4M3FNUZ ? 0x80 : 0xff;
                    if (ropespec_violations(y, y->rounded->data)) return 1;
                    if (!ropespec_violations(y, memset(poison, nan, sizeof poison))) return 2;
                }
            return ROPESPEC_FUSED_CASE_COUNT < 10;
        }"""
        assert self.status(tmp_path, source, "d16") == 0
