"""A mode in which eager code works on a vast cache, of which only the last blocks take memory.

Indexed reads and writes are really made, wherever they go. Work on a whole cache, such as a clone
or a scan, is done on its last blocks alone. Any other work of that size ends the call.
What NumPy does with a tensor is not seen here: `VastMemory` measures that.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from typing import Any, NoReturn

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ropespec.conformance.backends.eager_mode import EagerMode
from ropespec.conformance.backends.far_slots.vast_memory import VastMemory

# The elements that one call may really work on, and the least that an operation counts for.
_ALLOWANCE = 2**25
_LEAST_COST = 2**12
_SMALL = 2**18  # elements, of a part of a cache that is simply copied
_LISTED_COST = 32  # of an element that becomes a Python number

_READS = ("index", "index_select", "gather", "take")
_WRITES = ("index_put", "index_copy", "index_add", "scatter", "put")
_ELEMENTWISE = ("clone", "_to_copy", "copy", "fill", "zero", "empty_like", "zeros_like")
_SCANS = (
    "all", "any", "sum", "nansum", "mean", "max", "min", "amax", "amin", "count_nonzero",
    "linalg_vector_norm", "equal", "allclose",
)  # fmt: skip
# Through these, a whole cache could be copied where torch does not see it.
_EXPORTS = (Tensor.numpy, Tensor.__array__, Tensor.__dlpack__)


class CacheTail(EagerMode):
    """A tensor is *long* if an axis of it runs through all `blocks`, as a cache's views do.

    Other axes may be multiples of a round count by chance. So a trial, whose count is a prime,
    notes in `long_shapes` what each long shape is for one block. Afterwards only those are long.
    """

    def __init__(
        self, memory: VastMemory, blocks: int, kept: int, long_shapes: set[object], is_trial: bool
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._blocks, self._kept, self._left = blocks, kept, _ALLOWANCE
        self._long_shapes, self._is_trial = long_shapes, is_trial
        self.memory = memory
        self.gave_up = False  # even if the kernel caught that
        self.exported = False  # whether some of that memory was handed to another library

    @contextmanager
    def following(self) -> Iterator[None]:
        """Once it has given up, what the kernel raises says nothing of the kernel."""
        try:
            with self.entered(), _Exports(self):
                yield
        except Exception:
            if not self.gave_up:
                raise

    def zeros(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        content = self.memory.bytes(math.prod(shape) * dtype.itemsize)
        return torch.frombuffer(content, dtype=dtype).view(tuple(shape))

    def span(self, tensor: Tensor) -> NDArray[np.uint8] | None:
        return self.memory.span(tensor.data_ptr(), tensor.nbytes)

    def tail(self, tensor: Tensor) -> Tensor:
        if (axis := self._long_axis(tensor)) is None:
            return tensor
        length = tensor.shape[axis] // self._blocks * self._kept
        return tensor.narrow(axis, tensor.shape[axis] - length, length)

    def spend(self, elements: int) -> None:
        self._left -= max(elements, _LEAST_COST)
        if self._left < 0:
            self._give_up()

    def _give_up(self) -> NoReturn:
        self.gave_up = True
        raise MemoryError("this work on a vast cache cannot be followed")

    def _long_axis(self, tensor: Tensor) -> int | None:
        for axis, length in enumerate(shape := tuple(tensor.shape)):
            if length and length % self._blocks == 0:
                for_one_block = shape[:axis], length // self._blocks, shape[axis + 1 :]
                if self._is_trial:
                    self._long_shapes.add(for_one_block)
                if for_one_block in self._long_shapes:
                    return axis
        return None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "higher_order":
            return func(*args, **kwargs)
        name = func.overloadpacket.__name__.removesuffix("_")
        if func.namespace not in ("aten", "prims"):  # a custom operator, whose work is followed
            return self.into(func, args, kwargs)
        with self:  # in inference mode, `reshape` and `to` arrive whole, and pass for views
            if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                return result
        if func.is_view or torch.Tag.inplace_view in func.tags or name == "_unsafe_view":
            self.spend(0)
            return func(*args, **kwargs)
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        if name.startswith("new_"):  # which takes only a dtype from its tensor
            tensors = []
        if name in (*_READS, *_WRITES) and args[0].ndim:
            return self._indexed(func, name, args, kwargs)
        is_long = any(self._long_axis(tensor) is not None for tensor in tensors)
        if is_long and (name in (*_SCANS, *_ELEMENTWISE) or torch.Tag.pointwise in func.tags):
            return self._on_tails(func, name, args, kwargs, tensors)
        is_of_a_cache = any(t.numel() > _SMALL and self.span(t) is not None for t in tensors)
        if is_of_a_cache and name in ("cat", "stack") and not kwargs:
            return self._joined(name, *args)
        if is_of_a_cache and func is torch.ops.aten.copy_.default and self._copies(*args[:2]):
            return args[0]
        self.spend(_steps(args) if name == "arange" else _size_of(args, tensors))
        return func(*args, **kwargs)

    def _indexed(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        """All are done by `index` and `index_put_`: torch's others may first copy the whole."""
        whole, *rest = args
        self.spend(sum(each.numel() for each in tree_leaves(rest) if isinstance(each, Tensor)))
        if name in _WRITES and not func._schema.is_mutable:
            with self:
                whole = whole.clone()
        target = whole.view(-1) if name in ("take", "put") else whole
        indices, rest = _indices(name, target.ndim, rest)
        self.spend(_selected(target, indices))
        if name in _READS and not kwargs:
            return torch.ops.aten.index(target, indices)
        if name in _READS or kwargs or len(rest) > 1 + (name in ("index_put", "put")):
            self._give_up()
        values, *accumulate = rest
        if name == "scatter":
            values = torch.as_tensor(values, dtype=whole.dtype)
            values = values[tuple(map(slice, args[2].shape))] if values.ndim else values
        values = values.reshape(args[1].shape) if name == "put" else values
        torch.ops.aten.index_put_(target, indices, values, any(accumulate) or name == "index_add")
        return whole

    def _joined(self, name: str, pieces: Sequence[Tensor], axis: int = 0) -> Tensor:
        """As a copy of each piece."""
        pieces = [each.unsqueeze(axis) for each in pieces] if name == "stack" else pieces
        shape, lengths = list(pieces[0].shape), [each.shape[axis] for each in pieces]
        shape[axis] = sum(lengths)
        whole = self.zeros(shape, reduce(torch.promote_types, (each.dtype for each in pieces)))
        with self:
            for part, piece in zip(torch.split(whole, lengths, axis), pieces, strict=True):
                part.copy_(piece)
        return whole

    def _copies(self, to: Tensor, source: Tensor) -> bool:
        """Any stretch of a cache can be copied to one like it, even if it has no last blocks."""
        self.spend(0)
        alike = (to.shape, to.dtype) == (source.shape, source.dtype)
        if not (alike and to.is_contiguous() and source.is_contiguous()):
            return False
        return self.memory.copy(to.data_ptr(), source.data_ptr(), to.nbytes)

    def _on_tails(self, func: Any, name: str, args: Any, kwargs: Any, tensors: list[Tensor]) -> Any:
        self.spend(_size_of((), [self.tail(tensor) for tensor in tensors]))
        tails, keywords = tree_map_only(Tensor, self.tail, (args, kwargs))
        result = func(*tails, **keywords)
        if func._schema.is_mutable:
            return kwargs.get("out", args[0])
        if not isinstance(result, Tensor) or name in _SCANS:
            scalar = isinstance(result, bool) or getattr(result, "ndim", None) == 0
            return result if scalar else self._give_up()
        whole = self.zeros(np.broadcast_shapes(*(tensor.shape for tensor in tensors)), result.dtype)
        self.tail(whole).copy_(result)
        return whole


class _Exports(TorchFunctionMode):
    def __init__(self, tail: CacheTail) -> None:
        super().__init__()
        self._tail = tail

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.tolist:
            self._tail.spend(args[0].numel() * _LISTED_COST)
        result = func(*args, **(kwargs or {}))
        if func in _EXPORTS and self._tail.span(args[0]) is not None:
            self._tail.exported = True
            return self._tail.memory.adopted(result) if func is Tensor.numpy else result
        return result


def _size_of(args: Sequence[Any], tensors: Sequence[Tensor]) -> int:
    """The most elements that an operation reads, or is likely to make."""
    sizes = [sum(tensor.numel() for tensor in tensors)]
    with suppress(ValueError):
        sizes.append(math.prod(np.broadcast_shapes(*(tensor.shape for tensor in tensors))))
    shapes = [a for a in args if isinstance(a, list) and all(type(n) is int for n in a)]
    sizes += (math.prod(shape) * (tensors[0].numel() if tensors else 1) for shape in shapes)
    return max(sizes)


def _steps(args: Sequence[float]) -> int:
    start, end, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
    return int((end - start) / step)


def _indices(name: str, ndim: int, args: list[Any]) -> tuple[list[Tensor | None], list[Any]]:
    """An indexed operation's as `index` takes them, with no masks; and its other arguments."""
    if name in ("take", "put"):
        return args[:1], args[1:]
    if name in ("index", "index_put"):
        indices: list[Tensor | None] = []
        for each in args[0]:
            is_mask = each is not None and each.dtype == torch.bool
            indices += each.nonzero(as_tuple=True) if is_mask else [each]
        return indices, args[1:]
    axis, index, *rest = args
    if name not in ("gather", "scatter"):
        return [*[None] * (axis % ndim), index.reshape(-1)], rest
    indices = [*map(torch.from_numpy, np.indices(index.shape, sparse=True))]
    indices[axis] = index
    return indices, rest


def _selected(whole: Tensor, indices: Sequence[Tensor | None]) -> int:
    """The elements that `whole[indices]` stands for."""
    given = {axis: index.shape for axis, index in enumerate(indices) if index is not None}
    free = (extent for axis, extent in enumerate(whole.shape) if axis not in given)
    return math.prod(free) * math.prod(np.broadcast_shapes(*given.values()))
