"""The rules of diagnosis, on kernels in plain torch."""

import pickle
from dataclasses import replace

import pytest
import recipes
import torch
from faults.catalogued import kernel_making, way_for
from faults.contract_faults import COMMITS
from faults.kernels.subject import inv_freq, spin, tabulate
from faults.running import check, ids, sharing_vectors

import ropespec
from ropespec.conformance.diagnosis.catalogue import CONTRACT_MISTAKES
from ropespec.conformance.diagnosis.rules import named_by_rule
from ropespec.conformance.diagnosis.search import CauseSearch
from ropespec.conformance.kernel import declaration_of
from ropespec.conformance.runner.options import RunOptions
from ropespec.conformance.runner.plan import plan_for

in_float32 = ropespec.kernel(dtypes=("float32",))


def failed(report):
    return {finding.case for finding in report.failures}


def test_a_hundred_failures_with_one_cause_read_as_one():
    @ropespec.kernel
    def kernel(x, positions, config):
        return spin(x, (positions[..., None] * inv_freq(config)).bfloat16().float())

    report = ropespec.check(kernel)
    (diagnosis,) = report.diagnoses
    assert diagnosis.id == "low-precision-angle"
    assert diagnosis.summary.startswith("your angles pass through bfloat16")
    assert len(diagnosis.cases) > 100
    assert set(diagnosis.cases) == failed(report)
    assert diagnosis.cases[0].split("/")[2] in ("d2", "d6", "d8", "d128")
    assert pickle.loads(pickle.dumps(diagnosis)) == diagnosis


def test_the_smallest_case_comes_first():
    @in_float32
    def kernel(x, positions, config):
        return recipes.rotate(x, -positions, config)

    (diagnosis,) = check(kernel, select="prefill").diagnoses
    widths = [int(case.split("/")[2].removeprefix("d")) for case in diagnosis.cases]
    assert diagnosis.id == "convention.direction.reverse"
    assert widths == [2, 6, 8, 64, 80, 96, 128, 192, 256]


def test_two_causes_in_different_cases_read_as_two():
    @ropespec.kernel(scalings=("default", "linear", "yarn"))
    def kernel(positions, config):
        linear = config["rope_scaling"] and config["rope_scaling"]["rope_type"] == "linear"
        return tabulate(
            positions, inv_freq(config) if linear else recipes.frequencies(config, 0)[0]
        )

    scalings = {d.id: {case.split("/")[1] for case in d.cases} for d in check(kernel).diagnoses}
    assert scalings == {
        "scaling-dropped-or-hardcoded.dropped": {"linear"},
        "yarn-magnitude.dropped": {"yarn"},
    }


def test_two_causes_in_the_same_cases_read_as_two():
    @in_float32
    def kernel(x, positions, config):
        return recipes.rotate(x, positions + 1, config, pairing="interleaved")

    assert set(ids(check(kernel))) == {"convention.pairing.interleaved", "decode-offset.constant"}


def test_a_crash_and_a_wrong_value_read_as_two():
    @in_float32
    def kernel(x, positions, config):
        return recipes.rotate(x, positions.clamp(max=int(positions.max())) % 4096, config)

    assert set(ids(check(kernel))) == {"empty-input", "out-of-range-input.wrapped"}


def test_a_named_cause_leaves_the_rest_as_a_pattern():
    @ropespec.kernel(scalings=("default", "linear"))
    def kernel(positions, config):
        omega = recipes.frequencies(config, 0)[0]
        omega[-1] *= 3 if config["head_dim"] == 96 else 1
        return tabulate(positions, inv_freq(config) if config["rope_scaling"] else omega)

    named, rest = check(kernel).diagnoses
    assert named.id == "scaling-dropped-or-hardcoded.dropped"
    assert (rest.id, rest.fix) == (None, "")
    assert "only with setting d96" in rest.summary
    assert "pair 47," in rest.summary


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda p, c: recipes.tables(p, c | {"rope_theta": 31415.0}), "the base 31415,"),
        (lambda p, c: recipes.tables(p - 300, c), "off by -300"),
        (lambda p, c: recipes.tables(p % 3000, c), "wrap round at 3,000"),
        (lambda p, c: [table * 1.0025 for table in recipes.tables(p, c)], "1.0025 times"),
    ],
    ids=["base", "offset", "modulus", "amplitude"],
)
def test_a_free_parameter_is_fitted(change, words):
    @ropespec.kernel
    def kernel(positions, config):
        return change(positions, config)

    (diagnosis,) = check(kernel).diagnoses
    assert words in diagnosis.summary


def test_a_mistake_that_passing_cases_contradict_is_named_only_with_its_path():
    @ropespec.kernel(dtypes=("float32", "float16"))
    def kernel(x, cos, sin):
        sign = -1 if x.dtype == torch.float16 else 1
        return recipes.turn(x, cos[:, None], sign * sin[:, None])

    (diagnosis,) = check(kernel, select="edges").diagnoses
    assert diagnosis.id == "convention.direction.reverse"
    assert diagnosis.summary.endswith("but only in float16") and "declare" not in diagnosis.fix
    (diagnosis,) = check(kernel, select="edges/*/float16").diagnoses
    assert 'declare direction="reverse"' in diagnosis.fix


def test_rivals_get_no_name_until_a_case_separates_them():
    @ropespec.kernel(scalings=("dynamic",))
    def kernel(positions, config):
        return tabulate(positions, *recipes.frequencies(config, positions.shape[-1]))

    # With few tokens, going by their count is the same as ignoring the scaling.
    assert ids(check(kernel, select="s2/edges")) == [None]
    assert ids(check(kernel)) == ["dynamic-ntk-formula.token-count"]


def test_a_mistake_that_is_also_a_dialect_says_so():
    @ropespec.kernel(scalings=("yarn",))
    def kernel(positions, config):
        keys = config["rope_scaling"] | {"truncate": True}
        return recipes.tables(positions, config | {"rope_scaling": keys})

    (diagnosis,) = check(kernel).diagnoses
    assert diagnosis.id == "yarn-ramp.always-truncated"
    assert 'dialect="ggml"' in diagnosis.fix


def test_a_kernel_that_always_crashes_is_not_called_again_or_named():
    calls = []

    @ropespec.kernel(dtypes=("float32",), framework="torch", contiguous=("cos", "sin"))
    def kernel(x, cos, sin):
        calls.append(x.shape)
        raise KeyError("oops")

    report = check(kernel)
    (diagnosis,) = report.diagnoses
    assert diagnosis.id is None
    assert "KeyError" in diagnosis.summary
    # Two more show that it does not want a GPU, and one looks for a hint about its framework.
    assert len(calls) == len(report.findings) + 3


def test_a_pattern_is_found_in_a_sequence_whose_width_changes():
    @ropespec.kernel
    def kernel(positions, config):
        wobble = 1 + 0.01 * torch.arange(config["rotary_dim"] // 2).sin()
        return tabulate(positions, inv_freq(config) * (wobble if config["head_dim"] != 128 else 1))

    (diagnosis,) = check(kernel, select="d128/stale-width").diagnoses
    assert "the wrong elements are in cos and sin" in diagnosis.summary


def test_the_verdict_survives_a_bug_in_the_diagnosis(monkeypatch):
    @in_float32
    def kernel(x, cos, sin):
        return x.clone()

    monkeypatch.delattr(CauseSearch, "causes")
    with pytest.warns(UserWarning, match="the diagnosis failed"):
        report = ropespec.check(kernel, select="d6")
    assert (report.verdict, report.diagnoses) == ("fail", ())


def test_a_result_that_changes_from_call_to_call_is_not_named():
    generator = torch.Generator().manual_seed(0)

    @in_float32
    def kernel(x, cos, sin):
        return torch.randn(x.shape, generator=generator)

    assert ids(check(kernel, select="d64")) == [None]


@pytest.mark.parametrize("id", COMMITS)
def test_a_broken_rule_is_named_whatever_its_message_says(id):
    inputs, options = way_for(id)
    broken = next(mistake for mistake in CONTRACT_MISTAKES if mistake.id == id)
    kernel = declaration_of(kernel_making([broken], inputs, **options))
    plan = plan_for(kernel, RunOptions())
    cases = [c for c in plan.cases if c.setting in ("d8", "d6", "d128", "d10-r6")]
    cases = [c for c in cases if c.dtype != "float16" and (id == "grid-limit" or not c.probe.large)]

    def reworded(finding):
        violation = finding.violation and replace(finding.violation, message="")
        return replace(finding, message="", violation=violation)

    with sharing_vectors():
        run = [(case, reworded(plan.run(case))) for case in cases]
    assert [name.id for name, named in named_by_rule(run) if named] == [id]


def test_a_kernel_with_no_memory_is_not_said_to_have_a_stale_cache():
    @ropespec.kernel(scalings=["linear"])
    def kernel(positions, config):
        """The second call doubles the factor, from 8, and so gets the first one's frequencies."""
        factor = config["rope_scaling"]["factor"]
        return tabulate(positions, inv_freq(config) / (8 if factor == 16 else factor))

    assert ids(check(kernel, select="linear/s8/stale-scaling")) == [None]


def test_a_cache_that_is_not_keyed_by_the_scaling_is_called_stale():
    kept = {}

    @ropespec.kernel(scalings=["linear"])
    def kernel(positions, config):
        key = config["rotary_dim"], config["rope_theta"]
        return recipes.tables(positions, kept.setdefault(key, config))

    assert ids(check(kernel, select="stale-scaling")) == ["stale-cache.parameters"]


def test_longrope_s_amplitude_from_the_two_lengths_is_named():
    @ropespec.kernel(scalings=["longrope"])
    def kernel(positions, config):
        block = config["rope_scaling"]
        ratio = config["max_position_embeddings"] / block["original_max_position_embeddings"]
        block = block | {"factor": ratio, "attention_factor": None}
        return recipes.tables(positions, config | {"rope_scaling": block})

    (diagnosis,) = check(kernel, select="longrope/*/edges").diagnoses
    assert "from the two lengths, and ignores factor and attention_factor" in diagnosis.summary
