"""Mistakes in the norm of a fused kernel."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ropespec.conformance.diagnosis.catalogue.precision import narrowed
from ropespec.conformance.diagnosis.context import CallContext
from ropespec.conformance.diagnosis.estimate import Estimate
from ropespec.conformance.diagnosis.mistake import Condition, Mistake, is_partial
from ropespec.conformance.diagnosis.stages import NormStep
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.oracle.geometry import pairs_of
from ropespec.oracle.stages.norm import weights_of
from ropespec.spec.call.stages.norm import Norm

Change = Callable[[CallContext, str, NormStep], NormStep | None]

# Those of released models, and float32's own, which is the default of torch's rms_norm.
_USUAL_EPS = (1e-3, 1e-4, 1e-5, 1e-6, 2.0**-23, 1e-7, 1e-8, 1e-12)
_FORMULA = "divide by sqrt(mean(x^2) + eps)"


def _declared(option: str, *values: str) -> Condition:
    return lambda context: getattr(context.signature.stage(Norm), option) in values


def _in_norm(
    id: str,
    summary: str,
    fix: str,
    change: Change | None,
    when: Condition | None = None,
    **more: Any,
) -> Mistake:
    def applies(context: CallContext) -> bool:
        return bool(context.signature.stage(Norm)) and (when is None or when(context))

    return Mistake(id, summary, fix, when=applies, norm=change, **more)


def _setting(**fields: Any) -> Change:
    return lambda context, name, step: replace(step, **fields)


def _with_weights(step: NormStep, **fields: Any) -> NormStep:
    return replace(step, weights=replace(step.weights, **fields))


def _mean_square(channels: Floats, all_heads: bool) -> Floats:
    return np.asarray(np.square(channels).mean((1, 3) if all_heads else 3, keepdims=True))


def _under_the_root(formula: Callable[[Floats, float, int], Floats]) -> Change:
    """`formula` takes the right mean square, eps, and the number of channels in that mean."""

    def change(context: CallContext, name: str, step: NormStep) -> NormStep:
        def radicand(channels: Floats, eps: float) -> Floats:
            mean = _mean_square(channels, step.rule.all_heads)
            return formula(mean, eps, channels.size // max(mean.size, 1))

        return replace(step, radicand=radicand)

    return change


def _radicands() -> Iterator[Mistake]:
    formulas: dict[tuple[str, str], Callable[[Floats, float, int], Floats]] = {
        ("eps-outside", "you add eps to the root, and not under it"): lambda mean, eps, n: (
            (np.sqrt(mean) + eps) ** 2
        ),
        ("eps-as-floor", "you take the larger of the mean square and eps"): lambda mean, eps, n: (
            np.maximum(mean, eps)
        ),
        ("eps-in-sum", "you add eps to the sum of squares"): lambda mean, eps, n: mean + eps / n,
        ("eps-dropped", "you leave out eps"): lambda mean, eps, n: mean,
        ("sum", "you take the sum of the squares for their mean"): lambda mean, eps, n: (
            mean * n + eps
        ),
        ("unbiased", "you divide the sum of squares by the width less 1"): lambda mean, eps, n: (
            mean * n / (n - 1) + eps
        ),
    }
    for (id, summary), formula in formulas.items():
        yield _in_norm(f"qk-norm.{id}", summary, _FORMULA, _under_the_root(formula))
    yield _in_norm(
        "qk-norm.padded-width",
        "you divide the sum of squares by the width rounded up to a power of two",
        "divide by the head's width, not by the block's size",
        _under_the_root(lambda mean, eps, n: mean * n / (1 << (n - 1).bit_length()) + eps),
    )

    def over_window(context: CallContext, name: str, step: NormStep) -> NormStep:
        window = pairs_of(context.signature.rope_of(name, context.rope)).read.ravel()
        all_heads = step.rule.all_heads
        return replace(step, radicand=lambda x, eps: _mean_square(x[..., window], all_heads) + eps)

    yield _in_norm(
        "qk-norm.rotary-part",
        "the mean square is taken over the rotated channels alone",
        "take it over the whole head",
        over_window,
        is_partial,
    )
    for all_heads, does in ((True, "all of a token's heads"), (False, "each head alone")):
        yield _in_norm(
            "qk-norm.heads",
            f"the mean square is taken over {does}",
            'take it over each head, but under norm="rms-all-heads" over all of them',
            _setting(radicand=lambda x, eps, every=all_heads: _mean_square(x, every) + eps),
            _declared("norm", *(("rms", "rms-offset") if all_heads else ("rms-all-heads",))),
        )


def _narrow_sums() -> Iterator[Mistake]:
    def change(running: bool, context: CallContext, name: str, step: NormStep) -> NormStep:
        def narrow(values: Floats) -> Floats:
            """A vast number stands for infinity. It too gives results of 0, and has a budget."""
            return np.minimum(narrowed(values, context.format), 2.0**200)

        def radicand(channels: Floats, eps: float) -> Floats:
            squares = narrow(np.square(channels))
            total = squares.sum(-1)
            if running:
                total = np.zeros(total.shape)
                for channel in np.moveaxis(squares, -1, 0):
                    total = narrow(total + channel)
            return (narrow(total / squares.shape[-1]) + eps)[..., None]

        return replace(step, radicand=radicand)

    for running, does in ((False, "formed"), (True, "added up")):
        yield _in_norm(
            "qk-norm.narrow-sum",
            f"the squares are {does} in the data's 16-bit dtype",
            "convert to float32 before squaring, and add up in float32",
            partial(change, running),
            lambda context: context.format.digits < 24,
        )


def _conventions() -> Iterator[Mistake]:
    def choosing(option: str, choice: str, does: str, *declared: str) -> Mistake:
        field = {"norm": "kind", "norm_order": "order"}[option]
        return _in_norm(
            f"convention.{option}.{choice}",
            f"you {does}, which is not the declared {option}",
            f'if that is meant, declare {option}="{choice}"; if not, change the kernel',
            lambda context, name, step: replace(step, rule=replace(step.rule, **{field: choice})),
            _declared(option, *declared),
        )

    yield choosing("norm", "rms", "multiply by w, and not by 1 + w", "rms-offset")
    yield choosing("norm", "rms-offset", "multiply by 1 + w, and not by w", "rms")
    yield choosing("norm", "layer", "take each head's mean away", "rms")
    yield replace(
        choosing("norm", "rms", "leave each head's mean in", "layer"),
        norm=_setting(keeps_mean=True),
    )
    yield choosing("norm_order", "after", "apply the norm's weight after the rotation", "before")
    yield choosing("norm_order", "before", "apply the norm's weight before the rotation", "after")


def _weights() -> Iterator[Mistake]:
    def taken_from(source: dict[str, str]) -> Change:
        return lambda context, name, step: replace(
            step, weights=weights_of(context.inputs, source.get(name, name))
        )

    for summary, source in (
        ("q and k get each other's weights", {"q": "k", "k": "q"}),
        ("k gets q's weight", {"k": "q"}),
        ("q gets k's weight", {"q": "k"}),
    ):
        yield _in_norm(
            "qk-norm.other-weight",
            summary,
            "use q_weight for q's heads, and k_weight for k's",
            taken_from(source),
            lambda context: len(context.signature.among(("q_weight", "k_weight"))) == 2,
        )

    def changed(change: Callable[[CallContext, str, Floats], Floats | None]) -> Change:
        return lambda context, name, step: (
            step
            if (weight := step.weights.weight) is None
            else _with_weights(step, weight=change(context, name, weight))
        )

    def one_for_a_pair(context: CallContext, name: str, weight: Floats) -> Floats:
        first, second = pairs_of(context.signature.rope_of(name, context.rope)).read
        weight = weight.copy()
        weight[..., second] = weight[..., first]
        return weight

    yield _in_norm(
        "qk-norm.pair-weight",
        "both channels of a pair get the first one's weight",
        "load each channel's own weight",
        changed(one_for_a_pair),
    )
    yield _in_norm(
        "qk-norm.head-weight",
        "every head gets the first head's weights",
        "add head * head_dim to the weight's index",
        changed(lambda context, name, weight: weight[:1]),
        _declared("norm", "rms-all-heads"),
    )
    yield _in_norm(
        "qk-norm.weight-dropped",
        "you leave out the norm's weight",
        "multiply each channel by its weight",
        changed(lambda context, name, weight: None),
    )
    yield _in_norm(
        "qk-norm.bias-dropped",
        "you leave out the norm's bias",
        "add it after multiplying by the weight",
        lambda context, name, step: _with_weights(step, bias=None),
        _declared("norm", "layer"),
    )


def _raw_tail(context: CallContext, name: str, result: Estimate) -> Estimate:
    stage = context.signature.stage(Norm)
    normalised = stage and stage.applies_to(name)
    return result.patched(~result.channels(), context.data[name]) if normalised else result


def _eps(eps: float) -> Mistake:
    return _in_norm(
        "qk-norm.other-eps",
        f"you use an eps of {eps:.3g}, and not the one that is passed or declared",
        "use the argument, or declare the kernel's own as norm_eps",
        lambda context, name, step: _with_weights(step, eps=eps),
    )


MISTAKES = (
    *_radicands(),
    *_narrow_sums(),
    *_conventions(),
    *_weights(),
    *map(_eps, _USUAL_EPS),
    _in_norm(
        "qk-norm.skipped",
        "you leave out the norm",
        "normalise both q and k, or name those that you do in norm_of",
        lambda context, name, step: None,
    ),
    _in_norm(
        "qk-norm.tail",
        "the channels outside the rotated window are not normalised",
        "normalise and store the whole head",
        None,
        is_partial,
        store=_raw_tail,
    ),
    _in_norm(
        "qk-norm.detached",
        "your backward pass takes the root mean square for a constant",
        "take from the gradient its part along the normalised head",
        _setting(detached=True),
        backward_only=True,
    ),
)
