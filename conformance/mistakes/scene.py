"""`Scene`: one call as a kernel sees it, in the oracle's axes batch, head, token, channel."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from ropespec.conformance.tensors import to_numpy
from ropespec.oracle.cases.call import Call
from ropespec.oracle.evaluate.arrays import Floats, Integers
from ropespec.oracle.geometry import table_axes, table_columns, to_canonical
from ropespec.spec.precision import FLOAT32, FORMATS, Format
from ropespec.spec.rope import Rope


@dataclass(frozen=True)
class Earlier:
    """What a cache could have kept of an earlier call."""

    rope: Rope
    positions: Floats
    format: Format


@dataclass(frozen=True, eq=False)
class Scene:
    call: Call
    rope: Rope
    format: Format  # of the results
    tensors: Mapping[str, torch.Tensor]  # as they lie in memory
    mode: str = "plain"  # as in `Manner`
    sequence: Sequence[Earlier] = ()  # the calls just before this one
    process: Callable[[], Sequence[Earlier]] = tuple  # every call since the process began

    def canonical(self, tensor: torch.Tensor) -> Floats:
        return to_canonical(_floats(tensor), self.call.layout)

    @cached_property
    def data(self) -> dict[str, Floats]:
        return {name: self.canonical(self.tensors[name]) for name in self.call.data}

    @cached_property
    def lengths(self) -> Integers | None:
        """Of the packed sequences."""
        bounds = self.tensors.get("cu_seqlens")
        return None if bounds is None else np.diff(to_numpy(bounds)).astype(np.int64)

    @cached_property
    def offsets(self) -> Floats:
        """For each token, the position at which its sequence starts."""
        if "offsets" not in self.tensors:
            return np.zeros((1, 1))
        starts = _floats(self.tensors["offsets"])
        return starts[:, None] if self.lengths is None else np.repeat(starts, self.lengths)[None]

    @cached_property
    def places(self) -> Floats:
        """For each token, its place in its own sequence."""
        if self.lengths is None:
            return np.arange(next(iter(self.data.values())).shape[2], dtype=np.float64)[None]
        first = np.repeat(np.cumsum(self.lengths) - self.lengths, self.lengths)
        return (np.arange(len(first), dtype=np.float64) - first)[None]

    def positions(self, name: str = "positions") -> Floats:
        """[batch, token], after a leading axis if there are several."""
        if name not in self.tensors and name != "positions":
            return self.positions()
        if name not in self.tensors:
            return self.offsets + self.places
        given = _floats(self.tensors[name])
        return given[..., None, :] if self.call.layout == "thd" else given

    @property
    def has_positions(self) -> bool:
        """Whether the kernel works from positions, and not from a row of a table per token."""
        return self.call.scope != "apply" or self.call.whole_cache

    @property
    def table_format(self) -> Format:
        if self.call.takes("freqs_cis", "angles"):
            return FLOAT32
        return FORMATS[self.call.table_dtype or self.format.name]

    def table(self, rows: Integers | None = None) -> Floats:
        """The cosines and sines that are handed over, or the angles alone, along a leading axis.

        They are compact. From a whole cache, `rows` picks an entry for each token and pair.
        """
        tensors, pairs = self.tensors, self.rope.rotary_dim // 2
        columns = np.unique(table_columns(self.call.table, 2 * pairs), return_index=True)[1]
        if "cos_sin" in tensors:
            parts, columns = tensors["cos_sin"].chunk(2, -1), np.arange(pairs)
        elif "freqs_cis" in tensors:
            parts = (tensors["freqs_cis"].real, tensors["freqs_cis"].imag)
        else:
            parts = tuple(tensors[name] for name in ("cos", "sin", "angles") if name in tensors)
        if rows is not None:
            return np.stack([to_numpy(part)[rows, columns] for part in parts]).astype(np.float64)
        axes = table_axes(self.call.layout)
        return np.stack([to_canonical(_floats(part), axes)[..., columns] for part in parts])

    def weight(self, name: str) -> Floats:
        return _floats(self.tensors[name])


def _floats(tensor: torch.Tensor) -> Floats:
    return to_numpy(tensor).astype(np.float64)
