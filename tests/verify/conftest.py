from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest


@pytest.fixture
def no_workers(monkeypatch):
    """Runs the command in this process alone, which has imported torch already."""

    def worker(load, *_):
        held = load()

        def ask(name, *given, then=()):
            return getattr(held, name)(*given)

        return nullcontext(SimpleNamespace(ask=ask))

    monkeypatch.setattr("ropespec.verification.run.Worker", worker)
    monkeypatch.setattr("ropespec.conformance.runner.worker.Worker", worker)
    # That changes Triton's settings for the whole process.
    monkeypatch.setattr("ropespec.verification.run._keep_triton_compiling", lambda: None)


@pytest.fixture
def at_shapes_only(monkeypatch):
    """Leaves out the second attempt on eager code, which takes most of a proof's time."""

    def unchanged(harness, invocations, limits, evidence):
        return replace(evidence, only_at_shapes="it was not tried")

    monkeypatch.setattr("ropespec.proofs.kernels.prove._at_all_sizes", unchanged)
