"""The reference of a rotation by a table that gives each channel of a pair its own entries.

Each channel is that of an ordinary rotation, by its own table, and has that rotation's budget.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.oracle.angles import Angles
from ropespec.oracle.evaluate.arrays import Floats, Integers
from ropespec.oracle.references import Bounds
from ropespec.oracle.references.rotation import Gradient, Rotated
from ropespec.spec.channels import FULL_TABLE
from ropespec.spec.clause import Clause
from ropespec.spec.precision import Precision
from ropespec.spec.rotation import t_sin


@dataclass(frozen=True)
class ByChannel(Rotated):
    """`angles` is for the first channels. The result is no rotation, so no norm is kept."""

    second: Angles = field(kw_only=True)
    backward: bool = field(default=False, kw_only=True)

    @cached_property
    def _sides(self) -> list[Rotated]:
        kind = Gradient if self.backward else Rotated
        both = self.angles, self.second
        return [kind(each, self.data, self.format, self.extra, self.source) for each in both]

    def _joined(self, first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
        return np.where(np.isin(np.arange(self.shape[-1]), self.pairs[1]), second, first)

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return (*super().clauses, FULL_TABLE)

    @cached_property
    def value(self) -> Floats:
        return self._joined(*(side.value for side in self._sides))

    def bounds(self, precision: Precision) -> Bounds:
        first, second = (side.bounds(precision) for side in self._sides)
        vague = self._joined(first.uninformative, second.uninformative)
        return Bounds(self._joined(first.budget, second.budget), vague)

    def rounded(self) -> Floats:
        return self._joined(*(side.rounded() for side in self._sides))

    def select(self, rows: Integers) -> "ByChannel":
        chosen, second = super().select(rows), self.second.select(rows[:, 0], rows[:, 2])
        return replace(self, angles=chosen.angles, data=chosen.data, repeated=False, second=second)

    def gradient(self, upstream: Floats) -> "ByChannel":
        """In the transpose, a channel keeps its own cosine and takes its mate's sine."""

        def transposed(own: Angles, mate: Angles) -> Rotated:
            angles = replace(own, tokens={**own.tokens, t_sin: mate.tokens[t_sin]})
            return Gradient.of(Rotated(angles, self.data, self.format, self.extra), upstream)

        first, second = transposed(self.angles, self.second), transposed(self.second, self.angles)
        turned = replace(self, angles=first.angles, second=second.angles, extra=first.extra)
        return replace(turned, data=upstream, backward=True)
