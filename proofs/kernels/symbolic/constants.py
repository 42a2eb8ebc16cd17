"""Tensors that depend on no argument or size, such as frequencies, and are really computed."""

from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily

from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.polynomial import Poly, exact
from ropespec.proofs.kernels.symbolic.integers import Integers
from ropespec.proofs.kernels.symbolic.reals import Real, real

# Enough for a number for each channel. What is larger is left to its formula, if it has one.
MOST_ELEMENTS = 1024


def whole_memory(tensor: torch.Tensor) -> torch.Tensor:
    """A copy of a real tensor's storage, as one axis."""
    if tensor.untyped_storage().nbytes() > MOST_ELEMENTS * tensor.element_size():
        raise NotUnderstood(
            f"a tensor of over {MOST_ELEMENTS:,} numbers that was made before the call"
        )
    if tensor.is_complex() or tensor.is_neg():
        raise NotUnderstood("a complex tensor that was made before the call")
    with unset_fake_temporarily():
        return torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage()).clone()


def by_address(integers: Integers, memory: torch.Tensor) -> Callable[[Poly], Any]:
    """What the memory holds now."""
    with unset_fake_temporarily():
        values = tuple(memory.tolist())
    if not memory.is_floating_point():
        return lambda address: integers.listed(tuple(map(int, values)), address)
    if len(set(values)) == 1:
        return lambda _: real(exact(values[0]))
    return lambda address: Real("listed", values, address)
