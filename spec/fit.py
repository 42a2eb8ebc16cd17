"""Proposes ropes whose frequencies resemble measured ones. The caller accepts or rejects each."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ropespec.spec.frequencies import Floats, Frequencies, frequencies
from ropespec.spec.rope import Rope
from ropespec.spec.scalings.linear import Linear
from ropespec.spec.scalings.llama3 import Llama3
from ropespec.spec.scalings.longrope import LongRope
from ropespec.spec.scalings.ntk import Dynamic
from ropespec.spec.scalings.proportional import Proportional
from ropespec.spec.scalings.yarn import Yarn
from ropespec.spec.validation import MAX_PARAMETER

# People choose round parameters, so the roundest value near an estimate is proposed first.
_TOLERANCES = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7)
_USUAL_BASE = 10000.0

# What behaviour leaves open, for each type.
AMBIGUITIES = {
    "default": "A static NTK scaling cannot be told from a larger base.",
    "linear": "A linear scaling cannot be told from positions that are divided by its factor.",
    "llama3": "Only the ratios of the original length to the two frequency factors show.",
    "yarn": "Only the ramp's ends and the amplitude show: other lengths, betas and mscales may "
    "give the same ones.",
    "longrope": "The base cannot be told from the factor lists, which are given for base 10,000.",
}


@dataclass(frozen=True)
class _Fit:
    """`rope` has the right widths and conventions."""

    rope: Rope
    measured: Frequencies
    tolerance: float
    base_is_known: bool = False

    def tidy(self, value: float) -> float:
        rounded = (float(f"{value:.{digits}g}") for digits in range(1, 18))
        return next((r for r in rounded if abs(r - value) <= self.tolerance * abs(value)), value)

    def base(self, omega: Floats) -> float:
        """Of the ladder that starts with these frequencies, up to a common factor."""
        if self.base_is_known:
            return self.rope.base
        if len(omega) < 2:  # a single pair turns alike under every base
            return _USUAL_BASE
        # Slow pairs have turned too little to be measured as well as fast ones.
        weights = np.minimum(omega / omega[0] * 1000, 1)
        slope = np.polyfit(np.arange(len(omega)), np.log(omega), 1, w=weights)[0]
        return self.tidy(math.exp(-slope * self.rope.rotary_dim / 2))

    def plain(self) -> Iterator[Rope]:
        omega = self.measured.omega
        rope = replace(self.rope, base=self.base(omega))
        yield rope
        yield replace(rope, scaling=Linear(self.tidy(1 / omega[0])))

    def proportional(self) -> Iterator[Rope]:
        omega = self.measured.omega
        live = omega[omega > 1e-12]
        if len(live) < len(omega):
            scaling = Proportional(len(live) / len(omega), self.tidy(1 / omega[0]))
            yield replace(self.rope, base=self.base(live), scaling=scaling)

    def _unscaled(self) -> tuple[Rope, Floats, Floats]:
        """The rope that the fastest pairs follow, its ladder, and what each pair keeps of that."""
        omega = self.measured.omega
        steps = np.diff(np.log(omega))
        kept = 2 + int(np.argmax(np.append(np.abs(steps[1:] - steps[0]) > 1e-3, True)))
        rope = replace(self.rope, base=self.base(omega[:kept]))
        ladder = frequencies(rope).omega
        return rope, ladder, omega / ladder

    def _ends(self, along: Floats, kept: Floats, factor: float) -> tuple[float, float]:
        """Where a straight line through the ramp leaves the ladder, and meets the scaled one."""
        share = (1 - kept) / (1 - 1 / factor)
        inside = (share > 0.004) & (share < 0.996)
        if inside.sum() < 2:  # a step: any place between two pairs will do
            after = max(int(np.argmax(share > 0.5)), 1)
            return (float(along[after - 1 : after + 1].mean()),) * 2
        slope, start = np.polyfit(share[inside], along[inside], 1)
        return float(start), float(start + slope)

    def turns_ramp(self) -> Iterator[Rope]:
        rope, ladder, kept = self._unscaled()
        if (factor := self.tidy(1 / kept[-1])) <= 1:
            return
        fast, slow = self._ends(ladder, kept, factor)
        # With the slow end at one turn, the original length is that end's wavelength.
        for length in _lengths(math.tau / slow):
            low, high = (self.tidy(length * end / math.tau) for end in (slow, fast))
            yield replace(rope, scaling=Llama3(factor, length, low, high))
            yield replace(rope, scaling=Yarn(factor, length, high, low), dialect="yarn-paper")

    def yarn(self) -> Iterator[Rope]:
        rope, _, kept = self._unscaled()
        amplitude = self.measured.amplitude
        # If the ramp ends after the last pair, only the usual amplitude tells of the factor.
        for estimate in (1 / kept[-1], math.exp(10 * (amplitude - 1))):
            if (factor := self.tidy(estimate)) > 1:
                start, end = self._ends(np.arange(len(kept), dtype=float), kept, factor)
                for scaling in self._ramps(rope, factor, start, end):
                    yield replace(rope, scaling=scaling)
                    gain = self.tidy(amplitude)
                    yield replace(rope, scaling=replace(scaling, attention_factor=gain))

    def _ramps(self, rope: Rope, factor: float, start: float, end: float) -> Iterator[Yarn]:
        def wavelength(pair: float) -> float:
            return float(math.tau * rope.base ** (2 * pair / rope.rotary_dim))

        lengths = _lengths(wavelength(end))
        for length in lengths:
            yield Yarn(factor, length)
            yield Yarn(factor, length, truncate=False)
        fast, slow = (self.tidy(lengths[0] / wavelength(pair)) for pair in (start, end))
        yield Yarn(factor, lengths[0], fast, slow, truncate=False)
        # Rounding outwards takes these to whole ends exactly.
        fast, slow = (lengths[0] / wavelength(pair) for pair in (start + 0.5, end - 0.5))
        yield Yarn(factor, lengths[0], float(f"{fast:.2g}"), float(f"{slow:.2g}"))

    def dynamic(self, switch: int, longest: Frequencies, reach: int) -> Iterator[Rope]:
        base = self.base(self.measured.omega)
        alpha = self.measured.omega[-1] / longest.omega[-1]  # as the slowest pair is slowed
        middle = len(longest.omega) // 4 + 1  # which is measured better
        by_middle = (self.measured.omega[middle] / longest.omega[middle]) ** (
            (len(longest.omega) - 1) / middle
        )
        for estimate in (by_middle, alpha):
            scaling = Dynamic(self.tidy((estimate - 1) / (reach / switch - 1)))
            yield replace(self.rope, base=base, scaling=scaling, max_position_embeddings=switch)

    def longrope(self, switch: int, longest: Frequencies, reach: int) -> Iterator[Rope]:
        rope = replace(self.rope, base=_USUAL_BASE)
        ladder = frequencies(rope).omega
        short, long = (tuple(map(self.tidy, ladder / s.omega)) for s in (self.measured, longest))
        gain = self.tidy(self.measured.amplitude)
        yield replace(rope, scaling=LongRope(short, long, switch, reach / switch, gain))


def _lengths(estimate: float) -> list[int]:
    """Original lengths near an estimate, powers of two first."""
    exponent = math.log2(estimate)
    powers = sorted({math.floor(exponent), math.ceil(exponent)}, key=lambda k: abs(k - exponent))
    return [*(2**k for k in powers), round(float(f"{estimate:.3g}"))]


def static_ropes(rope: Rope, measured: Frequencies) -> Iterator[Rope]:
    """The simplest type first."""
    for propose in (_Fit.plain, _Fit.proportional, _Fit.turns_ramp, _Fit.yarn):
        yield from _proposals(propose, rope, {0: measured})


def same_base_ropes(rope: Rope, measured: Frequencies) -> Iterator[Rope]:
    """The same, where only the scaling is unknown."""
    yield rope
    for propose in (_Fit.plain, _Fit.proportional, _Fit.turns_ramp):
        yield from _proposals(propose, rope, {0: measured}, base_is_known=True)


def with_divisors(rope: Rope, divisors: Floats, amplitude: float) -> Rope:
    """Any frequencies at all, as a LongRoPE whose two lists are the same."""
    each = tuple(np.clip(divisors, 1 / MAX_PARAMETER, MAX_PARAMETER).tolist())
    context = max(rope.context("A divisor for each pair"), 2)
    return replace(rope, scaling=LongRope(each, each, context, 1.0, amplitude))


def switching_ropes(
    rope: Rope, short: Frequencies, switch: int, longest: Frequencies, reach: int
) -> Iterator[Rope]:
    """For frequencies that change in calls longer than `switch`."""
    spectra = {switch: short, reach: longest}
    yield from _proposals(lambda fit: fit.dynamic(switch, longest, reach), rope, spectra)
    # Two free lists fit any two calls, so the judge must also be shown a third.
    yield from _proposals(lambda fit: fit.longrope(switch, longest, reach), rope, spectra)


def _proposals(
    propose: Callable[[_Fit], Iterator[Rope]],
    rope: Rope,
    spectra: dict[int, Frequencies],
    base_is_known: bool = False,
) -> list[Rope]:
    """Those that fit about as well as the best: a rounder one could just scrape past the judge."""
    distances: dict[Rope, float] = {}
    for tolerance in _TOLERANCES:
        # Frequencies of another type lead to logarithms of nothing, or to invalid parameters.
        with suppress(ValueError, ArithmeticError, IndexError), np.errstate(all="raise"):
            for proposal in propose(_Fit(rope, spectra[min(spectra)], tolerance, base_is_known)):
                distances[proposal] = max(_distance(proposal, *each) for each in spectra.items())
    best = min(distances.values(), default=0)
    return [proposal for proposal, distance in distances.items() if distance <= 3 * best + 2e-7]


def _distance(rope: Rope, length: int, measured: Frequencies) -> float:
    """Relative, but for pairs so slow that they are measured only to an absolute error."""
    exact = frequencies(rope, length)
    errors = np.abs(exact.omega - measured.omega) / (exact.omega + 1e-5)
    return max(float(errors.max()), abs(measured.amplitude / exact.amplitude - 1))
