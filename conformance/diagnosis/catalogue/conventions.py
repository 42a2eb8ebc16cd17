"""Conventions other than the declared ones. They may be meant."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from ropespec.conformance.diagnosis.context import CallContext
from ropespec.conformance.diagnosis.estimate import Estimate, Table
from ropespec.conformance.diagnosis.mistake import (
    ROLES,
    WITH_DATA,
    WITH_OWN_TABLE,
    Mistake,
    Turn,
    is_partial,
)
from ropespec.oracle.evaluate.arrays import Floats, Integers
from ropespec.oracle.geometry import pairs_of, table_columns
from ropespec.spec.call.scopes import APPLY, PERMUTE, TABLE
from ropespec.spec.rope import CONVENTIONS, Rope

_DOES = {
    "half": "pair channel i with channel i + r/2",
    "interleaved": "pair neighbouring channels",
    "leading": "rotate the first channels of the head",
    "trailing": "rotate the last channels of the head",
    "forward": "turn each pair from its first channel towards its second",
    "reverse": "turn each pair the other way: the sine has the opposite sign",
    "same": "write each pair back to the channels that it came from",
    "deinterleaved": "read neighbouring channels, and write them half a width apart",
}
# The full-width table whose columns line up with each pairing's channels.
_FORM_OF = {"half": "tiled", "interleaved": "repeated"}


def _choosing(name: str, choice: str) -> Callable[[CallContext, Rope], Rope]:
    return lambda context, rope: replace(rope, **{name: choice})  # type: ignore[arg-type]


def _convention(name: str, choice: str) -> Mistake:
    def applies(context: CallContext) -> bool:
        return getattr(context.rope, name) != choice and (name != "window" or is_partial(context))

    return Mistake(
        f"convention.{name}.{choice}",
        f"you {_DOES[choice]}, which is not the declared {name}",
        f'if that is meant, declare {name}="{choice}"; if not, change the kernel',
        (*WITH_DATA, PERMUTE) if name in ("pairing", "window") else WITH_DATA,
        applies,
        rope=_choosing(name, choice),
    )


def _by_channel(
    form: str, context: CallContext, turn: Turn, data: Floats, table: Table
) -> Estimate:
    """Each channel is multiplied by the column with its own number, of a table in this form."""
    return by_columns(table_columns(form, table.rope.rotary_dim), turn, data, table)


def by_columns(pair_of_column: Integers, turn: Turn, data: Floats, table: Table) -> Estimate:
    channels = pairs_of(table.rope).read
    served = pair_of_column[channels - channels.min()]
    first, second = (turn(data, table.rearranged(columns)) for columns in served)
    return first.patched(first.channels(1), second)


def _misread(given: str, taken_for: str, context: CallContext, table: Table) -> Table:
    """One column for each pair is cut out of the table, as if it had another form."""
    width = table.rope.rotary_dim
    wanted = table_columns(taken_for, width).tolist()
    cut = [wanted.index(pair) for pair in range(width // 2)]
    return table.rearranged(table_columns(given, width)[cut])


def _is_handed(form: str, pairing: str | None, context: CallContext) -> bool:
    full_width = context.signature.table == form and not context.signature.takes("cos_sin")
    return full_width and pairing in (None, context.rope.pairing)


def _table_forms() -> Iterator[Mistake]:
    for form in _FORM_OF.values():  # a compact one has another shape, and is in contract.py
        yield Mistake(
            f"convention.table.{form}",
            f"you return a {form} table, which is not the declared form",
            f'if that is meant, declare table="{form}"',
            (TABLE,),
            lambda context, form=form: context.signature.table != form,  # type: ignore[misc]
            form=form,
        )
    for pairing, other in zip(_FORM_OF, reversed(_FORM_OF), strict=True):
        natural, foreign = _FORM_OF[pairing], _FORM_OF[other]
        by_channel = partial(_by_channel, foreign)
        expects = Mistake(
            f"convention.table.{natural}",
            f"you read the table as {natural}, but it is declared {foreign}",
            f'declare table="{natural}", or hand the kernel a table in that form',
            (APPLY,),
            partial(_is_handed, foreign, None),
            table=partial(_misread, foreign, natural),
        )
        yield expects
        yield replace(
            expects, when=partial(_is_handed, foreign, pairing), table=None, turn=by_channel
        )
        yield replace(
            _convention("pairing", pairing),
            fix=f'if that is meant, declare pairing="{pairing}" and table="{natural}"',
            scopes=(APPLY,),
            when=partial(_is_handed, foreign, other),
            turn=by_channel,
        )
        yield Mistake(
            "pairing.table-form",
            f"you {_DOES[pairing]}, but lay the table out {foreign}, so the two channels of a "
            "pair get different angles",
            f"lay the table out {natural}",
            WITH_OWN_TABLE,
            lambda context, pairing=pairing: context.rope.pairing == pairing,  # type: ignore[misc]
            turn=by_channel,
        )
        yield Mistake(
            "pairing.table-form",
            f"you {_DOES[pairing]}, but the table is laid out for the declared pairing, {other}",
            "pair the channels as declared",
            WITH_OWN_TABLE,
            lambda context, other=other: context.rope.pairing == other,  # type: ignore[misc]
            rope=_choosing("pairing", pairing),
            turn=by_channel,
        )


def _disagreements() -> Iterator[Mistake]:
    """No declaration allows these, since scores then depend on more than the distance."""
    kinds = {"pairing": "pairing", "direction": "frequency-formula-or-sign"}
    for (name, kind), role in product(kinds.items(), ROLES):
        for choice in CONVENTIONS[name]:
            yield replace(
                _convention(name, choice),
                id=f"{kind}.one-tensor",
                summary=f"in the {ROLES[role]} alone, you {_DOES[choice]}",
                fix=f"give the queries and the keys the same {name}",
                only=role,
            )


def _read_in_turns(context: CallContext, table: Table) -> Table:
    row = np.concatenate([table.cos, table.sin], -1)
    return table.holding(row[..., ::2], row[..., 1::2])


MISTAKES = (
    *_disagreements(),
    Mistake(
        "pairing.packed-table",
        "you read cos_sin as cosines and sines in turn",
        "a row holds r/2 cosines, and then r/2 sines",
        (APPLY,),
        lambda context: context.signature.takes("cos_sin"),
        table=_read_in_turns,
    ),
    *(
        _convention(name, choice)
        for name, choices in CONVENTIONS.items()
        if name != "dialect"
        for choice in choices
    ),
    *_table_forms(),
)
