"""Mistakes in turning a pair, in its gradient, in moving a cached key, and in the window."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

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
    only_in,
    scaled_by,
)
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.spec import xpos
from ropespec.spec.call.parameters import BIASES, NORM_WEIGHTS, OF_KEYS, WEIGHTS
from ropespec.spec.call.scopes import ATTENTION, PERMUTE, SHIFT, TABLE
from ropespec.spec.notation import greatest
from ropespec.spec.rope import CONVENTIONS, Rope
from ropespec.spec.rotation import A, N, d, e, i, p, p_old, tau
from ropespec.spec.scalings.linear import Linear
from ropespec.spec.scalings.proportional import Proportional, live

WrongTurn = Callable[[CallContext, Turn, Floats, Table], Estimate]
_FORMULA = "a pair (u, v) becomes (u cos - v sin, u sin + v cos)"


def _signs(first: tuple[int, int], second: tuple[int, int]) -> WrongTurn:
    """Each channel multiplies the cosine and the sine by a sign of its own, or by 0."""

    def wrong_turn(context: CallContext, turn: Turn, data: Floats, table: Table) -> Estimate:
        one, other = (
            turn(data, table.holding(cos * table.cos, sin * table.sin))
            for cos, sin in (first, second)
        )
        return one.patched(one.channels(1), other)

    return wrong_turn


def _overwritten(side: int) -> WrongTurn:
    def wrong_turn(context: CallContext, turn: Turn, data: Floats, table: Table) -> Estimate:
        first = turn(data, table)
        written = first.channels(side)
        second = turn(np.where(written, first.value, data), table).inheriting(first, table)
        return first.patched(first.channels(1 - side), second)

    return wrong_turn


def _repeated(times: Callable[[CallContext], int]) -> WrongTurn:
    def wrong_turn(context: CallContext, turn: Turn, data: Floats, table: Table) -> Estimate:
        turned = turn(data, table)
        for _ in range(times(context) - 1):
            turned = turn(turned.value, table).inheriting(turned, table)
        return turned

    return wrong_turn


def _sides_swapped(context: CallContext, name: str, result: Estimate) -> Estimate:
    assert result.pairs is not None
    order = np.arange(result.value.shape[-1])
    order[result.pairs] = result.pairs[::-1]
    return result.reordered(order)


def _formula() -> Iterator[Mistake]:
    for id, summary, signs in (
        ("missing-minus", "you add both sine terms: the minus is missing", ((1, -1), (1, 1))),
        ("extra-minus", "you subtract both sine terms", ((1, 1), (1, -1))),
        ("reflected", "the second channel of each pair is negated", ((1, 1), (-1, -1))),
        ("reflected", "the second channel is u sin - v cos", ((1, 1), (-1, 1))),
        ("no-sine", "you leave out the sine terms", ((1, 0), (1, 0))),
    ):
        yield Mistake(
            f"frequency-formula-or-sign.{id}", summary, _FORMULA, WITH_DATA, turn=_signs(*signs)
        )
    yield Mistake(
        "frequency-formula-or-sign.cos-sin-swapped",
        "the cosine and the sine are swapped",
        "check their order in the table, and in the arguments",
        table=lambda context, table: table.holding(table.sin, table.cos),
    )
    yield Mistake(
        "frequency-formula-or-sign.negated-sine",
        "the table's sine is negated",
        "return sin(position * frequency); the rotation holds the sign",
        (TABLE,),
        table=lambda context, table: table.holding(table.cos, -table.sin),
    )
    yield Mistake(
        "pairing.outputs-swapped",
        "each pair's two results are written to each other's channel",
        _FORMULA,
        ROTATING,
        store=_sides_swapped,
    )
    for side, name in enumerate(("first", "second")):
        yield Mistake(
            "race-or-aliasing.overwritten-input",
            f"you overwrite each pair's {name} channel before computing the other from it",
            "read both channels before writing either",
            WITH_DATA,
            turn=_overwritten(side),
        )
    twice = Mistake(
        "kv-shift-or-double-rotation.twice",
        "every pair turns twice as far as it should: it is rotated twice, or its angle is doubled",
        "rotate in one place only, as cached keys are already rotated; or remove a factor of 2 "
        "from the positions or the frequencies",
        WITH_DATA,
        turn=_repeated(lambda context: 2),
    )
    yield from (twice, only_in("k", twice))
    yield Mistake(
        "kv-shift-or-double-rotation.per-query-head",
        "each key is rotated once for every query head that shares it",
        "rotate the keys in a loop over their own heads",
        WITH_DATA,
        only="k",
        turn=_repeated(lambda context: context.heads("q") // context.heads("k")),
        general=True,
    )
    yield Mistake(
        "kv-shift-or-double-rotation.values",
        "you rotate the values too",
        "rotate only the queries and the keys",
        (ATTENTION,),
        turns_values=True,
    )
    for summary, exponent in (
        ("queries and keys get each other's xPos factor", -xpos.XPOS.defines[xpos.power]),
        ("keys get the queries' xPos factor", xpos.XPOS.defines[xpos.power] * xpos.side),
        ("you leave out xPos's factor", 0),
    ):
        yield Mistake(
            "frequency-formula-or-sign.xpos",
            summary,
            "multiply a query by zeta^((p - centre) / scale_base), and divide a key by it",
            FROM_PARAMETERS,
            lambda context: context.rope.xpos is not None,
            formulas={xpos.power: exponent},
        )


def _shifts() -> Iterator[Mistake]:
    by_difference = "turn by the new position less the old"
    unscaled = "the cached key already has the amplitude: move it with a table of norm 1"
    for id, summary, fix, wrong in (
        (
            "absolute",
            "you turn by the new position, without undoing the old",
            by_difference,
            {tau: p},
        ),
        ("sum", "you turn by the sum of the two positions", by_difference, {tau: p + p_old}),
        ("backwards", "you turn by the old position less the new", by_difference, {tau: p_old - p}),
        (
            "unsigned",
            "you turn by the distance, without its sign",
            by_difference,
            {tau: abs(p - p_old)},
        ),
        ("unsigned", "you never turn backwards", by_difference, {tau: greatest(p - p_old, 0)}),
        ("amplitude", "you apply the amplitude again", unscaled, {N: A}),
        ("amplitude", "you apply the amplitude in both rotations", unscaled, {N: A**2}),
        ("amplitude", "you take the amplitude out, and do not put it back", unscaled, {N: 1 / A}),
    ):
        yield Mistake(f"kv-shift-or-double-rotation.{id}", summary, fix, (SHIFT,), formulas=wrong)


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


def _window() -> Iterator[Mistake]:
    yield Mistake(
        "partial-rotary.whole-head",
        "you take the whole head for the rotated width",
        "use rotary_dim, or partial_rotary_factor, and pass the other channels through",
        (*WITH_OWN_TABLE, PERMUTE),
        is_partial,
        rope=lambda context, rope: replace(rope, rotary_dim=rope.head_dim),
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
    yield Mistake(
        "partial-rotary.pairs-across-head",
        "a channel's partner lies half the head away, not half the rotated width",
        "pair channel i with i + rotary_dim / 2",
        WITH_DATA,
        lambda context: is_partial(context) and context.rope.pairing == "half",
        turn=_across_the_head,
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


def _gradients() -> Iterator[Mistake]:
    def unit(
        power: int, context: CallContext, turn: Turn, upstream: Floats, table: Table
    ) -> Estimate:
        norm = np.hypot(table.cos, table.sin) ** power
        turned = turn(upstream, table.holding(table.cos / norm, table.sin / norm))
        return turned.scaled(1, context.format)

    def tail_lost(context: CallContext, turn: Turn, upstream: Floats, table: Table) -> Estimate:
        turned = turn(upstream, table)
        return turned.patched(~turned.channels(), 0.0)

    def passed_on(context: CallContext, turn: Turn, upstream: Floats, table: Table) -> Estimate:
        return Estimate.exactly(upstream)

    def paired_otherwise(
        context: CallContext, turn: Turn, upstream: Floats, table: Table
    ) -> Estimate:
        other = next(name for name in CONVENTIONS["pairing"] if name != table.rope.pairing)
        return turn(upstream, replace(table, rope=replace(table.rope, pairing=other)))

    fix = "the gradient is the same table's rotation with the sine negated"
    steps: tuple[tuple[str, str, WrongTurn], ...] = (
        ("same-direction", "turns the same way as the forward pass", _signs((1, -1), (1, -1))),
        ("not-rotated", "passes the gradient on unrotated", passed_on),
        ("no-sine", "leaves out the sine terms", _signs((1, 0), (1, 0))),
        ("one-sign", "negates only one of the sine terms", _signs((1, -1), (1, 1))),
        ("one-sign", "negates only one of the sine terms", _signs((1, 1), (1, -1))),
        ("amplitude", "leaves out the table's amplitude", partial(unit, 1)),
        (
            "amplitude",
            "inverts the table, where it must transpose it",
            partial(unit, 2),
        ),
        ("pairing", "has the other pairing", paired_otherwise),
        ("tail-lost", "gives no gradient to the channels outside the window", tail_lost),
    )
    for id, does, step in steps:
        yield Mistake(f"backward.{id}", f"your backward pass {does}", fix, WITH_DATA, backward=step)


def _weights() -> Iterator[Mistake]:
    def counting(heads: Callable[[int, int], int]) -> Callable[..., Floats]:
        def permute(context: CallContext, name: str, convert: Callable[[Rope], Floats]) -> Floats:
            rope = context.rope
            if name not in ("wk", "bk"):
                return convert(rope)
            rows = context.data["wk"].shape[2]
            count = heads(context.data["wq"].shape[2] // rope.head_dim, rows // rope.head_dim)
            width = 0 if rows % count else rows // count
            return convert(Rope(width, pairing=rope.pairing))

        return permute

    def leaving(names: tuple[str, ...]) -> Callable[..., Floats]:
        return lambda context, name, convert: (
            context.data[name] if name in names else convert(context.rope)
        )

    fix = "split the key weight into kv_heads heads"
    for id, by, heads in (
        ("group-size", "the group size, heads / kv_heads", lambda q, kv: q // kv),
        ("query-heads", "the number of query heads", lambda q, kv: q),
    ):
        summary = f"you split the key weight by {by}"
        yield Mistake(
            f"gqa-weight-permutation.{id}", summary, fix, (PERMUTE,), permute=counting(heads)
        )
    yield Mistake(
        "gqa-weight-permutation.key-unchanged",
        "you permute the query weight, and not the key weight",
        "permute both, or scores change",
        (PERMUTE,),
        permute=leaving(OF_KEYS),
    )
    yield Mistake(
        "gqa-weight-permutation.unchanged",
        "the weights come back in the order in which they came",
        "permute each head's rows: a copy or a repack must do so too",
        (PERMUTE,),
        permute=leaving(WEIGHTS),
    )
    for id, what, names in (("bias", "biases", BIASES), ("norm", "norms' weights", NORM_WEIGHTS)):
        yield Mistake(
            f"gqa-weight-permutation.{id}-unchanged",
            f"you permute the projections, and not their {what}",
            f"move the entries of the {what} as the rows of the projections move",
            (PERMUTE,),
            permute=leaving(names),
        )


MISTAKES = (*_formula(), *_shifts(), *_window(), *_gradients(), *_weights())
