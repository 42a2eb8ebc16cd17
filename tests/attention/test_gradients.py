"""The gradients of q, k and v. test_forward.py runs the correct styles through them."""

from functools import partial

import numpy as np
import pytest
import torch
from attention.calls import failures, findings
from attention.styles import DTYPES, eager, flash, kernel_of, written_out
from faults.running import check, ids

from ropespec.conformance.kernel import declaration_of
from ropespec.oracle.suite.selection import cases_for
from ropespec.oracle.vector import vector_of


def detached(q, k, v, bias, scale):
    return eager(q.detach(), k.detach(), v, bias, scale)


FAULTS = {
    "missing": partial(kernel_of, detached),
    "not-turned-back": partial(kernel_of, eager, back=0),
    "turned-the-wrong-way": partial(kernel_of, eager, back=-1),
    **{
        fault: partial(kernel_of, partial(flash, fault=fault))
        for fault in ("no-scale", "no-delta", "one-head", "no-values", "raw-exp")
    },
}


@pytest.mark.parametrize("setting", ["d8", "d128", "d64-r16"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_backward_pass_fails_in_each_dtype(fault, setting):
    found = findings(FAULTS[fault](backward=True, partial=True), f"{setting}/gradient-[ms]*")
    assert {each.case.split("/")[-1] for each in found if each.status == "fail"} == set(DTYPES)


@pytest.mark.parametrize("style", [eager, written_out, flash])
def test_shared_heads_may_be_rotated_back_before_they_are_added(style):
    kernel = kernel_of(style, backward=True, spread_first=True)
    assert failures(findings(kernel, "gradient*")) == []


def test_a_tight_profile_still_allows_autograd_in_the_datas_dtype():
    def widened(q, k, v, bias, scale):
        narrow = written_out(q, k, v, bias, scale)
        wide = eager(q.float(), k.float(), v.float(), bias, scale).to(q.dtype)
        return wide.detach() + (narrow - narrow.detach())

    kernel = kernel_of(widened, backward=True, alibi=True, precision="fp32", dtypes="bfloat16")
    assert failures(findings(kernel, "d8/gradient*")) == []


@pytest.mark.parametrize("options", [{}, {"form": "packed"}, {"xpos": True}, {"causal": False}])
def test_the_exact_gradients_are_autograds(options):
    kernel = kernel_of(eager, backward=True, partial=True, dtypes="float64", **options)
    declared = declaration_of(kernel)
    cases = cases_for(declared.signature, declared.capabilities)
    vector = vector_of(next(case for case in cases if case.matches("d64-r16/gradient-of-sum")))
    tensors = {name: torch.tensor(array) for name, array in vector.arguments.items()}
    data = [tensors[name].requires_grad_() for name in "qkv"]
    found = torch.autograd.grad(kernel(**tensors, rope=vector.case.rope).sum(), data)
    for gradient, exact in zip(found, vector.gradients, strict=True):
        canonical = gradient.transpose(0, 1)[None] if gradient.ndim == 3 else gradient
        assert np.allclose(canonical, exact.reference.value, rtol=0, atol=2e-3)  # float32 angles


@pytest.mark.parametrize("fault", ["missing", "not-turned-back", "no-scale"])
def test_a_wrong_gradient_is_not_misnamed(fault):
    report = check(FAULTS[fault](backward=True), select="d8")
    assert report.verdict == "fail"
    assert all(name is None or name.startswith("backward.") for name in ids(report))
