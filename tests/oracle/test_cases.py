from dataclasses import fields

import numpy as np
import pytest

from ropespec.oracle.cases import draws
from ropespec.oracle.cases.capabilities import Capabilities
from ropespec.oracle.suite.selection import cases_for
from ropespec.oracle.vector import vector_of
from ropespec.spec.call.signature import Signature
from ropespec.spec.config.reader import read_model
from ropespec.spec.scalings import SCALINGS

ROTATE = Signature(frozenset({"x", "positions", "config"}))


def test_inputs_come_from_shake_256():
    # The standard's own example: SHAKE-256 of the empty message starts 46 b9 dd 2b 0b a8 8d 13.
    assert draws.below("", (1,), 2**53).tolist() == [0x138DA80B2BDDB946 >> 11]


def test_rows_that_are_drawn_cheaply_are_uniform_and_unrelated():
    values = draws.uniform_rows("seed", (4096, 64))
    assert len(np.unique(values)) == values.size
    # Each bound is over five standard deviations of independent draws.
    assert np.abs(np.corrcoef(values.T) - np.eye(64)).max() < 0.09
    for first, second in zip(values.T[:32], values.T[32:], strict=True):
        counts = np.histogram2d(first, second, 4, [(-1, 1)] * 2)[0]
        assert np.abs(counts - 256).max() < 85


def test_an_id_names_one_case():
    calls = [
        ROTATE,
        Signature(frozenset({"x", "offsets", "config"})),
        Signature(frozenset({"x", "cu_seqlens", "config"}), layout="thd"),
        Signature(frozenset({"x", "positions", "config"}), layout="thd"),
        Signature(frozenset({"x", "cos", "sin"})),
        Signature(frozenset({"x", "cos", "sin"}), table="tiled", table_dtype="float32"),
        Signature(frozenset({"x", "cos", "sin", "positions"})),
        Signature(frozenset({"x", "cos_sin", "positions"})),
    ]
    capabilities = Capabilities(scalings=tuple(SCALINGS), partial=True, backward=True)
    ids = [
        case.id for signature in calls for case in cases_for(signature, capabilities, thorough=True)
    ]
    assert len(ids) == len(set(ids))


def test_claiming_more_only_adds_named_probes():
    more = Capabilities(scalings=tuple(SCALINGS), partial=True)
    named = {case for case in cases_for(ROTATE, Capabilities()) if not case.probe.mixed}
    assert named < set(cases_for(ROTATE, more, thorough=True))


def test_the_far_probe_has_every_edge_out_to_2_to_the_20():
    case = next(case for case in cases_for(ROTATE, Capabilities()) if case.matches("d128/far"))
    edges = {2**k + step for k in range(21) for step in (-1, 0, 1)}
    assert edges <= set(vector_of(case).arguments["positions"].flat)


def test_packed_sequences_include_an_empty_one():
    signature = Signature(frozenset({"x", "cu_seqlens", "offsets", "config"}), layout="thd")
    inputs = vector_of(
        next(c for c in cases_for(signature, Capabilities()) if c.matches("rows"))
    ).arguments
    lengths = np.diff(inputs["cu_seqlens"])
    assert 0 in lengths[1:-1] and len(set(lengths)) > 2
    assert (lengths.sum(), len(lengths)) == (len(inputs["x"]), len(inputs["offsets"]))


@pytest.mark.parametrize("name", SCALINGS)
def test_every_parameter_takes_several_values(name):
    cases = cases_for(ROTATE, Capabilities(scalings=(name,), partial=True, dialect="vllm"))
    ropes = {case.rope for case in cases if not case.before}
    for parameter in ("head_dim", "rotary_dim", "base", "max_position_embeddings"):
        assert len({getattr(rope, parameter) for rope in ropes}) > 1, parameter
    for field in fields(SCALINGS[name]):
        assert len({getattr(rope.scaling, field.name) for rope in ropes}) > 1, field.name


def test_a_model_gets_cases_for_each_layer_type():
    cases = cases_for(ROTATE, Capabilities(), read_model("gemma-3-4b"))
    found = {(case.rope.base, case.rope.scaling.rope_type) for case in cases}
    assert found == {(1e6, "linear"), (1e4, "default")}
