"""Projection weights, converted from one pairing to the other."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ropespec.oracle.evaluate.arrays import Floats
from ropespec.oracle.geometry import pairs_of
from ropespec.oracle.references import Bounds, Reference
from ropespec.spec.channels import PAIRINGS, WEIGHTS
from ropespec.spec.clause import Clause
from ropespec.spec.precision import Format, Precision
from ropespec.spec.rope import Rope


@dataclass(frozen=True)
class Permuted(Reference):
    """`weight` is [1, 1, heads * head_dim, hidden]. A bias or a norm's weight has one column."""

    rope: Rope
    weight: Floats
    format: Format
    moved_by: Clause = WEIGHTS

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return (*PAIRINGS.values(), self.moved_by)

    @property
    def rule(self) -> Clause:
        return self.moved_by

    @cached_property
    def value(self) -> Floats:
        other = next(name for name in PAIRINGS if name != self.rope.pairing)
        source, target = pairs_of(self.rope), pairs_of(replace(self.rope, pairing=other))
        heads = self.weight.reshape(-1, self.rope.head_dim, self.weight.shape[-1])
        moved = heads.copy()
        moved[:, target.read] = heads[:, source.read]
        return moved.reshape(self.weight.shape)

    def bounds(self, precision: Precision) -> Bounds:
        return Bounds(np.zeros(self.value.shape), np.zeros(self.value.shape, bool))

    def rounded(self) -> Floats:
        return self.value
