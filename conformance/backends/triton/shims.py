"""Lets a wrapper that was written for a GPU run unmodified on tensors on the CPU."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.jit import KernelInterface

from ropespec.conformance.backends.stand_ins import cuda_stand_ins, replaced


@contextmanager
def imitating_cuda() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(cuda_stand_ins())
        if "is_cuda" not in vars(torch.Tensor):  # or else a GPU is being pretended already
            stack.enter_context(replaced(torch.Tensor, "is_cuda", property(_asked_beside_a_kernel)))
        yield


@contextmanager
def unpatched() -> Iterator[None]:
    """Triton's own interpreter, if it has run, leaves its patches on `triton.language.core`."""
    with ExitStack() as stack:
        for name, value in list(vars(tl.core).items()):
            if getattr(value, "__module__", None) == interpreter.__name__:
                builtin = (getattr(value, "__kwdefaults__", None) or {}).get("member")
                stack.enter_context(replaced(tl.core, name, getattr(tl, name, builtin)))
        yield


def _asked_beside_a_kernel(tensor: torch.Tensor) -> bool:
    """Only a module with a Triton kernel in it is told yes: others may call real CUDA code."""
    neighbours = sys._getframe(1).f_globals.values()
    return any(KernelInterface in type(value).__mro__ for value in neighbours)
