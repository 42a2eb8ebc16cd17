"""Quantised results: static scales that suit the data or outrun it, and computed ones."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ropespec.oracle.arguments import Inputs
from ropespec.oracle.cases import draws
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.references import Output
from ropespec.oracle.references.quantisation import ComputedScale, Quantised
from ropespec.oracle.stages.base import (
    Feature,
    StageRules,
    powers_of_two,
    some_heads,
    with_gains,
    with_staged,
)
from ropespec.oracle.stages.cache import cached
from ropespec.spec.budget.rounding import EXACT_INTEGERS
from ropespec.spec.call.parameters import WEIGHT_OF
from ropespec.spec.call.stages.norm import Norm
from ropespec.spec.call.stages.quantisation import Quantisation
from ropespec.spec.call.strides import Strides
from ropespec.spec.precision import FLOAT8, Format

_RANGE = Feature(
    "range",
    "values past the largest code that are not saturated, or the smallest codes lost",
    ("inside", "past", "subnormal"),
    ("far-past",),
    one_dtype=False,
)
_AMAX = Feature(
    "amax",
    "a computed scale of 0, or its floor in the wrong place",
    ("varied", "zero", "faint"),
    one_dtype=False,
)
# About the largest magnitude of a result, over the largest code.
_REACH = {"inside": 0.5, "past": 8, "far-past": 2**12}
# Each scale of a call has one of these significands, so no two agree and none is a power of two.
_SIGNIFICANDS = np.array([1.1, 1.35, 1.7])


class QuantisationRules(StageRules[Quantisation]):
    kind = Quantisation
    under_autocast = False  # on the CPU it makes torch.cat and the like refuse fp8

    @property
    def _static(self) -> list[str]:
        return [n for n in self.stage.quantised(self.signature) if not self.stage.computes_scale(n)]

    def features(self) -> Sequence[Feature]:
        return [_RANGE] * bool(self._static) + [_AMAX] * bool(self.stage.dynamic)

    def fitted(self, probe: Probe) -> Probe | None:
        return None if probe.data == "lopsided" else probe

    def draw(self, case: Case, inputs: Inputs) -> Inputs:
        significands = draws.shuffled(f"{case.id}/scales", _SIGNIFICANDS)
        for data, significand in zip(
            self.stage.quantised(self.signature), significands, strict=False
        ):
            if self.stage.computes_scale(data):
                inputs = self._with_amax(case, inputs, data)
                continue
            exponent = round(
                math.log2(self._magnitude(case, inputs, data) / self._wanted(case, data))
            )
            if (name := self.stage.scale_of(data)) is None:
                inputs = self._unscaled(case, inputs, data, 2.0**-exponent)
            elif name not in inputs.staged:
                scale = np.array([math.ldexp(significand, exponent)], np.float32)
                inputs = with_staged(inputs, **{name: scale})
        return inputs

    def _format_of(self, data: str) -> Format:
        in_cache = self.stage.cache_dtype if data in self.signature.cached else None
        return FLOAT8[str(in_cache or self.stage.out_dtype)]

    def _wanted(self, case: Case, data: str) -> float:
        """The magnitude that the largest codes should have, before they saturate."""
        format, kind = self._format_of(data), _RANGE.of(case)
        if kind == "subnormal":
            return 4 * format.smallest_normal
        return self.stage.limit_of(format) * _REACH[kind]

    def _magnitude(self, case: Case, inputs: Inputs, data: str) -> float:
        """Roughly, of the largest result."""
        largest = float(np.abs(inputs.data[data]).max(initial=0)) or 1
        if (norm := self.signature.stage(Norm)) and norm.applies_to(data):
            return 4 * min(1, largest / math.sqrt(inputs.staged["eps"])) + (norm.norm == "layer")
        return largest * (2 * EXACT_INTEGERS if case.probe.data == "integers" else 1)

    def _unscaled(self, case: Case, inputs: Inputs, data: str, gain: float) -> Inputs:
        """With no scale to choose, it is the data or the norm's weight that leaves the range."""
        if _RANGE.of(case) == "inside" or case.probe.data != "random" or case.rope.xpos:
            return inputs
        gain = min(gain, case.format.largest / 16)
        gain = 2.0 ** math.floor(math.log2(gain))
        if not ((norm := self.signature.stage(Norm)) and norm.applies_to(data)):
            return with_gains(inputs, data, gain)
        if (weight := inputs.staged.get(WEIGHT_OF[data])) is None:
            return inputs
        return with_staged(inputs, **{WEIGHT_OF[data]: (weight * gain).astype(weight.dtype)})

    def _with_amax(self, case: Case, inputs: Inputs, data: str) -> Inputs:
        """Heads and groups differ in size, so that none can be given another's scale."""
        if case.probe.data != "random":
            return inputs
        rows, heads, tokens, width = shape = inputs.data[data].shape
        rows = 1 if case.probe.conditions.strides == Strides.EXPANDED else rows
        group = self.stage.group_size or width
        gains = powers_of_two(
            f"{case.id}/{data}/amax", (rows, heads, tokens, width // group), -2, 0
        )
        if (kind := _AMAX.of(case)) != "varied":
            faint = self.stage.min_amax or 2.0**-12
            gains = gains * np.where(some_heads(shape), 2 * faint * (kind == "faint"), 1)
        return with_gains(inputs, data, gains.repeat(group, -1))

    def outputs(self, inputs: Inputs, outputs: dict[str, Output]) -> dict[str, Output]:
        stage, signature, outputs = self.stage, self.signature, dict(outputs)
        if stage.out_dtype:
            scales = {data: name for name, data in stage.returned_scales(signature).items()}
            for data in signature.returned:
                outputs |= self._coded(
                    inputs, data, outputs[data], stage.out_dtype, scales.get(data)
                )
        if stage.cache_dtype:
            for data in signature.cached:
                scale = cached(f"{data}_scale") if stage.computes_scale(data) else None
                outputs |= self._coded(
                    inputs, data, outputs[cached(data)], stage.cache_dtype, scale
                )
        return outputs

    def _coded(
        self, inputs: Inputs, data: str, output: Output, dtype: str, scale_name: str | None
    ) -> dict[str, Output]:
        """The codes; and the scales, under that name, if the kernel computes them."""
        stage, format, source = self.stage, FLOAT8[dtype], output.reference
        if scale_name is None:
            given = stage.scale_of(data)
            scale = float(inputs.staged[given][0]) if given else 1.0
            codes = Quantised.static(source, scale, format, stage.fp8_max)
            return {output.name: replace(output, reference=codes)}
        assert stage.dynamic is not None
        scales = ComputedScale(source, stage.dynamic, format, stage.fp8_max)
        codes = Quantised(source, scales, format, stage.fp8_max)
        twins = output.twins if stage.scale_axes else None
        return {
            output.name: replace(output, reference=codes, scaled_by=scale_name),
            scale_name: replace(output, name=scale_name, reference=scales, twins=twins),
        }

    def claims(self) -> Iterable[str]:
        return ["saturation"] * bool(self._static)

    def claims_of(self, case: Case) -> Iterable[str]:
        return ["saturation"] * _RANGE.of(case).endswith("past")
