"""Mistakes in the amplitude by which YaRN and LongRoPE multiply the table."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sympy import And, log, sqrt

from ropespec.conformance.diagnosis.catalogue.scalings import tripled
from ropespec.conformance.diagnosis.context import CallContext
from ropespec.conformance.diagnosis.estimate import Estimate, Table
from ropespec.conformance.diagnosis.mistake import (
    ROLES,
    Clues,
    Condition,
    Family,
    Mistake,
    Trial,
    Turn,
    defining,
    is_partial,
    only_in,
    scaled_by,
)
from ropespec.oracle.angles import spectrum
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.spec.call.scopes import ATTENTION, ROTATE, TABLE
from ropespec.spec.notation import either
from ropespec.spec.rotation import A
from ropespec.spec.scalings import longrope, yarn
from ropespec.spec.scalings.base import A_given, L, n, s

_YARN, _LONGROPE = scaled_by("yarn"), scaled_by("longrope")
_GAIN = yarn.YARN_AMPLITUDE.defines[A]
_PLAIN_GAIN = yarn.YARN_PAPER.defines[A]
_YARN_RULE = (
    "use attention_factor, else the ratio of the mscales if both are set, else 1 + 0.1 ln s"
)
_LONGROPE_RULE = "use attention_factor, else sqrt(1 + ln s / ln L), with both lists"


def _amplitudes() -> Iterator[Mistake]:
    def gain(id: str, summary: str, *wrong: dict[Any, Any]) -> Iterator[Mistake]:
        return (
            defining(f"yarn-magnitude.{id}", summary, _YARN_RULE, _YARN, each) for each in wrong
        )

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
    both = And(A_given <= 0, yarn.mscale > 0, yarn.mscale_all > 0)
    above, below = (1 + strength * log(s) / 10 for strength in (yarn.mscale, yarn.mscale_all))
    for what, amplitude in (
        ("the gain of mscale_all_dim alone", below),
        ("the gain of mscale alone", above),
        ("the ratio of their gains upside down", below / above),
    ):
        summary = f"where both mscales are set, YaRN's amplitude is {what}"
        yield from gain("formula", summary, {A: either(both, amplitude, _GAIN)})
    yield from gain(
        "formula",
        "you take attention_factor for an mscale, and put it through 1 + 0.1 mscale ln s",
        {A: either(A_given > 0, 1 + A_given * log(s) / 10, _GAIN)},
    )
    right, of_lengths = longrope.LONGROPE.defines[A], longrope.LONGROPE_VLLM.defines[A]
    by_lengths = "LongRoPE's amplitude comes from the two lengths, and ignores"
    for summary, amplitude in (
        ("you leave out LongRoPE's amplitude", 1),
        ("you apply LongRoPE's amplitude only with the long list", either(n > L, right, 1)),
        ("you apply LongRoPE's amplitude twice", right**2),
        ("LongRoPE's amplitude lacks its square root", either(A_given > 0, A_given, right**2)),
        ("LongRoPE's amplitude ignores attention_factor", right.xreplace({A_given: 0})),
        (f"{by_lengths} factor", either(A_given > 0, A_given, of_lengths)),
        (f"{by_lengths} factor and attention_factor", of_lengths),
    ):
        yield defining(
            "longrope-switch.amplitude", summary, _LONGROPE_RULE, _LONGROPE, {A: amplitude}
        )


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


def _yarn_gain(value: float) -> Mistake:
    mistake = defining(
        "yarn-magnitude.hard-coded",
        f"YaRN's amplitude is {value:.8g}, whatever the config says",
        "compute it from the config",
        _YARN,
        {A: value},
    )
    return replace(mistake, varied=partial(tripled, ("factor", "attention_factor")))


def _with_amplitude(trial: Trial, value: float) -> list[Estimate]:
    return trial.estimates(defining("", "", "", None, {A: value}))


def _rotated_channels(trial: Trial, estimates: list[Estimate]) -> Floats:
    """Their values, their budgets and what the kernel returned, as three rows."""
    results = zip(estimates, trial.got[: len(trial.context.signature.results)], strict=False)
    parts = (np.stack([e.value, e.budget, got])[..., e.channels()] for e, got in results)
    return np.concatenate([part.reshape(3, -1) for part in parts], 1)


def _amplitude_of(trial: Trial) -> float:
    """By least squares, and then the middle of those that every element's budget allows."""
    values, _, got = _rotated_channels(trial, _with_amplitude(trial, 1))
    rough = float(values @ got / (values @ values))
    if not 0 < rough < np.inf:
        return spectrum(trial.context.rope, 0).amplitude
    values, budgets, got = _rotated_channels(trial, _with_amplitude(trial, rough))
    ratios, slack = got / values, budgets / np.abs(values)
    known = np.isfinite(ratios) & np.isfinite(slack)
    low, high = (ratios - slack)[known].max(), (ratios + slack)[known].min()
    return rough * float(low + high) / 2 if low <= high else rough


def _any_amplitude(id: str, name: str, when: Condition, fix: str) -> Family:
    def member(amplitudes: tuple[float, float]) -> Mistake:
        return Mistake(
            id,
            f"the angles are right, but {name}'s amplitude comes from another formula: "
            "in one config it is {:.5g}, and should be {:.5g}".format(*amplitudes),
            fix,
            (TABLE, ROTATE),
            lambda context: when(context) and not context.signature.stages,
            refitted=lambda trial: _with_amplitude(trial, _amplitude_of(trial)),
        )

    def fit(clues: Clues) -> list[tuple[float, float]]:
        return [(_amplitude_of(clues), spectrum(clues.context.rope, 0).amplitude)]

    return Family(member, (1.25, 1), fit)


MISTAKES = (*_amplitudes(), *_misplaced_amplitudes())
FAMILIES = (Family(_yarn_gain, 1.25, "real"),)
LAST_RESORTS = (
    _any_amplitude("yarn-magnitude.formula", "YaRN", _YARN, _YARN_RULE),
    _any_amplitude("longrope-switch.amplitude", "LongRoPE", _LONGROPE, _LONGROPE_RULE),
)
