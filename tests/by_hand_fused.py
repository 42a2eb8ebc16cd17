"""The budgets of the fused stages for one head, worked from their clauses' words.

A proof of soundness cannot notice a budget that grows. This second copy does.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from by_hand import NORMAL, ROUNDOFF, compounded

from ropespec.oracle.references import Bounds, Reference
from ropespec.oracle.references.norm_gradient import NormGradient, WeightGradient
from ropespec.oracle.references.normalisation import Normalised, Weights
from ropespec.oracle.references.quantisation import ComputedScale, Quantised
from ropespec.spec.precision import FLOAT8_E4M3FN, FLOAT32, FORMATS, PROFILES
from ropespec.spec.qk_norm import QkNorm, d_norm_bias
from ropespec.spec.quantisation import DynamicScale


@dataclass
class Known(Reference):
    """An earlier stage, whose value and budget are whatever a test says."""

    middle: np.ndarray
    radius: np.ndarray
    format: object = FLOAT32

    value = property(lambda self: self.middle)
    clauses = ()

    def bounds(self, precision):
        return Bounds(self.radius, np.zeros(self.shape, bool))


@dataclass
class Ball:
    middle: np.ndarray
    radius: np.ndarray = 0.0

    def __mul__(self, other):
        radius = abs(self.middle) * other.radius + self.radius * (abs(other.middle) + other.radius)
        return Ball(self.middle * other.middle, radius)

    def __add__(self, other):
        return Ball(self.middle + other.middle, self.radius + other.radius)

    def __sub__(self, other):
        return Ball(self.middle - other.middle, self.radius + other.radius)

    def rounded(self, total, underflow=0):
        radius = self.radius + underflow
        return Ball(self.middle, radius + compounded(total) * (abs(self.middle) + radius))

    def mean(self):
        return Ball(self.middle.mean(), self.radius.mean())


def known(ball, machine):
    shaped = (each.reshape(1, 1, 1, -1) for each in (ball.middle, ball.radius))
    return Known(*shaped, FORMATS[machine.dtype])


def close(ours, theirs):
    return np.allclose(np.ravel(ours), np.ravel(theirs), rtol=1e-9, atol=0)


def norm_agrees(machine, kind, size):
    """With float32 weights. Small sizes bring the underflows out, and a wide error eps's floor."""
    load, _, (u, eta), store = machine.stages
    step, wide, lost = u + 2**-53, min(u, 2**-24) + 2**-53, eta + store[1]
    averaging, stored, eps = (4 + 4) * wide, step + store[0], max(size**2, 2.0**-126)
    work = "float32" if machine.profile in ("exact-angle", "fp32") else machine.dtype
    cast = ROUNDOFF[work] * (ROUNDOFF[work] > 2**-24)
    cast_lost = NORMAL[work] * (1 if machine.profile == "fast-math" else cast)

    data = Ball(size * np.array([0.75, -0.3, 2, 0.1]), size * np.array([0, 2**-9, 0, size > 1]))
    sent = Ball(np.array([0.5, 1, -2, 0.3]), np.array([2**-12, 0, 0, 0]))
    weight, bias = np.array([1.5, -0.7, 0.2, 1]), np.array([0.1, 0, -1, 2])
    centred = x = data.rounded(*load)
    if kind == "layer":
        mean = x.rounded(averaging).mean().rounded(2 * step, lost)
        centred = (x - mean).rounded(step, lost)
    radicand = (centred * centred).rounded(3 * step + averaging, 2 * min(eta, 2**-126)).mean()
    radicand += Ball(eps).rounded(2 * step + 2**-24)
    if kind == "layer":
        radicand.radius += compounded(3 * averaging) * np.mean((abs(x.middle) + x.radius) ** 2)
    relative = radicand.radius / max(radicand.middle - radicand.radius, eps / 2) / 2
    rstd = Ball(radicand.middle**-0.5, radicand.middle**-0.5 * relative).rounded(step + 8 * wide)
    unit, gain = (centred * rstd).rounded(stored, lost), Ball(weight).rounded(cast, cast_lost)
    if kind == "rms-offset":
        gain = Ball(1).rounded(cast + step) + Ball(weight).rounded(cast + step, cast_lost)
    out = (unit * gain).rounded(stored, lost + min(eta, 2**-126) * (rstd.middle + rstd.radius))
    if kind == "layer":
        out = (out + Ball(bias).rounded(cast, cast_lost)).rounded(stored, lost)

    weights = Weights(weight, eps, bias, FLOAT32)
    forward = Normalised(known(data, machine), QkNorm(kind), weights, FORMATS[machine.dtype])
    compared = [(forward, out)]
    if work == machine.dtype:  # as it always is for a gradient
        through, sent = NormGradient(known(sent, machine), forward), sent.rounded(*load)
        d_unit, over_rows = (sent * gain).rounded(step, lost), 3 * step + wide
        along = (d_unit * unit).rounded(2 * step + averaging, 2 * lost).mean()
        across = d_unit.rounded(3 * step) - (unit * along).rounded(7 * step + 8 * wide, lost)
        d_x = (across * rstd).rounded(0, 3 * lost)
        if kind == "layer":
            d_x = (d_x - d_x.rounded(2 * step + averaging, 2 * lost).mean()).rounded(step, lost)
            of_bias = WeightGradient(through, 4, d_norm_bias)
            compared.append((of_bias, sent.rounded(over_rows, 3 * lost)))
        of_weight = (sent * unit).rounded(over_rows, 3 * lost)
        compared += [(through, d_x), (WeightGradient(through, 4), of_weight)]
    profile = PROFILES[machine.profile]
    return all(
        close(ours.value, theirs.middle) and close(ours.bounds(profile).budget, theirs.radius)
        for ours, theirs in compared
    )


def _half_step(value):
    return np.maximum(2 ** np.floor(np.log2(abs(value))), 2**-6) / 16


def quantising_agrees(machine, scaling, size):
    load, _, (u, eta), _ = machine.stages
    data = Ball(size * np.array([0.75, -0.3, 1.75, 1e-5]), size * np.array([0, 2**-9, 0, 0]))
    x, source, profile = data.rounded(*load), known(data, machine), PROFILES[machine.profile]
    amax, error, drift = abs(x.middle).max(), x.radius.max(), 2 * u + (4 + 3) * 2**-24
    scale = max(amax, scaling.floor or 0) / 448
    low = max(amax - error, scaling.floor or 0) / 448 * (1 - drift)
    high = max(amax + error, scaling.floor or 2**-8) / 448 / (1 - drift)
    if scaling.power_of_two:
        room = 1 - 89 * machine.library[1] * 2**-24
        low, scale, high = 2 ** np.ceil(np.log2([low * room, scale, high / room]))
    scales = ComputedScale(source, scaling, FLOAT8_E4M3FN)
    ours = scales.bounds(profile)
    agreed = [close([ours.value - ours.below, ours.value + ours.above], [low, high])]
    computed = Quantised(source, scales, FLOAT8_E4M3FN)
    handed = replace(computed, scale=ours.value / 2)
    for codes, (least, exact, most) in ((computed, (low, scale, high)), (handed, [scale / 2] * 3)):
        exact = x.middle / exact
        quotient = Ball(exact, (x.radius + abs(exact) * (most - least)) / least)
        radius = quotient.rounded(2 * u + (8 + 3) * 2**-24, eta).radius
        ends = np.clip([exact - radius, exact + radius], -448, 448)
        ours = codes.bounds(profile)
        ends += [[-1], [1]] * _half_step(ends)
        agreed.append(close([ours.value - ours.below, ours.value + ours.above], ends))
    return all(agreed)


def checks(machines):
    scalings = [DynamicScale(), DynamicScale(floor=2**-7), DynamicScale("head", 1e-4, True)]
    for machine in machines:
        for kind in ("rms", "rms-offset", "layer"):
            yield from (partial(norm_agrees, machine, kind, size) for size in (1, 3, 2.0**-63))
        for scaling in scalings:
            yield from (partial(quantising_agrees, machine, scaling, size) for size in (1, 2**-10))
