import pytest
import torch


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")


@pytest.fixture
def no_gpu(monkeypatch):
    """Hides any GPU, from this process and from those that it starts."""
    torch.cuda.is_available()  # the driver reads the variable once, and later tests may need a GPU
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
