"""Stand-ins for `torch.cuda`, with which code written for a GPU runs on tensors on the CPU.

They are the same on every machine, so a verdict on the CPU does not depend on a card beside it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, wraps
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import torch
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext

from ropespec.conformance.backends.patching import overlaid, overlay_of, replaced
from ropespec.conformance.backends.pretending import is_pretending
from ropespec.conformance.finding import Unavailable


@dataclass(frozen=True)
class CudaProperties:
    """An H100's, since wrappers choose block sizes and grids by these."""

    name: str = "NVIDIA H100 (stand-in)"
    major: int = 9
    minor: int = 0
    multi_processor_count: int = 132
    warp_size: int = 32
    max_threads_per_block: int = 1024
    max_threads_per_multi_processor: int = 2048
    max_blocks_per_multi_processor: int = 32
    reserved_shared_memory_per_block: int = 2**10
    regs_per_multiprocessor: int = 2**16
    shared_memory_per_block: int = 48 * 2**10
    shared_memory_per_block_optin: int = 227 * 2**10
    shared_memory_per_multiprocessor: int = 228 * 2**10
    L2_cache_size: int = 50 * 2**20
    total_memory: int = 80 * 2**30
    is_integrated: int = 0
    is_multi_gpu_board: int = 0


H100 = CudaProperties()


def giving(value: object) -> Callable[..., Any]:
    return lambda *_, **__: value


_nothing = giving(None)


class CudaEvent:
    """Work on the CPU is over when its call returns, so there is never anything to wait for."""

    __init__ = record = wait = synchronize = _nothing
    query = giving(True)
    elapsed_time = giving(1.0)  # not 0, since a rate is divided by it


class CudaStream:
    __init__ = __exit__ = synchronize = wait_event = wait_stream = _nothing
    query = giving(True)
    cuda_stream = stream_id = device_index = priority = 0
    device = torch.device("cuda", 0)

    def __enter__(self) -> Self:
        return self

    def record_event(self, event: CudaEvent | None = None) -> CudaEvent:
        return event or CudaEvent()


# Classes stand in for classes, since a module that is imported in a call may annotate with them.
class CudaGraph:
    def __init__(self, *_: object, **__: object) -> None:
        raise Unavailable("a CUDA graph needs tensors on a GPU")


class CudaContext:
    __init__ = __enter__ = __exit__ = _nothing


_CALLS: dict[str, object] = {
    **dict.fromkeys(("device", "device_of", "device_index", "stream"), CudaContext),
    **dict.fromkeys(("set_device", "set_device_index", "set_stream"), _nothing),
    **dict.fromkeys(("init", "synchronize", "empty_cache", "reset_peak_memory_stats"), _nothing),
    **dict.fromkeys(("current_device", "current_device_index"), giving(0)),
    **dict.fromkeys(("current_stream", "default_stream"), giving(CudaStream())),
}
_ACCELERATOR = overlay_of(_CALLS)
_CUDA = overlay_of(
    {
        **_CALLS,
        **dict.fromkeys(("Stream", "ExternalStream"), CudaStream),
        **dict.fromkeys(("CUDAGraph", "graph", "make_graphed_callables"), CudaGraph),
        "Event": CudaEvent,
        "is_current_stream_capturing": giving(False),
        "is_bf16_supported": giving(True),
        "get_device_name": giving(H100.name),
        "get_device_capability": giving((H100.major, H100.minor)),
        "get_device_properties": giving(H100),
        "mem_get_info": giving((H100.total_memory, H100.total_memory)),
    }
)
# What every function and decorator of torch.cuda.nvtx calls, however the kernel imported it.
_NVTX = SimpleNamespace(
    **dict.fromkeys(("rangePushA", "rangePop", "rangeStartA", "rangeEnd", "markA"), giving(0))
)


@contextmanager
def cuda_stand_ins() -> Iterator[None]:
    """Answers the calls that manage a GPU: devices, streams, events and NVTX."""
    with (
        overlaid(torch.cuda, _CUDA),
        overlaid(torch.accelerator, _ACCELERATOR),
        replaced(torch.cuda.nvtx, "_nvtx", _NVTX),
        replaced(torch.Tensor, "record_stream", _nothing),
    ):
        yield


@contextmanager
def staying_on_cpu(every_operation: bool = True) -> Iterator[None]:
    """Reads "cuda" as the CPU, where autocast is set and where an operation places a tensor."""
    backward, autocast = BackwardCFunction.apply, torch.autocast.__init__
    default_device = DeviceContext.__init__  # what `with torch.device(...)` enters

    def apply(*arguments: Any) -> Any:
        with _StayOnCpu():  # autograd runs with no mode
            return backward(*arguments)  # type: ignore[no-untyped-call]

    @wraps(autocast)
    def cast(self: Any, device_type: str, dtype: Any = None, *rest: Any, **keywords: Any) -> None:
        if device_type == "cuda":
            device_type, dtype = "cpu", dtype or torch.float16
        autocast(self, device_type, dtype, *rest, **keywords)

    with (
        replaced(BackwardCFunction, "apply", apply),
        replaced(torch.autocast, "__init__", cast),
        replaced(DeviceContext, "__init__", lambda self, to: default_device(self, _on_cpu(to))),
        _StayOnCpu() if every_operation else nullcontext(),
    ):
        yield


def may_be_needed() -> bool:
    """Whether an operation has named a GPU in this process, or the kernel has cause to."""
    return _StayOnCpu.was_needed or _has_a_gpu() or is_pretending()


_has_a_gpu = cache(torch.cuda.is_available)
# Looked up once, since every operation of a kernel is compared with them.
_TO, _CUDA_METHOD, _PIN = torch.Tensor.to, torch.Tensor.cuda, torch.Tensor.pin_memory
_DEVICE = torch.device


class _StayOnCpu(TorchFunctionMode):
    was_needed: ClassVar[bool] = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is _TO:
            if not (len(args) == 2 and type(args[1]) is torch.dtype):  # which is the commonest call
                args = tuple(map(_on_cpu, args))
        elif func is _CUDA_METHOD or func is _PIN:
            _StayOnCpu.was_needed = True
            return args[0].cpu()
        elif func is _DEVICE and args and type(args[0]) is int:
            _StayOnCpu.was_needed = True
            args = "cuda", args[0]  # torch would ask for this machine's accelerator
        if not kwargs:
            return func(*args)
        if "device" in kwargs:
            kwargs = kwargs | {"device": _on_cpu(kwargs["device"])}
        if kwargs.get("pin_memory"):
            _StayOnCpu.was_needed = True
            kwargs = kwargs | {"pin_memory": False}
        return func(*args, **kwargs)


def _on_cpu(device: object) -> object:
    name = device.type if isinstance(device, _DEVICE) else device
    if not (type(device) is int or (isinstance(name, str) and name.startswith("cuda"))):
        return device
    _StayOnCpu.was_needed = True
    return "cpu"
