"""Rearranges a stored case for a kernel that takes the same numbers in another form.

Values are only moved, repeated or widened, so the stored answers and budgets still hold.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.conformance.stored.recorded import Recorded, recorded
from ropespec.oracle.arguments import Inputs, consecutive
from ropespec.oracle.cases.case import Case
from ropespec.oracle.evaluate.arrays import Floats, Integers
from ropespec.oracle.geometry import first_columns, pairs_of, table_columns
from ropespec.oracle.golden.contents import Tensors, inputs_in
from ropespec.oracle.golden.entry import ManifestEntry
from ropespec.oracle.references import Output
from ropespec.oracle.vector import Vector
from ropespec.spec.call.parameters import WEIGHTS

_CACHE_ENTRIES = 2**21


class UnfitError(Exception):
    """The kernel cannot take the case. The message completes "cases with ..."."""


@dataclass(frozen=True)
class Adaptation:
    """`case` is the stored case, with the kernel's signature and its own spelling of the rope."""

    entry: ManifestEntry
    tensors: Tensors
    case: Case

    def vector(self) -> Vector:
        signature = self.case.signature
        data, answers = self._data()
        inputs = Inputs(signature, self.case.rope, self.case.format, data)
        if signature.scope.has_tokens:
            inputs = self._with_positions(inputs)
        if signature.scope.given_table:
            inputs = replace(inputs, table=self._table(inputs))
        outputs = (
            Output(name, signature.axes_of(name), answer, inputs.positions.get("positions"))
            for name, answer in zip(signature.results, answers, strict=True)
        )
        return Vector(self.case, inputs, tuple(outputs))

    @cached_property
    def _stored(self) -> Inputs:
        return inputs_in(self.entry.case, self.tensors)

    @cached_property
    def _answers(self) -> list[Recorded]:
        return [recorded(self.entry, self.tensors, name) for name in self.entry.outputs]

    def _rows(self, tensor: NDArray[Any], shareable: bool = False) -> NDArray[Any]:
        """A canonical tensor with the kernel's batch rows: all of them, packed, or one shared."""
        signature = self.case.signature
        every = np.broadcast_to(tensor, (len(self._answers[0].value), *tensor.shape[1:]))
        if signature.packed:
            return np.concatenate(list(every), 1)[None]
        if signature.shared_table and (shareable or signature.scope.returns_table):
            if (every != every[:1]).any():
                raise UnfitError("batch rows that do not share one table")
            return every[:1]
        return every

    def _data(self) -> tuple[dict[str, Floats], list[Recorded]]:
        """The kernel's data or weights, and what it should return."""
        signature, answers = self.case.signature, self._answers
        names, stored = signature.data or tuple(self._stored.data), list(self._stored.data.values())
        if set(signature.among(WEIGHTS)) - set(names):
            raise UnfitError("no bias or norm weight")
        if len(names) > len(stored):
            key, answer = self._key_from(stored[0], answers[0])
            stored, answers = [*stored, key], [*answers, answer]
        if signature.scope.returns_table:
            width = self.case.rope.rotary_dim
            compact = first_columns(self._stored.signature.table, width)
            answers = [a.narrowed(compact[table_columns(signature.table, width)]) for a in answers]
        data = dict(zip(names, map(self._rows, stored), strict=True))
        return data, [answer.moved(self._rows) for answer in answers]

    def _key_from(self, query: Floats, answer: Recorded) -> tuple[Floats, Recorded]:
        """The query's last heads, so that the key has fewer, and other values at each place."""
        shared, count = self.case.signature.shared_key, query.shape[1]
        heads = slice(-1 if shared or count % 2 else -count // 2, None)
        key, answer = query[:, heads], answer.moved(lambda tensor: tensor[:, heads])
        if not shared:
            return key, answer
        window = np.sort(pairs_of(self.case.rope).read, axis=None)
        return key[..., window], answer.narrowed(window)

    def _positions(self, stored: Floats) -> Floats:
        axes = stored if self.case.rope.axes else stored[None]
        moved = self._rows(axes.transpose(1, 0, 2), shareable=True).transpose(1, 0, 2)
        return moved if self.case.rope.axes else moved[0]

    @cached_property
    def _lengths(self) -> Integers:
        """Of the stored sequences."""
        if (lengths := self._stored.lengths) is not None:
            return lengths
        tokens = self._stored.positions["positions"].shape[-1]
        return np.full(len(self._answers[0].value), tokens)

    def _with_positions(self, inputs: Inputs) -> Inputs:
        signature, stored = inputs.signature, self._stored
        if signature.takes("grid"):
            raise UnfitError("positions that come from no grid")
        positions = {name: self._positions(each) for name, each in stored.positions.items()}
        queries, has_bounds = positions["positions"], signature.takes("cu_seqlens")
        keys = positions.pop("k_positions", queries)
        if not np.array_equal(keys, queries) and (has_bounds or not signature.takes("k_positions")):
            raise UnfitError("cached keys")
        if signature.takes("k_positions"):
            positions["k_positions"] = keys
        one_row = signature.packed or stored.signature.packed
        if signature.scope.mixes_tokens and one_row and len(self._lengths) > 1 and not has_bounds:
            raise UnfitError("sequences that only cu_seqlens could keep apart")
        inputs = replace(inputs, positions=positions, lengths=self._lengths if has_bounds else None)
        if signature.consecutive:
            if (consecutive(inputs.offsets, queries.shape[-1], inputs.lengths) != queries).any():
                raise UnfitError("positions that do not count up by one")
            if signature.from_zero and inputs.offsets.any():
                raise UnfitError("positions that do not start at 0")
        return inputs

    def _table(self, inputs: Inputs) -> tuple[NDArray[Any], ...]:
        entries = [self._rows(part, shareable=True) for part in self._stored.entries()]
        if not inputs.signature.whole_cache:
            return tuple(entries)
        return tuple(_cache(inputs.cache_index(), part) for part in entries)


def _cache(where: tuple[Integers, Integers], entries: Floats) -> Floats:
    """Rows that no token uses are 0, which a kernel that reads one cannot get away with."""
    rows, pairs = where
    shape = (int(rows.max()) + 1, len(pairs))
    if shape[0] * shape[1] > _CACHE_ENTRIES:
        raise UnfitError("positions too far for a whole cache")
    cache = np.zeros(shape)
    cache[where] = entries
    if (cache[where] != entries).any():
        raise UnfitError("two entries for one position")
    return cache
