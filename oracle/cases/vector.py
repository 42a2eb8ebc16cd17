"""`Vector`: a case's inputs, as a kernel takes them, and the results that it should give."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.oracle.attention import Attended
from ropespec.oracle.cases import draws
from ropespec.oracle.cases.call import WEIGHTS
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.tokens import Tokens, tokens_of
from ropespec.oracle.cases.weights import Permuted
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.oracle.geometry import from_canonical, pairs_of, table_axes, table_columns
from ropespec.oracle.reference import Gradient, Reference, Rotated, Tabulated
from ropespec.oracle.rounding import numpy_dtype, round_to
from ropespec.oracle.turning import Turning, per_pair
from ropespec.spec.budget.rounding import EXACT, EXACT_INTEGERS
from ropespec.spec.precision import FLOAT16, Format
from ropespec.spec.rope import Rope
from ropespec.spec.rotation import t_cos, t_sin

Tensors = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Output:
    name: str
    axes: str  # a layout, or a table's axes
    reference: Reference


@dataclass(frozen=True)
class Vector:
    case: Case
    inputs: Mapping[str, NDArray[Any]]  # by parameter name: all but `rope` and `config`
    outputs: tuple[Output, ...]
    positions: Floats  # [batch, token] after any leading axis, for saying where a failure is
    # For a case with gradients: what is sent back into each output, and what should come out.
    upstream: tuple[NDArray[Any], ...] = ()
    gradients: tuple[Output, ...] = ()


def vector_of(case: Case) -> Vector:
    if case.call.scope == "permute":
        return _weights_vector(case)
    call, tokens = case.call, tokens_of(case)
    data = {name: _data(case, tokens, name) for name in call.data}
    inputs = _places(case, tokens)
    for name, values in data.items():
        inputs[name] = _tensor(from_canonical(values, call.layout), case.format)

    if call.scope == "apply":
        tables, turning = _given_table(case, tokens)
        inputs.update(tables)
    elif call.scope == "shift":
        turning = Turning.between(case.rope, tokens.old_positions, tokens.positions)
    else:
        turning = Turning.at(case.rope, tokens.positions)
    if case.probe.manner.stray:
        inputs["positions"].flat[-1] = (
            -1 if case.probe.manner.stray == "before" else case.probe.reach
        )
    vector = Vector(case, inputs, _outputs(case, tokens, turning, data), tokens.positions)
    return _with_gradients(vector, tokens) if case.probe.manner.gradient else vector


def _weights_vector(case: Case) -> Vector:
    inputs, outputs = {}, []
    for name, heads in zip(WEIGHTS, (case.probe.heads, case.probe.kv_heads), strict=True):
        shape = (heads * case.rope.head_dim, case.probe.tokens)
        weight = round_to(draws.uniform(f"{case.id}/{name}", shape), case.format)
        inputs[name] = _tensor(weight, case.format)
        outputs.append(Output(name, "td", Permuted(case.rope, weight, case.format)))
    no_positions = np.zeros((0, 1, len(inputs["wq"])))
    return Vector(case, inputs, tuple(outputs), no_positions)


def _with_gradients(vector: Vector, tokens: Tokens) -> Vector:
    case, upstream, gradients = vector.case, [], []
    for output in vector.outputs:
        assert isinstance(output.reference, Rotated)
        values = _data(case, tokens, output.name, "upstream")
        if case.probe.manner.gradient == "broadcast":
            values = np.ones_like(values)
        upstream.append(_tensor(from_canonical(values, output.axes), case.format))
        gradient = Gradient.of(output.reference, values)
        gradients.append(Output(f"{output.name}.grad", output.axes, gradient))
    return replace(vector, upstream=tuple(upstream), gradients=tuple(gradients))


def _outputs(
    case: Case, tokens: Tokens, turning: Turning, data: dict[str, Floats]
) -> tuple[Output, ...]:
    call = case.call
    if call.scope == "table":
        return tuple(
            Output(
                name, table_axes(call.layout), Tabulated(turning, entry, call.table, case.format)
            )
            for name, entry in (("cos", t_cos), ("sin", t_sin))
        )

    def rotated(name: str, turning: Turning) -> Rotated:
        if name == "k" and (case.rope.xpos or call.shared_key):  # else it shares q's table
            turning = replace(turning, role="key", rope=_key_rope(case))
        extra = (EXACT,) if case.probe.data == "integers" else ()
        return Rotated(turning, data[name], case.format, extra)

    if call.scope != "attention":
        return tuple(Output(name, call.layout, rotated(name, turning)) for name in data)
    keys = rotated("k", Turning.at(case.rope, tokens.key_positions))
    sequence = np.repeat(np.arange(len(tokens.lengths)), tokens.lengths)
    packed = sequence if call.takes("cu_seqlens") else None
    attended = Attended(rotated("q", turning), keys, data["v"], case.format, packed)
    return (Output("output", call.layout, attended),)


def _key_rope(case: Case) -> Rope:
    rope = case.rope
    return replace(rope, head_dim=rope.rotary_dim) if case.call.shared_key else rope


def _tensor(values: Floats, format: Format) -> NDArray[Any]:
    """The values are already rounded to the format."""
    return values.astype(numpy_dtype(format), order="C")


def _places(case: Case, tokens: Tokens) -> Tensors:
    call, index_dtype = case.call, case.probe.manner.index_dtype

    def indices(positions: Floats) -> NDArray[Any]:
        shaped = positions[..., 0, :] if call.layout == "thd" else positions
        return shaped.astype(np.float32 if call.real_positions else index_dtype, order="C")

    places = {
        "positions": indices(tokens.positions),
        "k_positions": indices(tokens.key_positions),
        "old_positions": indices(tokens.old_positions),
        "offsets": tokens.offsets.astype(index_dtype),
        "cu_seqlens": np.cumsum([0, *tokens.lengths]).astype(np.int32),
    }
    return {name: values for name, values in places.items() if name in call.inputs}


def _data(case: Case, tokens: Tokens, name: str, *stream: str) -> Floats:
    probe, seed = case.probe, "/".join([case.id, name, *stream])
    if name in ("x", "q"):
        rope, heads, count = case.rope, probe.heads, tokens.positions.shape[-1]
    else:
        rope, count = _key_rope(case), tokens.key_positions.shape[-1]
        heads = 1 if case.call.shared_key else probe.kv_heads
    shape = (tokens.batch, heads, count, rope.head_dim)
    if probe.data == "integers":
        return _small_integers(seed, shape)
    if probe.data == "basis":  # (1, 0) in every pair of one head, and (0, 1) in the next
        basis = np.zeros(shape)
        for side, channels in enumerate(pairs_of(rope).read):
            basis[:, side::2, :, channels] = 1
        return basis
    exponent = 10 if case.format == FLOAT16 else 60
    scale = {"random": 1, "tiny": 2.0**-exponent, "huge": 2.0**exponent}[probe.data]
    return round_to(draws.uniform(seed, shape) * scale, case.format)


def _small_integers(seed: str, shape: tuple[int, ...]) -> Floats:
    return (draws.below(seed, shape, 2 * EXACT_INTEGERS + 1) - EXACT_INTEGERS).astype(np.float64)


def _given_table(case: Case, tokens: Tokens) -> tuple[Tensors, Turning]:
    """The table as the kernel takes it, and the turning that those very entries describe."""
    call, rope, format = case.call, case.rope, case.table_format
    angles, rows = call.takes("angles"), case.probe.reach
    if case.probe.data == "integers":
        shape = (1, 1, rows) if call.whole_cache else per_pair(rope, tokens.positions).shape[:-1]
        entries = tuple(_small_integers(f"{case.id}/table", (2, *shape, rope.rotary_dim // 2)))
        entries = tuple(_tensor(entry, format) for entry in entries)
    elif call.whole_cache:
        entries = _cache(rope, rows, format, angles)
    else:
        entries = _entries(Turning.at(rope, tokens.positions), format, angles)

    if call.whole_cache:
        looked_up = (
            per_pair(rope, tokens.positions).astype(np.int64),
            np.arange(rope.rotary_dim // 2),
        )
        used = [entry[0, 0][looked_up].astype(np.float64) for entry in entries]
        handed = [entry[0, 0] for entry in entries]
    else:
        used = [entry.astype(np.float64) for entry in entries]
        handed = [from_canonical(entry, table_axes(call.layout)) for entry in entries]
    if angles:
        return spelt(case, handed), Turning.by_angles(rope, used[0])
    return spelt(case, handed), Turning.by_table(rope, used[0], used[1], format)


def _entries(turning: Turning, format: Format, angles: bool) -> tuple[NDArray[Any], ...]:
    return (_tensor(turning.angles(), format),) if angles else turning.table(format)


@lru_cache(maxsize=12)
def _cache(rope: Rope, rows: int, format: Format, angles: bool) -> tuple[NDArray[Any], ...]:
    """Row p holds every pair's entries for position p."""
    positions = np.arange(rows, dtype=np.float64)[None]
    if rope.axes:
        positions = np.broadcast_to(positions, (3, *positions.shape))
    return _entries(Turning.at(rope, positions), format, angles)


def spelt(case: Case, compact: list[NDArray[Any]]) -> Tensors:
    kind = case.call.table_kind
    if kind == "cos_sin":
        return {kind: np.concatenate(compact, -1)}
    columns = table_columns(case.call.table, case.rope.rotary_dim)
    formed = compact if case.call.table == "compact" else [e.take(columns, -1) for e in compact]
    if kind == "freqs_cis":
        return {kind: np.stack(formed, -1).view(np.complex64)[..., 0]}
    return dict(zip(["angles"] if kind == "angles" else ["cos", "sin"], formed, strict=True))
