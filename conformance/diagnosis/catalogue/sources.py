"""Mistakes in where a value is read from: another channel, tensor or place in the table."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ropespec.conformance.diagnosis.context import CallContext
from ropespec.conformance.diagnosis.estimate import Estimate, Table
from ropespec.conformance.diagnosis.mistake import (
    ROTATING,
    WITH_DATA,
    Family,
    Mistake,
    Trial,
    Turn,
    is_partial,
)
from ropespec.conformance.diagnosis.refitting import nearest, reading_anything
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.oracle.geometry import pairs_of
from ropespec.spec.call.scopes import APPLY
from ropespec.spec.rope import Rope

Width = Callable[[Rope], int]


def _rotated(rope: Rope) -> int:
    return rope.rotary_dim


def _head(rope: Rope) -> int:
    return rope.head_dim


def _padded(rope: Rope) -> int:
    return 1 << (rope.rotary_dim - 1).bit_length()


def _lookup(
    of_row: Width, of_sines: Width, of_pairs: Width, context: CallContext, rows: Floats
) -> list[Floats]:
    """The kernel may take another width for a row, for where its sines start, and to rotate."""
    rope, (cos, sin) = context.rope, context.inputs.table
    pairs, columns = rope.rotary_dim // 2, np.arange(of_pairs(rope) // 2)
    packed = context.signature.takes("cos_sin")
    parts = 2 if packed else 1  # of a row

    def read(start: int, tables: tuple[Floats, ...]) -> Floats:
        index = rows.astype(np.int64) * (parts * of_row(rope) // 2) + start + columns
        row, column = np.divmod(index, parts * pairs)
        inside = (row >= 0) & (row < len(cos))
        entries = [table[row * inside, column % pairs].astype(np.float64) for table in tables]
        return np.where(inside, np.choose(column // pairs, entries), np.nan)

    if packed:
        return [read(0, (cos, sin)), read(of_sines(rope) // 2, (cos, sin))]
    return [read(0, (cos,)), read(0, (sin,))]


def _has_flat_cache(context: CallContext) -> bool:
    signature = context.signature
    compact = signature.takes("cos_sin") or (
        signature.takes("cos") and signature.table == "compact"
    )
    return signature.whole_cache and compact


def _table_widths() -> Iterator[Mistake]:
    fix = "take the rotated width from the table, and its row stride from the tensor"
    whole = Mistake(
        "partial-rotary.whole-head",
        "you take the whole head for the rotated width, and read past the end of the table's row",
        f"{fix}; pass the other channels through",
        (APPLY,),
        lambda context: _has_flat_cache(context) and is_partial(context),
        rope=lambda context, rope: replace(rope, rotary_dim=rope.head_dim),
    )
    for of_row, of_sines in ((_head, _head), (_rotated, _head), (_rotated, _rotated)):
        yield replace(whole, lookup=partial(_lookup, of_row, of_sines, _head))
    for id, width, words in (
        ("partial-rotary.table-address", _head, "the head's width"),
        ("non-power-of-two.table-address", _padded, "the width rounded up to a power of two"),
    ):
        for what, of_row, of_sines in (
            ("row", width, _rotated),
            ("sines", _rotated, width),
            ("row and its sines", width, width),
        ):
            yield Mistake(
                id,
                f"you find the table's {what} by {words}, and not by the rotated width",
                fix,
                (APPLY,),
                lambda c, width=width: _has_flat_cache(c) and width(c.rope) != c.rope.rotary_dim,  # type: ignore[misc]
                lookup=partial(_lookup, of_row, of_sines, _rotated),
            )


def _mates() -> Iterator[Mistake]:
    """Wrong forms of rotate_half, in x cos + rotate_half(x) sin."""

    def using(
        rotate_half: Callable[[Floats], Floats],
        context: CallContext,
        turn: Turn,
        data: Floats,
        table: Table,
    ) -> Estimate:
        first, second = read = pairs_of(table.rope).read
        window, mates = np.sort(read, None), data.copy()
        mates[..., window] = rotate_half(data[..., window])
        for_first, for_second = data.copy(), data.copy()
        for_first[..., second], for_second[..., first] = -mates[..., first], mates[..., second]
        turned = turn(for_first, table)
        return turned.patched(turned.channels(1), turn(for_second, table))

    def alternating(x: Floats) -> Floats:
        first, second = np.split(x, 2, -1)
        return np.stack([-second, first], -1).reshape(x.shape)

    def unswapped(x: Floats) -> Floats:
        first, second = np.split(x, 2, -1)
        return np.concatenate([-first, second], -1)

    forms: dict[str, Callable[[Floats], Floats]] = {
        "takes the odd and the even channels, and joins them as halves": lambda x: np.c_[
            -x[..., 1::2], x[..., ::2]
        ],
        "takes the two halves, and joins them as neighbours": alternating,
        "negates the first half, and does not swap the two": unswapped,
    }
    for does, form in forms.items():
        yield Mistake(
            "pairing.rotate-half",
            f"your rotate_half {does}",
            "use cat(-x2, x1) of the halves for the half pairing, and stack(-odd, even) for the "
            "interleaved one",
            WITH_DATA,
            turn=partial(using, form),
            general=True,  # with one pair, it is any of several mistakes of sign
        )


def _other_tensor(by_group: bool, context: CallContext, name: str, data: Floats) -> Floats:
    other = context.data.get({"q": "k", "k": "q"}.get(name, name), data)
    heads, theirs = np.arange(data.shape[1]), other.shape[1]
    return other[:, heads * theirs // len(heads) if by_group else heads % theirs]


def _crossed(_: None) -> Mistake:
    def pieced(trial: Trial) -> list[Estimate]:
        options = [replace(whole, load=partial(_other_tensor, each)) for each in (False, True)]
        return [estimate for estimate, _ in nearest(trial, options, (0, 2))]

    whole = Mistake(
        "pairing.other-tensor",
        "results of q are computed from k's channels, or those of k from q's",
        "compute both channels of each result from that tensor's own pair",
        ROTATING,
        lambda context: "q" in context.data and "k" in context.data,
        load=partial(_other_tensor, False),
    )
    return replace(whole, refitted=pieced)


MISTAKES = (*map(reading_anything, _table_widths()), *_mates())
LAST_RESORTS = (Family(_crossed, None, lambda clues: [None]),)
