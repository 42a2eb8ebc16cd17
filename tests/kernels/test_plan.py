"""What the plan covers. Features are read from the cases here, apart from how they were chosen."""

from itertools import combinations

import pytest
import torch

import ropespec
from ropespec.conformance.runner.options import RunOptions
from ropespec.conformance.runner.plan import plan_for
from ropespec.conformance.targets import kernel_of
from ropespec.oracle.vector import vector_of


def cases_of(function, **options):
    return plan_for(kernel_of(ropespec.kernel(function, **options), None), RunOptions()).cases


def test_only_the_positions_outside_a_table_are_kept_off_a_gpu():
    on_cpu, on_gpu = (
        {case.id for case in cases_of(lambda x, positions, cos, sin: x, device=device)}
        for device in ("cpu", "cuda")
    )
    assert {case.split("/")[3] for case in on_cpu - on_gpu} == {"stray-before", "stray-after"}


class Layer(torch.nn.Module):
    def __init__(self, config):
        super().__init__()

    def forward(self, q, k, positions): ...

    def refill(self): ...


MODES = ("eval", "inference", "autocast", "meta")


def features(case):
    probe, conditions = case.probe, case.probe.conditions
    return {
        "rows": probe.batch > 1,
        "tokens": (probe.tokens > 1) + (probe.tokens > 64) + (probe.tokens > 1024),
        "heads": (probe.heads > 1) + (probe.heads > 32),
        "key heads": (probe.kv_heads > 1) + (probe.kv_heads > 32),
        "power of two": case.rope.head_dim.bit_count() == 1,
        **{f"strided {n}": conditions.is_strided(n) for n in case.signature.tensors if n != "sin"},
        "backward": bool(conditions.gradient),
        "scaling": case.rope.scaling.rope_type,
        "dtype": case.dtype,
        "mode": conditions.mode if conditions.mode in MODES else None,
    }


def impossible(pair):
    clashes = {"backward": True, "mode": "inference"}, {"dtype": "float16", "mode": "autocast"}
    return pair in clashes or pair.get("key heads", 0) > pair.get("heads", 2)


@pytest.mark.parametrize(
    "function, options, modes",
    [
        (lambda q, k, cos, sin, positions: q, {"layout": "bshd"}, 4),
        (lambda q, k, cos_sin, positions: q, {"layout": "thd", "head_dims": (96, 256)}, 4),
        (Layer, {"scalings": ("default", "yarn", "llama3"), "meta_init": "refill"}, 5),
    ],
)
def test_every_pair_of_features_is_in_some_case(function, options, modes):
    calls = [features(case) for case in cases_of(function, backward=True, **options)]
    values = {name: {call[name] for call in calls} for name in calls[0]}
    sizes = {"tokens": 4, "heads": 3, "key heads": 3, "dtype": 3, "mode": modes}
    sizes["scaling"] = len(options.get("scalings", [0]))
    assert {name: len(each) for name, each in values.items()} == dict.fromkeys(values, 2) | sizes
    missing = [
        pair
        for one, other in combinations(values, 2)
        for pair in ({one: a, other: b} for a in values[one] for b in values[other])
        if not impossible(pair) and not any(pair.items() <= call.items() for call in calls)
    ]
    assert not missing


def test_a_call_of_a_models_size_has_more_rows_than_a_capped_grid():
    probes = [case.probe for case in cases_of(lambda x, cos, sin: x, backward=True)]
    assert any(
        p.conditions.gradient and p.heads >= 32 and p.tokens * p.heads > 65_535 for p in probes
    )


LIMITS = {"head_dims": (48,), "max_tokens": 300, "max_batch": 2, "max_position": 1000}


def test_no_case_goes_past_a_declared_limit_and_the_limits_are_reached():
    cases = cases_of(lambda x, positions, config: x, backward=True, **LIMITS)
    calls = [vector_of(step).arguments for case in cases for step in (*case.before, case)]
    shapes = [call["x"].shape for call in calls]
    assert {width for *_, width in shapes} == {48}
    assert max(batch for batch, *_ in shapes) == 2
    assert max(batch * tokens for batch, _, tokens, _ in shapes) == 300
    assert max(call["positions"].max(initial=0) for call in calls) == 999


def test_a_limit_spares_no_kind_of_probe():
    def kinds(**limits):
        cases = cases_of(lambda x, positions, config: x, backward=True, **limits)
        return {case.probe.name for case in cases if not case.probe.mixed}

    assert kinds() - kinds(**LIMITS) == {"stale-width", "farthest"}  # at other widths


def test_an_id_stands_for_one_call_whatever_is_declared():
    seen = {}
    for limits in ({}, LIMITS, {"max_tokens": 64}, {"contiguous": ("positions",)}):
        for case in cases_of(lambda x, positions, config: x, **limits):
            probe = case.probe
            call = case.rope, probe.batch, probe.tokens, probe.reach, probe.conditions
            assert seen.setdefault(case.id, call) == call, case.id
