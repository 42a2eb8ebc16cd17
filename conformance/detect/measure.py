"""Reads the width, the convention and the frequencies off a kernel that has its own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ropespec.conformance.detect.bench import Refused
from ropespec.conformance.detect.candidates import SHORT, Candidate
from ropespec.conformance.detect.wiring import LONGEST_RUN
from ropespec.oracle.evaluate.arrays import Floats, Integers
from ropespec.oracle.geometry import (
    first_columns,
    from_canonical,
    pairs_of,
    to_canonical,
)
from ropespec.spec.frequencies import Frequencies
from ropespec.spec.precision import FORMATS
from ropespec.spec.rope import Rope

FARTHEST = 2**18
# How far from constant a pair's gain may be for its channels to be taken for a pair. It only
# proposes: the budget decides.
_STEADY = 0.03

Turns = NDArray[np.complex128]  # [position, pair]: what each pair is multiplied by


@dataclass(frozen=True)
class MeasuredSpectrum(Frequencies):
    at_zero: float  # the largest angle at position 0


@dataclass(frozen=True)
class Meter:
    """Calls one candidate at chosen positions. Of `rope`, only widths and conventions are used."""

    candidate: Candidate
    rope: Rope

    @property
    def _counts_up(self) -> bool:
        """Whether a position can be reached only by way of all before it."""
        signature = self.candidate.kernel.signature
        return signature.from_zero or (signature.consecutive and signature.shared_table)

    @property
    def _data(self) -> Floats:
        """One head, exact in every format, with no two neighbours alike."""
        return (32 + np.arange(self.rope.head_dim) * 11 % 31) / 64

    def _sample(self, positions: Integers) -> list[Floats]:
        """Each result of one call, as [position, channel]."""
        candidate, signature = self.candidate, self.candidate.kernel.signature
        places = np.arange(positions.max() + 1) if self._counts_up else positions
        apart = signature.consecutive and not self._counts_up  # each token is a sequence of its own
        grid = (places[:, None] if apart and not signature.packed else places[None]).astype(float)
        data = np.broadcast_to(self._data, (len(grid), 1, grid.shape[1], self.rope.head_dim))
        lengths = np.ones(len(places), np.int64) if apart else np.array([len(places)])
        vector = candidate.vector(self.rope)
        inputs = replace(
            vector.inputs,
            data=dict.fromkeys(signature.data, data),
            positions={"positions": grid},
            lengths=lengths if signature.takes("cu_seqlens") else None,
        )
        results = candidate.run(replace(vector, inputs=inputs))
        axes = signature.axes_of(signature.results[0])
        expected = from_canonical(data, axes).shape[:-1]
        if any(result.shape[:-1] != expected for result in results):
            raise Refused("a result has the wrong shape")
        rows = [to_canonical(result, axes).reshape(len(places), -1) for result in results]
        chosen = positions if self._counts_up else slice(None)
        return [row[chosen].astype(np.float64) for row in rows]

    def _turns(self, sample: list[Floats]) -> Turns:
        if self.candidate.scope.returns_table:
            first = first_columns(self.candidate.kernel.signature.table, self.rope.rotary_dim)
            return np.asarray(sample[0][:, first] + 1j * sample[1][:, first])
        pairs = pairs_of(self.rope)
        (u, v), (u_out, v_out) = self._data[pairs.read], sample[0].T[pairs.written]
        turns: Turns = (u_out + 1j * v_out).T / (u + 1j * v)
        return turns if self.rope.direction == "forward" else turns.conj()

    def reach(self) -> int:
        """The longest call that it takes, up to a limit of ours."""

        def refuses(length: int) -> bool:
            try:
                self._sample(np.array([0, length - 1]))
            except Refused:
                return True
            return False

        limit = LONGEST_RUN if self._counts_up else FARTHEST
        return _first(refuses, SHORT.reach, limit) - 1 if refuses(limit) else limit

    def geometries(self, reach: int) -> Iterator["Meter"]:
        """The widths and conventions under which every pair keeps a steady gain."""
        head, sample = self.rope.head_dim, self._sample(_octaves(reach))
        widths = [head]
        if not self.candidate.scope.returns_table:
            moved = np.flatnonzero((sample[0] != self._data).any(0))
            widths = [int(moved[-1]) + 1, head - int(moved[0]), head] if len(moved) else []
        for width in sorted({width for width in widths if width % 2 == 0}):
            for rope in self.candidate.conventions(replace(self.rope, rotary_dim=width)):
                meter = replace(self, rope=rope)
                turns = meter._turns(sample)
                gains = np.abs(turns)
                forward = np.angle(turns[1, 0] * turns[0, 0].conj()) > 0
                steady = gains.max() < (1 + _STEADY) * gains.min()
                if (
                    forward
                    and steady
                    and (self.candidate.scope.returns_table or meter._covers(moved))
                ):
                    yield meter

    def _covers(self, channels: Integers) -> bool:
        return bool(np.isin(channels, pairs_of(self.rope).written).all())

    def spectrum(self, length: int) -> MeasuredSpectrum:
        """Each doubling of the position doubles the precision, and the last says how many turns."""
        self._sample(_octaves(SHORT.reach))  # makes a kernel forget a longer call, as some need
        positions = _octaves(length)
        turns = self._turns(self._sample(positions))
        omega = np.zeros(turns.shape[1])
        # The last position only sets the call's length. Its product with omega is not exact.
        for position, turn in zip(positions[1:-1], turns[1:-1], strict=True):
            omega += np.angle(turn * turns[0].conj() * np.exp(-1j * omega * position)) / position
        return MeasuredSpectrum(
            omega, float(np.abs(turns).mean()), float(np.abs(np.angle(turns[0])).max())
        )

    def switch(self, reach: int) -> int | None:
        """The longest call that has the frequencies of a short one, unless all calls have."""
        early = _octaves(SHORT.reach)[:-1]
        # Far above rounding, which may differ between calls of different shapes.
        noise = 8 * FORMATS[self.candidate.dtype].roundoff

        def at(length: int) -> Turns:
            return self._turns(self._sample(np.append(early, length - 1)))[:-1]

        def changed(length: int) -> bool:
            return bool(np.abs(at(SHORT.reach) - at(length)).max() > noise)

        return _first(changed, SHORT.reach, reach) - 1 if changed(reach) else None


def _octaves(length: int) -> Integers:
    return np.array([0, *(2**k for k in range((length - 2).bit_length())), length - 1])


def _first(holds: Callable[[int], bool], low: int, high: int) -> int:
    """By bisection, given that it does not hold at `low` and holds at `high`."""
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high
