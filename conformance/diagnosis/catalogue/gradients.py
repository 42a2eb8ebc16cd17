"""Mistakes in the gradient of a rotation."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ropespec.conformance.diagnosis.catalogue.rotation import WrongTurn, with_signs
from ropespec.conformance.diagnosis.context import CallContext
from ropespec.conformance.diagnosis.estimate import Estimate, Table
from ropespec.conformance.diagnosis.mistake import (
    WITH_DATA,
    Mistake,
    Turn,
)
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.spec.rope import CONVENTIONS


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
        ("same-direction", "turns the same way as the forward pass", with_signs((1, -1), (1, -1))),
        ("not-rotated", "passes the gradient on unrotated", passed_on),
        ("no-sine", "leaves out the sine terms", with_signs((1, 0), (1, 0))),
        ("one-sign", "negates only one of the sine terms", with_signs((1, -1), (1, 1))),
        ("one-sign", "negates only one of the sine terms", with_signs((1, 1), (1, -1))),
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


MISTAKES = tuple(_gradients())
