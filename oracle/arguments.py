"""`Inputs`: a call's values in the oracle's own form; and `encode` and `decode`, the only code
that turns them into a kernel's arguments, and back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.oracle.angles import per_pair
from ropespec.oracle.evaluate.arrays import Arrays, Floats, Integers
from ropespec.oracle.geometry import (
    first_columns,
    from_canonical,
    pairs_of,
    table_columns,
    to_canonical,
)
from ropespec.oracle.grids import grid_positions
from ropespec.oracle.placement import context_positions
from ropespec.oracle.rounding import numpy_dtype
from ropespec.spec.call.invocation import Sizes
from ropespec.spec.call.parameters import NUMBERS, OF_KEYS, POSITIONS, TABLES
from ropespec.spec.call.signature import Signature
from ropespec.spec.call.stages.cache import CacheWrite
from ropespec.spec.call.stages.packing import PARTS
from ropespec.spec.precision import Format
from ropespec.spec.rope import Rope
from ropespec.spec.rotation import p
from ropespec.spec.storage.layout import CONSECUTIVE, boundary, offset, token

Arguments = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Inputs:
    """Packed sequences share one batch row. All values are exact in the dtypes that carry them."""

    signature: Signature
    rope: Rope
    format: Format  # of the data, or else of the results
    # Data and weights by name, with the axes batch, head, token, channel. Large data that is
    # `repeated` may be in float32.
    data: Mapping[str, Floats]
    # By name: [batch, token], after a leading axis if there are several. `positions` is here
    # however the kernel is told of them.
    positions: Mapping[str, Floats] = field(default_factory=dict)
    lengths: Integers | None = None  # of the sequences, for a kernel that takes cu_seqlens
    # Cosines and sines, or angles alone, with one column for each pair: [batch, 1, token, pair],
    # or [row, pair] for a whole cache. A cache is large, so these may be in any dtype.
    # A full table has cosines and sines for the pairs' first channels, and then for their second.
    table: tuple[NDArray[Any], ...] = ()
    repeated: bool = False  # as in `Rotated`, which can then judge many heads cheaply
    grids: Integers | None = None  # [grid, axis], for a kernel that takes `grid`
    # What the stages of a fused kernel take besides data, by parameter and in the kernel's form.
    staged: Mapping[str, Any] = field(default_factory=dict)
    twinned: bool = False  # every head is a copy of the first or of the second

    @cached_property
    def held(self) -> Integers | slice:
        """The tokens that the data holds, of those that the positions and the table are for."""
        if "cp_size" not in self.staged:
            return slice(None)
        rank, size, lengths = self.staged["cp_rank"], self.staged["cp_size"], self.lengths
        if lengths is None:
            lengths = np.array(self.positions["positions"].shape[-1:])
        firsts = (np.cumsum(lengths) - lengths).repeat(lengths // size)
        return np.asarray(firsts + context_positions(lengths, rank, size))

    @property
    def numbers(self) -> tuple[tuple[str, float], ...]:
        return tuple((name, self.staged[name]) for name in self.signature.among(NUMBERS))

    def positions_of(self, name: str) -> Floats:
        """Those of a tensor's tokens."""
        own = name in OF_KEYS and "k_positions" in self.positions
        return self.positions["k_positions" if own else "positions"]

    @property
    def offsets(self) -> Floats:
        """Each sequence's first position, or 0 if it is empty."""
        positions, lengths = self.positions["positions"], self.lengths
        if lengths is None:
            lengths = np.full(len(positions), positions.shape[-1])
        firsts = np.append(positions, 0)[np.cumsum(lengths) - lengths]
        return np.where(lengths > 0, firsts, 0)

    @property
    def sequence_of_token(self) -> Integers | None:
        lengths = self.lengths
        return None if lengths is None else np.repeat(np.arange(len(lengths)), lengths)

    @property
    def by_channel(self) -> bool:
        return len(self.table) == 4

    def of_sides(self, cos: int, sin: int) -> "Inputs":
        """With an ordinary table, made of a full one's entries for first (0) or second channels."""
        return replace(self, table=(self.table[2 * cos], self.table[2 * sin + 1]))

    def entries(self, rows: Floats | None = None) -> list[Floats]:
        """The table for each token. From a whole cache, `rows` may replace the true positions."""
        if not self.signature.whole_cache:
            return [part.astype(np.float64) for part in self.table]
        where = self.cache_index(rows)
        return [part[where].astype(np.float64) for part in self.table]

    def cache_index(self, rows: Floats | None = None) -> tuple[Integers, Integers]:
        """The row and the column of a whole cache, for each token and pair."""
        if rows is None:
            rows = per_pair(self.rope, self.positions["positions"])
        return rows.astype(np.int64), np.arange(self.rope.rotary_dim // 2)

    def sizes(self, heads: int, kv_heads: int) -> Sizes[int]:
        """The counts stand where no data shows them."""
        if not self.positions:
            return Sizes(1, self.data["wq"].shape[-1], heads, kv_heads)
        shapes = [tensor.shape for tensor in self.data.values()]
        rows, tokens = self.positions["positions"].shape[-2:]
        batch = shapes[0][0] if shapes else rows
        if self.grids is not None and self.signature.packed:
            batch = len(self.grids)
        sizes = Sizes(
            batch if self.lengths is None else len(self.lengths),
            tokens,
            shapes[0][1] if shapes else heads,
            shapes[1][1] if len(shapes) > 1 else kv_heads,
            len(self.table[0]) if self.signature.whole_cache else None,
            self.positions_of("k").shape[-1],
            latent=shapes[2][-1] if self.signature.shared_key and len(shapes) > 2 else None,
            cp_size=self.staged.get("cp_size", 1),
        )
        stage, cache = self.signature.stage(CacheWrite), self.staged.get("k_cache")
        if stage is None or cache is None:
            return sizes
        return replace(sizes, blocks=len(cache), block_size=cache.shape[stage.entry_axis])


def encode(inputs: Inputs, index_dtype: str = "int64") -> Arguments:
    """Each tensor that the kernel takes, contiguous and in its own dtype."""
    signature = inputs.signature
    arguments = _encode_table(inputs) if inputs.table else {}
    for name, tensor in inputs.data.items():
        arguments[name] = from_canonical(tensor, signature.axes_of(name))
    for name, positions in inputs.positions.items():
        arguments[name] = positions[..., 0, :] if signature.packed else positions
    if signature.takes("offsets"):
        arguments["offsets"] = inputs.offsets
    if inputs.grids is not None:
        arguments["grid"] = inputs.grids
    if inputs.lengths is not None:
        arguments["cu_seqlens"] = np.cumsum([0, *inputs.lengths])
    if signature.takes("qkv"):
        heads = np.concatenate(
            [arguments[n] for n in PARTS],
            -2,
            dtype=numpy_dtype(inputs.format.name),
            casting="unsafe",
        )
        arguments["qkv"] = heads.reshape(*heads.shape[:-2], heads.shape[-2] * heads.shape[-1])

    def typed(name: str) -> NDArray[Any]:
        if name in inputs.staged:
            return np.asarray(inputs.staged[name])
        dtype = signature.dtype_of(name, inputs.format.name, index_dtype)
        return np.asarray(arguments[name], numpy_dtype(dtype), order="C")

    return {name: typed(name) for name in signature.tensors}


def decode(
    arguments: Mapping[str, NDArray[Any]], signature: Signature, rope: Rope, format: Format
) -> Inputs:
    """Where the arguments do not tell the positions, each sequence counts from 0.

    Those of a fused kernel must include its numbers, and beside `qkv` its counts of heads.
    """
    staged = {n: value for n, value in arguments.items() if signature.owner_of(n) and n != "qkv"}
    if signature.takes("qkv"):
        counts, packed = np.cumsum([arguments["heads"], arguments["kv_heads"]]), arguments["qkv"]
        heads = packed.reshape(*packed.shape[:-1], packed.shape[-1] // rope.head_dim, rope.head_dim)
        arguments = {**arguments, **dict(zip(PARTS, np.split(heads, counts, -2), strict=True))}
    data = {
        name: to_canonical(arguments[name], signature.axes_of(name)).astype(np.float64)
        for name in (*signature.unpacked, *signature.permuted)
    }
    positions = {
        name: (arguments[name][..., None, :] if signature.packed else arguments[name]).astype(float)
        for name in POSITIONS
        if name in arguments
    }
    bounds = arguments.get("cu_seqlens")
    lengths = None if bounds is None else np.diff(bounds).astype(np.int64)
    if (grids := arguments.get("grid")) is not None:
        positions["positions"] = grid_positions(grids, signature.merge, signature.packed)
    if "positions" not in positions and signature.data:
        tokens = data[signature.unpacked[0]].shape[2] * int(staged.get("cp_size", 1))
        positions["positions"] = consecutive(arguments.get("offsets"), tokens, lengths)
    table = _decode_table(arguments, signature, rope)
    return Inputs(
        signature, rope, format, data, positions, lengths, table, grids=grids, staged=staged
    )


def consecutive(offsets: NDArray[Any] | None, tokens: int, lengths: Integers | None) -> Floats:
    """Positions that count up from each sequence's offset, or from 0."""
    if offsets is None:
        offsets = np.zeros(1 if lengths is None else len(lengths))
    if lengths is None:
        known = {offset: offsets[:, None], boundary: 0}
    else:
        firsts = np.cumsum(lengths) - lengths
        known = {offset: offsets.repeat(lengths)[None], boundary: firsts.repeat(lengths)}
    return np.asarray(Arrays([CONSECUTIVE], {**known, token: np.arange(tokens)})(p), np.float64)


def _encode_table(inputs: Inputs) -> Arguments:
    signature, parts = inputs.signature, list(inputs.table)
    if not signature.whole_cache:
        parts = [from_canonical(part, signature.table_axes) for part in parts]
    if signature.takes("cos_sin"):
        return {"cos_sin": np.concatenate(parts, -1)}
    if signature.full_table:  # an ordinary table is one whose two sides are the same
        order = np.argsort(pairs_of(inputs.rope).read, axis=None)
        parts = [np.concatenate([parts[n], parts[n - 2]], -1).take(order, -1) for n in (0, 1)]
    elif signature.table != "compact":  # which needs no copy
        columns = table_columns(signature.table, inputs.rope.rotary_dim)
        parts = [part.take(columns, -1) for part in parts]
    if signature.takes("freqs_cis"):
        return {"freqs_cis": np.stack(parts, -1, dtype=np.float32).view(np.complex64)[..., 0]}
    return dict(zip(signature.among(TABLES), parts, strict=True))


def _decode_table(
    arguments: Mapping[str, NDArray[Any]], signature: Signature, rope: Rope
) -> tuple[NDArray[Any], ...]:
    parts: Sequence[NDArray[Any]] = [arguments[name] for name in signature.among(TABLES)]
    if signature.takes("freqs_cis"):
        parts = parts[0].real, parts[0].imag
    if signature.takes("cos_sin"):
        parts = np.split(parts[0], 2, -1)
    elif signature.full_table:
        read = pairs_of(rope).read
        parts = [part[..., side] for side in read - read.min() for part in parts]
    elif signature.table != "compact":
        parts = [part[..., first_columns(signature.table, rope.rotary_dim)] for part in parts]
    if signature.whole_cache:
        return tuple(parts)
    return tuple(to_canonical(part, signature.table_axes) for part in parts)
