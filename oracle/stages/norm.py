"""The norm: its weights and eps, and heads whose mean square puts it to the test."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ropespec.oracle.arguments import Inputs
from ropespec.oracle.cases import draws
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.conditions import Conditions
from ropespec.oracle.cases.limits import Limits
from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.oracle.references import Output
from ropespec.oracle.references.normalisation import Weights, with_norm
from ropespec.oracle.references.rotation import Rotated
from ropespec.oracle.rounding import round_to, stored
from ropespec.oracle.stages import twins
from ropespec.oracle.stages.base import (
    Feature,
    StageRules,
    powers_of_two,
    some_heads,
    with_gains,
    with_staged,
)
from ropespec.spec.call.parameters import BIAS_OF, WEIGHT_OF
from ropespec.spec.call.stages.norm import Norm
from ropespec.spec.call.strides import Strides
from ropespec.spec.precision import FLOAT16, FORMATS

_EPS = Feature("eps", "an eps that is hard-coded or lost", (1e-6, 1e-5, 1e-3), varies=True)
_RMS = Feature(
    "rms",
    "an eps in the wrong place, a head of zeros, or a mean that is wrongly kept or taken away",
    ("varied", "near-eps", "zero"),
    ("off-centre",),
    one_dtype=False,
)
# Nearly the most for which a weight's gradient is still judged, at a width of 256.
_SUMMED_ROWS = 4079


class NormRules(StageRules[Norm]):
    kind = Norm

    def features(self) -> Sequence[Feature]:
        return (_RMS,) if self.stage.norm_eps else (_RMS, _EPS)

    def probes(self, plain: Probe, limits: Limits, gradients: bool) -> Iterator[Probe]:
        for probe in super().probes(plain, limits, gradients):
            of_eps = _EPS.name in dict(probe.choices)  # which shows only in small data
            yield replace(probe, choices=(*probe.choices, *[(_RMS.name, "near-eps")] * of_eps))
        if gradients and self.stage.weights and not self.stage.frozen_weights:
            sent = Conditions(gradient=Strides.CONTIGUOUS)
            plain = replace(plain, conditions=sent, one_dtype=True)
            purpose = "a weight's gradient that leaves out rows past the first block"
            sizes = {"batch": 1, "tokens": 523, "heads": 2, "kv_heads": 1}
            yield replace(plain, name="gradient-rows", purpose=purpose, **sizes)  # type: ignore[arg-type]
            tokens = _SUMMED_ROWS // max(limits.heads or (1,))
            yield replace(
                plain,
                name="gradient-sum",
                purpose="a weight's gradient that is added up in 16 bits",
                batch=1,
                tokens=min(max(tokens, 2), limits.max_position or _SUMMED_ROWS),
                heads=1,
                kv_heads=1,
                reach=_SUMMED_ROWS,
                data="top-heavy",
            )
            frozen = replace(sent, frozen=tuple(self.stage.weights))
            purpose = "a backward pass that needs the weights to be trained"
            yield replace(plain, name="gradient-frozen-weights", purpose=purpose, conditions=frozen)

    def fitted(self, probe: Probe) -> Probe | None:
        """A norm leaves no integer whole, and no input for a result to round back to."""
        return None if probe.data in ("integers", "lopsided") else probe

    def draw(self, case: Case, inputs: Inputs) -> Inputs:
        inputs = with_staged(inputs, eps=self.stage.norm_eps or _EPS.of(case))
        for name in filter(self.stage.applies_to, self.signature.rotated):
            inputs = _with_rms(case, inputs, name)
        format = FORMATS[self.stage.weight_dtype or case.dtype]
        weights = {
            name: stored(self._weight(case, inputs, name, data), format)
            for name, data in self.stage.weights.items()
        }
        return with_staged(inputs, **weights)

    def _weight(self, case: Case, inputs: Inputs, name: str, data: str) -> Floats:
        """Factors from 1/4 to 7/4, of which one in eight is negative. No two need be equal."""
        _, heads, _, width = inputs.data[data].shape
        seed, shape = f"{case.id}/{name}", (1, heads if self.stage.rule.all_heads else 1, width)
        drawn = draws.uniform(seed, shape) * 3 / 4
        if name == WEIGHT_OF[data]:
            signs = np.where(draws.below(f"{seed}/sign", shape, 8), 1, -1)
            drawn = (1 + drawn) * signs - (self.stage.norm == "rms-offset")
        if inputs.twinned and self.stage.rule.all_heads:
            drawn = twins.widened(drawn, case.heads_of(data))
        return drawn.ravel()

    def outputs(self, inputs: Inputs, outputs: dict[str, Output]) -> dict[str, Output]:
        outputs = dict(outputs)
        for name in filter(self.stage.applies_to, self.signature.rotated):
            rotated = outputs[name].reference
            assert isinstance(rotated, Rotated)
            normalised = with_norm(rotated, self.stage.rule, weights_of(inputs, name))
            outputs[name] = replace(outputs[name], reference=normalised)
        return outputs


def weights_of(inputs: Inputs, data: str) -> Weights:
    """The norm's parameters for one tensor of data."""
    stage, width = inputs.signature.stage(Norm), inputs.data[data].shape[-1]
    assert stage is not None
    shape = (-1, width) if stage.rule.all_heads else (width,)
    weight, bias = (
        inputs.staged[name].astype(np.float64).reshape(shape) if stage.takes(name) else None
        for name in (WEIGHT_OF[data], BIAS_OF[data])
    )
    eps = inputs.staged.get("eps", stage.norm_eps)
    return Weights(weight, eps, bias, FORMATS.get(stage.weight_dtype or ""))


def _with_rms(case: Case, inputs: Inputs, name: str) -> Inputs:
    """Heads differ in size, so that no head can be given another's norm."""
    probe, shape, kind = case.probe, inputs.data[name].shape, _RMS.of(case)
    if probe.data == "huge" and case.format != FLOAT16:  # a float32 must hold the sum of squares
        return with_gains(inputs, name, 2.0**-20)
    if probe.data != "random":
        return inputs
    rows = 1 if probe.conditions.strides == Strides.EXPANDED else shape[0]
    gains = powers_of_two(f"{case.id}/{name}/rms", (rows, *shape[1:3], 1), -2, 2)
    if kind == "off-centre":
        shifted = round_to((inputs.data[name] + 1.5) * gains, inputs.format)
        return replace(inputs, data={**inputs.data, name: shifted})
    if probe.conditions.gradient and case.format == FLOAT16:
        kind = "varied"  # since 1 / sqrt(eps) could take a gradient out of range
    if kind == "near-eps":
        gains = gains * np.sqrt(inputs.staged["eps"])
    return with_gains(inputs, name, gains * ~some_heads(shape) if kind == "zero" else gains)
