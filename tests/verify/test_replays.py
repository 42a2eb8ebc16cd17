"""A replay is the very call that was traced, and nothing is proved that was not examined."""

from contextlib import contextmanager

import pytest
import torch
from recipes import over_heads, turn
from shell import ROOT
from verify.verifying import SMALL, outcome, proof_of, reasons

import ropespec
from ropespec.conformance import backends
from ropespec.conformance.targets import load_kernels
from ropespec.oracle.vector import vector_of
from ropespec.proofs.kernels import evidence, isolation
from ropespec.verification.replay import ReplayHarness


def place(tensor):
    return tuple(tensor.shape), tensor.stride()


def record_traces(monkeypatch):
    """Gives the list of what the prover hands a kernel: each argument's shape and strides."""
    traced, original = [], isolation.call_kernel

    def call_kernel(bound, invocation, tensors, trained):
        traced.append({name: place(tensor) for name, tensor in tensors.items()})
        return original(bound, invocation, tensors, trained)

    monkeypatch.setattr(isolation, "call_kernel", call_kernel)
    return traced


@pytest.mark.parametrize(
    "options",
    [
        {"layout": "sbhd", "backward": True},
        {"layout": "bhsd", "shared_key": True, "window": "trailing"},
        {"layout": "thd"},
    ],
    ids=lambda options: options["layout"],
)
@pytest.mark.usefixtures("at_shapes_only")
def test_the_strides_that_are_proved_are_the_strides_that_are_replayed(
    options, monkeypatch, tmp_path
):
    replayed, layout = [], options["layout"]

    @ropespec.kernel(dtypes=("float32",), **options)
    def kernel(q, k, cos, sin):
        tables = [over_heads(table, layout) for table in (cos, sin)]
        return [turn(x, *tables, trailing="window" in options) for x in (q, k)]

    class Recorder(backends.Backend):
        @contextmanager
        def watch(self, trace):
            replayed.append({name: place(tensor) for name, tensor in trace.arguments.items()})
            yield

    def grad(results, leaves, sent, *others, **keywords):
        replayed[-1] |= {f"grad_{n}": place(each) for n, each in zip("qk", sent, strict=True)}
        return autograd(results, leaves, sent, *others, **keywords)

    autograd = torch.autograd.grad
    monkeypatch.setattr(torch.autograd, "grad", grad)
    monkeypatch.setattr(backends, "installed", lambda: (Recorder(),))
    traced = record_traces(monkeypatch)
    config = tmp_path / "config.json"
    config.write_text('{"head_dim": 10, "rotary_dim": 6, "rope_theta": 100}')
    proof = proof_of(kernel, str(config))
    assert proof.verdict == "proved", reasons(proof)
    assert len(traced) > 5
    assert traced == replayed[::2]  # each real call is made twice


@ropespec.kernel(layout="sbhd", dtypes=("float32",))
def wrong_when_head_major(x, cos, sin):
    token, row, head, _ = x.stride()
    backwards = min(x.shape) > 1 and row > head > token
    return turn(x, over_heads(cos, "sbhd"), over_heads(-sin if backwards else sin, "sbhd"))


def test_a_fault_that_only_head_major_data_meets_is_refuted_and_fails():
    (found,) = outcome(proof_of(wrong_when_head_major), "values").counterexamples
    assert found.suspect.invocation.strides == "head-major"
    report = ropespec.check(wrong_when_head_major, select="d128")
    assert {"head-major" in finding.case for finding in report.failures} == {True}


def triton_example():
    pytest.importorskip("triton")
    return proof_of(*load_kernels(f"{ROOT}/examples/triton_rope.py:rope_half"), SMALL)


def eager_example():
    def kernel(x, cos, sin):
        return turn(x, over_heads(cos), over_heads(sin))

    return proof_of(ropespec.kernel(dtypes=("float32",), contiguous=True)(kernel), SMALL)


@pytest.mark.parametrize("prove", [eager_example, triton_example])
def test_an_obligation_that_no_code_examines_is_unknown(prove, monkeypatch):
    monkeypatch.setitem(evidence.OBLIGATIONS, "tidy", "the kernel tidies up after itself")
    proof = prove()
    assert [each.name for each in proof.obligations if each.verdict != "proved"] == ["tidy"]
    assert proof.verdict == "unknown"
    assert "nothing examined it" in reasons(proof)


def test_so_are_the_strides_that_a_triton_proof_has_for_all_sizes(monkeypatch):
    pytest.importorskip("triton")
    traced, replayed, original = set(), set(), isolation.call_kernel

    def call_kernel(bound, invocation, tensors, trained):
        x = tensors["x"]
        if all(type(size) is torch.SymInt for size in x.shape[:2]):  # B and S, from 2 on
            sizes = {size.node.expr: n for size, n in zip(x.shape[:2], (2, 5), strict=True)}
            steps = (n.node.expr.subs(sizes) if type(n) is torch.SymInt else n for n in x.stride())
            traced.add(tuple(map(int, steps)))
        return original(bound, invocation, tensors, trained)

    def confirm(harness, case):
        replayed.add(vector_of(case).invocation.operands()["x"].strides)
        return replay(harness, case)

    replay = ReplayHarness._replay
    monkeypatch.setattr(isolation, "call_kernel", call_kernel)
    monkeypatch.setattr(ReplayHarness, "_replay", confirm)
    assert triton_example().verdict == "proved"
    assert len(traced) >= 4 and traced == replayed


def test_a_kernel_may_change_the_config_that_it_is_given():
    def kernel(x, cos, sin, config):
        config.pop("rope_scaling")
        return turn(x, over_heads(cos), over_heads(sin))

    declared = ropespec.kernel(dtypes=("float32",), contiguous=True)(kernel)
    assert proof_of(declared, SMALL).verdict == "proved"
