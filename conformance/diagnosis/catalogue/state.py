"""Mistakes of memory between calls."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product, takewhile

import numpy as np

from ropespec.conformance.diagnosis.catalogue.precision import narrow_table
from ropespec.conformance.diagnosis.context import CallContext, Earlier
from ropespec.conformance.diagnosis.mistake import (
    FROM_PARAMETERS,
    Mistake,
    scaled_by,
)
from ropespec.oracle.cases.conditions import Mode
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.spec.precision import Format
from ropespec.spec.rope import Rope

Recall = Callable[[CallContext], Earlier | None]

# An instance lives through one sequence of calls, and a function's cache as long as the process.
_MEMORIES: tuple[Callable[[CallContext], Sequence[Earlier]], ...] = (
    lambda context: context.sequence,
    lambda context: context.process(),
)


def _recall(memory: Callable[[CallContext], Sequence[Earlier]], key: Sequence[str]) -> Recall:
    """The first call whose entry this one would find, in a cache that is keyed by these."""

    def entry(rope: Rope, positions: Floats, dtype: str) -> list[object]:
        parts = {"shape": positions.shape, "dtype": dtype}
        return [parts[name] if name in parts else getattr(rope, name) for name in key]

    def recall(context: CallContext) -> Earlier | None:
        wanted = entry(context.rope, context.positions(), context.format.name)
        matching = (
            c for c in memory(context) if entry(c.rope, c.positions, c.format.name) == wanted
        )
        return next(matching, None)

    return recall


def _in_one_slot(context: CallContext) -> Earlier | None:
    """The call that last filled an instance's only entry, if it has this call's shape."""
    own = [call for call in reversed(context.sequence) if call.rope == context.rope]
    alike = list(takewhile(lambda call: call.positions.shape == context.positions().shape, own))
    return alike[-1] if alike else None


def _stale_positions(recall: Recall) -> Mistake:
    def positions(context: CallContext, name: str, given: Floats) -> Floats:
        earlier = recall(context)
        return earlier.positions if earlier and earlier.positions.shape == given.shape else given

    return Mistake(
        "stale-cache.positions",
        "you reuse the table of an earlier call with the same shape and other positions",
        "cache a table by position and index it, or compute it in every call",
        FROM_PARAMETERS,
        positions=positions,
    )


def _stale_parameter(name: str, recall: Recall) -> Mistake:
    def rope(context: CallContext, given: Rope) -> Rope:
        earlier = recall(context)
        return replace(given, **{name: getattr(earlier.rope, name)}) if earlier else given

    return Mistake(
        "stale-cache.parameters",
        f"you reuse the frequencies of an earlier call with another {name}",
        "put every parameter of the frequencies in the cache's key",
        FROM_PARAMETERS,
        rope=rope,
        # A kernel that ignores a key of the scaling looks stale too, but errs with an empty cache.
        varied=_unseen_base if name == "scaling" else None,
    )


def _unseen_base(rope: Rope) -> Rope:
    return replace(rope, base=rope.base * 1.0625)


def _stale() -> Iterator[Mistake]:
    yield _stale_positions(_in_one_slot)
    for memory, dtype in product(_MEMORIES, ((), ("dtype",))):
        yield _stale_positions(_recall(memory, ("rotary_dim", "base", "scaling", "shape", *dtype)))
    for memory, shape in product(reversed(_MEMORIES), ((), ("shape",))):
        yield _stale_parameter("base", _recall(memory, ("rotary_dim", "scaling", *shape)))
        yield _stale_parameter("scaling", _recall(memory, ("rotary_dim", "base", *shape)))

    def lengths(context: CallContext) -> list[int]:
        return [
            int(c.positions.max(initial=0)) + 1 for c in context.sequence if c.rope == context.rope
        ]

    def until_short(context: CallContext, name: str, length: int) -> int:
        longest = switch = context.rope.scaling.switch_length(context.rope) or 0
        for each in (*lengths(context), length):
            longest = max(longest, each) if each >= switch else switch
        return longest

    for summary, length in (
        ("the longest call since one shorter than the trained length", until_short),
        ("the longest call so far", lambda context, name, own: max(own, *lengths(context), 0)),
        ("the first call", lambda context, name, own: [*lengths(context), own][0]),
    ):
        for types in (("dynamic", "longrope"), ("dynamic",), ("longrope",)):
            yield Mistake(
                "stale-cache.length",
                f"you keep the frequencies of {summary}",
                "compute them from this call's length alone",
                FROM_PARAMETERS,
                scaled_by(*types),
                length=length,
            )


def _first_dtype(context: CallContext) -> Format | None:
    first = next(
        (call.format for call in context.sequence if call.rope == context.rope), context.format
    )
    return None if first.holds(context.format) else first


MISTAKES = (
    replace(
        narrow_table(_first_dtype),
        id="stale-cache.dtype",
        summary="you keep the table in the dtype of the first call",
        fix="keep it in float32, or put the dtype in the cache's key",
        scopes=FROM_PARAMETERS,
    ),
    *_stale(),
    *(
        Mistake(
            "uninitialised-or-dead-buffer.meta",
            f"after construction on the meta device, the frequencies are left {left}",
            "compute them again in the method that initialises the module",
            FROM_PARAMETERS,
            lambda context: context.mode == Mode.META,
            frequencies=lambda context, ladder, fill=fill: np.full(ladder.shape, fill),  # type: ignore[misc]
        )
        for left, fill in (("uninitialised", np.nan), ("zero", 0.0))
    ),
)
