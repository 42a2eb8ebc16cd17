"""Stand-ins for `torch.cuda`, with which code written for a GPU runs on tensors on the CPU."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

import torch
from torch.cuda._utils import _get_device_index
from torch.overrides import TorchFunctionMode

# An H100, since wrappers choose block sizes and grids by these.
_CAPABILITY = (9, 0)
_PROPERTIES = SimpleNamespace(
    name="triton-interpreter",
    major=_CAPABILITY[0],
    minor=_CAPABILITY[1],
    multi_processor_count=132,
    warp_size=32,
)
_CUDA = {
    "device": lambda *_: nullcontext(),
    "device_of": lambda *_: nullcontext(),
    "set_device": lambda *_: None,
    "synchronize": lambda *_, **__: None,
    "current_device": lambda: 0,
    "get_device_capability": lambda *_, **__: _CAPABILITY,
    "get_device_properties": lambda *_, **__: _PROPERTIES,
}
_ABSENT = object()


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """As unittest.mock.patch.object does, without importing asyncio."""
    original = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if original is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, original)


@contextmanager
def cuda_stand_ins() -> Iterator[None]:
    stand_ins = {"_get_device_index": _index_of} if torch.cuda.is_available() else _CUDA
    with ExitStack() as stack:
        for name, value in stand_ins.items():
            stack.enter_context(replaced(torch.cuda, name, value))
        yield


def _index_of(device: Any, *arguments: Any, **keywords: Any) -> int:
    """Where there is a GPU, it answers what `torch.cuda` is asked about a tensor on the CPU."""
    if isinstance(device, torch.device) and device.type == "cpu":
        return torch.cuda.current_device()
    return _get_device_index(device, *arguments, **keywords)


class StayOnCpu(TorchFunctionMode):
    """Reads `device="cuda"` and `.cuda()` as the CPU."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.cuda:
            return args[0]
        if func is torch.Tensor.to:
            args = tuple(map(_on_cpu, args))
        if kwargs and "device" in kwargs:
            kwargs = kwargs | {"device": _on_cpu(kwargs["device"])}
        return func(*args, **(kwargs or {}))


def _on_cpu(device: object) -> object:
    is_cuda = isinstance(device, str | torch.device) and str(device).startswith("cuda")
    return "cpu" if is_cuda else device
