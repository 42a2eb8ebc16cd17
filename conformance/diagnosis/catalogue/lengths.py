"""Mistakes of dynamic NTK and LongRoPE, whose frequencies depend on the call's length."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from sympy import Rational, ceiling, log

from ropespec.conformance.diagnosis.context import CallContext
from ropespec.conformance.diagnosis.mistake import (
    FROM_PARAMETERS,
    Mistake,
    defining,
    scaled_by,
)
from ropespec.oracle.evaluate.arrays import Arrays, Floats
from ropespec.spec.notation import either, greatest
from ropespec.spec.rotation import b, d, i, omega, r
from ropespec.spec.scalings import longrope, ntk
from ropespec.spec.scalings.base import L, M, n, s

_LONGROPE, _DYNAMIC = scaled_by("longrope"), scaled_by("dynamic")
_KINDS = {"dynamic-ntk-formula": _DYNAMIC, "longrope-switch": _LONGROPE}
_WHOLE_CALL = "choose by the largest position in the whole call, plus one"


def _lengths() -> Iterator[Mistake]:
    def each_its_own(
        last: Callable[[Floats], Floats], context: CallContext, ladder: Floats
    ) -> Floats:
        lengths = np.floor(last(context.positions()))[:, None, :, None] + 1
        known = {**context.rope.values(), n: lengths, i: np.arange(len(ladder))}
        return np.asarray(Arrays(context.rope.clauses(), known)(omega))

    def by_last(
        pick: Callable[[Floats], Floats], context: CallContext, name: str, length: int
    ) -> int:
        return int(pick(context.positions()).max(initial=0)) + 1

    for kind, when in _KINDS.items():
        yield Mistake(
            f"{kind}.token-count",
            "you choose the frequencies by the number of tokens in the call",
            _WHOLE_CALL,
            FROM_PARAMETERS,
            when,
            length=lambda context, name, length: context.positions().shape[-1],
        )
        mistake = Mistake(f"{kind}.length", "", _WHOLE_CALL, FROM_PARAMETERS, when)
        for whose, last in (
            ("batch row", lambda p: p.max(-1, keepdims=True, initial=0)),
            ("token", lambda p: p),
        ):
            summary = f"you choose the frequencies for each {whose} by its own length"
            yield replace(mistake, summary=summary, frequencies=partial(each_its_own, last))
        for where, pick in (
            ("the first batch row", lambda p: p[..., :1, :]),
            ("each row's last token", lambda p: p[..., -1:]),
        ):
            summary = f"you choose the frequencies by {where}"
            yield replace(mistake, summary=summary, length=partial(by_last, pick))


def _switches() -> Iterator[Mistake]:
    for id, summary, length in (
        ("off-by-one", "LongRoPE takes the long list one token early, at length L", n + 1),
        ("off-by-one", "LongRoPE takes the long list one token late", n - 1),
        ("never", "LongRoPE keeps the short list past the original context", 0),
        ("always", "LongRoPE takes the long list at every length", L + 1),
        ("always", "LongRoPE chooses its list by max_position_embeddings", M),
        ("swapped", "LongRoPE's two lists are swapped", 2 * L + 1 - n),
    ):
        fix = "take the long list when the largest position plus one exceeds the original context"
        yield defining(f"longrope-switch.{id}", summary, fix, _LONGROPE, {longrope.length: length})

    stretch = ntk.DYNAMIC.defines[ntk.alpha]
    rule = "multiply the base by (s max(n, M) / M - s + 1)^(r/(r-2)), with n the last position + 1"
    for id, summary, wrong in (
        (
            "unclamped",
            "dynamic NTK also scales calls shorter than M",
            s * n / M - s + 1,
        ),
        ("stretch", "dynamic NTK's stretch lacks the term 1 - s", s * greatest(n, M) / M),
        ("stretch", "dynamic NTK's stretch lacks the term 1 - s", either(n > M, s * n / M, 1)),
        ("stretch", "dynamic NTK's stretch ignores the factor", greatest(n, M) / M),
        ("stretch", "dynamic NTK's stretch is the factor itself, at every length", s),
        (
            "stretch",
            "dynamic NTK's stretch grows in steps, as Qwen's 2^ceil(log2(n / M) + 1) - 1 does",
            2 ** ceiling(log((greatest(n, M) - 0.5) / M) / log(2.0) + 1) - 1,
        ),
        ("stretch", "past M, dynamic NTK's stretch is the factor itself", either(n > M, s, 1)),
        ("length", "dynamic NTK takes the last position for the length", stretch.subs(n, n - 1)),
    ):
        yield defining(f"dynamic-ntk-formula.{id}", summary, rule, _DYNAMIC, {ntk.alpha: wrong})
    for types in (("ntk", "dynamic"), ("dynamic",), ("ntk",)):
        for spelt, power in (
            ("1", Rational(1)),
            ("(r - 2)/r", (r - 2) / r),
            ("d/(d - 2)", d / (d - 2)),
        ):
            yield defining(
                "dynamic-ntk-formula.exponent",
                f"NTK's stretch of the base has the exponent {spelt}",
                "raise it to r/(r - 2)",
                scaled_by(*types),
                {ntk.b_ntk: b * ntk.alpha**power},
            )


def _start(context: CallContext) -> int:
    """The latest position at which a sequence starts."""
    return int((context.positions() * (context.places == 0)).max(initial=0))


# Each gives a length from the call, the tensor's name and the right length.
_FROM_SIZES: dict[str, Callable[[CallContext, str, int], int]] = {
    "the offset alone, without the call's tokens": lambda c, name, _: _start(c),
    "the offset plus one": lambda c, name, _: _start(c) + 1,
    "the offset plus the number of heads": lambda c, name, _: _start(c) + c.heads(name),
    "the offset plus the batch size": lambda c, name, _: _start(c) + c.batch,
    "the offset plus the head's width": lambda c, name, _: _start(c) + c.rope.head_dim,
    "the call's length plus its tokens once more": lambda c, name, length: length + c.tokens,
    "the number of tokens in the whole batch": lambda c, name, _: c.batch * c.tokens,
}


def _from_sizes() -> Iterator[Mistake]:
    for (kind, when), (what, length) in product(_KINDS.items(), _FROM_SIZES.items()):
        yield Mistake(
            f"{kind}.length",
            f"the length that you choose the frequencies by is {what}",
            _WHOLE_CALL,
            FROM_PARAMETERS,
            when,
            length=length,
            general=True,  # a length that is never large enough is no scaling at all
        )


MISTAKES = (*_switches(), *_lengths(), *_from_sizes())
