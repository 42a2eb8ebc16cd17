"""Mistakes in which channels of a head are rotated."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ropespec.conformance.diagnosis.context import CallContext
from ropespec.conformance.diagnosis.estimate import Estimate, Table
from ropespec.conformance.diagnosis.mistake import (
    FROM_PARAMETERS,
    ROTATING,
    WITH_DATA,
    WITH_OWN_TABLE,
    Mistake,
    Turn,
    is_partial,
    scaled_by,
)
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.spec.axes import MRope
from ropespec.spec.call.scopes import PERMUTE
from ropespec.spec.rope import Rope
from ropespec.spec.rotation import d, e, i, r
from ropespec.spec.scalings.linear import Linear
from ropespec.spec.scalings.proportional import Proportional, live


def _across_the_head(context: CallContext, turn: Turn, data: Floats, table: Table) -> Estimate:
    """The window's pairs lie half a head apart, as proportional RoPE's do."""
    pairs, half = table.rope.rotary_dim // 2, data.shape[-1] // 2
    taken = np.r_[:pairs, half : half + pairs]
    order = np.r_[taken, np.delete(np.arange(data.shape[-1]), taken)]
    return turn(data[..., order], table).reordered(np.argsort(order))


def _first_half_of_the_pairs(
    context: CallContext, turn: Turn, data: Floats, table: Table
) -> Estimate:
    pairs = table.rope.rotary_dim // 4
    narrow = replace(table.rope, rotary_dim=2 * pairs)
    entries = {name: v[..., :pairs] if np.ndim(v) else v for name, v in table.entries.items()}
    return turn(data, replace(table, rope=narrow, entries=entries))


def _window_moved(context: CallContext, name: str, result: Estimate) -> Estimate:
    rotated = result.channels()
    goes_last = rotated if context.rope.window == "leading" else ~rotated
    return result.reordered(np.argsort(goes_last, kind="stable"))


def _as_prefix(context: CallContext, rope: Rope) -> Rope:
    assert isinstance(rope.scaling, Proportional)
    pairs = rope.values()[live]
    assert isinstance(pairs, int)
    return replace(rope, rotary_dim=2 * pairs, scaling=Linear(rope.scaling.factor))


def _whole_head(context: CallContext, rope: Rope) -> Rope:
    """M-RoPE's further pairs go to the axis that has the end of the ladder."""
    axes = rope.axes
    if isinstance(axes, MRope):
        sections = list(axes.sections)
        last = 0 if axes.interleaved and len(sections) == 3 else -1
        sections[last] += (rope.head_dim - rope.rotary_dim) // 2
        axes = replace(axes, sections=tuple(sections))
    return replace(rope, rotary_dim=rope.head_dim, axes=axes)


def _window() -> Iterator[Mistake]:
    yield Mistake(
        "partial-rotary.whole-head",
        "you take the whole head for the rotated width",
        "use rotary_dim, or partial_rotary_factor, and pass the other channels through",
        (*WITH_OWN_TABLE, PERMUTE),
        is_partial,
        rope=_whole_head,
    )
    yield Mistake(
        "partial-rotary.factor-twice",
        "you apply partial_rotary_factor to the rotated width, which already includes it",
        "use rotary_dim, or the head's width times the factor",
        WITH_OWN_TABLE,
        is_partial,
        rope=lambda context, rope: replace(
            rope, rotary_dim=max(2, rope.rotary_dim**2 // rope.head_dim // 2 * 2)
        ),
    )
    halved = Mistake(
        "partial-rotary.half-width",
        "you take the number of pairs for the rotated width, and rotate half of the channels",
        "the rotated width is twice the number of frequencies, or of a compact table's columns",
        WITH_OWN_TABLE,
        lambda context: context.rope.rotary_dim > 2,
        rope=lambda context, rope: replace(rope, rotary_dim=rope.rotary_dim // 4 * 2),
        general=True,  # where half of the head rotates, it is the factor applied twice
    )
    yield halved
    yield replace(halved, scopes=WITH_DATA, rope=None, turn=_first_half_of_the_pairs)
    across = Mistake(
        "partial-rotary.pairs-across-head",
        "a channel's partner lies half the head away, not half the rotated width",
        "pair channel i with i + rotary_dim / 2",
        WITH_DATA,
        lambda context: is_partial(context) and context.rope.pairing == "half",
        turn=_across_the_head,
    )
    yield across
    for spread in ({r: d}, {e: 2 * i / d}):
        yield replace(
            across,
            id="partial-rotary.as-proportional",
            summary="you take both the exponent and the distance to a channel's partner from the "
            "head's width, as proportional RoPE does",
            fix="divide the exponent by rotary_dim, and pair channel i with i + rotary_dim / 2",
            scopes=WITH_OWN_TABLE,
            formulas=spread,
        )
    yield Mistake(
        "partial-rotary.parts-swapped",
        "the rotated channels and the others are joined in the wrong order",
        "put each part back where it was",
        ROTATING,
        is_partial,
        store=_window_moved,
    )
    for spelt, fill in (("zeroed", 0.0), ("never written", np.nan)):
        yield Mistake(
            "partial-rotary.tail-lost",
            f"the channels outside the rotated window are {spelt}",
            "copy them to the result",
            WITH_DATA,
            is_partial,
            store=lambda context, name, result, fill=fill: result.patched(~result.channels(), fill),  # type: ignore[misc]
        )
    for formulas in ({}, {e: 2 * i / d}):
        yield Mistake(
            "partial-rotary.prefix-for-proportional",
            "you treat proportional RoPE as partial rotary, and rotate a prefix of the head",
            "pair across the whole head, and give the slow pairs the frequency 0",
            WITH_OWN_TABLE,
            scaled_by("proportional"),
            rope=_as_prefix,
            formulas=formulas,
        )
    yield Mistake(
        "partial-rotary.every-pair",
        "you turn every pair of proportional RoPE",
        "give the pairs past partial_rotary_factor the frequency 0",
        FROM_PARAMETERS,
        scaled_by("proportional"),
        formulas={live: d},
    )


MISTAKES = tuple(_window())
