"""Runs torch's operations on tensors whose elements are polynomials."""

from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.eager.memory import (
    Memory,
    Symbolic,
    cell_count,
    depends,
    places,
    read,
    twins,
    write,
)
from ropespec.proofs.kernels.eager.movements import Cache, moved, scattered
from ropespec.proofs.kernels.eager.operations import (
    ARITHMETIC,
    MOVEMENTS,
    OF_FLOATS,
    OPERANDS,
    Complex,
    each,
)
from ropespec.proofs.kernels.eager.steering import (
    destinations,
    holds_slots,
    is_settled,
    is_whole,
    tabulated,
)
from ropespec.proofs.kernels.functions import unsaturated
from ropespec.proofs.kernels.isolation import Dispatch, Isolation
from ropespec.proofs.kernels.polynomial import UNDEFINED, Poly
from ropespec.proofs.kernels.schemas import (
    FILLED,
    FLOATS,
    UNINITIALISED,
    by_name,
    check_cast,
    name_of,
)
from ropespec.proofs.kernels.slots import BySlot, Mappings
from ropespec.spec.precision import FLOAT8

_SCATTERS = ("index_put", "_index_put_impl", "index_add", "index_copy", "scatter", "scatter_add")
_REDUCTIONS = ("mm", "bmm", "sum", "mean")
_COPIES = ("_to_copy", "copy", "clone")
_LARGEST_CODES = {getattr(torch, name): format.largest for name, format in FLOAT8.items()}


class Tracer(Dispatch):  # type: ignore[no-untyped-call]
    def __init__(self, isolation: Isolation, cache_rows: int, mappings: Mappings) -> None:
        """Every position is below `cache_rows`, whether or not there is a cache."""
        super().__init__(isolation)
        self.cache, self.mappings = Cache(cache_rows), mappings

    def fresh(self, twin: torch.Tensor, values: Any = UNDEFINED) -> Symbolic:
        count = cell_count(twin)
        cells, lines = (np.full(count, fill, dtype=object) for fill in (UNDEFINED, None))
        tensor = Symbolic.of(twin, Memory(self.isolation, cells, lines))
        write(
            tensor, Complex(values, values) if values is UNDEFINED and twin.is_complex() else values
        )
        return tensor

    def run(self, func: Any, args: Any, kwargs: Any) -> Any:
        name, given = name_of(func), by_name(func, args, kwargs)
        tensors = [leaf for leaf in tree_leaves(given) if torch.is_tensor(leaf)]
        symbolic = [tensor for tensor in tensors if depends(tensor)]
        if any(tensor.memory.owner is not self.isolation for tensor in symbolic):
            raise NotUnderstood("the kernel keeps a tensor from an earlier call")
        if name in UNINITIALISED:
            return self.fresh(func(*twins(args), **kwargs).zero_())
        if name == "_conj" and isinstance(args[0], Symbolic):  # a view, which is kept as a copy
            result = self.fresh(
                args[0].twin.conj_physical(), ARITHMETIC[name]({"self": read(args[0])})
            )
            result.memory.conjugated = args[0].memory.conjugated = True
            return result
        if is_view(func):
            return self._view(func, args, kwargs)
        if self.mappings.vary and name not in FILLED and any(map(holds_slots, symbolic)):
            return self._with_slots(func, args, kwargs)
        for tensor in symbolic:
            self.mappings.require_unsteered(tensor.memory)
        target = given.get("out", args[0]) if func._schema.is_mutable else None
        if target is not None:
            self._check_write(name, target, tensors, bool(symbolic))
        if not symbolic or name in FILLED:
            if depends(target):
                raise NotUnderstood(f"{name} into a tensor that held data")
            result = func(*twins(args), **twins(kwargs))
            return tree_map_only(torch.Tensor, self._constant, result) if target is None else target

        try:
            values = self._values(name, func, given)
        except (ValueError, IndexError) as error:  # NumPy's
            func(*twins(args), **twins(kwargs))  # for torch's own, if the call is wrong
            raise NotUnderstood(f"this use of {func} is not understood") from error
        if target is not None and not depends(target):
            write(target, read(target))  # before the twin stops being the truth
        shape = None if target is None else target.shape
        twin = func(*twins(args), **twins(kwargs))
        operands = [value for key, value in given.items() if key not in ("index", "indices")]
        for tensor in filter(depends, tree_leaves(operands)):
            if twin.dtype in _LARGEST_CODES and _only_moves(name, given):
                if tensor.dtype != twin.dtype:
                    check_cast(tensor.dtype, torch.float32, name)
                    values = each(unsaturated, values, _LARGEST_CODES[twin.dtype])
            elif _is_inexact(tensor) or not twin.is_floating_point():  # a position is real
                check_cast(tensor.dtype, twin.dtype, name)
        if not _is_inexact(twin) and not all(map(self._fits, np.ravel(values))):
            raise NotUnderstood(f"{name} gives a number that may not fit {twin.dtype}")
        if target is None:
            return self.fresh(twin, values)
        if twin.shape != shape:
            raise NotUnderstood(f"{name} resizes its output")
        write(target, values)
        return target

    def _with_slots(self, func: Any, args: Any, kwargs: Any) -> Any:
        """What differs between the mappings may be computed with, moved, or steer a scatter."""
        name, given, mappings = name_of(func), by_name(func, args, kwargs), self.mappings
        if func._schema.is_mutable and holds_slots(given.get("out", args[0])):
            raise NotUnderstood(f"{name} overwrites slots")
        if found := tabulated(name, func, args, kwargs, mappings):
            return self.fresh(*found)
        holders = list(filter(holds_slots, tree_leaves(given)))
        settled = {id(each): each.twin.clone() for each in holders if is_settled(each, mappings)}
        if settled:
            mappings.padding_is_known = True
            plain = tree_map_only(Symbolic, lambda t: settled.get(id(t), t), (args, kwargs))
            return self.run(func, *plain)
        keys = {key for key, value in given.items() if any(map(holds_slots, tree_leaves(value)))}
        if name in _SCATTERS and keys <= {"index", "indices"}:
            return self._scatter_by_slot(func, args, kwargs)
        tensors = [leaf for leaf in tree_leaves(given) if torch.is_tensor(leaf)]
        is_move = keys <= set(MOVEMENTS.get(name, ())) and not ({"out", "value"} & set(given))
        if is_move and all(map(is_whole, tensors)):
            return self.fresh(
                func(*twins(args), **twins(kwargs)), moved(name, func, given, self.cache)
            )
        cells: list[Any] = [cell for each in holders for cell in read(each).flat]
        tokens = {cell.token for cell in cells if isinstance(cell, BySlot)}
        what = "the slots of several tokens" if len(tokens) > 1 else "a token's slot"
        raise NotUnderstood(f"{name} depends on {what}")

    def _scatter_by_slot(self, func: Any, args: Any, kwargs: Any) -> Any:
        """It is made for the first mapping, and noted for all."""
        name, given, mappings = name_of(func), by_name(func, args, kwargs), self.mappings
        if not depends(base := given["self"]) or "out" in given:
            raise NotUnderstood("slots say where to write in something that is not a cache")
        if _adds(name, given):
            raise NotUnderstood(f"{name} adds to what a slot holds")
        tokens, numbers = destinations(name, given, mappings)
        args, kwargs = tree_map_only(
            Symbolic, lambda t: t.twin if holds_slots(t) else t, (args, kwargs)
        )
        if not func._schema.is_mutable:
            before, result = read(base), self.run(func, args, kwargs)
            copy = self.fresh(result.twin, before)
            mappings.steer(copy.memory, tokens, places(copy).ravel()[numbers])
            write(copy, read(result))
            return copy
        mappings.steer(base.memory, tokens, places(base).ravel()[numbers])
        if any(getattr(t, "memory", None) is base.memory for t in tree_leaves((args[1:], kwargs))):
            mappings.refuse_fixed_access()
        steered = mappings.steered.pop(id(base.memory))  # since this one use of it is allowed
        result = self.run(func, args, kwargs)
        mappings.steered[id(base.memory)] = steered
        return result

    def _fits(self, value: Any) -> bool:
        """Whether it is a whole number within int32, whatever the positions are."""
        if not isinstance(value, Poly):
            return False
        terms, bound = value.terms.items(), self.cache.rows - 1
        largest = sum(abs(factor) * bound ** len(monomial) for monomial, factor in terms)
        return largest < 2**31 and all(factor.denominator == 1 for _, factor in terms)

    def _constant(self, twin: torch.Tensor) -> torch.Tensor:
        """Data may yet be written into a float, so that must not have memory either."""
        return Symbolic.of(twin, Memory(self.isolation)) if _is_inexact(twin) else twin

    def _view(self, func: Any, args: Any, kwargs: Any) -> Any:
        base = args[0]
        result = func(*twins(args), **kwargs)
        if not isinstance(base, Symbolic):
            return result

        def viewed(twin: torch.Tensor) -> Symbolic:
            if twin.dtype.to_real() != base.dtype.to_real() or twin.is_neg() or twin.is_conj():
                raise NotUnderstood(f"{func} reads the bits of a {base.dtype} in another way")
            if twin.untyped_storage() is not base.twin.untyped_storage():
                raise NotUnderstood(f"{func} copies where a view was expected")
            with torch.inference_mode(base.is_inference()):  # a view is of its base's kind
                return Symbolic.of(twin, base.memory)

        return tree_map_only(torch.Tensor, viewed, result)

    def _check_write(self, name: str, target: Any, tensors: list[Any], symbolic: bool) -> None:
        ours = isinstance(target, Symbolic) and target.memory.owner is self.isolation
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
                element_wise = name in ARITHMETIC | OF_FLOATS and name not in _REDUCTIONS
                in_step = element_wise and np.array_equal(at, written)
                if not alike or (not in_step and np.isin(at, written).any()):
                    raise NotUnderstood(f"{name} writes to memory that it is reading")

    def _values(self, name: str, func: Any, given: dict[str, Any]) -> Any:
        of_floats = name in OF_FLOATS and getattr(given["self"], "dtype", None) in FLOATS
        if name in ARITHMETIC or of_floats:
            return (ARITHMETIC | OF_FLOATS)[name](
                {
                    key: read(value) if key in OPERANDS or torch.is_tensor(value) else value
                    for key, value in given.items()
                    if key != "out"
                }
            )
        if "out" not in given and name in MOVEMENTS and not given.get("value"):
            return moved(name, func, given, self.cache)
        if name in _SCATTERS and not given.get("reduce") and given.get("alpha", 1) == 1:
            return scattered(name, given)
        if not any("Tensor" in str(returned.type) for returned in func._schema.returns):
            raise NotUnderstood(f"a tensor's value reaches Python through {func}")
        raise NotUnderstood(f"the operation {func} is not understood")


def is_view(func: Any) -> bool:
    return bool(func.is_view) or name_of(func) in ("_unsafe_view", "unsafe_split")


def _only_moves(name: str, given: dict[str, Any]) -> bool:
    """Nothing else is done to an fp8 code, nor is one read back."""
    return name in (*_COPIES, *MOVEMENTS, *_SCATTERS) and not _adds(name, given)


def _adds(name: str, given: dict[str, Any]) -> bool:
    return bool(given.get("accumulate")) or name.endswith("_add")


def _is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()
