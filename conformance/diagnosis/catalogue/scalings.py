"""Mistakes in a scaling: its frequencies, its amplitude, and the length at which it switches."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sympy import Eq, Rational, ceiling, floor, log, sqrt

from ropespec.conformance.diagnosis.context import CallContext
from ropespec.conformance.diagnosis.estimate import Estimate, Table
from ropespec.conformance.diagnosis.mistake import (
    FROM_PARAMETERS,
    ROLES,
    Family,
    Mistake,
    Turn,
    defining,
    is_partial,
    only_in,
    scaled_by,
)
from ropespec.oracle.angles import spectrum
from ropespec.oracle.evaluate.arrays import Arrays, Floats
from ropespec.spec.call.scopes import ATTENTION, ROTATE, TABLE
from ropespec.spec.notation import either, greatest, least
from ropespec.spec.rope import Rope
from ropespec.spec.rotation import A, b, d, i, omega, r, w
from ropespec.spec.scalings import SCALINGS, blend, longrope, ntk, yarn
from ropespec.spec.scalings.base import A_given, L, M, Unscaled, n, s

_SCALED = tuple(name for name in SCALINGS if name != "default")
_ORIGINAL = "original_max_position_embeddings"
_YARN, _LONGROPE, _DYNAMIC = scaled_by("yarn"), scaled_by("longrope"), scaled_by("dynamic")
_GAIN = yarn.YARN_AMPLITUDE.defines[A]
_PLAIN_GAIN = yarn.YARN_PAPER.defines[A]


def _dropped(*rope_types: str) -> Mistake:
    def unscaled(context: CallContext, rope: Rope) -> Rope:
        return replace(rope, scaling=Unscaled())

    which = "every scaling" if len(rope_types) > 1 else f"the {rope_types[0]} scaling"
    return Mistake(
        "scaling-dropped-or-hardcoded.dropped",
        f"you ignore {which}, and use the plain frequencies",
        "read rope_scaling (or rope_parameters) and its rope_type, and return the scaled values",
        FROM_PARAMETERS,
        scaled_by(*rope_types),
        rope=unscaled,
    )


def _scalings() -> Iterator[Mistake]:
    yield _dropped(*_SCALED)
    yield from map(_dropped, _SCALED)
    for name in ("yarn", "longrope"):
        yield defining(
            "scaling-dropped-or-hardcoded.dropped",
            f"you apply {name}'s amplitude, but use the plain frequencies",
            "return the scaled frequencies",
            scaled_by(name),
            {omega: w},
        )
    yield defining(
        "scaling-dropped-or-hardcoded.inverted",
        "you multiply the frequencies by the linear factor",
        "divide by it",
        scaled_by("linear"),
        {omega: w * s},
    )
    yield defining(
        "scaling-dropped-or-hardcoded.inverted",
        "you multiply the frequencies by LongRoPE's factors",
        "divide by them",
        _LONGROPE,
        {omega: w**2 / longrope.LONGROPE.defines[omega]},
    )
    yield Mistake(
        "scaling-dropped-or-hardcoded.integer-division",
        "you drop the remainder when you divide a position by the linear factor",
        "divide in float32, or divide the frequencies",
        FROM_PARAMETERS,
        scaled_by("linear"),
        positions=lambda context, name, p: p - p % np.asarray(context.rope.values()[s]),
    )
    yield defining(
        "scaling-dropped-or-hardcoded.twice",
        "you divide by the linear factor twice",
        "scale the positions or the frequencies, not both",
        scaled_by("linear"),
        {omega: w / s**2},
    )
    for name in ("llama3", "yarn"):
        yield defining(
            "scaling-dropped-or-hardcoded.linear",
            f"you divide every frequency by {name}'s factor, as linear scaling does",
            "keep the fast pairs, and ramp between them and the slow ones",
            scaled_by(name),
            {omega: w / s},
        )
    yield defining(
        "scaling-dropped-or-hardcoded.linear",
        "you divide every frequency by NTK's factor, as linear scaling does",
        "multiply the base by the factor to the power r/(r - 2)",
        scaled_by("ntk"),
        {omega: w / ntk.alpha},
    )
    llama3 = scaled_by("llama3")
    for summary, wrong in (
        ("llama3's middle band is left unscaled", {blend.t: floor(blend.BLEND.defines[blend.t])}),
        ("llama3's middle band is wholly scaled", {blend.t: ceiling(blend.BLEND.defines[blend.t])}),
        (
            "llama3's middle band is blended the wrong way round",
            {blend.t: either(blend.ramp <= 0, 0, either(blend.ramp >= 1, 1, 1 - blend.ramp))},
        ),
        ("llama3's band is fixed at low 1 and high 4", {blend.low: 1, blend.high: 4}),
    ):
        fix = "blend by (L / wavelength - low_freq_factor) / (high_freq_factor - low_freq_factor)"
        yield defining("scaling-dropped-or-hardcoded.llama3-band", summary, fix, llama3, wrong)


def _with_context(rope_type: str, id: str, what: str) -> Mistake:
    def extended(context: CallContext, rope: Rope) -> Rope:
        length = {"original_max_position_embeddings": rope.max_position_embeddings}
        return replace(rope, scaling=replace(rope.scaling, **length))

    return Mistake(
        id,
        f"{what} is placed by max_position_embeddings, the extended length",
        "use original_max_position_embeddings",
        FROM_PARAMETERS,
        scaled_by(rope_type),
        rope=extended,
    )


def _yarn_ramp() -> Iterator[Mistake]:
    def ramp(id: str, summary: str, fix: str, wrong: dict[Any, Any]) -> Mistake:
        return defining(f"yarn-ramp.{id}", summary, fix, _YARN, wrong)

    by_key = "floor and ceil them unless `truncate` is false"
    ends = yarn.YARN.defines
    start = either(Eq(yarn.rounded, 1), floor(yarn.i_fast), yarn.i_fast)
    end = either(Eq(yarn.rounded, 1), ceiling(yarn.i_slow), yarn.i_slow)
    clamps = "clamp its start to 0 and its end to r - 1"
    yield ramp("always-truncated", "YaRN's ramp ends are always rounded", by_key, {yarn.rounded: 1})
    yield ramp("never-truncated", "YaRN's ramp ends are never rounded", by_key, {yarn.rounded: 0})
    for how, first, last in (
        ("to the nearest pair", floor(yarn.i_fast + 0.5), floor(yarn.i_slow + 0.5)),
        ("down", floor(yarn.i_fast), floor(yarn.i_slow)),
        ("inwards", ceiling(yarn.i_fast), floor(yarn.i_slow)),
    ):
        rounded = {floor(yarn.i_fast): first, ceiling(yarn.i_slow): last}
        wrong = {symbol: ends[symbol].xreplace(rounded) for symbol in (yarn.lo, yarn.hi)}
        yield ramp("rounding", f"YaRN's ramp ends are rounded {how}", by_key, wrong)
    yield ramp(
        "betas-swapped",
        "YaRN's two betas are swapped",
        "beta_fast places the ramp's start, and beta_slow its end",
        {yarn.i_fast: ends[yarn.i_slow], yarn.i_slow: ends[yarn.i_fast]},
    )
    yield ramp("clamp", "YaRN's ramp is not clamped", clamps, {yarn.lo: start, yarn.hi: end})
    yield ramp("clamp", "the start of YaRN's ramp is not clamped", clamps, {yarn.lo: start})
    yield ramp("clamp", "the end of YaRN's ramp is not clamped", clamps, {yarn.hi: end})
    yield ramp(
        "clamp", "YaRN's ramp ends by the last pair", clamps, {yarn.hi: least(end, r / 2 - 1)}
    )
    yield ramp("clamp", "YaRN's ramp ends by r/2", clamps, {yarn.hi: least(end, r / 2)})
    yield ramp(
        "inverted",
        "YaRN's ramp is inverted: the fast pairs are interpolated, and the slow ones kept",
        "swap the two weights of the blend",
        {blend.t: 1 - blend.BLEND.defines[blend.t]},
    )
    yield ramp(
        "default-betas",
        "YaRN's betas are fixed at 32 and 1",
        "read beta_fast and beta_slow",
        {blend.high: 32, blend.low: 1},
    )
    yield ramp(
        "channel-index",
        "YaRN's ramp runs over the channel's index, 2i",
        "run it over the pair's index",
        {blend.ramp: ends[blend.ramp].xreplace({i: 2 * i})},
    )
    yield _with_context("yarn", "yarn-ramp.extended-length", "YaRN's ramp")
    yield _with_context("llama3", "scaling-dropped-or-hardcoded.extended-length", "llama3's band")


def _amplitudes() -> Iterator[Mistake]:
    rule = "use attention_factor, else the ratio of the mscales if both are set, else 1 + 0.1 ln s"

    def gain(id: str, summary: str, *wrong: dict[Any, Any]) -> Iterator[Mistake]:
        return (defining(f"yarn-magnitude.{id}", summary, rule, _YARN, each) for each in wrong)

    yield from gain("dropped", "you leave out YaRN's amplitude", {A: 1})
    yield from gain("twice", "you apply YaRN's amplitude twice", {A: _GAIN**2})
    yield from gain(
        "twice",
        "you multiply the config's amplitude by YaRN's default one",
        {A: _GAIN * _PLAIN_GAIN},
        {A: either(A_given > 0, A_given * _PLAIN_GAIN, _GAIN)},
        {A: either(A_given > 0, A_given, 1) * _PLAIN_GAIN},
    )
    yield from gain("root", "you apply the square root of YaRN's amplitude", {A: sqrt(_GAIN)})
    yield from gain("inverted", "you divide by YaRN's amplitude", {A: 1 / _GAIN})
    for keys, wrong in (
        ("attention_factor", {A_given: 0}),
        ("mscale and mscale_all_dim", {yarn.mscale: -1}),
        ("attention_factor, mscale and mscale_all_dim", {A: _PLAIN_GAIN}),
    ):
        yield from gain("keys-ignored", f"YaRN's amplitude ignores {keys}", wrong)
    ratio = yarn.YARN_DEEPSEEK.defines[A]
    yield from gain(
        "ratio-always",
        "YaRN's amplitude is the ratio of the mscales even where one is missing",
        {A: either(A_given > 0, A_given, ratio)},
        {A: ratio},
        {yarn.mscale_all: 1, yarn.mscale: 1},
    )
    yield from gain(
        "logarithm",
        "YaRN's amplitude takes a logarithm that is not the natural one",
        *({A: _GAIN.xreplace({log(s): log(s) / log(base)})} for base in (2.0, 10.0)),
    )
    right, from_lengths = longrope.LONGROPE.defines[A], longrope.LONGROPE_VLLM.defines[A]
    for summary, amplitude in (
        ("you leave out LongRoPE's amplitude", 1),
        ("you apply LongRoPE's amplitude only with the long list", either(n > L, right, 1)),
        ("you apply LongRoPE's amplitude twice", right**2),
        ("LongRoPE's amplitude lacks its square root", either(A_given > 0, A_given, right**2)),
        ("LongRoPE's amplitude ignores attention_factor", right.xreplace({A_given: 0})),
        (
            "LongRoPE's amplitude comes from the two lengths, and ignores factor",
            either(A_given > 0, A_given, from_lengths),
        ),
        (
            "LongRoPE's amplitude comes from the two lengths, and ignores factor and "
            "attention_factor",
            from_lengths,
        ),
    ):
        fix = "use attention_factor, else sqrt(1 + ln s / ln L), with both lists"
        yield defining("longrope-switch.amplitude", summary, fix, _LONGROPE, {A: amplitude})


def _misplaced_amplitudes() -> Iterator[Mistake]:
    scaled, fix = scaled_by("yarn", "longrope"), "scale the cosine and the sine, and nothing else"

    def amplitude(context: CallContext) -> float:
        return spectrum(context.rope, 0).amplitude

    def only_cosine(context: CallContext, table: Table) -> Table:
        return table.holding(table.cos, table.sin / amplitude(context))

    def turned_so(context: CallContext, turn: Turn, data: Floats, table: Table) -> Estimate:
        """This is no rotation, so an error in the angle may move either channel the most."""
        return turn(data, only_cosine(context, table)).inheriting(turn(data, table), table)

    def whole_head(context: CallContext, name: str, result: Estimate) -> Estimate:
        return result.patched(~result.channels(), result.scaled(amplitude(context), context.format))

    id, scopes = "yarn-magnitude.misplaced", (ROTATE, ATTENTION)
    summary = "you apply the amplitude to the cosine, and not to the sine"
    yield Mistake(id, summary, fix, (TABLE,), scaled, table=only_cosine)
    yield Mistake(id, summary, fix, scopes, scaled, turn=turned_so)
    summary = "you apply the amplitude to the channels outside the rotated window too"
    yield Mistake(id, summary, fix, scopes, lambda s: scaled(s) and is_partial(s), store=whole_head)
    # In attention's output this is the same as the amplitude's root on both.
    dropped = Mistake(id, "you leave out the amplitude", fix, (ROTATE,), scaled, formulas={A: 1})
    yield from (only_in(role, dropped) for role in ROLES)


def _lengths() -> Iterator[Mistake]:
    """Of the two scalings whose frequencies depend on the call's length."""

    def each_its_own(
        last: Callable[[Floats], Floats], context: CallContext, ladder: Floats
    ) -> Floats:
        lengths = np.floor(last(context.positions()))[:, None, :, None] + 1
        known = {**context.rope.values(), n: lengths, i: np.arange(len(ladder))}
        return np.asarray(Arrays(context.rope.clauses(), known)(omega))

    def by_last(pick: Callable[[Floats], Floats], context: CallContext, length: int) -> int:
        return int(pick(context.positions()).max(initial=0)) + 1

    fix = "choose by the largest position in the whole call, plus one"
    for kind, when in (("dynamic-ntk-formula", _DYNAMIC), ("longrope-switch", _LONGROPE)):
        yield Mistake(
            f"{kind}.token-count",
            "you choose the frequencies by the number of tokens in the call",
            fix,
            FROM_PARAMETERS,
            when,
            length=lambda context, length: context.positions().shape[-1],
        )
        mistake = Mistake(f"{kind}.length", "", fix, FROM_PARAMETERS, when)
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


def _tripled(keys: tuple[str, ...], rope: Rope) -> Rope:
    """With other values for those of these keys of its scaling that are set."""
    scaling = rope.scaling
    changed = {key: 3 * value for key in keys if (value := getattr(scaling, key))}
    return replace(rope, scaling=replace(scaling, **changed))


def _fixed(key: str, rope_type: str, example: float) -> Family:
    def member(value: float) -> Mistake:
        mistake = defining(
            "scaling-dropped-or-hardcoded.hard-coded",
            f"you use the {rope_type} {key} {value:.8g}, whatever the config says",
            f"read {key} from the config",
            scaled_by(rope_type),
            {{"factor": s, "alpha": ntk.alpha}.get(key, L): value},
        )
        return replace(mistake, varied=partial(_tripled, (key,)))

    return Family(member, example, "real", lambda context: getattr(context.rope.scaling, key))


def _multiple_of_context(rope_type: str, id: str, what: str) -> Family:
    def member(times: float) -> Mistake:
        mistake = defining(
            id,
            f"{what} is placed for {times:g} times original_max_position_embeddings",
            "use original_max_position_embeddings as it is",
            scaled_by(rope_type),
            {},
        )
        return replace(
            mistake,
            values=lambda context: {L: times * getattr(context.rope.scaling, _ORIGINAL)},
            varied=partial(_tripled, (_ORIGINAL,)),
        )

    # A ramp whose ends are rounded fits a whole range of multiples, so only round ones are tried.
    multiples = (2, 4, 8, 1 / 2, 1 / 4)
    return Family(member, 4, lambda clues: multiples * scaled_by(rope_type)(clues.context))


def _yarn_gain(value: float) -> Mistake:
    mistake = defining(
        "yarn-magnitude.hard-coded",
        f"YaRN's amplitude is {value:.8g}, whatever the config says",
        "compute it from the config",
        _YARN,
        {A: value},
    )
    return replace(mistake, varied=partial(_tripled, ("factor", "attention_factor")))


MISTAKES = (
    *_scalings(),
    *_yarn_ramp(),
    *_amplitudes(),
    *_misplaced_amplitudes(),
    *_switches(),
    *_lengths(),
)
FAMILIES = (
    *(_fixed("factor", name, 8) for name in ("linear", "llama3", "yarn", "dynamic")),
    _fixed("alpha", "ntk", 4),
    *(_fixed(_ORIGINAL, name, 8192) for name in ("llama3", "yarn")),
    _multiple_of_context("yarn", "yarn-ramp.scaled-length", "YaRN's ramp"),
    _multiple_of_context("llama3", "scaling-dropped-or-hardcoded.scaled-length", "llama3's band"),
    Family(_yarn_gain, 1.25, "real"),
)
