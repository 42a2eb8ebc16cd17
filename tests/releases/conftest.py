import sys

import pytest

ADAPTERS = "vllm_eager", "sglang_eager", "vllm_triton", "sglang_triton"


@pytest.fixture(autouse=True)
def _own_isolation(monkeypatch):
    """Each test chooses for itself which of a package's modules are real."""
    before = [*sys.meta_path]
    monkeypatch.setattr(sys, "meta_path", [*before])
    yield
    packages = [getattr(finder, "name", None) for finder in sys.meta_path if finder not in before]
    for name in [*sys.modules]:
        if name.partition(".")[0] in packages or name.endswith(ADAPTERS):
            del sys.modules[name]
