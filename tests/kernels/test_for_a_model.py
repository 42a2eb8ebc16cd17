"""With a model, a kernel is held to that model's numbers."""

import pytest
import torch
from faults.kernels.subject import length_of, rotate_half, rotate_neighbours
from faults.running import check
from recipes import frequencies

import ropespec


def rope_with(pairing="half", reading=lambda config: config, seen=None, **options):
    def rope(q, k, positions, config):
        if seen is not None:
            seen.add((q.shape[1], k.shape[1]))
        omega, gain = frequencies(reading(config), length_of(positions))
        angles = positions[:, None, :, None].float() * omega
        if pairing == "half":
            angles, partner = torch.cat([angles, angles], -1), rotate_half
        else:
            angles, partner = angles.repeat_interleave(2, -1), rotate_neighbours
        return tuple((x * angles.cos() + partner(x) * angles.sin()) * gain for x in (q, k))

    options = {"scalings": ("default", "yarn"), "max_tokens": 8} | options
    return ropespec.kernel(rope, pairing=pairing, dtypes=("float32",), **options)


def test_every_call_has_the_models_heads():
    seen = set()
    assert check(rope_with(seen=seen), model="qwen2.5-7b").verdict == "pass"
    assert seen == {(28, 4)}


def test_a_kernel_of_one_tensor_gets_the_heads_of_the_keys_too():
    seen = set()

    def in_groups_of_seven(x, cos, sin):
        seen.add(x.shape[1])
        turned = x * cos[:, None] + rotate_half(x) * sin[:, None]
        whole = x.shape[1] // 7 * 7
        return torch.cat([turned[:, :whole], x[:, whole:]], 1)

    declared = {"table": "tiled", "dtypes": ("float32",), "max_tokens": 8}
    report = check(ropespec.kernel(in_groups_of_seven, **declared), model="qwen2.5-7b")
    assert seen == {28, 4}
    assert report.counts["pass"]
    assert all("heads4+4" in finding.case for finding in report.failures)
    assert report.verdict == "fail"


def test_another_pairing_fails_unless_the_weights_were_converted():
    report = check(rope_with("interleaved"), model="qwen2.5-7b")
    assert report.verdict == "fail"
    assert "converted_weights=True" in report.diagnoses[0].fix
    assert check(rope_with("interleaved", converted_weights=True), model="qwen2.5-7b")
    assert check(rope_with("interleaved"), model="qwen2.5-7b", converted_weights=True)


def truncating(config):
    return config | {"rope_scaling": config["rope_scaling"] | {"truncate": True}}


@pytest.mark.parametrize("dialect", ["transformers", "ggml"])
def test_no_dialect_excuses_other_numbers_than_the_models(dialect):
    report = check(rope_with(reading=truncating, dialect=dialect), model="gpt-oss")
    assert report.verdict == "fail"
    assert not any("declare" in diagnosis.fix for diagnosis in report.diagnoses)


def test_a_dialect_that_gives_the_models_numbers_passes():
    assert check(rope_with(dialect="ggml"), model="qwen2.5-7b").verdict == "pass"


def test_a_model_whose_width_is_not_served_is_refused():
    with pytest.raises(ValueError, match="heads of 128, which head_dims leaves out"):
        check(rope_with(head_dims=(64,)), model="qwen2.5-7b")


def test_yarn_applies_when_the_context_is_not_extended():
    def gated(config):
        scaling = config["rope_scaling"]
        if config["max_position_embeddings"] <= scaling["original_max_position_embeddings"]:
            return config | {"rope_scaling": None}
        return config

    report = check(rope_with(reading=gated, scalings=("yarn",)))
    assert {finding.case.split("/")[2] for finding in report.failures} == {
        "unextended",
        "shortened",
    }
