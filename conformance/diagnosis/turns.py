"""Recovers the angle and the gain that each pair really got, and says how they differ.

A pair is a complex number, so the kernel's result over the right one is gain * exp(i * excess).
A number that is fitted to some pairs is reported only if it then fits every pair that it is about.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ropespec.conformance.diagnosis.phrases import counted, extent, span
from ropespec.oracle.evaluate.arrays import Floats

Mask = NDArray[np.bool_]

# A pair whose budget is more than this share of its length is too vague to measure by.
_VAGUE = 0.1
# The relative error that float32 leaves in an angle, which a wrong one has in its own right.
_ANGLE_NOISE = 2.0**-19
# Fewer samples than this fit some slope by chance.
_SAMPLES = 3


@dataclass(frozen=True)
class Ladder:
    """Where the right angle is a position times a frequency."""

    positions: Floats  # [batch, 1, token, pair or 1]
    frequencies: Floats
    base: float | None  # if the frequencies are its powers, and no more


@dataclass(frozen=True)
class Turns:
    """Arrays are [batch, head, token, pair]. Angles count in the declared direction."""

    ratio: NDArray[np.complex128]  # of the kernel's pair to the right one
    slack: Floats  # how far rounding may move that ratio
    wrong: Mask
    angle: Floats  # the right one
    ladder: Ladder | None

    def describe(self) -> str | None:
        wrong = self.wrong & self._measurable
        if 2 * wrong.sum() <= self.wrong.sum():
            return None
        gain, slack = np.abs(self.ratio[wrong]), self.slack[wrong]
        keeps_length = (np.abs(gain - 1) <= slack).all()
        keeps_angle = self._fits(0, self.wrong)
        if keeps_length and keeps_angle:
            return None
        if keeps_angle:
            return f"{self._subject()} the right angle, but {self._gains()}"
        if keeps_length:
            return self._angles()
        return f"{self._angles()}; and they have {self._gains()}" if _agree(gain, slack) else None

    @cached_property
    def _measurable(self) -> Mask:
        return np.asarray(np.isfinite(self.ratio) & (self.ratio != 0) & (self.slack < _VAGUE))

    @cached_property
    def _excess(self) -> Floats:
        return np.angle(self.ratio)

    def _fits(self, excess: Floats | float, where: Mask, doubt: Floats | float = 0) -> bool:
        allowed = self.slack + doubt + _ANGLE_NOISE * np.abs(excess)
        return not (
            where & self._measurable & (np.abs(_wrapped(self._excess - excess)) > allowed)
        ).any()

    def _gains(self) -> str:
        at = self.wrong & self._measurable
        gain, slack = np.abs(self.ratio[at]), self.slack[at]
        if _agree(gain, slack):
            return f"{_roundest(gain, slack):.7g} times the right length"
        return f"{extent(gain)} times the right length"

    def _subject(self, verb: str = "have", singular: str = "has") -> str:
        pairs = np.flatnonzero(self.wrong.any((0, 1, 2))).tolist()
        if 2 * len(pairs) > self.wrong.shape[-1]:
            return f"the wrong pairs {verb}"
        return f"pairs {span(pairs)} {verb}" if len(pairs) > 1 else f"pair {pairs[0]} {singular}"

    def _angles(self) -> str:
        by_position = self._by_position()
        whole_tokens = by_position and 2 * self._wrong_tokens.sum() < self._wrong_tokens.size
        if self._fits(-self.angle, self.wrong):
            if whole_tokens and self.ladder:
                return f"{self._tokens(self.ladder)} not turned"
            return self._subject("do not turn", "does not turn")
        if self._fits(-2 * self.angle, self.wrong):
            return self._subject("turn the other way", "turns the other way")
        if found := self._by_frequency() or by_position:
            return found
        most = np.abs(self._excess[self.wrong & self._measurable]).max()
        return f"{self._subject()} angles that are off by up to {most:.2g} radians"

    @cached_property
    def _head(self) -> int:
        """The one that numbers are fitted to."""
        return int((self.wrong & self._measurable).sum((0, 2, 3)).argmax())

    def _slopes(self, along: Floats, axes: tuple[int, ...]) -> tuple[Floats, Floats]:
        """The excess over `along`, and its doubt. `axes` are those that the samples run through."""
        shape = self.ratio.shape
        kept = tuple(1 if axis in (1, *axes) else size for axis, size in enumerate(shape))
        ends = tuple(range(-len(axes), 0))
        along, excess, slack = (
            np.moveaxis(np.broadcast_to(each, shape)[:, [self._head]], axes, ends).reshape(
                math.prod(kept), -1
            )
            for each in (along, self._excess, np.where(self._measurable, self.slack, np.inf))
        )
        slopes, doubts = _unwrapped_slopes(along, excess, slack)
        return slopes.reshape(kept), doubts.reshape(kept)

    def _by_frequency(self) -> str | None:
        if not self.ladder or len(np.unique(self.ladder.positions)) <= _SAMPLES:
            return None
        positions, right = self.ladder.positions, self.ladder.frequencies
        slopes, doubts = self._slopes(positions, (0, 2))
        turning = np.asarray(self.wrong.any((0, 2), keepdims=True))
        pairs = np.asarray(turning.any((0, 1, 2)))
        if not np.isfinite(doubts[..., pairs]).all() or not right[pairs].all():
            return None
        if not self._fits(slopes * positions, turning, doubts * np.abs(positions)):
            return None
        times, doubt = 1 + slopes.ravel() / right, doubts.ravel() / right
        known = np.isfinite(doubt)
        if known.sum() > 1 and _agree(times[known], doubt[known]):
            factor = _roundest(times[known], doubt[known])
            return f"every angle is {factor:.7g} times the right one, as from scaled positions"
        if self.ladder.base and (base := _base(self.ladder.base, times, doubt)):
            return f"the frequencies are those of the base {base:.8g}, not {self.ladder.base:.8g}"
        times, doubt = times[pairs], doubt[pairs]
        speed = f"{_roundest(times, doubt):.7g}" if _agree(times, doubt) else extent(times)
        noun = "pair {} turns" if pairs.sum() == 1 else "pairs {} turn"
        return (
            f"{noun.format(span(np.flatnonzero(pairs).tolist()))} at {speed} times the right speed"
        )

    @cached_property
    def _wrong_tokens(self) -> Mask:
        return np.asarray(self.wrong.any((1, 3), keepdims=True))

    def _tokens(self, ladder: Ladder) -> str:
        at = self._wrong_tokens
        positions = np.unique(np.broadcast_to(ladder.positions[..., :1], at.shape)[at])
        if at.sum() == 1:
            return f"only the token at position {span(positions)} is wrong, and is"
        return f"{counted(int(at.sum()), 'token')} (at {span(positions)}) are"

    def _by_position(self) -> str | None:
        ladder = self.ladder
        if not ladder or ladder.positions.shape[-1] > 1 or len(ladder.frequencies) <= _SAMPLES:
            return None
        shifts, doubts = self._slopes(ladder.frequencies, (3,))
        at = self._wrong_tokens
        moved = np.asarray(self.wrong.any(3, keepdims=True))
        sharp = (doubts < np.abs(shifts) / 2)[at].all()
        if not sharp or not self._fits(
            shifts * ladder.frequencies, moved, doubts * ladder.frequencies
        ):
            return None
        shifts, doubts = shifts[at], doubts[at]
        if at.sum() > 1 and _agree(shifts, doubts):
            shift = _roundest(shifts, doubts)
            return f"{self._tokens(ladder)} turned as if their positions were off by {shift:+,.7g}"
        right = np.broadcast_to(ladder.positions, at.shape)[at]
        taken = [right[n] + _roundest(shifts[[n]], doubts[[n]]) for n in range(min(len(right), 3))]
        if at.sum() == 1:
            return f"{self._tokens(ladder)} turned as if at {taken[0]:,.9g}"
        examples = ", ".join(f"{a:,.9g} as {b:,.9g}" for a, b in zip(right, taken, strict=False))
        return f"{counted(int(at.sum()), 'token')} are turned as if at other positions: {examples}"


def _wrapped(angles: Floats) -> Floats:
    return (angles + np.pi) % (2 * np.pi) - np.pi


def _unwrapped_slopes(along: Floats, excess: Floats, slack: Floats) -> tuple[Floats, Floats]:
    """For each row, s with excess = s * along, modulo 2 pi. Infinite doubt says that none is known.

    The nearest sample gives s roughly, and that says how many whole turns the next one has made.
    """
    order = np.abs(along).argsort(-1)
    slope, doubt = np.zeros(len(along)), np.full(len(along), np.inf)
    for x, y, error in zip(
        *(np.take_along_axis(each, order, -1).T for each in (along, excess, slack)), strict=True
    ):
        turned = slope * x + _wrapped(y - slope * x)
        finer = (error + _ANGLE_NOISE * np.abs(turned)) / np.abs(x)
        better = (finer < doubt) & (np.isinf(doubt) | (doubt * np.abs(x) < 1))
        slope, doubt = np.where(better, turned / x, slope), np.where(better, finer, doubt)
    return slope, doubt


def _agree(values: Floats, doubts: Floats) -> bool:
    return bool((values - doubts).max() <= (values + doubts).min())


def _roundest(values: Floats, doubts: Floats) -> float:
    """The number with the fewest digits that is within doubt of them all."""
    low, high = (values - doubts).max(), (values + doubts).min()
    candidates = (0.0, *(float(f"{(low + high) / 2:.{digits}e}") for digits in range(17)))
    return next((each for each in candidates if low <= each <= high), float(low))


def _base(right: float, times: Floats, doubts: Floats) -> float | None:
    """The base whose ladder is `times` the right one, if there is one."""
    known = np.isfinite(doubts) & (times > 2 * doubts)
    if known.sum() <= max(_SAMPLES, len(times) // 2) or abs(times[0] - 1) > doubts[0]:
        return None
    known[0] = False
    exponents = np.flatnonzero(known) / len(times)
    bases = right * times[known] ** (-1 / exponents)
    doubt = 2 * bases * doubts[known] / times[known] / exponents
    return _roundest(bases, doubt) if _agree(bases, doubt) else None
