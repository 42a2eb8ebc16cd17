"""Lets a Triton wrapper that was written for a GPU run unmodified on tensors on the CPU.

Any release of Triton may be loaded here, so its modules are looked up and never imported.
"""

import linecache
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch

from ropespec.conformance.backends.patching import once_imported, replaced
from ropespec.conformance.backends.pretending import is_pretending
from ropespec.conformance.backends.stand_ins import H100, cuda_stand_ins, giving

_PROPERTIES = {
    "max_shared_mem": H100.shared_memory_per_block_optin,
    "max_num_regs": H100.regs_per_multiprocessor,
    "multiprocessor_count": H100.multi_processor_count,
    "warpSize": H100.warp_size,
    "sm_clock_rate": 1_980_000,
    "mem_clock_rate": 2_619_000,
    "mem_bus_width": 5120,
}


class CudaDriver:
    """What `triton.runtime.driver.active` says of the same H100 as `torch.cuda` does."""

    utils = SimpleNamespace(get_device_properties=giving(_PROPERTIES))
    get_current_device = get_current_stream = giving(0)
    set_current_device = get_benchmarker = giving(None)
    get_device_capability = giving((H100.major, H100.minor))
    get_active_torch_device = giving(torch.device("cuda", 0))
    get_device_interface = giving(torch.cuda)
    is_active = giving(True)

    def get_current_target(self) -> Any:
        from triton.backends.compiler import GPUTarget

        return GPUTarget("cuda", 10 * H100.major + H100.minor, H100.warp_size)


def triton_class(module: str, name: str) -> Any:
    """A class of `triton.runtime`, or None if this release has not loaded it."""
    return getattr(sys.modules.get(f"triton.runtime.{module}"), name, None)


@contextmanager
def imitating_cuda() -> Iterator[None]:
    with cuda_stand_ins(), once_imported("triton", _beside_triton), ExitStack() as stack:
        if not is_pretending():
            stack.enter_context(replaced(torch.Tensor, "is_cuda", property(_asked_beside_a_kernel)))
        yield


@contextmanager
def _beside_triton() -> Iterator[None]:
    with ExitStack() as stack:
        if config := triton_class("driver", "DriverConfig"):
            stack.enter_context(replaced(config, "active", property(giving(CudaDriver()))))
        yield


def _asked_beside_a_kernel(tensor: torch.Tensor) -> bool:
    """Only a module with a Triton kernel in it is told yes: others may call real CUDA code."""
    kernel, module = triton_class("jit", "KernelInterface"), sys._getframe(1).f_globals
    holds_one = any(kernel in type(value).__mro__ for value in module.values())
    return holds_one or _defines_a_kernel(module.get("__file__") or "")


@cache
def _defines_a_kernel(file: str) -> bool:
    """As inside a function, where Triton is optional and is imported on first use."""
    return any(re.match(r"\s*@triton\.jit\b", line) for line in linecache.getlines(file))
