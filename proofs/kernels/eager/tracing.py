"""Runs torch's operations on tensors whose elements are polynomials.

A kernel is handed tensors with no memory at all, so no route can lead it to a value. Each has a
twin, which holds no input: torch runs every operation on the twins too, and so decides shapes,
strides, dtypes and what aliases what.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ropespec.proofs.kernels.eager.operations import (
    ARITHMETIC,
    MOVEMENTS,
    OPERANDS,
    Complex,
    Values,
    each,
    number,
)
from ropespec.proofs.kernels.evidence import NotUnderstood
from ropespec.proofs.kernels.polynomial import UNDEFINED, Poly, unknown
from ropespec.proofs.kernels.schemas import FILLED, UNINITIALISED, by_name, check_cast, name_of
from ropespec.proofs.kernels.watching import Watch, source_line

_SCATTERS = ("index_put", "_index_put_impl", "index_add", "index_copy", "scatter", "scatter_add")


@dataclass
class Memory:
    """One storage. While `cells` is None it depends on no input, and its twins hold the truth."""

    owner: "Tracer"
    cells: Values | None = None  # a complex element takes two
    lines: Values | None = None  # where each was last written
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
        for tensor in filter(_depends, tree_leaves((args, kwargs))):
            tensor.memory.owner.watch.refuse("a tensor is used outside the call that made it")
        return func(*_twins(args), **_twins(kwargs or {}))


def _depends(value: object) -> bool:
    return isinstance(value, Symbolic) and value.memory.cells is not None


def _twins(tree: Any) -> Any:
    return tree_map_only(Symbolic, lambda tensor: tensor.twin, tree)


def _cell_count(twin: torch.Tensor) -> int:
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
    if not _depends(value):
        return each(number, np.array(_twins(value).tolist(), dtype=object)).reshape(value.shape)
    cells, at = value.memory.cells, places(value)
    if value.is_complex():
        return each(Complex, cells[at], cells[at + 1])
    return np.asarray(cells[at], dtype=object)


def write(tensor: Symbolic, values: Any) -> None:
    memory, twin, at = tensor.memory, tensor.twin, places(tensor)
    if memory.cells is None or memory.lines is None:
        whole = torch.empty(0, dtype=twin.dtype.to_real()).set_(twin.untyped_storage())
        memory.cells, memory.lines = read(whole), np.full(len(whole), "", dtype=object)
    values = np.broadcast_to(np.asarray(values, dtype=object), at.shape)
    if twin.is_complex():
        memory.cells[at + 1] = each(lambda z: Complex.of(z).imag, values)[()]
        values = each(lambda z: Complex.of(z).real, values)
    memory.cells[at], memory.lines[at] = values[()], source_line()


class Tracer(TorchDispatchMode):
    def __init__(self, watch: Watch, cache_rows: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.watch, self._cache_rows = watch, cache_rows
        self.looked_up: dict[Poly, str] = {}  # rows of the cache, and where each was asked for

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, which takes seconds

    def fresh(self, twin: torch.Tensor, values: Any = UNDEFINED) -> Symbolic:
        count = _cell_count(twin)
        blank = (np.full(count, fill, dtype=object) for fill in (UNDEFINED, ""))
        tensor = Symbolic.of(twin, Memory(self, *blank))
        write(
            tensor, Complex(values, values) if values is UNDEFINED and twin.is_complex() else values
        )
        return tensor

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with self.watch.aside():
            return self._run(func, args, kwargs or {})

    def _run(self, func: Any, args: Any, kwargs: Any) -> Any:
        name, given = name_of(func), by_name(func, args, kwargs)
        tensors = [leaf for leaf in tree_leaves(given) if torch.is_tensor(leaf)]
        symbolic = [tensor for tensor in tensors if _depends(tensor)]
        if any(tensor.memory.owner is not self for tensor in symbolic):
            raise NotUnderstood("the kernel keeps a tensor from an earlier call")
        if name in UNINITIALISED:
            return self.fresh(func(*_twins(args), **kwargs).zero_())
        if name == "_conj" and isinstance(args[0], Symbolic):  # a view, which is kept as a copy
            result = self.fresh(
                args[0].twin.conj_physical(), ARITHMETIC[name]({"self": read(args[0])})
            )
            result.memory.conjugated = args[0].memory.conjugated = True
            return result
        if func.is_view or name in ("_unsafe_view", "unsafe_split"):
            return self._view(func, args, kwargs)
        target = given.get("out", args[0]) if func._schema.is_mutable else None
        if target is not None:
            self._check_write(name, target, tensors, bool(symbolic))
        if not symbolic or name in FILLED:
            if _depends(target):
                raise NotUnderstood(f"{name} into a tensor that held data")
            result = func(*_twins(args), **_twins(kwargs))
            return tree_map_only(torch.Tensor, self._constant, result) if target is None else target

        values = self._values(name, func, given)
        if target is not None and not _depends(target):
            write(target, read(target))  # before the twin stops being the truth
        shape = None if target is None else target.shape
        twin = func(*_twins(args), **_twins(kwargs))
        for key, value in given.items():
            if key not in ("index", "indices"):
                for tensor in filter(_depends, tree_leaves(value)):
                    check_cast(tensor.dtype, twin.dtype, name)
        if target is None:
            return self.fresh(twin, values)
        if twin.shape != shape:
            raise NotUnderstood(f"{name} resizes its output")
        write(target, values)
        return target

    def _constant(self, twin: torch.Tensor) -> torch.Tensor:
        """Data may yet be written into a float, so that must not have memory either."""
        inexact = twin.is_floating_point() or twin.is_complex()
        return Symbolic.of(twin, Memory(self)) if inexact else twin

    def _view(self, func: Any, args: Any, kwargs: Any) -> Any:
        base = args[0]
        result = func(*_twins(args), **kwargs)
        if not isinstance(base, Symbolic):
            return result

        def viewed(twin: torch.Tensor) -> Symbolic:
            if twin.dtype.to_real() != base.dtype.to_real() or twin.is_neg() or twin.is_conj():
                raise NotUnderstood(f"{func} reads the bits of a {base.dtype} in another way")
            if not torch._C._is_alias_of(twin, base.twin):
                raise NotUnderstood(f"{func} copies where a view was expected")
            return Symbolic.of(twin, base.memory)

        return tree_map_only(torch.Tensor, viewed, result)

    def _check_write(self, name: str, target: Any, tensors: list[Any], symbolic: bool) -> None:
        ours = isinstance(target, Symbolic) and target.memory.owner is self
        if not ours:
            if symbolic or isinstance(target, Symbolic):
                raise NotUnderstood(f"{name} writes into a tensor that outlives the call")
            return
        if target.memory.conjugated:
            raise NotUnderstood(f"{name} writes into a tensor that has a conjugate view")
        written = places(target)
        if len(np.unique(written)) < written.size:
            raise NotUnderstood(f"{name} writes to elements that share memory")
        # What torch does is undefined, unless each element is computed from itself.
        for source in tensors:
            if source is not target and getattr(source, "memory", None) is target.memory:
                at = places(source)
                alike = source.dtype == target.dtype
                element_wise = name in ARITHMETIC and name not in ("mm", "bmm", "sum")
                in_step = element_wise and np.array_equal(at, written)
                if not alike or (not in_step and np.isin(at, written).any()):
                    raise NotUnderstood(f"{name} writes to memory that it is reading")

    def _values(self, name: str, func: Any, given: dict[str, Any]) -> Any:
        if name in ARITHMETIC:
            return ARITHMETIC[name](
                {
                    key: read(value) if key in OPERANDS or torch.is_tensor(value) else value
                    for key, value in given.items()
                    if key != "out"
                }
            )
        if "out" not in given and name in MOVEMENTS and not given.get("value"):
            return self._moved(name, func, given)
        if name in _SCATTERS and not given.get("reduce") and given.get("alpha", 1) == 1:
            return _scattered(name, given)
        if not any("Tensor" in str(returned.type) for returned in func._schema.returns):
            raise NotUnderstood(f"a tensor's value reaches Python through {func}")
        raise NotUnderstood(f"the operation {func} is not understood")

    def _moved(self, name: str, func: Any, given: dict[str, Any]) -> Values:
        pool = [read(0).reshape(1)]

        def numbered(tensor: torch.Tensor) -> torch.Tensor:
            start = sum(map(len, pool))
            pool.append(read(tensor).reshape(-1))
            return torch.arange(start, start + tensor.numel()).view(tensor.shape)

        moved = {key: tree_map_only(torch.Tensor, numbered, given[key]) for key in MOVEMENTS[name]}
        rest = {key: value for key, value in given.items() if key not in moved}
        elements = np.concatenate(pool)
        loaded = [leaf for leaf in tree_leaves(rest) if _depends(leaf) and not _is_known(leaf)]

        def run(index: torch.Tensor | None, operands: dict[str, Any]) -> Any:
            def real(tensor: Symbolic) -> torch.Tensor | None:
                return index if loaded and tensor is loaded[0] else _known(tensor)

            return func(**operands, **tree_map_only(Symbolic, real, rest)).numpy()

        if not loaded:
            return np.asarray(elements[run(None, moved)], dtype=object)
        if len(loaded) > 1 or name not in ("index", "index_select", "gather", "embedding"):
            raise NotUnderstood(f"{func} is steered by the inputs")

        # A look-up in the cache. Every row must be the first one but for its number.
        index, ((key, source),) = loaded[0], moved.items()
        axis = given.get("dim", 0)
        if name == "index":
            if any(each is not None and each.dtype == torch.bool for each in given["indices"]):
                raise NotUnderstood("an index that mixes positions with a mask")
            axis = [each is index for each in given["indices"]].index(True)
        if source.shape[axis] != self._cache_rows:
            raise NotUnderstood("positions index something other than the whole cache")
        rows = [
            elements[run(torch.full(index.shape, row), moved)] for row in range(self._cache_rows)
        ]
        if not all((each(_in_row, rows[0], n) == row).all() for n, row in enumerate(rows)):
            raise NotUnderstood("positions index a tensor whose rows are not the cache's")
        counter = torch.arange(index.numel())
        along = counter.expand(*source.movedim(axis, -1).shape[:-1], -1).movedim(-1, axis)
        wanted = read(index).reshape(-1)
        self.looked_up |= dict.fromkeys(wanted, source_line())
        return each(_in_row, rows[0], wanted[run(counter.view(index.shape), {key: along})])


def _in_row(value: Any, row: object) -> Any:
    """The same formula, in the entries of another row than row 0."""
    if isinstance(value, Complex):
        return Complex(_in_row(value.real, row), _in_row(value.imag, row))
    if not isinstance(value, Poly):
        return value
    return value.replace(lambda name: unknown(name.replace("[0, ", f"[{row}, ")))


def _is_known(tensor: Symbolic) -> bool:
    return all(isinstance(value, Poly) and not value.names for value in read(tensor).flat)


def _known(tensor: Any) -> Any:
    """An index with its real values."""
    if not _depends(tensor):
        return _twins(tensor)
    if not _is_known(tensor):
        raise NotUnderstood("the place of a write depends on the inputs")
    values = [int(value.constant) for value in read(tensor).flat]
    return torch.tensor(values, dtype=tensor.dtype).view(tensor.shape)


def _scattered(name: str, given: dict[str, Any]) -> Values:
    """Each is the inverse of a gather, which shows where its values go."""
    base = given["self"]
    numbers = torch.arange(base.numel()).view(base.shape)
    if "indices" in given:
        at = torch.ops.aten.index(numbers, list(map(_known, given["indices"]))).numpy()
        values = np.broadcast_to(read(given["values"]), at.shape)
    elif name.startswith("index"):
        at = numbers.index_select(given["dim"], _known(given["index"])).numpy()
        values = read(given["source"])
    elif "src" in given:
        at = numbers.gather(given["dim"], _known(given["index"])).numpy()
        values = read(given["src"])[tuple(map(slice, at.shape))]
    else:
        raise NotUnderstood("a scatter of a scalar")
    result = read(base).flatten()
    if given.get("accumulate") or name.endswith("_add"):
        np.add.at(result, at, values)
    elif len(np.unique(at)) < at.size:
        raise NotUnderstood(f"{name} writes an element twice, in no fixed order")
    else:
        result[at] = values
    return result.reshape(base.shape)
