"""What a fused kernel is handed, and what the rest of ropespec makes of one."""

import json
import re
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
import torch
from fused.kernels import declared
from fused.test_verdicts import CACHE, E4M3, KERNELS, kernel
from recipes import turn
from shell import run

import ropespec
from ropespec.conformance.detect.identify import detect
from ropespec.conformance.kernel import declaration_of
from ropespec.conformance.report.json import document
from ropespec.oracle.arguments import decode
from ropespec.oracle.placement import cache_index
from ropespec.oracle.stages.results import read_caches
from ropespec.oracle.suite.selection import cases_for
from ropespec.oracle.vector import outputs_of, vector_of


def cases(name):
    declaration = declaration_of(kernel(name))
    return cases_for(declaration.signature, declaration.capabilities)


def vector(name, pattern):
    return vector_of(next(case for case in cases(name) if case.matches(pattern)))


def test_the_caches_have_the_shapes_that_the_manual_gives():
    def shapes(name):
        arguments = vector(name, "d128/block-12").arguments
        return [arguments[each].shape[1:] for each in arguments if each.endswith("cache")]

    assert shapes("paged") == [(12, 2, 128)] * 2
    assert shapes("split") == [(2, 8, 12, 16), (2, 128, 12)]
    assert shapes("mla") == [(12, 96 + 128)]
    assert shapes("per-head") == [(12, 2, 128)] * 2 + [(12, 2)] * 2


def test_a_cache_is_read_where_the_spec_puts_its_entries():
    inputs = vector("split", "d128/block-12").inputs
    slots, shape = inputs.staged["slots"], inputs.staged["k_cache"].shape
    numbered = np.arange(np.prod(shape)).reshape(shape)
    keys, _ = read_caches(inputs, inputs.staged | {"k_cache": numbered})
    assert np.array_equal(keys, numbered[cache_index("split", slots, 12, 2, 128, x=16)])


@pytest.mark.parametrize("name", ["every-stage", "cp-offsets", "mla"])
def test_a_recorded_call_decodes_to_the_same_results(name):
    drawn = vector(name, "d128/rows")
    case, arguments = drawn.case, drawn.arguments | drawn.invocation.constants()
    outputs = outputs_of(decode(arguments, case.signature, case.rope, case.format))
    for output, wanted in zip(outputs, drawn.outputs, strict=True):
        assert np.array_equal(output.reference.value, wanted.reference.value)


def test_no_two_declarations_share_an_id():
    signatures = {declaration_of(kernel(name)).signature for name in KERNELS}
    case = cases("paged")[0]
    ids = {replace(case, signature=replace(each, inplace=False)).id for each in signatures}
    assert len(ids) == len({replace(each, inplace=False) for each in signatures})


def test_the_mixed_cases_have_every_pair_of_the_stages_features():
    mixed = [case for case in cases("fp8") if case.probe.mixed]
    rows = [dict(c.probe.choices) | {"dtype": c.dtype, "tokens": c.probe.tokens} for c in mixed]
    for one, other, count in (
        ("block", "padding", 12),
        ("range", "dtype", 9),
        ("padding", "tokens", 12),
    ):
        assert len({(row[one], row[other]) for row in rows}) == count


def test_a_head_that_differs_from_its_twin_is_judged():
    @ropespec.kernel(norm_of=("x",))
    def wrong_late(x, cos, sin, eps):
        result = declared("x cos sin eps", norm_of=("x",))(x=x, cos=cos, sin=sin, eps=eps)[0]
        result[:, 37:38, -1, 5] += 0.5
        return result

    report = ropespec.check(wrong_late, select="mix-b1s70h40*")
    assert {finding.violation.element.index[1] for finding in report.findings} == {37}


def declining(refuses):
    right = kernel("paged")

    @ropespec.kernel(layout="thd", dtypes="float32", head_dims=8, max_tokens=64)
    def choosy(q, k, v, cos, sin, k_cache, v_cache, slots):
        if refuses(k_cache, slots):
            raise ropespec.Unsupported("no")
        return right(q=q, k=k, v=v, cos=cos, sin=sin, k_cache=k_cache, v_cache=v_cache, slots=slots)

    return choosy


def test_a_kernel_that_declines_all_padding_is_undecided():
    report = ropespec.check(declining(lambda _, slots: (slots < 0).any()), select="padding-*")
    assert report.verdict == "undecided" and "padding" in report.doubts[0]


def test_a_declined_block_size_leaves_a_mixed_case_with_the_usual_one():
    report = ropespec.check(declining(lambda cache, _: cache.shape[1] == 12), select="*block.12*")
    assert report.counts["pass"] and all("usual" in f.case for f in report.findings if f.elements)


def test_a_numpy_kernel_writes_fp8():
    def store(x, cos, sin, k_cache, slots, k_scale):
        first, second = np.split(x.astype(np.float32), 2, -1)
        cos, sin = cos[:, None].astype(np.float32), sin[:, None].astype(np.float32)
        x = np.concatenate([first * cos - second * sin, second * cos + first * sin], -1)
        codes = (x / k_scale).clip(-57344, 57344).astype(ml_dtypes.float8_e5m2)
        k_cache[divmod(slots[slots >= 0], k_cache.shape[1])] = codes[slots >= 0]

    options = {"framework": "numpy", "layout": "thd", "key": "cached", "cache_dtype": "float8_e5m2"}
    report = ropespec.check(ropespec.kernel(**options)(store), select="d128/[cr]a*")
    assert report and report.counts == {"pass": 13}, report


def test_a_models_own_heads_are_used():
    select = "padding-some"
    assert ropespec.check(kernel("every-stage"), model="llama-3.1-8b", select=select)
    assert not ropespec.check(kernel("paged", "padding-wraps"), model="llama-3.1-8b", select=select)


def test_a_weights_gradient_is_judged_with_as_many_heads_as_a_model_has():
    fused = declaration_of(kernel("rms"))
    model = ropespec.read_model({"head_dim": 128, "num_attention_heads": 128, "rope_theta": 1e4})
    planned = cases_for(fused.signature, fused.capabilities, model)
    drawn = vector_of(next(case for case in planned if case.probe.name == "gradient"))
    assert drawn.trained == ("q", "k", "q_weight", "k_weight")


@pytest.mark.slow
def test_fuzzing_finds_a_feature_and_its_reproducer_names_it(monkeypatch):
    monkeypatch.setattr("ropespec.conformance.runner.fuzz._SHRINK_CALLS", 5)
    faulty = declared(CACHE, "padding-wraps", layout="thd", head_dims=8)
    (failure,) = ropespec.check(faulty, select="d8/single/*/float32", fuzz=200).failures
    assert "features={'block'" in failure.reproducer
    call = {"tokens": 9, "last_position": 20}
    ropespec.reproduce(faulty, ropespec.Rope(8), **call, features={"padding": "none"})
    with pytest.raises(AssertionError, match="changed slot"):
        ropespec.reproduce(faulty, ropespec.Rope(8), **call, features={"padding": "tail"})
    with pytest.raises(ValueError, match="unknown feature 'pading'"):
        ropespec.reproduce(faulty, ropespec.Rope(8), **call, features={"pading": "tail"})


def test_detect_claims_nothing():
    assert detect(kernel("rms"), "fused").verdict == "undecided"


def test_plain_vectors_pass_no_fused_kernel():
    report = ropespec.check(kernel("paged"), vectors="tests/released/stored/vectors")
    assert (report.verdict, report.findings) == ("undecided", ())


@pytest.mark.slow
def test_the_command_line_reports_the_stages(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from fused.test_verdicts import kernel\nmine = kernel('split')"
    )
    done = run("ropespec", "check", "mine.py", "-k", "d64", "--json", "out.json", cwd=tmp_path)
    assert done.returncode == 0 and "with cache write + quantisation" in done.stdout, done
    (entry,) = json.loads((tmp_path / "out.json").read_text())["kernels"]
    assert entry["stages"] == ["cache write", "quantisation"]


class TestAssertConforms:
    rope, positions = ropespec.Rope(32), torch.arange(500, 508)
    x = torch.randn(8, 3, 32, generator=torch.Generator().manual_seed(0))
    weight = torch.linspace(0.5, 1.5, 32)

    def result(self, eps=1e-2):
        normed = self.x * torch.rsqrt(self.x.square().mean(-1, keepdim=True) + eps) * self.weight
        return ropespec.rotate(normed, self.positions, self.rope, "thd").float()

    def judge(self, actual, **stages):
        stages = {"weight": self.weight, "eps": 1e-2} | stages
        ropespec.assert_conforms(actual, self.x, self.positions, self.rope, "thd", **stages)

    def test_a_norm(self):
        self.judge(self.result())
        for wrong in ({"eps": 1e-6}, {"norm_order": "after"}, {"norm": "rms-offset"}):
            with pytest.raises(AssertionError, match="outside its budget"):
                self.judge(self.result(), **wrong)

    def test_codes(self):
        codes = (self.result() / 0.003).clamp(-448, 448).to(getattr(torch, E4M3))
        self.judge(codes, scale=torch.tensor([0.003]))
        with pytest.raises(AssertionError):
            self.judge(codes, scale=0.00303)

    @pytest.mark.parametrize(
        ("stages", "cause"),
        [
            ({"scale": 2}, "scale is for a result in fp8"),
            ({"eps": None}, "a norm needs its eps"),
            ({"weight": torch.ones(5)}, r"weight must be \[32\]"),
            ({"wieght": 1}, "did you mean 'weight'"),
        ],
    )
    def test_bad_input(self, stages, cause):
        with pytest.raises(ValueError, match=cause):
            self.judge(self.result(), **stages)


@pytest.mark.parametrize("probe", ["rows", "padding-some"])
@pytest.mark.parametrize("cache", ["k", "v"])
def test_a_wrong_value_in_a_cache_is_reported_with_its_slot(cache, probe):
    spoiled = []

    @ropespec.kernel(layout="bshd", dtypes="float32", key="cached")
    def spoils_the_last_token(q, k, v, cos, sin, k_cache, v_cache, slots):
        q, k = (turn(x, cos[:, :, None], sin[:, :, None]) for x in (q, k))
        live, size, caches = slots >= 0, k_cache.shape[1], {"k": k_cache, "v": v_cache}
        where = slots[live] // size, slots[live] % size
        k_cache[where], v_cache[where] = k[live], v[live]
        spoiled.append(int(slots[live][-1]))
        caches[cache][(*divmod(spoiled[-1], size), 0, 5)] += 1
        return q

    report = ropespec.check(spoils_the_last_token, select=f"d128/{probe}")
    assert re.search(rf"where +cached {cache}\[\d+, \d+, 0, 5\] in slot {spoiled[0]},", str(report))
    (finding,) = document([report])["kernels"][0]["findings"]
    assert finding["worst"]["slot"] == spoiled[0]
