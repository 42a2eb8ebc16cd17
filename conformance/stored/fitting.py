"""Rearranges a stored case for a kernel that takes the same numbers in another form.

Values are only moved, repeated or widened, so the stored answers and budgets still hold.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.conformance.stored.recorded import Recorded, as_stored, positions_in, recorded
from ropespec.oracle.cases.call import WEIGHTS, Call
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.vector import Output, Tensors, Vector, spelt
from ropespec.oracle.evaluate.arrays import Floats, Integers
from ropespec.oracle.geometry import (
    from_canonical,
    pairs_of,
    table_axes,
    table_columns,
    to_canonical,
)
from ropespec.oracle.golden.contents import RESULT, input_name
from ropespec.oracle.golden.entry import Entry
from ropespec.oracle.rounding import numpy_dtype
from ropespec.oracle.turning import per_pair

Array = NDArray[Any]

_CACHE_ENTRIES = 2**21


class UnfitError(Exception):
    """The kernel cannot take the case. The message completes "cases with ..."."""


@dataclass(frozen=True)
class Fitting:
    """`case` is the stored case, with the kernel's call and its own spelling of the rope."""

    entry: Entry
    tensors: Tensors
    case: Case

    def vector(self) -> Vector:
        call = self.case.call
        if call.scope == "permute":
            weights = {name: self.tensors[name] for name in WEIGHTS}
            return replace(as_stored(self.entry, self.tensors), case=self.case, inputs=weights)
        inputs = self._places()
        if call.scope == "table":
            outputs = [self._table_output(name) for name in self.entry.outputs]
        else:
            data, answers = self._data()
            inputs |= {name: from_canonical(self._rows(t), call.layout) for name, t in data.items()}
            outputs = [Output(n, call.layout, a.moved(self._rows)) for n, a in answers.items()]
        if call.scope == "apply":
            inputs |= self._given_table()
        contiguous = {name: np.array(tensor, order="C") for name, tensor in inputs.items()}
        return Vector(self._counted(), contiguous, tuple(outputs), self._positions("positions"))

    def _counted(self) -> Case:
        """A kernel may ask for the number of key heads."""
        case = self.case
        if len(case.call.data) == len(self.entry.case.call.data):
            return case
        key_heads = _key_heads(case.call, case.probe.heads)
        return replace(case, probe=replace(case.probe, kv_heads=key_heads))

    @cached_property
    def _batch(self) -> int:
        result = self.entry.outputs[0]
        return len(recorded(self.entry, self.tensors, result).value)

    def _rows(self, tensor: Array, shareable: bool = False) -> Array:
        """A canonical tensor with the kernel's batch rows: all of them, packed, or one shared."""
        call = self.case.call
        every = np.broadcast_to(tensor, (self._batch, *tensor.shape[1:]))
        if call.layout == "thd":
            return np.concatenate(list(every), 1)[None]
        if call.shared_table and (shareable or call.scope == "table"):
            if (every != every[:1]).any():
                raise UnfitError("batch rows that do not share one table")
            return every[:1]
        return every

    def _positions(self, name: str) -> Floats:
        """Without a cache, the keys are at the queries' positions."""
        stored = positions_in(
            self.entry, self.tensors, name if name in self.tensors else "positions"
        )
        axes = stored if self.case.rope.axes else stored[None]
        moved = self._rows(axes.transpose(1, 0, 2), shareable=True).transpose(1, 0, 2)
        return moved if self.case.rope.axes else moved[0]

    @cached_property
    def _boundaries(self) -> Integers:
        if "cu_seqlens" in self.tensors:
            return self.tensors["cu_seqlens"]
        tokens: int = self.tensors["positions"].shape[-1]
        return np.arange(self._batch + 1) * tokens

    def _places(self) -> Tensors:
        call, positions = self.case.call, self._positions("positions")
        if call.scope == "attention":
            self._check_attention(positions)
        places: Tensors = {"cu_seqlens": self._boundaries.astype(np.int32)}
        for name in ("positions", "k_positions", "old_positions"):
            rows = self._positions(name)
            shaped = rows[..., 0, :] if call.layout == "thd" else rows
            places[name] = shaped.astype(np.float32 if call.real_positions else np.int64)
        if call.consecutive:
            flat = positions.ravel()
            runs = np.split(flat, self._boundaries[1:-1]) if call.layout == "thd" else positions
            if any((np.diff(run) != 1).any() for run in runs):
                raise UnfitError("positions that do not count up by one")
            places["offsets"] = np.array([run[0] if len(run) else 0 for run in runs], np.int64)
            if call.from_zero and places["offsets"].any():
                raise UnfitError("positions that do not start at 0")
        return {name: tensor for name, tensor in places.items() if name in call.inputs}

    def _check_attention(self, positions: Floats) -> None:
        call = self.case.call
        cached = not np.array_equal(self._positions("k_positions"), positions)
        if cached and (call.takes("cu_seqlens") or not call.takes("k_positions")):
            raise UnfitError("cached keys")
        one_row = "thd" in (call.layout, self.entry.layout)
        if one_row and len(self._boundaries) > 2 and not call.takes("cu_seqlens"):
            raise UnfitError("sequences that only cu_seqlens could keep apart")

    def _data(self) -> tuple[Tensors, dict[str, Recorded]]:
        """The kernel's data and what it should return, both still in the stored batch rows."""
        entry, call = self.entry, self.case.call
        stored = [
            to_canonical(self.tensors[input_name(name, entry.scope)], entry.layout)
            for name in entry.case.call.data
        ]
        answers = [recorded(entry, self.tensors, name) for name in entry.outputs]
        if len(call.data) > len(stored):
            key, answer = self._key_from(stored[0], recorded(entry, self.tensors, RESULT))
            stored, answers = [*stored, key], [*answers, answer]
        names = ("output",) if call.scope == "attention" else call.data
        return dict(zip(call.data, stored, strict=True)), dict(zip(names, answers, strict=True))

    def _key_from(self, query: Array, answer: Recorded) -> tuple[Array, Recorded]:
        """The query's last heads, so that the key has fewer, and other values at each place."""
        heads = slice(-_key_heads(self.case.call, query.shape[1]), None)
        key, answer = query[:, heads], answer.moved(lambda tensor: tensor[:, heads])
        if not self.case.call.shared_key:
            return key, answer
        window = np.sort(pairs_of(self.case.rope).read, axis=None)
        return key[..., window], answer.narrowed(window)

    @cached_property
    def _compact_columns(self) -> Integers:
        """For each pair, the first stored column that serves it."""
        served = table_columns(self.entry.case.call.table, self.case.rope.rotary_dim)
        return np.unique(served, return_index=True)[1]

    def _table_output(self, name: str) -> Output:
        call = self.case.call
        columns = self._compact_columns[table_columns(call.table, self.case.rope.rotary_dim)]
        answer = recorded(self.entry, self.tensors, name).narrowed(columns)
        return Output(name, table_axes(call.layout), answer.moved(self._rows))

    def _given_table(self) -> Tensors:
        call, dtype = self.case.call, numpy_dtype(self.case.table_format)
        entries = [self._rows(e.astype(dtype), shareable=True) for e in self._stored_entries()]
        if call.whole_cache:
            return spelt(self.case, [self._cache(entry) for entry in entries])
        return spelt(self.case, [from_canonical(e, table_axes(call.layout)) for e in entries])

    def _stored_entries(self) -> list[Array]:
        """Cosines and sines, or angles: compact, and with one row for each token."""
        call, tensors = self.entry.case.call, self.tensors
        if call.takes("cos_sin"):
            tables = np.split(tensors["cos_sin"], 2, -1)
        else:
            formed = [tensors[name] for name in ("cos", "sin", "angles") if name in tensors]
            formed = formed or list(np.moveaxis(tensors["freqs_cis"], -1, 0))
            tables = [table[..., self._compact_columns] for table in formed]
        if call.whole_cache:
            return [table[self._lookup(positions_in(self.entry, tensors))] for table in tables]
        return [to_canonical(table, table_axes(call.layout)) for table in tables]

    def _lookup(self, positions: Floats) -> tuple[Integers, Integers]:
        rope = self.case.rope
        return per_pair(rope, positions).astype(np.int64), np.arange(rope.rotary_dim // 2)

    def _cache(self, entries: Array) -> Array:
        """Rows that no token uses are 0, which a kernel that reads one cannot get away with."""
        rows, pairs = where = self._lookup(self._positions("positions"))
        shape = (int(rows.max()) + 1, len(pairs))
        if shape[0] * shape[1] > _CACHE_ENTRIES:
            raise UnfitError("positions too far for a whole cache")
        cache = np.zeros(shape, entries.dtype)
        cache[where] = entries
        if (cache[where] != entries).any():
            raise UnfitError("two entries for one position")
        return cache


def _key_heads(call: Call, heads: int) -> int:
    return 1 if call.shared_key or heads % 2 else heads // 2
