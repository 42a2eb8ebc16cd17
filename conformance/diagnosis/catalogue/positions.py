"""Mistakes in which position, or which row of the table, a token gets."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ropespec.conformance.diagnosis.context import CallContext
from ropespec.conformance.diagnosis.mistake import (
    ROLES,
    ROTATING,
    Change,
    Clues,
    Family,
    Mistake,
    moving,
    only_in,
)
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.spec.call.scopes import ATTENTION

Size = Callable[[CallContext, str], Floats | int]  # for the tensor with this name

_WHOLE_TABLE = "size the table by max_position_embeddings, or compute the angles"


def _counted(positions: Floats) -> Floats:
    return np.broadcast_to(np.arange(positions.shape[-1], dtype=np.float64), positions.shape)


def _rows() -> Iterator[Mistake]:
    fix = "index the positions, or the table, by batch row as well as by token"
    for which, pick in (("first", slice(1)), ("last", slice(-1, None))):
        yield Mistake(
            "per-row-positions.one-row",
            f"every batch row gets the {which} row's positions",
            fix,
            spread=lambda context, name, rows, pick=pick: rows[pick],  # type: ignore[misc]
        )
    yield moving(
        "per-row-positions.one-row",
        "every batch row gets the positions of the row that starts latest",
        fix,
        lambda context, name, p: p[[p[:, 0].argmax()] * len(p)],
        lambda context: not context.rope.axes,
    )
    starts: dict[str, Callable[[Floats], Floats]] = {
        "each row's first position, and count up from it": lambda p: p[..., :1],
        "each row's last position, and count back from it": lambda p: p[..., -1:] + 1 - p.shape[-1],
        "the call's first position, and count up from it in every row": lambda p: p[..., :1, :1],
    }
    for how, start in starts.items():
        yield moving(
            "per-row-positions.assumed-consecutive",
            f"you take {how}",
            "use every position: rows differ, and need not be consecutive",
            lambda context, name, p, start=start: start(p) + _counted(p),  # type: ignore[misc]
            lambda context: not context.signature.consecutive,
        )


def _from_zero() -> Iterator[Mistake]:
    fix = "rotate each token by its position, which in decoding is the cache's length plus its row"

    def counted(context: CallContext, name: str, positions: Floats) -> Floats:
        return _counted(positions) if context.lengths is None else context.places

    summary = "you count positions from 0, whatever the call says"
    ignored = moving("decode-offset.ignored", summary, fix, counted)
    yield from (ignored, *(only_in(role, ignored) for role in ROLES))
    yield replace(
        ignored,
        id="backward.positions",
        summary="your backward pass counts positions from 0",
        fix="save the positions, or the offsets, for the backward pass",
        scopes=ROTATING,
        backward_only=True,
    )
    yield moving(
        "decode-offset.one-position",
        "every token gets the position of its sequence's first",
        fix,
        lambda context, name, p: (
            p - context.places if context.signature.consecutive else p[..., :1] + 0 * p
        ),
    )
    by_the_query = moving(
        "decode-offset.query-positions-for-keys",
        "you rotate the cached keys by the query's position",
        "rotate the keys by k_positions",
        lambda context, name, keys: context.positions()[..., -1:] + 0 * keys,
        lambda context: context.positions("k_positions").shape != context.positions().shape,
    )
    yield replace(by_the_query, only="k")


def _packed() -> Iterator[Mistake]:
    def packed(context: CallContext) -> bool:
        return context.lengths is not None

    def skipping_empty(context: CallContext, name: str, positions: Floats) -> Floats:
        assert context.lengths is not None
        lengths = context.lengths[context.lengths > 0]
        starts = context.inputs.offsets[: len(lengths)]
        return np.asarray(np.repeat(starts, lengths) + context.places)

    def running_on(context: CallContext, name: str, positions: Floats) -> Floats:
        first = (context.places == 0) & (_counted(positions) > 0)
        return np.where(first, np.roll(positions, 1, -1) + 1, positions)

    fix = "a token's position is its sequence's offset plus its index less that sequence's start"
    yield moving(
        "packed-varlen.no-restart",
        "positions do not restart at each packed sequence",
        fix,
        lambda context, name, positions: context.offsets + _counted(positions),
        packed,
    )
    yield moving(
        "packed-varlen.no-restart",
        "you count positions along the whole packed batch",
        fix,
        lambda context, name, positions: _counted(positions),
        packed,
    )
    yield moving(
        "packed-varlen.first-offset",
        "every packed sequence starts at the first one's offset",
        fix,
        lambda context, name, positions: context.offsets[:, :1] + context.places,
        packed,
    )
    yield moving(
        "packed-varlen.boundary",
        "the first token of each packed sequence is taken for the last of the one before",
        "token t belongs to sequence j if cu_seqlens[j] <= t < cu_seqlens[j + 1]",
        running_on,
        packed,
    )
    yield moving(
        "packed-varlen.empty-sequence",
        "an empty sequence puts the later ones out of step with their offsets",
        "find a token's sequence by searching cu_seqlens, which may repeat a value",
        skipping_empty,
        lambda context: packed(context) and context.signature.takes("offsets"),
    )

    yield Mistake(
        "packed-varlen.table-start",
        "each packed sequence reads the per-token rows from their start",
        "add the sequence's start, from cu_seqlens, to the row",
        when=lambda context: packed(context) and not context.signature.consecutive,
        held=lambda context: context.places[0, context.inputs.held].astype(np.int64),
    )


def _shifted(offset: int) -> Mistake:
    return moving(
        "decode-offset.constant",
        f"your positions are off by {offset:+}",
        "the first token has position 0, and a decoded token the cache's length before it",
        lambda context, name, positions: positions + offset,
    )


def _offset(role: str | None) -> Family:
    def member(offset: int) -> Mistake:
        return only_in(role, _shifted(offset)) if role else _shifted(offset)

    return Family(member, 1, "integer", lambda context: 0)


def _own_tokens(context: CallContext, name: str) -> Floats:
    """For each token, the number of tokens that its sequence has in this call."""
    lengths = context.lengths
    return np.asarray(context.tokens if lengths is None else lengths.repeat(lengths), np.float64)


def _starts(context: CallContext, name: str) -> Floats:
    """For each token, the position of its sequence's first."""
    positions = context.positions()
    firsts = (_counted(positions) - context.places).astype(np.int64)
    return np.take_along_axis(positions, firsts, -1)


def _earlier_rows(context: CallContext, name: str) -> Floats:
    return np.arange(context.positions().shape[-2], dtype=np.float64)[:, None] * context.tokens


def _by_a_size() -> Iterator[Mistake]:
    """Sizes of the call that end up in a position. With a given call, each is some constant."""

    def added(size: Size, sign: int, context: CallContext, name: str, p: Floats) -> Floats:
        return p + sign * size(context, name)

    fix = "a token's position is the cache's length before this call, plus its index in the call"
    sizes: tuple[tuple[str, Size, int], ...] = (
        ("the number of tokens in the call, as after a cache's update", _own_tokens, 1),
        ("the number of tokens in the call", _own_tokens, -1),
        ("the number of tokens in the call, less one", lambda c, n: _own_tokens(c, n) - 1, 1),
        ("the number of tokens in the call, less one", lambda c, n: _own_tokens(c, n) - 1, -1),
        ("the sequence's offset, which is added twice", _starts, 1),
        ("the number of tokens in the batch rows before", _earlier_rows, 1),
        ("the number of heads", CallContext.heads, 1),
        ("the batch size", lambda context, name: context.batch, 1),
    )
    for what, size, sign in sizes:
        summary = f"your positions are too {'large' if sign > 0 else 'small'} by {what}"
        mistake = moving("decode-offset.call-size", summary, fix, partial(added, size, sign))
        mistake = replace(mistake, general=True)
        yield mistake
        if size is _own_tokens:  # attention's output does not say which tensor is wrong
            yield replace(only_in("q", mistake), scopes=(ATTENTION,))


def _limits(clues: Clues) -> list[int]:
    """Round numbers between the first position that fails and the last before it that does not."""
    context = clues.context
    if not context.has_positions:
        return []
    held = context.held_positions
    positions = np.abs(held).reshape(-1, *held.shape[-2:]).max(0)
    wrong = np.logical_or.reduce([mask.any((1, 3)) for mask in clues.wrong.values()])
    others = context.signature.takes("old_positions") or context.signature.scope.mixes_tokens
    if others or not wrong.any():  # a token's result then depends on more than its own position
        return [2**k for k in range(6, int(positions.max(initial=0)).bit_length())]
    positions = np.broadcast_to(positions, wrong.shape)
    first = positions[wrong].min()
    passed = positions[positions < first].max(initial=0)
    powers = [2**k for k in range(2, 25)]
    rounds = [digits * 10**k for k in range(6, -1, -1) for digits in range(1, 100) if digits % 10]
    return [n for n in (*powers, *rounds) if passed <= n <= first + 1 and n > 3][:12]


def _wrapped(modulus: int) -> Mistake:
    return moving(
        "out-of-range-input.wrapped",
        f"positions wrap round at {modulus:,}",
        _WHOLE_TABLE,
        lambda context, name, positions: positions % modulus,
    )


def _clamped(limit: int) -> Mistake:
    return moving(
        "out-of-range-input.clamped",
        f"positions past {limit - 1:,} are taken for {limit - 1:,}",
        _WHOLE_TABLE,
        lambda context, name, positions: np.minimum(positions, limit - 1),
    )


def _unturned(limit: int) -> Mistake:
    return moving(
        "out-of-range-input.unrotated",
        f"tokens at positions past {limit - 1:,} are not rotated",
        _WHOLE_TABLE,
        lambda context, name, positions: positions * (positions < limit),
    )


def _original_context() -> Iterator[Mistake]:
    def rows(context: CallContext) -> int:
        return getattr(context.rope.scaling, "original_max_position_embeddings", 0)

    past_the_end: dict[str, Change] = {
        "wrap round": lambda context, name, positions: positions % rows(context),
        "stop": lambda context, name, positions: np.minimum(positions, rows(context) - 1),
    }
    for how, change in past_the_end.items():
        yield moving(
            "out-of-range-input.original-context",
            f"positions {how} at original_max_position_embeddings",
            _WHOLE_TABLE,
            change,
            lambda context: rows(context) > 0,
        )


def _index_types() -> Iterator[Mistake]:
    for dtype in (np.int16, np.uint16, np.int8, np.uint8):
        yield moving(
            "index-dtype.narrow",
            f"positions pass through {dtype.__name__}, and wrap",
            "keep positions in int32 or int64",
            lambda context, name, p, dtype=dtype: (
                p.astype(np.int64).astype(dtype).astype(np.float64)
            ),  # type: ignore[misc]
        )

    def halves(context: CallContext, name: str, positions: Floats) -> Floats:
        words = positions.astype("<i8").ravel().view("<i4")
        return words[: positions.size].reshape(positions.shape).astype(np.float64)

    yield moving(
        "index-dtype.reinterpreted",
        "you read int64 positions as twice as many int32 ones",
        "convert the positions, or dispatch on their dtype",
        halves,
        lambda context: (
            "positions" in context.views and context.views["positions"].memory.itemsize == 8
        ),
    )
    yield moving(
        "index-dtype.truncated",
        "you drop the fraction of a real-valued position",
        "keep real-valued positions in float32",
        lambda context, name, positions: np.trunc(positions),
        lambda context: context.signature.real_positions,
    )


def _short_of_the_last_row(context: CallContext, name: str, positions: Floats) -> Floats:
    return np.minimum(positions, len(context.inputs.table[0]) - 2)


MISTAKES = (
    moving(
        "out-of-range-input.last-row",
        "the table's last row is never used: the one before stands in for it",
        "positions run up to the number of rows less one",
        _short_of_the_last_row,
        lambda context: context.signature.scope.given_table,
    ),
    *_rows(),
    *_from_zero(),
    *map(_shifted, (1, -1)),  # a fit needs small positions, which decoding seldom has
    *_by_a_size(),
    *_packed(),
    *_original_context(),
    *_index_types(),
)
FAMILIES = (
    *map(_offset, (None, *ROLES)),
    Family(_wrapped, 4096, _limits),
    Family(_clamped, 2048, _limits),
    Family(_unturned, 2048, _limits),
)
