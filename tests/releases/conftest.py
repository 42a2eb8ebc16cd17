import re
import sys

import pytest

ADAPTER = re.compile(r"survey\.engines\.(?!diffusers|transformers)\w+_(eager|triton|mlx)")


@pytest.fixture(autouse=True)
def _own_isolation(monkeypatch):
    """Each test chooses for itself which of a package's modules are real."""
    before = [*sys.meta_path]
    monkeypatch.setattr(sys, "meta_path", [*before])
    yield
    packages = [getattr(finder, "name", None) for finder in sys.meta_path if finder not in before]
    for name in [*sys.modules]:
        if name.partition(".")[0] in packages or ADAPTER.fullmatch(name):
            del sys.modules[name]
