"""Mistakes in the frequencies that a scaling gives."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sympy import Eq, ceiling, floor, pi

from ropespec.conformance.diagnosis.context import CallContext
from ropespec.conformance.diagnosis.mistake import (
    FROM_PARAMETERS,
    Family,
    Mistake,
    defining,
    scaled_by,
)
from ropespec.spec.notation import either, least
from ropespec.spec.rope import Rope
from ropespec.spec.rotation import b, d, e, i, omega, r, w
from ropespec.spec.scalings import SCALINGS, blend, longrope, ntk, yarn
from ropespec.spec.scalings.base import L, Unscaled, s

_SCALED = tuple(name for name in SCALINGS if name != "default")
_ORIGINAL = "original_max_position_embeddings"
_YARN, _LONGROPE = scaled_by("yarn"), scaled_by("longrope")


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
    yield defining(
        "scaling-dropped-or-hardcoded.other-formula",
        "you multiply the base by the linear factor",
        "divide every frequency by it",
        scaled_by("linear"),
        {omega: w * s**-e},
    )
    for what, power in (("frequencies", 1), ("inverse frequencies", -1)):
        yield defining(
            "scaling-dropped-or-hardcoded.other-formula",
            f"you take LongRoPE's factors for the {what} themselves",
            "divide each plain frequency by its factor",
            _LONGROPE,
            {omega: (w / longrope.LONGROPE.defines[omega]) ** power},
        )
    for name in ("llama3", "yarn", "dynamic"):
        yield Mistake(
            "scaling-dropped-or-hardcoded.twice",
            f"besides {name}'s scaling, you divide every position by its factor",
            "scale the frequencies, and leave the positions as they are",
            FROM_PARAMETERS,
            scaled_by(name),
            frequencies=lambda context, ladder: ladder / np.asarray(context.rope.values()[s]),
        )


def _blends() -> Iterator[Mistake]:
    """Of llama3's band, and of what YaRN shares with it."""
    mix = "mix the frequencies: w (1 - t) + t w / factor, with t from 0 to 1 along the ramp"
    for name in ("llama3", "yarn"):
        for id, does, fix, wrong in (
            ("inverted", "multiplies by its factor", mix, {omega: w * (1 - blend.t + blend.t * s)}),
            ("blend", "mixes wavelengths", mix, {omega: w / (1 - blend.t + blend.t * s)}),
        ):
            id = f"scaling-dropped-or-hardcoded.{id}"
            yield defining(id, f"your {name} scaling {does}", fix, scaled_by(name), wrong)
    yield Mistake(
        "scaling-dropped-or-hardcoded.derived-factor",
        "you take max_position_embeddings over the original length for YaRN's factor",
        "read factor from the config",
        FROM_PARAMETERS,
        lambda context: _YARN(context) and bool(context.rope.max_position_embeddings),
        values=lambda context: {s: _extension(context.rope)},
        varied=partial(tripled, (_ORIGINAL,)),
    )
    llama3, turns = scaled_by("llama3"), blend.TURNS_RAMP.defines
    by_wavelength = (1 / blend.turns - 1 / blend.high) / (1 / blend.low - 1 / blend.high)
    for summary, wrong in (
        ("llama3's middle band is left unscaled", {blend.t: floor(blend.BLEND.defines[blend.t])}),
        ("llama3's middle band is wholly scaled", {blend.t: ceiling(blend.BLEND.defines[blend.t])}),
        (
            "llama3's middle band is blended the wrong way round",
            {blend.t: either(blend.ramp <= 0, 0, either(blend.ramp >= 1, 1, 1 - blend.ramp))},
        ),
        ("llama3's band is fixed at low 1 and high 4", {blend.low: 1, blend.high: 4}),
        ("llama3's wavelengths lack the factor 2 pi", {blend.turns: L * w}),
        (
            "llama3's middle band is blended linearly in the wavelength",
            {blend.ramp: either(blend.high > blend.low, by_wavelength, turns[blend.ramp])},
        ),
        (
            "llama3's low_freq_factor and high_freq_factor are swapped",
            {blend.t: either(blend.turns < blend.high, 1, 0)},
        ),
    ):
        fix = "blend by (L / wavelength - low_freq_factor) / (high_freq_factor - low_freq_factor)"
        yield defining("scaling-dropped-or-hardcoded.llama3-band", summary, fix, llama3, wrong)


def _extension(rope: Rope) -> float:
    return float(rope.context("YaRN") / getattr(rope.scaling, _ORIGINAL))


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
    yield ramp(
        "channel-index",
        "YaRN's ramp runs over half of the pair's index",
        "run it over the pair's index",
        {blend.ramp: ends[blend.ramp].xreplace({i: floor(i / 2)})},
    )
    for how, changed in (
        ("for the head's width, and not the rotated width", {r: d}),
        ("for half the rotated width", {r: r / 2}),
        ("without the 2 that divides them", {r: 2 * r}),
        ("without the factor 2 pi", {L: 2 * pi * L}),
        ("for the base 10000", {b: 10000}),
    ):
        yield ramp(
            "ends",
            f"the ends of YaRN's ramp are computed {how}",
            "each is r ln(L / (2 pi beta)) / (2 ln base), with r the rotated width",
            {end: ends[end].xreplace(changed) for end in (yarn.i_fast, yarn.i_slow)},
        )
    yield _with_context("yarn", "yarn-ramp.extended-length", "YaRN's ramp")
    yield _with_context("llama3", "scaling-dropped-or-hardcoded.extended-length", "llama3's band")


def tripled(keys: tuple[str, ...], rope: Rope) -> Rope:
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
        return replace(mistake, varied=partial(tripled, (key,)))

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
            varied=partial(tripled, (_ORIGINAL,)),
        )

    # A ramp whose ends are rounded fits a whole range of multiples, so only round ones are tried.
    multiples = (2, 4, 8, 1 / 2, 1 / 4)
    return Family(member, 4, lambda clues: multiples * scaled_by(rope_type)(clues.context))


MISTAKES = (*_scalings(), *_blends(), *_yarn_ramp())
FAMILIES = (
    *(_fixed("factor", name, 8) for name in ("linear", "llama3", "yarn", "dynamic")),
    _fixed("alpha", "ntk", 4),
    *(_fixed(_ORIGINAL, name, 8192) for name in ("llama3", "yarn")),
    _multiple_of_context("yarn", "yarn-ramp.scaled-length", "YaRN's ramp"),
    _multiple_of_context("llama3", "scaling-dropped-or-hardcoded.scaled-length", "llama3's band"),
)
