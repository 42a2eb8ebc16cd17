"""`decode` undoes `encode`, and what is decoded from any call can be judged."""

from dataclasses import replace

import numpy as np
import pytest
import recipes
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ropespec import Rope
from ropespec.conformance.frameworks import to_numpy
from ropespec.conformance.judge import judge
from ropespec.oracle.angles import Angles
from ropespec.oracle.arguments import decode, encode
from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.golden.selection import FORMS
from ropespec.oracle.references import Output
from ropespec.oracle.references.chain import RotatedAfter
from ropespec.oracle.references.rotation import Rotated
from ropespec.oracle.suite.selection import custom_case, settings_for
from ropespec.oracle.vector import outputs_of, vector_of
from ropespec.spec.call.signature import Signature
from ropespec.spec.precision import BFLOAT16, FLOAT32, FORMATS, PROFILES

STORAGE = PROFILES["storage"]


@settings(max_examples=300)
@given(
    form=st.sampled_from([form for form in FORMS if not form.signature.stages]),
    counts=st.tuples(st.integers(1, 3), st.integers(1, 4)),
    dtype=st.sampled_from(list(FORMATS)),
)
def test_decoding_gives_back_the_inputs_and_shapes_are_the_operands(form, counts, dtype):
    signature = form.signature
    rope = min((s.rope for s in settings_for(signature, form.capabilities, None)), key=width)
    case = custom_case(signature, rope, Probe("", "", *counts, 4, 2, "scattered", 8), dtype)
    assume(case)
    vector = vector_of(case)
    arguments, operands = vector.arguments, vector.invocation.operands()
    assert {name: (a.shape, a.dtype.name) for name, a in arguments.items()} == {
        name: (operand.shape, operand.dtype) for name, operand in operands.items()
    }

    decoded = decode(arguments, signature, case.rope, case.format)
    np.testing.assert_equal(decoded.data, vector.inputs.data)
    np.testing.assert_equal(decoded.entries(), vector.inputs.entries())
    if signature.scope.computes_table or signature.whole_cache:
        np.testing.assert_equal(decoded.positions, vector.inputs.positions)
    assert {name: each.tobytes() for name, each in encode(decoded).items()} == {
        name: each.tobytes() for name, each in arguments.items()
    }


def width(rope):
    return abs(rope.head_dim - 10)


@pytest.mark.parametrize(("offset", "status"), [(0, "pass"), (1, "fail")])
def test_a_recorded_call_is_judged_with_no_case(offset, status):
    rope, signature = Rope(16), Signature(frozenset({"x", "positions", "rope"}), "bshd")
    x = torch.randn(2, 5, 3, 16, generator=torch.Generator().manual_seed(0))
    positions = torch.arange(10).view(2, 5) * 99
    result = recipes.rotate(x, positions + offset, rope.to_config(), "bshd")
    inputs = decode({"x": x.numpy(), "positions": positions.numpy()}, signature, rope, FLOAT32)
    assert judge("recorded", outputs_of(inputs), [result.numpy()], STORAGE).status == status


@pytest.mark.parametrize("arithmetic", recipes.ARITHMETICS)
def test_a_second_step_inherits_the_budget_of_the_first(arithmetic):
    rope, positions = Rope(80, rotary_dim=64), torch.arange(3, 900, 7)[None]
    x = torch.randn(1, 4, len(positions[0]), 80, generator=torch.Generator().manual_seed(0))
    x, angles = x.bfloat16(), Angles.at(rope, positions.double().numpy())

    def turned(x, by):
        return recipes.rotate(x, by, rope.to_config(), arithmetic=arithmetic)

    def status(reference, result):
        return judge("", [Output("x", "bhsd", reference)], [to_numpy(result)], STORAGE).status

    first = Rotated(angles, x.double().numpy(), BFLOAT16)
    second, once = RotatedAfter(first, first), turned(x, positions)
    assert status(second, turned(once, positions)) == "pass"
    assert status(second, turned(once, positions + 1)) == "fail"
    if arithmetic == "storage":  # which uses up enough of its own budget to need the first's
        assert status(replace(first, data=first.value), turned(once, positions)) == "fail"
