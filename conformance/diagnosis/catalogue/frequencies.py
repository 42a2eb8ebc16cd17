"""Mistakes in the plain ladder of frequencies, and constant factors on the angle or the result."""

from collections.abc import Iterator
from dataclasses import replace

from sympy import Expr, Symbol, ceiling, floor, log

from ropespec.conformance.diagnosis.context import CallContext
from ropespec.conformance.diagnosis.estimate import Estimate
from ropespec.conformance.diagnosis.mistake import (
    FROM_PARAMETERS,
    WITH_OWN_TABLE,
    WITH_TOKENS,
    Family,
    Mistake,
    defining,
    is_partial,
)
from ropespec.spec.notation import greatest
from ropespec.spec.rope import Rope
from ropespec.spec.rotation import b, d, e, i, r

# The channels of all the heads. It is no symbol of the spec, so it stays out of the glossary.
_HIDDEN = Symbol("hidden", integer=True)


def _ladder() -> Iterator[Mistake]:
    def exponent(spelt: str, wrong: Expr) -> Mistake:
        return defining(
            "frequency-formula-or-sign.exponent",
            f"the frequency of pair i is base^({spelt})",
            "use base^(-2i/r), for i from 0 to r/2 - 1",
            None,
            {e: wrong},
        )

    yield exponent("-i/r", i / r)
    yield exponent("-4i/r", 4 * i / r)
    yield exponent("-2(i + 1)/r", 2 * (i + 1) / r)
    yield exponent("-(2i + 1)/r", (2 * i + 1) / r)
    yield exponent("-2i/(r - 1)", 2 * i / (r - 1))
    yield exponent("-i/(r/2 - 1)", 2 * i / greatest(r - 2, 1))
    yield exponent("-4 (i // 2)/r", 4 * floor(i / 2) / r)
    yield exponent("-(2i // r)", 0 * i)
    yield Mistake(
        "frequency-formula-or-sign.order",
        "the frequencies are in reverse order, the slowest first",
        "give pair 0 the frequency 1",
        FROM_PARAMETERS,
        frequencies=lambda context, ladder: ladder[::-1],
    )
    yield Mistake(
        "frequency-formula-or-sign.exponent",
        "the frequency of pair i is base^(+2i/r), or you divide the position by the frequency",
        "multiply the position by base^(-2i/r)",
        FROM_PARAMETERS,
        frequencies=lambda context, ladder: 1 / ladder,
    )
    for wrong in ({r: d}, {e: 2 * i / d}):
        yield defining(
            "partial-rotary.head-width-in-exponent",
            "the frequencies are spread over the head's width, not the rotated width",
            "divide the exponent by rotary_dim",
            is_partial,
            wrong,
        )
    yield Mistake(
        "frequency-formula-or-sign.exponent",
        "the frequencies are spread over all the heads' channels, and not over one head's",
        "divide the exponent by rotary_dim, not by the hidden size",
        WITH_OWN_TABLE,
        formulas={e: 2 * i / _HIDDEN},
        values=lambda context: {_HIDDEN: context.heads("q") * context.rope.head_dim},
    )
    yield defining(
        "non-power-of-two.padded-exponent",
        "the frequencies are spread over the width rounded up to a power of two",
        "divide the exponent by rotary_dim, not by the block's size",
        None,
        {e: 2 * i / 2 ** ceiling(log(r - 0.5) / log(2.0))},
    )


_WHOLE_BASE = Mistake(
    "config-parsing.integer-base",
    "you drop the fraction of the base",
    "read rope_theta as a float",
    FROM_PARAMETERS,
    values=lambda context: {b: int(context.rope.base)},
)


def _other_base(rope: Rope) -> Rope:
    return replace(rope, base=3 * rope.base)


def _base(base: float) -> Mistake:
    mistake = defining(
        "config-parsing.base",
        f"you use the base {base:.8g}, whatever the config says",
        "read rope_theta, with no default to hide a key that has moved",
        None,
        {b: base},
    )
    return replace(mistake, varied=_other_base)


def _base_times(factor: float) -> Mistake:
    return Mistake(
        "config-parsing.base",
        f"your base is {factor:.8g} times the config's",
        "use rope_theta as it is",
        FROM_PARAMETERS,
        values=lambda context: {b: context.rope.base * factor},
        varied=_other_base,
    )


def _speed(factor: float) -> Mistake:
    return Mistake(
        "frequency-formula-or-sign.scale",
        f"every angle is {factor:.8g} times what it should be",
        "remove the factor from the positions or the frequencies",
        FROM_PARAMETERS,
        frequencies=lambda context, ladder: ladder * factor,
    )


def _amplitude(factor: float) -> Mistake:
    def store(context: CallContext, name: str, result: Estimate) -> Estimate:
        return result.patched(result.channels(), result.scaled(factor, context.format))

    return Mistake(
        "yarn-magnitude.constant",
        f"the rotated channels are {factor:.8g} times as large as they should be",
        "remove the factor: only YaRN and LongRoPE have an amplitude, and the config gives it",
        # In attention it cannot be told from softmax.scale.
        tuple(scope for scope in WITH_TOKENS if not scope.mixes_tokens),
        store=store,
    )


MISTAKES = (
    _WHOLE_BASE,
    replace(_base(10000), general=True),  # the usual default, which needs no fit
    Mistake(
        "config-parsing.base",
        "you use max_position_embeddings for the base",
        "read rope_theta, and check the order of the arguments",
        FROM_PARAMETERS,
        lambda context: bool(context.rope.max_position_embeddings),
        values=lambda context: {b: context.rope.context("the base")},
        general=True,
    ),
    *_ladder(),
)
FAMILIES = (
    Family(_base, 10000, "real", lambda context: context.rope.base),
    Family(_base_times, 2, "real"),
    Family(_speed, 0.25, "real"),
    Family(_amplitude, 1.001, "real"),
)
