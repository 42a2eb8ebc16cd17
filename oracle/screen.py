"""A quick first look at a large result: which heads of which tokens need their whole budget."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.oracle.angles import Angles
from ropespec.oracle.evaluate.arrays import Arrays, Floats, binade
from ropespec.oracle.geometry import pair_norms, pairs_of, sides_of
from ropespec.oracle.threads import in_threads
from ropespec.spec import notation
from ropespec.spec.budget.angle import y, y_mate
from ropespec.spec.budget.rounding import UNINFORMATIVE, x, x_mate
from ropespec.spec.budget.screen import SCREEN, E_floor, budget_floor
from ropespec.spec.notation import size
from ropespec.spec.precision import Format, Precision
from ropespec.spec.rotation import ROTATION, u, u_out, v, v_out

Marks = NDArray[np.bool_]


# The rotation and the floors are sums of terms, whose weights depend on the token alone.
_WEIGHTS = {
    (total, term): (ROTATION.defines | SCREEN.defines)[total].coeff(expression)
    for total, terms in {
        u_out: {u: u, v: v},
        v_out: {u: u, v: v},
        E_floor: {x: size(x), x_mate: size(x_mate), y: notation.binade(size(y))},
        budget_floor: {y_mate: size(y_mate)},
    }.items()
    for term, expression in terms.items()
}


@dataclass(frozen=True)
class Screen:
    """For some tokens. What depends on them alone is computed once, and serves every head.

    Arrays have the two channels of a pair along their first axis. Each is overwritten once it has
    served: with more than four of them, the work leaves the cache and takes twice as long.
    """

    angles: Angles
    format: Format
    precision: Precision
    largest: float  # a result beyond this is always in doubt

    @cached_property
    def _weights(self) -> dict[tuple[Any, Any], Floats]:
        known = self.angles.with_errors(self.format, self.precision)
        arrays = Arrays((*self.angles.clauses, SCREEN), known)
        return {key: arrays(weight) for key, weight in _WEIGHTS.items()}

    @cached_property
    def _loses_phase(self) -> bool:
        """If not, rounding is all that is left, and that takes no floor to a tenth of its pair."""
        return bool(np.max(self._weights[budget_floor, y_mate]) > UNINFORMATIVE / 2)

    def look(
        self, parts: Sequence[tuple[NDArray[Any], NDArray[Any]]]
    ) -> Iterable[tuple[Marks, int]]:
        """For each part's data and result: the [batch, head, token] that are in doubt, and a count
        of uninformative elements. The count is a lower bound, as it comes from the floors."""

        with np.errstate(all="ignore"):  # whatever is not finite is in doubt
            return in_threads(lambda part: self._look(*part), parts)

    def _look(self, data: NDArray[Any], got: NDArray[Any]) -> tuple[Marks, int]:
        rope, pairs = self.angles.rope, pairs_of(self.angles.rope)
        exact, rounding = self._rotated(sides_of(data, pairs.read))
        errors = sides_of(got, pairs.written)
        sums = errors + exact
        errors -= exact
        clear = _keeps_norm(errors, sums, rounding)
        sizes = np.abs(exact, out=exact)
        if not sizes.max() <= self.largest:
            return np.ones(data.shape[:-1], bool), 0
        norms = pair_norms(sizes) if self._loses_phase else None

        floors = sizes[::-1]
        floors *= self._weights[budget_floor, y_mate]
        floors += rounding
        clear &= np.logical_and(*(np.abs(errors, out=errors) <= floors))
        doubtful = np.asarray(~clear.all(-1))
        if rope.rotary_dim < rope.head_dim:
            kept = np.delete(np.arange(rope.head_dim), pairs.written.ravel())
            doubtful |= (got.take(kept, -1) != data.take(kept, -1)).any(-1)
        vague = 0 if norms is None else np.count_nonzero(floors > UNINFORMATIVE * norms)
        return doubtful, int(vague)

    def _rotated(self, inputs: Floats) -> tuple[Floats, Floats]:
        """The exact result, and E_floor in place of the inputs."""
        weights, exact, term = self._weights, np.empty_like(inputs), np.empty_like(inputs)
        for side, total in zip(exact, (u_out, v_out), strict=True):
            np.multiply(inputs[0], weights[total, u], out=side)
            side += np.multiply(inputs[1], weights[total, v], out=term[0])
        floor = np.abs(inputs, out=inputs)
        np.multiply(floor[::-1], weights[E_floor, x_mate], out=term)
        floor *= weights[E_floor, x]
        floor += term
        floor += np.multiply(binade(exact, term), weights[E_floor, y], out=term)
        return exact, floor


def _keeps_norm(errors: Floats, sums: Floats, floors: Floats) -> Marks:
    """The claim `radial` of `budget-screen`, which needs no square root. It overwrites `sums`."""
    stretch = errors[0] * sums[0]
    stretch += errors[1] * sums[1]
    np.abs(sums, out=sums)
    sums *= floors
    sums[0] += sums[1]
    clear: Marks = np.abs(stretch, out=stretch) <= sums[0]
    return clear
