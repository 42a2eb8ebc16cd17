"""Mistakes about axes: those of a tensor, and those of a position that has several."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import permutations

import numpy as np

from ropespec.conformance.diagnosis.catalogue.conventions import by_columns
from ropespec.conformance.diagnosis.context import CallContext
from ropespec.conformance.diagnosis.estimate import Estimate, Table
from ropespec.conformance.diagnosis.mistake import (
    FROM_PARAMETERS,
    WITH_DATA,
    WITH_OWN_TABLE,
    WITH_TOKENS,
    Clues,
    Family,
    Mistake,
    Trial,
    Turn,
    moving,
)
from ropespec.conformance.diagnosis.phrases import joined, span
from ropespec.conformance.diagnosis.refitting import nearest
from ropespec.oracle.evaluate.arrays import Floats, Integers
from ropespec.oracle.geometry import pairs_of
from ropespec.oracle.grids import grid_positions
from ropespec.spec.axes import Axial, MRope
from ropespec.spec.rope import Rope
from ropespec.spec.rotation import LADDER, e

_OWN_AXIS = "give each pair the position on its own axis"


def _axes_confused() -> Iterator[Mistake]:
    fix = "check the declared layout, and the axis along which the table is broadcast"

    def along_heads(context: CallContext, name: str, rows: Floats) -> Floats:
        heads = context.data[name].shape[1]
        return np.arange(heads, dtype=np.float64).reshape(1, heads, 1, 1)

    def reshaped(context: CallContext, name: str, rows: Floats) -> Floats:
        batch, _, tokens, pairs = rows.shape
        return rows.reshape(tokens, batch, 1, pairs).transpose(1, 2, 0, 3)

    def regrouped(context: CallContext, name: str, rows: Floats) -> Floats:
        batch, heads, tokens, _ = context.data[name].shape
        full = np.broadcast_to(rows, (batch, heads, tokens, rows.shape[-1]))
        if context.signature.layout == "bhsd":
            return full.transpose(0, 2, 1, 3).reshape(full.shape)
        return full.reshape(batch, tokens, heads, -1).transpose(0, 2, 1, 3)

    def first_rows(context: CallContext, name: str, rows: Floats) -> Floats:
        return rows[:, :, np.arange(context.data[name].shape[1]) % max(rows.shape[2], 1)].swapaxes(
            1, 2
        )

    id = "axis-confusion.heads-for-tokens"
    heads = "positions run along the head axis, not the token axis"
    yield Mistake(id, heads, fix, WITH_DATA, spread=lambda context, name, rows: rows.swapaxes(1, 2))
    yield Mistake(id, heads, fix, WITH_DATA, lambda s: s.has_positions, spread=along_heads)
    yield Mistake(id, heads, fix, WITH_DATA, lambda s: s.positions().size > 0, spread=first_rows)
    yield Mistake(
        id,
        "positions run along the head axis when there are as many heads as tokens",
        "do not tell the layout from the sizes",
        WITH_DATA,
        lambda context: any(data.shape[1] == data.shape[2] for data in context.data.values()),
        spread=lambda context, name, rows: (
            rows.swapaxes(1, 2) if context.data[name].shape[1] == rows.shape[2] else rows
        ),
    )
    summary = "you reshape the data where its head and token axes must be transposed"
    yield Mistake(id, summary, fix, WITH_DATA, lambda s: s.positions().size > 0, spread=regrouped)
    id = "axis-confusion.rows-for-tokens"
    summary = "the batch and token axes are swapped"
    yield Mistake(
        id, summary, fix, WITH_DATA, spread=lambda context, name, rows: rows.swapaxes(0, 2)
    )
    summary = "the positions are reshaped where their batch and token axes must be transposed"
    yield Mistake(id, summary, fix, spread=reshaped)
    yield Mistake(
        "axis-confusion.heads-for-rows",
        "the table's batch axis lines up with the data's heads",
        "give the table an axis of size 1 for the heads",
        WITH_DATA,
        spread=lambda context, name, rows: rows.swapaxes(0, 1),
    )


def _has_axes(context: CallContext) -> bool:
    return context.rope.axes is not None


def _one_axis(axis: int) -> Mistake:
    return moving(
        "mrope-axes.one-axis",
        f"every pair takes its position from axis {axis}",
        _OWN_AXIS,
        lambda context, name, p: p[[min(axis, len(p) - 1)] * len(p)],
        _has_axes,
    )


def _followed(trial: Trial) -> list[tuple[Estimate, Integers]]:
    """Each channel by the axis that it follows in every token and head."""
    return nearest(trial, [*map(_one_axis, range(len(trial.context.positions())))], (0, 1, 2))


def _strays(clues: Clues) -> Iterator[str]:
    rope, axis_of_channel = clues.context.rope, _followed(clues)[0][1].ravel()
    assert rope.axes is not None
    strays = [
        f"axis {axis} also turns pair{'s' * (len(pairs) > 1)} {span(pairs)}"
        for axis in range(len(clues.context.positions()))
        if (pairs := set(clues.pair_of_channel[axis_of_channel == axis].tolist()))
    ]
    if strays:
        shares = joined([*map(str, rope.axes.pairs(rope.rotary_dim))])
        yield f"where the axes should have {shares} pairs, {joined(strays)}"


def _other_split(example: str) -> Mistake:
    return Mistake(
        "mrope-axes.sections",
        f"the frequencies are right, but are split among the axes in the wrong places: {example}",
        "split by the config's sections or widths, and check whether you count pairs or channels",
        tuple(scope for scope in WITH_TOKENS if not scope.mixes_tokens),
        lambda context: _has_axes(context) and context.has_positions,
        refitted=lambda trial: [estimate for estimate, _ in _followed(trial)],
    )


def _over_the_whole_width(context: CallContext, ladder: Floats) -> Floats:
    assert context.rope.axes is not None
    shares = np.array(context.rope.axes.pairs(context.rope.rotary_dim))
    return np.asarray(ladder ** (shares.repeat(shares) / shares.sum()))


def _several_axes() -> Iterator[Mistake]:
    def has_sections(context: CallContext) -> bool:
        return isinstance(context.rope.axes, MRope)

    def other_order(context: CallContext, rope: Rope) -> Rope:
        assert isinstance(rope.axes, MRope)
        return replace(rope, axes=replace(rope.axes, interleaved=not rope.axes.interleaved))

    def sectioned(split: Callable[[tuple[int, ...]], tuple[int, ...]], how: str) -> Mistake:
        def change(context: CallContext, rope: Rope) -> Rope:
            assert isinstance(rope.axes, MRope)
            return replace(rope, axes=replace(rope.axes, sections=split(rope.axes.sections)))

        fix = "give each axis the number of pairs that mrope_section says"
        return Mistake("mrope-axes.sections", how, fix, when=has_sections, rope=change)

    fix = _OWN_AXIS
    for axis in range(3):
        yield _one_axis(axis)
    of_four = (0, 2, 1, 3), (0, 1, 3, 2), (3, 1, 2, 0), (3, 2, 1, 0)
    for order in (*list(permutations(range(3)))[1:], (1, 0), *of_four):
        yield moving(
            "mrope-axes.order",
            f"you take the axes in the order {order}",
            fix,
            lambda context, name, positions, order=order: positions[list(order)],  # type: ignore[misc]
            lambda context, order=order: (
                _has_axes(context) and len(context.positions()) == len(order)
            ),  # type: ignore[misc]
        )
    yield moving(
        "mrope-axes.one-axis",
        "the pairs of the fourth axis take their position from the first",
        fix,
        lambda context, name, positions: positions[[0, 1, 2, 0]],
        lambda context: _has_axes(context) and len(context.positions()) == 4,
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
        when=lambda context: (
            _has_axes(context)
            and not has_sections(context)
            and context.signature.scope.computes_table
        ),
        formulas={e: LADDER.defines[e]},
    )

    yield Mistake(
        "mrope-axes.ladder-width",
        "each axis's exponents are divided by the whole rotated width",
        "divide them by the axis's own width",
        FROM_PARAMETERS,
        lambda context: isinstance(context.rope.axes, Axial),
        frequencies=_over_the_whole_width,
    )

    def own_ladders(context: CallContext, rope: Rope) -> Rope:
        assert isinstance(rope.axes, MRope)
        return replace(rope, axes=Axial(tuple(2 * count for count in rope.axes.sections)))

    yield Mistake(
        "mrope-axes.own-ladders",
        "each axis restarts the ladder of frequencies",
        "cut one ladder into the sections",
        when=lambda context: has_sections(context) and context.signature.scope.computes_table,
        rope=own_ladders,
    )


def _blocks(rope: Rope) -> list[Integers]:
    """The pairs of each axis."""
    assert rope.axes is not None
    return np.split(np.arange(rope.rotary_dim // 2), np.cumsum(rope.axes.pairs(rope.rotary_dim)))


def _axis_by_axis() -> Iterator[Mistake]:
    """A kernel may treat each axis's channels as a head of their own."""

    def tiled(rope: Rope) -> Integers:
        return np.concatenate([np.tile(block, 2) for block in _blocks(rope)])

    def by_tiles(context: CallContext, turn: Turn, data: Floats, table: Table) -> Estimate:
        return by_columns(tiled(table.rope), turn, data, table)

    def in_halves(context: CallContext, turn: Turn, data: Floats, table: Table) -> Estimate:
        read, order = pairs_of(table.rope).read, np.arange(data.shape[-1])
        order[read] = read.min() + np.argsort(tiled(table.rope), kind="stable").reshape(-1, 2).T
        return turn(data[..., order], table).reordered(np.argsort(order))

    yield Mistake(
        "pairing.within-axis",
        "you pair the two halves of each axis's own channels",
        "pair the channels as declared, across the whole rotated width",
        WITH_DATA,
        _has_axes,
        turn=in_halves,
    )
    yield Mistake(
        "pairing.table-form",
        "you tile each axis's frequencies, so the two channels of a pair get different angles",
        "join the axes first, and then lay the whole table out for the declared pairing",
        WITH_OWN_TABLE,
        _has_axes,
        turn=by_tiles,
    )


def _grids() -> Iterator[Mistake]:
    def wrong(
        id: str, summary: str, fix: str, place: Callable[[Integers, int, bool], Floats]
    ) -> Mistake:
        def change(context: CallContext, name: str, positions: Floats) -> Floats:
            assert context.inputs.grids is not None
            return place(context.inputs.grids, context.signature.merge, context.signature.packed)

        return moving(id, summary, fix, change, lambda context: context.signature.takes("grid"))

    def swapped(grids: Integers, merge: int, packed: bool) -> Floats:
        return grid_positions(np.c_[grids[:, :-2], grids[:, :-3:-1]], merge, packed)

    fix = "a token's coordinates are its index in the grid, with the last axis running fastest"
    yield wrong("mrope-axes.grid-sizes", "you exchange the grid's last two sizes", fix, swapped)
    yield wrong(
        "mrope-axes.grid-order",
        "the first axis of the grid runs fastest",
        fix,
        lambda grids, merge, packed: grid_positions(grids[:, ::-1], merge, packed)[::-1],
    )
    yield wrong(
        "mrope-axes.grid-tiles",
        "you go through the grid row by row, and not by the squares that are merged",
        "go through each square of `merge` by `merge` tokens before the next",
        lambda grids, merge, packed: grid_positions(grids, 1, packed),
    )


def _full_tables() -> Iterator[Mistake]:
    def has_one(context: CallContext) -> bool:
        return context.signature.full_table

    summary = "both channels of a pair use one cosine and one sine"
    fix = 'read each channel\'s own column, or declare table="tiled" or "repeated"'
    for side in ((0, 0), (1, 1), (0, 1)):
        yield Mistake("pairing.shared-entries", summary, fix, when=has_one, sides=(side, side))
    yield Mistake(
        "backward.own-sine",
        "your backward pass negates each channel's own sine",
        "in the transpose, a channel takes the sine of its mate",
        when=has_one,
        backward_only=True,
        sides=((0, 0), (1, 1)),
    )


MISTAKES = (*_axes_confused(), *_several_axes(), *_axis_by_axis(), *_grids(), *_full_tables())
LAST_RESORTS = (Family(_other_split, "", _strays),)
