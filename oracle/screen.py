"""A quick first look at a large result: which heads of which tokens need their whole budget."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sympy import Expr

from ropespec.oracle.angles import Angles
from ropespec.oracle.evaluate.arrays import Arrays, Floats
from ropespec.oracle.geometry import pair_norms, pairs_of, sides_of
from ropespec.spec.budget import screen
from ropespec.spec.budget.angle import PHASE, rho, y, y_mate
from ropespec.spec.budget.rounding import UNINFORMATIVE, x, x_mate
from ropespec.spec.notation import size
from ropespec.spec.precision import Format, Precision
from ropespec.spec.rotation import ROTATION, sigma, u, u_out, v, v_out

Marks = NDArray[np.bool_]


@dataclass(frozen=True)
class Screen:
    """For some tokens. What depends on them alone is computed once, and serves every head."""

    angles: Angles
    format: Format
    precision: Precision
    largest: float  # a result beyond this is always in doubt

    @cached_property
    def _of_tokens(self) -> dict[Expr, Any]:
        known = self.angles.with_errors(self.format, self.precision)
        arrays = Arrays((*self.angles.clauses, screen.SCREEN), known)
        shared = (sigma, screen.per_x, screen.per_mate, screen.per_y_mate)
        return {**known, **{symbol: arrays(symbol) for symbol in shared}}

    @np.errstate(all="ignore")  # whatever is not finite is in doubt
    def look(self, data: NDArray[Any], got: NDArray[Any]) -> tuple[Marks, int]:
        """The [batch, head, token] that are in doubt, and a count of uninformative elements.

        The count is a lower bound, as it comes from the floors.
        """
        rope, pairs = self.angles.rope, pairs_of(self.angles.rope)
        inputs, results = sides_of(data, pairs.read), sides_of(got, pairs.written)
        known = {**self._of_tokens, u: inputs[0], v: inputs[1], x: inputs, x_mate: inputs[::-1]}
        arrays = Arrays((ROTATION, PHASE, screen.SCREEN), known)
        exact = np.stack([arrays(u_out), arrays(v_out)])
        arrays.known |= {y: exact, y_mate: exact[::-1]}
        for own, mate in ((x, x_mate), (y, y_mate)):  # the same numbers, in the other order
            arrays.known[size(mate)] = arrays(size(own))[::-1]
        floor, (first, second) = arrays(screen.budget_floor), arrays(screen.E_floor)

        # Both channels of a pair have the same norm, so that is computed for the first alone.
        of_pair = {y: exact[0], y_mate: exact[1], screen.E_floor: first}
        norms = Arrays((PHASE, screen.SCREEN), {**of_pair, screen.E_mate_floor: second})
        norm = norms(rho)
        clear = _is_near(pair_norms(results), norm, norms(screen.norm_floor))
        within = _is_near(results, exact, floor)
        clear &= within[0] & within[1] & (norm <= self.largest)
        doubtful = np.asarray(~clear.all(-1))
        if rope.rotary_dim < rope.head_dim:
            kept = np.delete(np.arange(rope.head_dim), pairs.written.ravel())
            doubtful |= (got.take(kept, -1) != data.take(kept, -1)).any(-1)
        return doubtful, int(np.count_nonzero(floor > UNINFORMATIVE * norm))


def _is_near(got: Floats, exact: Floats, budget: Floats) -> Marks:
    """Overwrites `got`, which spares two arrays."""
    got -= exact
    return np.abs(got, out=got) <= budget
