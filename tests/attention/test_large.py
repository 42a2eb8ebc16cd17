"""Calls that are too large to judge whole."""

import tracemalloc
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from attention.calls import finding_of, sized
from attention.styles import DTYPES, eager, flash, float32_softmax, kernel_of, scaled_by, sdpa

from ropespec import Rope
from ropespec.conformance.diagnosis import diagnose
from ropespec.conformance.judge import judge
from ropespec.conformance.kernel import declaration_of
from ropespec.oracle.references import attention
from ropespec.oracle.references.attention_gradient import gradients_of
from ropespec.oracle.rounding import numpy_dtype
from ropespec.oracle.suite.selection import cases_for
from ropespec.oracle.vector import vector_of
from ropespec.spec.call.strides import Strides
from ropespec.spec.precision import PROFILES

SIZES = {"batch": 2, "heads": 6, "kv_heads": 3, "tokens": 140}
DENSE = Strides.CONTIGUOUS
CALLS = {
    "plain": ("plain", Rope(24), {}),
    "packed": ("packed", Rope(24, rotary_dim=8), {}),
    "cached": ("cached", Rope(24), {"tokens": 3, "cached": 1100}),
    "alibi": ("plain", Rope(24, alibi=True), {}),
    "noncausal": ("packed", Rope(24, causal=False, softmax_scale=0.3), {}),
    "one-key-head": ("plain", Rope(8), {"batch": 1, "heads": 2, "kv_heads": 1, "tokens": 1100}),
}


def outcome(kernel, dtype, gradient=DENSE):
    return finding_of(kernel, sized(kernel, Rope(24), dtype, **SIZES, gradient=gradient))


@pytest.mark.parametrize("gradient", [DENSE, Strides.BROADCAST])
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_correct_kernel_passes(dtype, call, gradient):
    form, rope, sizes = CALLS[call]
    for style in (eager, sdpa, flash):
        kernel = kernel_of(style, form, backward=True)
        found = finding_of(kernel, sized(kernel, rope, dtype, **SIZES | sizes, gradient=gradient))
        assert found.status == "pass", (style, found)


@pytest.mark.parametrize("call", ["plain", "packed", "cached", "alibi", "noncausal"])
def test_a_sampled_row_has_the_value_that_the_whole_has(call, monkeypatch):
    form, rope, sizes = CALLS[call]
    sizes = SIZES | {"tokens": 40} | sizes
    vector = vector_of(sized(kernel_of(eager, form), rope, "float64", **sizes, gradient=DENSE))
    sampled = [output.reference for output in (*vector.outputs, *vector.gradients)]
    assert sampled[0].sample[0][0].tolist() == [size - 1 for size in sampled[0].shape[:3]]
    monkeypatch.setattr(attention, "is_sampled", lambda *_: False)
    forward = replace(sampled[0])
    wholes = forward, *gradients_of(forward, vector.upstream["output"])
    for reference, whole in zip(sampled, wholes, strict=True):
        for rows in reference.rows_to_judge(whole.value, PROFILES["storage"]):
            assert np.allclose(reference.select(rows).value, whole.value[tuple(rows.T)], atol=1e-13)


def spoiling(index, value):
    def style(*arguments):
        output = float32_softmax(*arguments).clone()
        output[index] = value
        return output

    return style


FAULTS = {
    "scale": partial(kernel_of, scaled_by(1.4)),
    "last-row": partial(kernel_of, spoiling((-1, -1, -1), 0.25)),
    "one-nan": partial(kernel_of, spoiling((1, 1, 77, 5), torch.nan)),
    "one-unwritten-row": partial(kernel_of, spoiling((1, 1, 77), 0)),
    "not-turned-back": partial(kernel_of, eager, back=0),
    "no-scale": partial(kernel_of, partial(flash, fault="no-scale")),
    "one-head": partial(kernel_of, partial(flash, fault="one-head")),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_fault_fails(dtype, fault):
    assert outcome(FAULTS[fault](backward=True), dtype).status == "fail"


@pytest.mark.parametrize("tensor", range(3))
@pytest.mark.parametrize(("gradient", "value"), [(DENSE, 0.5), (Strides.BROADCAST, torch.inf)])
def test_a_stray_gradient_outside_the_sample_fails(tensor, gradient, value):
    def leaking(*arguments):
        arguments[tensor].register_hook(lambda sent: sent.index_put(where, torch.tensor(value)))
        return eager(*arguments)

    where = tuple(torch.tensor(index) for index in (1, 0, 5))
    assert outcome(kernel_of(leaking, backward=True), "float32", gradient).status == "fail"


def test_the_oracle_never_holds_the_whole_call():
    case = sized(kernel_of(eager), Rope(192), "bfloat16", 3, 40, 8, 1100, DENSE)
    vector = vector_of(case)
    outputs = (*vector.outputs, *vector.gradients)
    results = [np.zeros(output.reference.shape, numpy_dtype(case.dtype)) for output in outputs]
    tracemalloc.start()
    found = judge(case.id, outputs, results, PROFILES["storage"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.status == "fail"
    assert peak < 200e6


@pytest.mark.filterwarnings("error")
def test_a_large_failure_goes_with_the_cause_of_its_like():
    kernel = kernel_of(scaled_by(1.4), dtypes="float32")
    declared = declaration_of(kernel)
    cases = [c for c in cases_for(declared.signature, declared.capabilities) if c.matches("d8")]
    cases.append(replace(sized(kernel, cases[0].rope, "float32", **SIZES), setting="d8"))
    [cause] = diagnose(declared, [(case, finding_of(kernel, case)) for case in cases])
    assert cause.id == "softmax.scale"
    assert cases[-1].id in cause.cases
