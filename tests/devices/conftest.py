import pytest
import stand_in_gpu
import torch

from ropespec.conformance.runner.local import LocalSession

REAL = pytest.param("real", marks=pytest.mark.gpu)


def _require_gpu():
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")


@pytest.fixture(autouse=True)
def as_in_a_new_process(monkeypatch):
    monkeypatch.setattr(LocalSession, "made_cpu_pass", False)


@pytest.fixture
def stand_in():
    with stand_in_gpu.plugged_in() as card:
        yield card


@pytest.fixture(params=["stand-in", REAL])
def gpu(request):
    """The name of a GPU in this process. The stand-in is held to what a real one does."""
    request.getfixturevalue("stand_in") if request.param == "stand-in" else _require_gpu()
    return torch.cuda.get_device_name()


@pytest.fixture(params=[pytest.param("stand-in", marks=pytest.mark.slow), REAL])
def write(request, tmp_path):
    """Writes a test_mine.py whose process has a GPU, and gives its folder."""
    header = "import ropespec\nfrom devices.kernels import *\n"
    if request.param == "stand-in":
        header = f"import stand_in_gpu\nstand_in_gpu.plug_in()\n{header}"
    else:
        _require_gpu()

    def write(source=""):
        (tmp_path / "test_mine.py").write_text(header + source)
        return tmp_path

    return write
