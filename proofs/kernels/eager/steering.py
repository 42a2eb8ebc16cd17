"""torch's operations on integers that come of the slots. `kernels.slots` has the argument."""

from collections.abc import Callable
from typing import Any, TypeGuard

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.eager.memory import Symbolic, depends, read, twins
from ropespec.proofs.kernels.eager.movements import gathered
from ropespec.proofs.kernels.eager.operations import Values
from ropespec.proofs.kernels.polynomial import Poly
from ropespec.proofs.kernels.slots import NO_TOKEN, BySlot, Integers, Mappings

_UNTAGGED = ("_to_copy", "clone", "floor_divide")  # which are element-wise too


def is_whole(tensor: torch.Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex())


def holds_slots(value: object) -> TypeGuard[Symbolic]:
    return (
        depends(value)
        and is_whole(value)
        and any(isinstance(cell, BySlot) for cell in read(value).flat)
    )


def _table(tensor: torch.Tensor, mappings: Mappings) -> tuple[Integers, torch.Tensor]:
    """Each element's token, and along a last axis its value in each mapping."""
    tokens = np.full(tensor.numel(), NO_TOKEN)
    values = np.empty((tensor.numel(), mappings.count), np.int64)
    for at, cell in enumerate(read(tensor).flat):
        if isinstance(cell, BySlot):
            tokens[at], values[at] = cell.token, cell.values
        elif isinstance(cell, Poly) and cell.constant is not None:
            values[at] = cell.constant
        else:
            raise NotUnderstood("a slot is combined with another input")
    table = torch.from_numpy(values).to(tensor.dtype).view(*tensor.shape, mappings.count)
    return tokens.reshape(tensor.shape), table


def _tokens_of(operands: list[Integers]) -> Integers | None:
    """Of an element-wise result. None if one of its elements has two."""
    each = np.stack(np.broadcast_arrays(*operands))
    tokens: Integers = np.asarray(each.max(0))
    return tokens if ((each == tokens) | (each == NO_TOKEN)).all() else None


def is_settled(tensor: Symbolic, mappings: Mappings) -> bool:
    """Whether it is the same in every mapping, as `slots >= 0` is."""
    _, table = _table(tensor, mappings)
    return bool((table == table[..., :1]).all())


def tabulated(
    name: str, func: Any, args: Any, kwargs: Any, mappings: Mappings
) -> tuple[torch.Tensor, Values] | None:
    """The twin and the elements of the result, if each comes of one token's slot alone."""
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
    is_element_wise = torch.Tag.pointwise in func.tags or name in _UNTAGGED
    if not is_element_wise or func._schema.is_mutable or not all(map(is_whole, tensors)):
        return None
    # A tensor with no axes is promoted by rules of its own, and its table has one.
    if len({t.dtype for t in tensors} - {torch.bool}) > 1 and not all(t.ndim for t in tensors):
        return None
    tables = {id(tensor): _table(tensor, mappings) for tensor in tensors}
    twin = func(*twins(args), **twins(kwargs))
    tokens = _tokens_of([own for own, _ in tables.values()])
    if tokens is None or not is_whole(twin):
        return None
    args, kwargs = tree_map_only(torch.Tensor, lambda t: tables[id(t)][1], (args, kwargs))
    try:
        rows = func(*args, **kwargs).reshape(-1, mappings.count).long().numpy()
    except RuntimeError:
        raise NotUnderstood(f"{name} raises for some slot") from None
    if twin.dtype == torch.bool:
        mappings.note((rows != rows[:, :1]).T)
    cells = [
        Poly({(): row[0]}) if token == NO_TOKEN else BySlot(token, tuple(row))
        for token, row in zip(tokens.ravel().tolist(), rows.tolist(), strict=True)
    ]
    return twin, np.array(cells, dtype=object).reshape(twin.shape)


def destinations(name: str, given: dict[str, Any], mappings: Mappings) -> tuple[Integers, Integers]:
    """For each element of a scatter: its token, and in each mapping its number in the target."""
    base, indices = given["self"], given.get("indices") or [given["index"]]
    tensors = [index for index in indices if index is not None]
    if any(index.dtype not in (torch.int32, torch.int64) for index in tensors):
        raise NotUnderstood("an index mixes slots with a mask")
    tables = {id(index): _table(index, mappings) for index in tensors}
    if (tokens := _tokens_of([own for own, _ in tables.values()])) is None:
        raise NotUnderstood("an index combines the slots of two tokens")

    def places(source: torch.Tensor, value_of: Callable[[Any], torch.Tensor]) -> Integers:
        return gathered(name, given, source, value_of).ravel()

    # torch shows each element's token, if the first index is made to pick that token's number.
    axis = given.get("dim", [index is not None for index in indices].index(True))
    numbers = torch.tensor([*range(len(mappings.slots)), NO_TOKEN])
    along = numbers.expand(*twins(base).movedim(axis, -1).shape[:-1], -1).movedim(-1, axis)
    picks = torch.as_tensor(tokens % len(numbers))
    owners = places(along, lambda index: picks * (index is tensors[0]))

    counter, rows = torch.arange(base.numel()).view(base.shape), []
    for row in range(mappings.count):
        try:
            rows.append(places(counter, lambda index: tables[id(index)][1][..., row]))  # noqa: B023
        except (IndexError, RuntimeError):
            mappings.note(np.arange(mappings.count) == row)
            raise NotUnderstood("an index is out of range for some slot") from None
    return owners, np.stack(rows)
