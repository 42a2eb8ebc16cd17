import pytest
import torch

from ropespec.conformance.backends.cuda import nvcc
from ropespec.spec.validation import InputError

GPU = pytest.param("cuda", marks=pytest.mark.gpu)


@pytest.fixture(scope="session")
def emulation():
    try:
        nvcc.find_nvcc()
    except InputError as missing:
        pytest.skip(str(missing))


@pytest.fixture(scope="session")
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")


@pytest.fixture(params=["cpu", GPU])
def device(request):
    """The same expectations hold for the emulator and for hardware."""
    request.getfixturevalue("emulation" if request.param == "cpu" else "gpu")
    with torch.device(request.param):
        yield request.param


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    """Keeps the builds of temporary files out of the developer's own cache."""
    folder = tmp_path_factory.getbasetemp() / "builds"
    monkeypatch.setenv("ROPESPEC_CACHE", str(folder))
