"""Mistakes in turning a pair, and in moving a cached key."""

from collections.abc import Callable, Iterator

import numpy as np

from ropespec.conformance.diagnosis.context import CallContext
from ropespec.conformance.diagnosis.estimate import Estimate, Table
from ropespec.conformance.diagnosis.mistake import (
    FROM_PARAMETERS,
    ROTATING,
    WITH_DATA,
    Mistake,
    Turn,
    only_in,
)
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.spec import xpos
from ropespec.spec.call.scopes import ATTENTION, SHIFT, TABLE
from ropespec.spec.notation import greatest
from ropespec.spec.rotation import A, N, p, p_old, tau

WrongTurn = Callable[[CallContext, Turn, Floats, Table], Estimate]
_FORMULA = "a pair (u, v) becomes (u cos - v sin, u sin + v cos)"


def with_signs(first: tuple[int, int], second: tuple[int, int]) -> WrongTurn:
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
            f"frequency-formula-or-sign.{id}", summary, _FORMULA, WITH_DATA, turn=with_signs(*signs)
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


MISTAKES = (*_formula(), *_shifts())
