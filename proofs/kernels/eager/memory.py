"""Tensors whose elements are polynomials.

A kernel is handed tensors with no memory at all, so no route can lead it to a value. Each has a
twin, which holds no input: torch runs every operation on the twins too, and so decides shapes,
strides, dtypes and what aliases what.
"""

from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils._pytree import tree_leaves, tree_map_only

from ropespec.proofs.kernels.eager.operations import (
    Complex,
    Values,
    each,
    number,
)
from ropespec.proofs.kernels.isolation import Isolation, source_line


@dataclass
class Memory:
    """One storage. While `cells` is None it depends on no input, and its twins hold the truth."""

    owner: Isolation  # of the call that made it
    cells: Values | None = None  # a complex element takes two
    lines: Values | None = None  # where each was last written, if it was
    conjugated: bool = False


class Symbolic(torch.Tensor):
    twin: torch.Tensor
    memory: Memory

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def of(twin: torch.Tensor, memory: Memory) -> "Symbolic":
        tensor = torch.Tensor._make_wrapper_subclass(
            Symbolic, twin.shape, twin.stride(), twin.storage_offset(), dtype=twin.dtype
        )
        tensor.twin, tensor.memory = twin, memory
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """Is reached only outside the trace. A constant that the kernel cached still works."""
        for tensor in filter(depends, tree_leaves((args, kwargs))):
            tensor.memory.owner.refuse("a tensor is used outside the call that made it")
        return func(*twins(args), **twins(kwargs or {}))


def depends(value: object) -> TypeGuard[Symbolic]:
    return isinstance(value, Symbolic) and value.memory.cells is not None


def twins(tree: Any) -> Any:
    return tree_map_only(Symbolic, lambda tensor: tensor.twin, tree)


def cell_count(twin: torch.Tensor) -> int:
    return twin.untyped_storage().nbytes() // twin.dtype.to_real().itemsize


def places(tensor: Symbolic) -> NDArray[np.int64]:
    """Each element's cell; for a complex one, that of its real part."""
    twin = tensor.twin
    found = np.full(twin.shape, twin.storage_offset())
    for steps, stride in zip(np.indices(twin.shape, sparse=True), twin.stride(), strict=True):
        found = found + steps * stride
    return np.asarray(found * (2 if twin.is_complex() else 1))


def read(value: Any) -> Values:
    if not torch.is_tensor(value):
        return each(number, value)
    if not depends(value):
        return each(number, np.array(twins(value).tolist(), dtype=object)).reshape(value.shape)
    cells, at = value.memory.cells, places(value)
    assert cells is not None
    if value.is_complex():
        return each(Complex, cells[at], cells[at + 1])
    return np.asarray(cells[at], dtype=object)


def write(tensor: Symbolic, values: Any) -> None:
    memory, twin, at = tensor.memory, tensor.twin, places(tensor)
    if memory.cells is None or memory.lines is None:
        whole = torch.empty(0, dtype=twin.dtype.to_real()).set_(twin.untyped_storage())
        memory.cells, memory.lines = read(whole), np.full(len(whole), None)
    values = np.broadcast_to(np.asarray(values, dtype=object), at.shape)
    if twin.is_complex():
        memory.cells[at + 1] = each(lambda z: Complex.of(z).imag, values)[()]
        values = each(lambda z: Complex.of(z).real, values)
    memory.cells[at], memory.lines[at] = values[()], source_line()
