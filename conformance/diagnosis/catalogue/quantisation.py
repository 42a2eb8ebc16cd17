"""Mistakes in fp8 codes, and in the scales that a kernel is handed or computes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np

from ropespec.conformance.diagnosis.context import CallContext
from ropespec.conformance.diagnosis.mistake import Condition, Mistake
from ropespec.conformance.diagnosis.stages import CodeStep
from ropespec.oracle.evaluate.arrays import Floats, binade
from ropespec.oracle.rounding import round_to
from ropespec.spec.call.parameters import SCALES
from ropespec.spec.call.stages.quantisation import Quantisation
from ropespec.spec.quantisation import DynamicScale

Change = Callable[[CallContext, str, CodeStep], CodeStep]

# Those of int8, of e4m3fnuz as ROCm's kernels use it and in full, of e4m3fn, and of e5m2.
_LIMITS = (127.0, 224.0, 240.0, 448.0, 57344.0)
_NO_FLOOR = 1e-30  # the least that the spec takes


def _in_codes(
    id: str, summary: str, fix: str, change: Change, when: Condition | None = None
) -> Mistake:
    def applies(context: CallContext) -> bool:
        return bool(context.signature.stage(Quantisation)) and (when is None or when(context))

    return Mistake(f"quantisation.{id}", summary, fix, when=applies, quantise=change)


def _codes() -> Iterator[Mistake]:
    def truncated(context: CallContext, name: str, step: CodeStep) -> CodeStep:
        def rounding(values: Floats) -> Floats:
            format = step.format
            spacing = np.maximum(binade(values), format.smallest_normal) * 2 * format.roundoff
            return np.asarray(np.trunc(values / spacing) * spacing)

        return replace(step, rounding=rounding)

    def normals_truncated(context: CallContext, name: str, step: CodeStep) -> CodeStep:
        """Clearing a float32's low bits leaves the cast to round what is subnormal in fp8."""

        def rounding(values: Floats) -> Floats:
            spacing = np.maximum(binade(values), 2.0**-126) * 2 * step.format.roundoff
            return round_to(np.trunc(values / spacing) * spacing, step.format)

        return replace(step, rounding=rounding)

    def flushed(context: CallContext, name: str, step: CodeStep) -> CodeStep:
        least = step.format.smallest_normal
        return replace(step, rounding=lambda x: round_to(x * (np.abs(x) >= least), step.format))

    def overflowing(early: bool, context: CallContext, name: str, step: CodeStep) -> CodeStep:
        def rounding(values: Floats) -> Floats:
            return round_to(np.where(np.abs(values) > step.limit, np.nan, values), step.format)

        return replace(step, saturates=False, rounding=rounding if early else None)

    for early in (False, True):  # whether a value that would round to the largest code is lost too
        yield _in_codes(
            "not-saturated",
            "a value past the largest code becomes a NaN or an infinity",
            "clamp value / scale to the format's range before the cast",
            partial(overflowing, early),
        )
    for change in (truncated, normals_truncated):
        yield _in_codes("truncated", "codes are rounded towards 0", "round to nearest", change)
    yield _in_codes(
        "flushed", "subnormal codes are flushed to 0", "keep the format's subnormals", flushed
    )
    for limit in _LIMITS:
        yield _in_codes(
            "wrong-maximum",
            f"you take the largest code for {limit:,.0f}",
            "use 448 for e4m3fn, 240 for e4m3fnuz and 57,344 for e5m2, or declare a lower fp8_max",
            lambda context, name, step, limit=limit: replace(step, limit=limit),  # type: ignore[misc]
        )


def _given_scales() -> Iterator[Mistake]:
    def changed(change: Callable[[float], float]) -> Change:
        return lambda context, name, step: (
            step
            if isinstance(step.scale, DynamicScale)
            else replace(step, scale=change(step.scale))
        )

    def takes_scale(context: CallContext) -> bool:
        return context.signature.takes(*SCALES)

    fix = "store value / scale; if your kernel multiplies by its argument, pass it 1 / scale"
    yield _in_codes(
        "times-scale", "you multiply by the scale", fix, changed(lambda s: 1 / s), takes_scale
    )
    yield _in_codes(
        "scale-dropped",
        "you ignore the scale",
        "store value / scale",
        changed(lambda s: 1.0),
        takes_scale,
    )

    def borrowed(
        source: dict[str, str], context: CallContext, name: str, step: CodeStep
    ) -> CodeStep:
        if name not in source:
            return step
        return replace(step, scale=float(context.inputs.staged[f"{source[name]}_scale"][0]))

    def takes_both(source: dict[str, str], context: CallContext) -> bool:
        return all(context.signature.takes(f"{name}_scale") for name in (*source, *source.values()))

    sources = {f"{a} is divided by {b}_scale": {a: b} for a, b in permutations("qkv", 2)}
    sources["k and v get each other's scales"] = {"k": "v", "v": "k"}
    for summary, source in sources.items():
        fix = "give each tensor its own scale"
        yield _in_codes(
            "other-scale", summary, fix, partial(borrowed, source), partial(takes_both, source)
        )


def _computed_scales() -> Iterator[Mistake]:
    def computing(
        id: str, summary: str, fix: str, only: dict[str, Any], rule: dict[str, Any], **fields: Any
    ) -> Mistake:
        """Under a scale that has the fields `only`, it goes by those of `rule`."""

        def applies(context: CallContext) -> bool:
            stage = context.signature.stage(Quantisation)
            dynamic = stage and stage.dynamic
            return bool(dynamic) and all(getattr(dynamic, key) == only[key] for key in only)

        def change(context: CallContext, name: str, step: CodeStep) -> CodeStep:
            if not isinstance(step.scale, DynamicScale):
                return step
            return replace(step, scale=replace(step.scale, **rule), **fields)

        return _in_codes(id, summary, fix, change, applies)

    yield computing(
        "signed-amax",
        "the scale is fitted to the largest value, and not to the largest magnitude",
        "take absolute values first",
        {},
        {},
        amax_of=lambda values: values.clip(0),
    )
    yield computing(
        "one-head-amax",
        "a token's scale is fitted to its first head alone",
        "take the largest magnitude of all its heads",
        {"group": "token"},
        {},
        amax_of=lambda values: np.broadcast_to(values[:, :1], values.shape),
    )
    yield computing(
        "no-floor",
        "a computed scale has no floor, so a group of zeros would be divided by 0",
        "use max(amax, min_amax) / fp8_max",
        {},
        {"floor": _NO_FLOOR},
        scale_rounding=lambda scales: np.where(scales > _NO_FLOOR, scales, 0),
        divides_by_zero=True,
    )
    yield computing(
        "inverse-scale",
        "you store the scale's reciprocal",
        "store amax / fp8_max, by which a code is multiplied to give its value",
        {},
        {},
        stores_inverse=True,
    )
    roundings: dict[str, Callable[[Floats], Floats] | None] = {
        "to the nearest power of two": lambda scales: binade(scales * 2**0.5),
        "down to a power of two": binade,
        "to no power of two": None,
    }
    for how, rounding in roundings.items():
        yield computing(
            "power-of-two",
            f"the scale is rounded {how}",
            "round it up, to 2^ceil(log2(scale))",
            {"power_of_two": True},
            {"power_of_two": False},
            scale_rounding=rounding,
        )


MISTAKES = (*_codes(), *_given_scales(), *_computed_scales())
