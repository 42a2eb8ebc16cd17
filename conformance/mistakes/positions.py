"""Mistakes in which position, or which row of the table, a token gets."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import permutations

import numpy as np

from ropespec.conformance.mistakes.mistake import WITH_DATA, Clues, Condition, Family, Mistake
from ropespec.conformance.mistakes.scene import Scene
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.spec.axes import Axial, MRope
from ropespec.spec.rope import Rope
from ropespec.spec.rotation import LADDER, e

Change = Callable[[Scene, str, Floats], Floats]


def _moving(
    id: str, summary: str, fix: str, change: Change, when: Condition | None = None
) -> Mistake:
    def applies(scene: Scene) -> bool:
        return scene.has_positions and (when is None or when(scene))

    return Mistake(id, summary, fix, when=applies, positions=change)


def _counted(positions: Floats) -> Floats:
    return np.broadcast_to(np.arange(positions.shape[-1], dtype=np.float64), positions.shape)


def _for_only(role: str, change: Change) -> Change:
    return lambda scene, name, values: change(scene, name, values) if name == role else values


def _rows() -> Iterator[Mistake]:
    fix = "index the positions, or the table, by batch row as well as by token"
    for which, pick in (("first", slice(1)), ("last", slice(-1, None))):
        yield Mistake(
            "per-row-positions.one-row",
            f"every batch row gets the {which} row's positions",
            fix,
            spread=lambda scene, name, rows, pick=pick: rows[pick],  # type: ignore[misc]
        )
    yield _moving(
        "per-row-positions.assumed-consecutive",
        "you take each row's first position, and count up from it",
        "use every position: a row's positions need not be consecutive",
        lambda scene, name, positions: positions[..., :1] + _counted(positions),
    )
    yield _moving(
        "per-row-positions.assumed-consecutive",
        "you take each row's last position, and count back from it",
        "use every position: a row's positions need not be consecutive",
        lambda scene, name, positions: positions[..., -1:] - _counted(positions)[..., ::-1],
    )
    yield _moving(
        "per-row-positions.assumed-consecutive",
        "you take the call's first position, and count up from it in every row",
        "use every position: rows differ, and need not be consecutive",
        lambda scene, name, positions: positions[..., :1, :1] + _counted(positions),
    )


def _from_zero() -> Iterator[Mistake]:
    fix = "rotate each token by its position, which in decoding is the cache's length plus its row"

    def counted(scene: Scene, name: str, positions: Floats) -> Floats:
        return _counted(positions) if scene.lengths is None else scene.places

    id = "decode-offset.ignored"
    yield _moving(id, "you count positions from 0, whatever the call says", fix, counted)
    for role, noun in (("q", "queries"), ("k", "keys")):
        summary = f"you count the {noun}' positions from 0, whatever the call says"
        yield _moving(id, summary, fix, _for_only(role, counted))
    yield _moving(
        "decode-offset.query-positions-for-keys",
        "you rotate the cached keys by the query's position",
        "rotate the keys by k_positions",
        _for_only("k", lambda scene, name, keys: scene.positions()[..., -1:] + 0 * keys),
        lambda scene: scene.positions("k_positions").shape != scene.positions().shape,
    )


def _packed() -> Iterator[Mistake]:
    def packed(scene: Scene) -> bool:
        return scene.lengths is not None

    def skipping_empty(scene: Scene, name: str, positions: Floats) -> Floats:
        assert scene.lengths is not None
        lengths = scene.lengths[scene.lengths > 0]
        starts = scene.tensors["offsets"].numpy(force=True)[: len(lengths)]
        return np.asarray(np.repeat(starts, lengths) + scene.places)

    fix = "a token's position is its sequence's offset plus its index less that sequence's start"
    yield _moving(
        "packed-varlen.no-restart",
        "positions do not restart at each packed sequence",
        fix,
        lambda scene, name, positions: scene.offsets + _counted(positions),
        packed,
    )
    yield _moving(
        "packed-varlen.no-restart",
        "you count positions along the whole packed batch",
        fix,
        lambda scene, name, positions: _counted(positions),
        packed,
    )
    yield _moving(
        "packed-varlen.first-offset",
        "every packed sequence starts at the first one's offset",
        fix,
        lambda scene, name, positions: scene.offsets[:, :1] + scene.places,
        packed,
    )
    yield _moving(
        "packed-varlen.empty-sequence",
        "an empty sequence puts the later ones out of step with their offsets",
        "find a token's sequence by searching cu_seqlens, which may repeat a value",
        skipping_empty,
        lambda scene: packed(scene) and scene.call.takes("offsets"),
    )

    def from_the_top(scene: Scene, name: str, rows: Floats) -> Floats:
        return rows[:, :, scene.places[0].astype(np.int64)]

    yield Mistake(
        "packed-varlen.table-start",
        "each packed sequence reads the per-token rows from their start",
        "add the sequence's start, from cu_seqlens, to the row",
        when=packed,
        spread=from_the_top,
    )


def _axes_confused() -> Iterator[Mistake]:
    fix = "check the declared layout, and the axis along which the table is broadcast"

    def along_heads(scene: Scene, name: str, rows: Floats) -> Floats:
        heads = scene.data[name].shape[1]
        return np.arange(heads, dtype=np.float64).reshape(1, heads, 1, 1)

    def reshaped(scene: Scene, name: str, rows: Floats) -> Floats:
        batch, _, tokens, pairs = rows.shape
        return rows.reshape(tokens, batch, 1, pairs).transpose(1, 2, 0, 3)

    def regrouped(scene: Scene, name: str, rows: Floats) -> Floats:
        batch, heads, tokens, _ = scene.data[name].shape
        full = np.broadcast_to(rows, (batch, heads, tokens, rows.shape[-1]))
        if scene.call.layout == "bhsd":
            return full.transpose(0, 2, 1, 3).reshape(full.shape)
        return full.reshape(batch, tokens, heads, -1).transpose(0, 2, 1, 3)

    def first_rows(scene: Scene, name: str, rows: Floats) -> Floats:
        return rows[:, :, np.arange(scene.data[name].shape[1]) % max(rows.shape[2], 1)].swapaxes(
            1, 2
        )

    id = "axis-confusion.heads-for-tokens"
    heads = "positions run along the head axis, not the token axis"
    yield Mistake(id, heads, fix, WITH_DATA, spread=lambda scene, name, rows: rows.swapaxes(1, 2))
    yield Mistake(id, heads, fix, WITH_DATA, lambda s: s.has_positions, spread=along_heads)
    yield Mistake(id, heads, fix, WITH_DATA, lambda s: s.positions().size > 0, spread=first_rows)
    summary = "you reshape the data where its head and token axes must be transposed"
    yield Mistake(id, summary, fix, WITH_DATA, lambda s: s.positions().size > 0, spread=regrouped)
    id = "axis-confusion.rows-for-tokens"
    summary = "the batch and token axes are swapped"
    yield Mistake(id, summary, fix, WITH_DATA, spread=lambda scene, name, rows: rows.swapaxes(0, 2))
    summary = "the positions are reshaped where their batch and token axes must be transposed"
    yield Mistake(id, summary, fix, spread=reshaped)
    yield Mistake(
        "axis-confusion.heads-for-rows",
        "the table's batch axis lines up with the data's heads",
        "give the table an axis of size 1 for the heads",
        WITH_DATA,
        spread=lambda scene, name, rows: rows.swapaxes(0, 1),
    )


def _several_axes() -> Iterator[Mistake]:
    def has_axes(scene: Scene) -> bool:
        return scene.rope.axes is not None

    def has_sections(scene: Scene) -> bool:
        return isinstance(scene.rope.axes, MRope)

    def other_order(scene: Scene, rope: Rope) -> Rope:
        assert isinstance(rope.axes, MRope)
        return replace(rope, axes=replace(rope.axes, interleaved=not rope.axes.interleaved))

    def sectioned(split: Callable[[tuple[int, ...]], tuple[int, ...]], how: str) -> Mistake:
        def change(scene: Scene, rope: Rope) -> Rope:
            assert isinstance(rope.axes, MRope)
            return replace(rope, axes=replace(rope.axes, sections=split(rope.axes.sections)))

        fix = "give each axis the number of pairs that mrope_section says"
        return Mistake("mrope-axes.sections", how, fix, when=has_sections, rope=change)

    fix = "give each pair the position on its own axis"
    for axis in range(3):
        yield _moving(
            "mrope-axes.one-axis",
            f"every pair takes its position from axis {axis}",
            fix,
            lambda scene, name, p, axis=axis: p[[min(axis, len(p) - 1)] * len(p)],  # type: ignore[misc]
            has_axes,
        )
    for order in (*list(permutations(range(3)))[1:], (1, 0)):
        yield _moving(
            "mrope-axes.order",
            f"you take the axes in the order {order}",
            fix,
            lambda scene, name, positions, order=order: positions[list(order)],  # type: ignore[misc]
            lambda scene, order=order: has_axes(scene) and len(scene.positions()) == len(order),  # type: ignore[misc]
        )
    yield Mistake(
        "mrope-axes.interleaving",
        "you share the pairs among the axes in blocks where they take turns, or the reverse",
        'follow mrope_interleaved, or declare the other of axes="mrope" and "mrope-interleaved"',
        when=has_sections,
        rope=other_order,
    )
    yield sectioned(lambda sections: sections[::-1], "the axes' sections are in reverse order")

    def thirds(sections: tuple[int, ...]) -> tuple[int, ...]:
        each = sum(sections) // len(sections)
        return (sum(sections) - each * (len(sections) - 1), *[each] * (len(sections) - 1))

    yield sectioned(thirds, "you split the pairs evenly among the axes")
    yield Mistake(
        "mrope-axes.one-ladder",
        "one ladder of frequencies runs across all the axes",
        "give each axis a whole ladder of its own width",
        when=lambda scene: (
            has_axes(scene) and not has_sections(scene) and scene.call.scope != "apply"
        ),
        formulas={e: LADDER.defines[e]},
    )

    def own_ladders(scene: Scene, rope: Rope) -> Rope:
        assert isinstance(rope.axes, MRope)
        return replace(rope, axes=Axial(tuple(2 * count for count in rope.axes.sections)))

    yield Mistake(
        "mrope-axes.own-ladders",
        "each axis restarts the ladder of frequencies",
        "cut one ladder into the sections",
        when=lambda scene: has_sections(scene) and scene.call.scope != "apply",
        rope=own_ladders,
    )


def _offset(role: str | None) -> Family:
    def member(offset: int) -> Mistake:
        def change(scene: Scene, name: str, positions: Floats) -> Floats:
            return positions + offset * (role in (None, name))

        whose = {None: "your", "q": "the queries'", "k": "the keys'"}[role]
        return _moving(
            "decode-offset.constant",
            f"{whose} positions are off by {offset:+}",
            "the first token has position 0, and a decoded token the cache's length before it",
            change,
            lambda scene: role is None or role in scene.data,
        )

    return Family(member, 1, "integer", lambda scene: 0)


def _limits(clues: Clues) -> list[int]:
    """Round numbers between the first position that fails and the last before it that does not."""
    scene = clues.scene
    if not scene.has_positions or scene.call.scope == "permute":
        return []
    positions = np.abs(scene.positions()).reshape(-1, *scene.positions().shape[-2:]).max(0)
    wrong = np.logical_or.reduce([mask.any((1, 3)) for mask in clues.wrong.values()])
    if scene.call.scope in ("shift", "attention") or not wrong.any():  # other positions play a part
        return [2**k for k in range(6, int(positions.max(initial=0)).bit_length())]
    positions = np.broadcast_to(positions, wrong.shape)
    first = positions[wrong].min()
    passed = positions[positions < first].max(initial=0)
    powers = [2**k for k in range(2, 25)]
    rounds = [digits * 10**k for k in range(6, -1, -1) for digits in range(1, 100) if digits % 10]
    return [n for n in (*powers, *rounds) if passed <= n <= first + 1 and n > 3][:12]


def _wrapped(modulus: int) -> Mistake:
    return _moving(
        "out-of-range-input.wrapped",
        f"positions wrap round at {modulus:,}",
        "size the table by max_position_embeddings, or compute the angles",
        lambda scene, name, positions: positions % modulus,
    )


def _clamped(limit: int) -> Mistake:
    return _moving(
        "out-of-range-input.clamped",
        f"positions past {limit - 1:,} are taken for {limit - 1:,}",
        "size the table by max_position_embeddings, or compute the angles",
        lambda scene, name, positions: np.minimum(positions, limit - 1),
    )


def _index_types() -> Iterator[Mistake]:
    for dtype in (np.int16, np.uint16, np.int8, np.uint8):
        yield _moving(
            "index-dtype.narrow",
            f"positions pass through {dtype.__name__}, and wrap",
            "keep positions in int32 or int64",
            lambda scene, name, p, dtype=dtype: p.astype(np.int64).astype(dtype).astype(np.float64),  # type: ignore[misc]
        )

    def halves(scene: Scene, name: str, positions: Floats) -> Floats:
        words = positions.astype("<i8").ravel().view("<i4")
        return words[: positions.size].reshape(positions.shape).astype(np.float64)

    yield _moving(
        "index-dtype.reinterpreted",
        "you read int64 positions as twice as many int32 ones",
        "convert the positions, or dispatch on their dtype",
        halves,
        lambda scene: "positions" in scene.tensors and scene.tensors["positions"].itemsize == 8,
    )
    yield _moving(
        "index-dtype.truncated",
        "you drop the fraction of a real-valued position",
        "keep real-valued positions in float32",
        lambda scene, name, positions: np.trunc(positions),
        lambda scene: scene.call.real_positions,
    )


MISTAKES = (
    *_rows(),
    *_from_zero(),
    *_packed(),
    *_axes_confused(),
    *_several_axes(),
    *_index_types(),
)
FAMILIES = (
    *map(_offset, (None, "q", "k")),
    Family(_wrapped, 4096, _limits),
    Family(_clamped, 2048, _limits),
)
