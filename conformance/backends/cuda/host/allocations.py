"""Knows the memory that host code may pass to a kernel: all whose address has been asked for."""

from collections.abc import Mapping
from contextlib import nullcontext
from functools import cache, wraps
from weakref import WeakKeyDictionary

import torch

from ropespec.conformance.backends.cuda import current_follower
from ropespec.conformance.backends.ptx import TensorView

# Each storage that is still alive, with the size of its elements and the name for messages.
_storages: WeakKeyDictionary[torch.UntypedStorage, tuple[int, str]] = WeakKeyDictionary()


def address_of(tensor: torch.Tensor, name: str | None = None) -> int:
    """Its `data_ptr()`."""
    address = torch._C.TensorBase.data_ptr(tensor)
    # A tensor with no memory, such as a proof's, gives its offset as its address.
    has_memory = address > tensor.storage_offset() * tensor.element_size()
    if has_memory and torch._C.TensorBase.is_cpu.__get__(tensor):  # type: ignore[attr-defined]
        storage = tensor.untyped_storage()
        if storage not in _storages:
            kind = str(tensor.dtype).removeprefix("torch.")
            name = name or f"a {kind} tensor of shape {list(tensor.shape)}"
            _storages[storage] = tensor.element_size(), name
    return address


@cache
def watch_data_ptr() -> None:
    """For good, since a library may be called at any time, and may keep a pointer."""

    @wraps(torch.Tensor.data_ptr)
    def data_ptr(self: torch.Tensor) -> int:
        with torch._C.DisableTorchFunction() if current_follower() else nullcontext():
            return address_of(self)

    torch.Tensor.data_ptr = data_ptr  # type: ignore[assignment, method-assign]


def known_buffers(arguments: Mapping[str, torch.Tensor]) -> list[TensorView]:
    """Of a check's arguments, only their own elements. Of any other tensor, its whole storage.

    A pointer to a slice may rightly be used for all the tensor that it was cut from.
    """
    buffers = [TensorView.of(name, tensor) for name, tensor in arguments.items()]
    guarded = {buffer.allocation for buffer in buffers}
    for storage, (itemsize, name) in list(_storages.items()):
        if (address := storage.data_ptr()) not in guarded:
            count = storage.nbytes() // itemsize
            buffers.append(TensorView(name, address, itemsize, (count,), (1,), address))
    return buffers
