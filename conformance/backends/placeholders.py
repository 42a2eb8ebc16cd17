"""Tensors of real size that hold nothing, and a mode in which torch does no work on them."""

import math
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ropespec.conformance.backends.eager_mode import EagerMode
from ropespec.conformance.backends.launch_sample import LaunchSample
from ropespec.conformance.frameworks.torch import untouched
from ropespec.spec.call.strides import Operand

# Work on a smaller piece of a placeholder is really done.
_SMALL = 2**18
# A new tensor of this size can only be for data. A kernel's cache, which must be real, is smaller.
_VAST = 2**28
# A wrapper that loops over millions of rows in Python is stopped after this many operations.
_MOST_OPERATIONS = 2000


class Placeholders(EagerMode):
    """An operation on a placeholder gives another, with the right shape and strides."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._storages: dict[int, torch.UntypedStorage] = {}
        self._operations = 0
        self.sample = LaunchSample(self.covers)

    def of(self, operand: Operand[int]) -> torch.Tensor:
        block = torch.empty(operand.block_size, dtype=getattr(torch, operand.dtype), device="meta")
        return self.like(block).as_strided(operand.shape, operand.strides, operand.offset)

    def like(self, model: torch.Tensor) -> torch.Tensor:
        count = model.untyped_storage().nbytes() // model.element_size()
        storage = untouched(max(count, 1), model.dtype).untyped_storage()
        self._storages[storage.data_ptr()] = storage
        return torch.empty(0, dtype=model.dtype).set_(storage, 0, model.shape, model.stride())

    def _holds(self, value: object) -> bool:
        return (
            isinstance(value, torch.Tensor) and value.untyped_storage().data_ptr() in self._storages
        )

    def covers(self, address: int) -> bool:
        return any(0 <= address - at < each.nbytes() for at, each in self._storages.items())

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self._operations += 1
        if self._operations > _MOST_OPERATIONS:
            raise TimeoutError("the dry run has seen enough")
        if func.namespace == "higher_order":
            return func(*args, **kwargs)
        if func.namespace not in ("aten", "prims"):  # a custom operator may hold the launch
            return self.into(func, args, kwargs)
        if not self._skips(func, args, kwargs):
            return func(*args, **kwargs)
        if func._schema.is_mutable:
            return kwargs.get("out", args[0] if func._schema.returns else None)
        args, kwargs = tree_map_only(torch.Tensor, _shape_of, (args, kwargs))
        if any(argument.name == "device" for argument in func._schema.arguments):
            kwargs["device"] = torch.device("meta")
        return tree_map_only(torch.Tensor, self.like, func(*args, **kwargs))

    def _skips(self, func: Any, args: Any, kwargs: Any) -> bool:
        if func.is_view or torch.Tag.inplace_view in func.tags:
            return False
        sizes = [a for a in args if isinstance(a, list) and all(type(n) is int for n in a)]
        if any(math.prod(size) >= _VAST for size in sizes):
            return True
        operands = [] if func.__name__.startswith("new_") else tree_leaves((args, kwargs))
        return any(self._holds(operand) and operand.numel() > _SMALL for operand in operands)


def _shape_of(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
