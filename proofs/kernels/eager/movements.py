"""Operations that move elements. torch shows where each goes, when it is handed their numbers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils._pytree import tree_leaves, tree_map_only

from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.eager.memory import (
    Symbolic,
    depends,
    read,
    twins,
)
from ropespec.proofs.kernels.eager.operations import (
    MOVEMENTS,
    Complex,
    Values,
    each,
)
from ropespec.proofs.kernels.isolation import source_line
from ropespec.proofs.kernels.polynomial import Poly, unknown


@dataclass(frozen=True)
class Cache:
    rows: int
    looked_up: dict[Poly, str] = field(default_factory=dict)  # rows, and the line that asked


def moved(name: str, func: Any, given: dict[str, Any], cache: Cache) -> Values:
    pool = [read(0).reshape(1)]

    def numbered(tensor: torch.Tensor) -> torch.Tensor:
        start = sum(map(len, pool))
        pool.append(read(tensor).reshape(-1))
        return torch.arange(start, start + tensor.numel()).view(tensor.shape)

    sources = {key: tree_map_only(torch.Tensor, numbered, given[key]) for key in MOVEMENTS[name]}
    rest = {key: value for key, value in given.items() if key not in sources}
    elements = np.concatenate(pool)
    loaded = [leaf for leaf in tree_leaves(rest) if depends(leaf) and not _is_known(leaf)]

    def run(index: torch.Tensor | None, operands: dict[str, Any]) -> Any:
        def real(tensor: Symbolic) -> torch.Tensor | None:
            return index if loaded and tensor is loaded[0] else _known(tensor)

        return func(**operands, **tree_map_only(Symbolic, real, rest)).numpy()

    if not loaded:
        return np.asarray(elements[run(None, sources)], dtype=object)
    if len(loaded) > 1 or name not in ("index", "index_select", "gather", "embedding"):
        raise NotUnderstood(f"{func} is steered by the inputs")

    # A look-up in the cache. Every row must be the first one but for its number.
    index, ((key, source),) = loaded[0], sources.items()
    axis = given.get("dim", 0)
    if name == "index":
        if any(each is not None and each.dtype == torch.bool for each in given["indices"]):
            raise NotUnderstood("an index that mixes positions with a mask")
        axis = [each is index for each in given["indices"]].index(True)
    if source.shape[axis] != cache.rows:
        raise NotUnderstood("positions index something other than the whole cache")
    rows = [elements[run(torch.full(index.shape, row), sources)] for row in range(cache.rows)]
    if not all((each(_in_row, rows[0], n) == row).all() for n, row in enumerate(rows)):
        raise NotUnderstood("positions index a tensor whose rows are not the cache's")
    counter = torch.arange(index.numel())
    along = counter.expand(*source.movedim(axis, -1).shape[:-1], -1).movedim(-1, axis)
    wanted = read(index).reshape(-1)
    cache.looked_up.update(dict.fromkeys(wanted, source_line()))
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
    if not depends(tensor):
        return twins(tensor)
    if not _is_known(tensor):
        raise NotUnderstood("the place of a write depends on the inputs")
    values = [int(value.constant) for value in read(tensor).ravel().tolist()]
    return torch.tensor(values, dtype=tensor.dtype).view(tensor.shape)


def gathered(
    name: str, given: dict[str, Any], source: torch.Tensor, value_of: Callable[[Any], Any]
) -> NDArray[np.int64]:
    """Each scatter is the inverse of a gather, which shows where its values go."""
    if "indices" in given:
        indices = [None if index is None else value_of(index) for index in given["indices"]]
        return np.asarray(torch.ops.aten.index(source, indices).numpy())
    gather = source.index_select if name.startswith("index") else source.gather
    return gather(given["dim"], value_of(given["index"])).numpy()


def scattered(name: str, given: dict[str, Any]) -> Values:
    base = given["self"]
    at = gathered(name, given, torch.arange(base.numel()).view(base.shape), _known)
    if "indices" in given:
        values = np.broadcast_to(read(given["values"]), at.shape)
    elif name.startswith("index"):
        values = read(given["source"])
    elif "src" in given:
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
