"""Holds one layer's recorded attention to what its config says."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.conformance.audit.channels import ChannelOrder
from ropespec.conformance.audit.dataflow import RotationStage
from ropespec.conformance.audit.layers import LayerRule
from ropespec.conformance.audit.recorder import Attention
from ropespec.conformance.finding import Finding, Violation
from ropespec.conformance.frameworks import to_numpy
from ropespec.conformance.judge import judge
from ropespec.oracle.angles import Angles
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.oracle.geometry import pairs_of
from ropespec.oracle.references import Output
from ropespec.oracle.references.rotation import Rotated
from ropespec.oracle.rounding import round_to
from ropespec.spec.attention import SCORE
from ropespec.spec.precision import FLOAT32, FORMATS, PROFILES, Format, Precision
from ropespec.spec.rope import Rope


@dataclass(frozen=True)
class Sample:
    """Tensors before and after one rotation, with their channels in the projection's order."""

    case: str
    angles: Angles
    positions: Floats
    data: Mapping[str, NDArray[Any]]
    results: Mapping[str, NDArray[Any]]
    precision: Precision

    @property
    def format(self) -> Format:
        return FORMATS[next(iter(self.results.values())).dtype.name]

    def outputs(self) -> list[Output]:
        return [
            Output(name, "bhsd", self._reference(name), self.positions) for name in self.results
        ]

    def _reference(self, name: str) -> Rotated:
        data, format = self.data[name].astype(float), FORMATS[self.results[name].dtype.name]
        return Rotated(self.angles, data, format)

    def judged(self) -> Finding:
        results = list(self.results.values())
        return judge(self.case, self.outputs(), results, self.precision, self.precision.name)

    @np.errstate(all="ignore")
    def right_but_for_a_gain(self) -> bool:
        """Whether each head of each token is a positive multiple of what it should be.

        The baseline has been through the same steps, so the budget counts twice. The gain is
        fitted by least squares, and so is off by at most the budgets' weighted mean.
        """
        for name, result in self.results.items():
            reference = self._reference(name)
            window = np.sort(reference.pairs.ravel())
            arrays = result.astype(float), reference.value, reference.bounds(self.precision).budget
            got, exact, budget = (array[..., window] for array in arrays)
            weights = exact / np.square(exact).sum(-1, keepdims=True)
            gain = (got * weights).sum(-1, keepdims=True)
            slack = (budget * np.abs(weights)).sum(-1, keepdims=True) * np.abs(exact)
            if not (np.abs(got - gain * exact) <= 2 * gain * (budget + slack)).all():
                return False
        return True


def undecided(case: str, why: str) -> Finding:
    return Finding(case, "observed", why, doubt=why)


@dataclass
class Tables:
    """Layers that share a rope share its tables, and the part of the budget that needs no data."""

    _made: dict[tuple[Rope, tuple[int, ...], bytes], Angles] = field(default_factory=dict)

    def at(self, rope: Rope, positions: Floats) -> Angles:
        key = rope, positions.shape, positions.tobytes()
        if key not in self._made:
            self._made[key] = Angles.at(rope, positions)
        return self._made[key]


@dataclass(frozen=True)
class LayerCall:
    """One layer's attention in one call of the baseline, and in that call of the actual run."""

    baseline: Attention
    actual: Attention
    expected: LayerRule
    order: ChannelOrder | None  # None if the layer does not rotate
    tables: Tables

    @property
    def rope(self) -> Rope:
        """With its output in place, since `order` undoes any other."""
        if not self.expected.rotates:
            return Rope(self.actual.tensors["q"].shape[-1])
        return replace(self.expected.layer.rope, output="same")

    @property
    def precision(self) -> Precision:
        """A layer may round to its input's dtype on the way to a wider one, and float64 models
        make their tables in float32."""
        dtypes = [self.actual.dtype, *(tensor.dtype for tensor in self.actual.tensors.values())]
        formats = (FORMATS.get(str(dtype).removeprefix("torch."), FLOAT32) for dtype in dtypes)
        narrowest = min(FLOAT32, *formats, key=lambda format: format.digits)
        return replace(PROFILES["storage"], table=narrowest, arithmetic=narrowest)

    def findings(
        self, case: str, positions: Floats, earlier: Floats
    ) -> Iterator[tuple[Finding, Sample | None]]:
        """Of the call's own tokens, and then of the keys that came from the cache.

        `earlier` has the positions of the tokens before these.
        """
        tokens = positions.shape[-1]
        if problem := self._problem(tokens, earlier.shape[-1]):
            yield undecided(case, problem), None
            return
        yield self._finding(self._sample(case, positions, ("q", "k"), slice(-tokens, None)))
        cached = self.actual.tensors["k"].shape[2] - tokens
        # Past a switch, the cached keys may have been rotated by other frequencies.
        if cached and positions.max() < (self.rope.scaling.switch_length(self.rope) or np.inf):
            kept = earlier[:, -cached:]  # a sliding window drops the oldest
            yield self._finding(self._sample(f"{case}-cache", kept, ("k",), slice(cached)))

    def _problem(self, tokens: int, earlier: int) -> str | None:
        for name, tensor in self.baseline.tensors.items():
            if str(tensor.dtype).removeprefix("torch.") not in FORMATS:
                return f"there is no budget for {name} in {tensor.dtype}"
            fits = tokens <= tensor.shape[2] <= tokens + earlier * (name == "k")
            if not fits or tensor.shape != self.actual.tensors[name].shape:
                return f"{name} does not have one row for each token"
            if not tensor.isfinite().all():
                return f"{name} is not finite even before it is rotated"
            if not tensor.any():
                return f"{name} is zero, which any rotation leaves as it is"
        return None

    def _sample(self, case: str, positions: Floats, names: tuple[str, ...], rows: slice) -> Sample:
        rope, data, results = self.rope, {}, {}
        for name in names:
            before, after = (
                to_numpy(a.tensors[name])[:, :, rows] for a in (self.baseline, self.actual)
            )
            if self.order:  # keys in another order than the queries' then fail
                before, after = before[..., self.order.of[name]], after[..., self.order.of["q"]]
            label = name if len(names) > 1 else "x"
            data[label], results[label] = before, self._with_factor(name, after)
        if not self.expected.rotates:
            positions = positions.reshape(-1, *positions.shape[-2:])[0]
            angles = self.tables.at(rope, np.zeros(positions.shape))
        else:
            if rope.axes and positions.ndim == 2:  # text has one position on every axis
                positions = np.stack([positions] * len(rope.axes.pairs(rope.rotary_dim)))
            angles = self.tables.at(rope, positions)
        return Sample(case, angles, positions, data, results, self.precision)

    def _with_factor(self, name: str, result: NDArray[Any]) -> NDArray[Any]:
        """A constant after the rotation is an amplitude, unless it is part of the softmax scale."""
        mark = self.actual.marks[name]
        if not mark or mark.factor == 1 or self._is_right_scale(self._whole_scale):
            return result
        scaled = result.astype(float)
        whole_head = mark.width == result.shape[-1]
        scaled[..., slice(None) if whole_head else pairs_of(self.rope).read] *= mark.factor
        return scaled.astype(result.dtype)

    def _finding(self, sample: Sample) -> tuple[Finding, Sample]:
        finding = sample.judged()
        if not finding.failed:
            return finding, sample
        marks = [self.actual.marks["k" if name == "x" else name] for name in sample.results]
        if not self.expected.rotates:
            if sample.right_but_for_a_gain():  # a temperature, by position
                return Finding(sample.case, "pass", grade=sample.precision.name), sample
            assert finding.violation
            violation = replace(finding.violation, follows=())
            return replace(finding, violation=violation), sample
        if changed := next((m for m in marks if m and m.stage == RotationStage.CHANGED), None):
            why = f"after the rotation comes {changed.changed_by}, which the audit cannot undo"
            return undecided(sample.case, why), sample
        if not all(marks) and sample.right_but_for_a_gain():
            why = "the angles are right, but the amplitude cannot be told from the weights, as "
            return undecided(sample.case, why + "the rotation could not be followed"), sample
        return finding, sample

    @property
    def stated_scale(self) -> float:
        return self.expected.layer.softmax_scale or self.rope.head_dim**-0.5

    @property
    def _whole_scale(self) -> float:
        factors = [mark.factor for mark in self.actual.marks.values() if mark]
        return (self.actual.scale or np.nan) * float(np.prod(factors))

    def _is_right_scale(self, scale: float | None) -> bool:
        """Within the roundings of a root, a quotient and two products.

        They are float32's, unless the scale was read off scores in the layer's own dtype. A scale
        that is handed over may also have been stored in that dtype.
        """
        if scale is None:
            return False
        own = self.precision.arithmetic or FLOAT32
        roundoff = (own if self.actual.way == "matmul" else FLOAT32).roundoff
        stored = float(round_to(np.array(self.stated_scale), own))
        return scale == stored or abs(scale / self.stated_scale - 1) <= 4 * roundoff

    @property
    def _folded(self) -> bool:
        """Whether the scale was put into q or k before the rotation, as ESM does.

        Each of the two has then been rounded, as has its factor.
        """
        if not self.order or self.order.gain == 1:
            return False
        allowed = 4 * (self.precision.arithmetic or FLOAT32).roundoff
        return abs(self._whole_scale * self.order.gain / self.stated_scale - 1) <= allowed

    def scale_finding(self, case: str) -> Finding:
        scale = self.actual.scale
        if self._is_right_scale(scale) or self._is_right_scale(self._whole_scale) or self._folded:
            return Finding(case, "pass", grade=self.precision.name)
        if scale is None:
            return undecided(case, "no softmax was seen after the product of q and k")
        message = f"the softmax scale is {scale:.8g}, and the config's is {self.stated_scale:.8g}"
        if self.actual.way == "matmul":
            return undecided(case, f"{message}, but the layer may scale q itself")
        return Finding.failure(case, Violation(SCORE.id, message))
