from contextlib import nullcontext
from types import SimpleNamespace

import pytest


@pytest.fixture
def no_workers(monkeypatch):
    """Runs the command in this process alone, which has imported torch already."""

    def worker(load, *_):
        held = load()
        return nullcontext(SimpleNamespace(ask=lambda name, *given: getattr(held, name)(*given)))

    monkeypatch.setattr("ropespec.verification.run.Worker", worker)
    monkeypatch.setattr("ropespec.conformance.runner.worker.Worker", worker)
    # That changes Triton's settings for the whole process.
    monkeypatch.setattr("ropespec.verification.run._keep_triton_compiling", lambda: None)
