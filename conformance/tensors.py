"""Between torch tensors and NumPy arrays, bit for bit, without importing torch for NumPy users."""

import sys
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import torch


def is_torch(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def to_numpy(value: Any) -> NDArray[Any]:
    """May share memory with `value`."""
    if not is_torch(value):
        return np.asarray(value)
    import torch

    tensor = value.detach().cpu()
    if tensor.dtype == torch.bfloat16:  # which NumPy lacks
        return np.asarray(tensor.resolve_neg().view(torch.int16).numpy().view(ml_dtypes.bfloat16))
    return np.asarray(tensor.numpy(force=True))


def to_torch(array: NDArray[Any]) -> "torch.Tensor":
    """Shares memory with `array`, where that can be written to."""
    import torch

    array = np.require(array, requirements="W")
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
