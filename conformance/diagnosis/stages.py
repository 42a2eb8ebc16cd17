"""The norm and the quantisation of a fused kernel, as records whose fields a mistake may change."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from sympy import Expr

from ropespec.conformance.diagnosis.estimate import Carried, Estimate
from ropespec.oracle.evaluate.arrays import Arrays, Floats
from ropespec.oracle.references import Reference
from ropespec.oracle.references.normalisation import Normalised, Weights
from ropespec.oracle.references.quantisation import ComputedScale, Interval, Quantised
from ropespec.oracle.rounding import round_to
from ropespec.spec.precision import FLOAT32, Format, Precision
from ropespec.spec.qk_norm import (
    QkNorm,
    centred,
    d_along,
    norm_bias,
    norm_eps,
    norm_weight,
    normed,
    radicand,
    z,
)
from ropespec.spec.quantisation import DynamicScale
from ropespec.spec.rotation import d
from ropespec.spec.storage.layout import H

Rounding = Callable[[Floats], Floats]  # never puts a larger value below a smaller one


@dataclass(frozen=True)
class NormStep:
    rule: QkNorm
    weights: Weights
    # What it takes the root of, from the channels, as [batch, head, token, channel], and eps.
    radicand: Callable[[Floats, float], Floats] | None = None
    keeps_mean: bool = False  # though it is a layer norm
    detached: bool = False  # the backward pass takes the root for a constant

    @property
    def has_known_gradient(self) -> bool:
        return not (self.radicand or self.keeps_mean)

    def of(self, source: Reference) -> Normalised:
        right = Normalised(source, self.rule, self.weights, source.format)
        if self.has_known_gradient and not self.detached:
            return right
        known = {each: right.exact[each] for each in (z, norm_weight, norm_bias, norm_eps, d, H)}
        known[centred] = right.exact[z if self.keeps_mean else centred]
        if self.radicand:
            channels = source.value if self.rule.all_heads else known[centred]
            under_root = self.radicand(channels, self.weights.eps)
            known[radicand] = right.together(np.broadcast_to(under_root, source.shape))
        if self.detached:
            known[d_along] = np.float64(0)
        return _Altered(source, self.rule, self.weights, source.format, known)


@dataclass(frozen=True)
class _Altered(Normalised):
    known: Mapping[Any, Any] = field(default_factory=dict)

    @cached_property
    def exact(self) -> dict[Expr, Any]:
        arrays = Arrays(self.own_clauses, dict(self.known))
        arrays(normed)
        return arrays.known


@dataclass(frozen=True)
class CodeStep:
    format: Format
    limit: float  # at which it saturates, and to which it fits a computed scale
    scale: float | DynamicScale
    saturates: bool = True
    rounding: Rounding | None = None  # of a code, if not to nearest

    # For a computed scale.
    amax_of: Rounding | None = None  # the values whose largest magnitude it goes by
    scale_rounding: Rounding | None = None
    stores_inverse: bool = False
    divides_by_zero: bool = False

    def scales(self, source: Carried, precision: Precision | None) -> Estimate:
        assert isinstance(self.scale, DynamicScale)
        if self.amax_of:
            seen = replace(source.estimate, value=self.amax_of(source.value))
            source = replace(source, estimate=seen)
        scales = ComputedScale(source, self.scale, self.format, self.limit)
        ends = _ends(scales, precision)
        if self.scale_rounding:
            ends = [self.scale_rounding(end) for end in ends]
        if self.stores_inverse:
            ends = [1 / np.maximum(end, FLOAT32.smallest_normal) for end in reversed(ends)]
        return Estimate.between(*ends)

    def codes(
        self, source: Carried, stored: Floats | None, precision: Precision | None
    ) -> Estimate:
        """Computed scales are those that the kernel `stored`, as they are for the judge."""
        scale = np.full((1, 1, 1, 1), self.scale) if stored is None else stored
        scale = 1 / scale if self.stores_inverse else scale
        # In float32 the ends are those of the quotient, which are then rounded as the kernel does.
        limit = self.limit if self.saturates else None
        quotients = Quantised(source, scale, FLOAT32, limit).with_scale(scale)
        low, high = map(self._rounded, _ends(quotients, precision))
        codes = replace(Estimate.between(low, high), pairs=source.estimate.pairs)
        if self.divides_by_zero:
            codes = codes.patched((scale == 0).repeat(low.shape[-1] // scale.shape[-1], -1), np.nan)
        return codes

    def _rounded(self, quotients: Floats) -> Floats:
        codes = self.rounding(quotients) if self.rounding else round_to(quotients, self.format)
        return np.where(np.abs(codes) > self.format.largest, np.nan, codes)


def _ends(reference: Reference, precision: Precision | None) -> list[Floats]:
    if precision is None:
        return [reference.value] * 2
    interval = reference.bounds(precision)
    assert isinstance(interval, Interval)
    return [interval.value - interval.below, interval.value + interval.above]
