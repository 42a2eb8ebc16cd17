"""The permute scope: projection weights, converted from one pairing to the other."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.oracle.geometry import pairs_of
from ropespec.oracle.reference import Bounds, Reference
from ropespec.spec.channels import PAIRINGS, WEIGHTS
from ropespec.spec.clause import Clause
from ropespec.spec.precision import Format, Precision
from ropespec.spec.rope import Rope

# `tokens` is the weights' other axis, the model's hidden width.
PROBES = tuple(
    Probe(f"heads-{heads}-{kv_heads}", purpose, 1, 5, heads, kv_heads, "prefill")
    for heads, kv_heads, purpose in (
        (2, 2, "a permutation that runs the wrong way"),
        (8, 2, "the group size taken for the number of key heads"),
        (6, 3, "keys permuted with the queries' head count"),
        (3, 1, "a single key head"),
    )
)


@dataclass(frozen=True)
class Permuted(Reference):
    """`weight` is [heads * head_dim, hidden], and the value has two more leading axes."""

    rope: Rope
    weight: Floats
    format: Format

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return (*PAIRINGS.values(), WEIGHTS)

    @property
    def rule(self) -> Clause:
        return WEIGHTS

    @cached_property
    def value(self) -> Floats:
        other = next(name for name in PAIRINGS if name != self.rope.pairing)
        source, target = pairs_of(self.rope), pairs_of(replace(self.rope, pairing=other))
        heads = self.weight.reshape(-1, self.rope.head_dim, self.weight.shape[-1])
        moved = heads.copy()
        moved[:, target.read] = heads[:, source.read]
        return moved.reshape(1, 1, *self.weight.shape)

    def bounds(self, precision: Precision) -> Bounds:
        return Bounds(np.zeros(self.value.shape), np.zeros(self.value.shape, bool))

    def rounded(self) -> Floats:
        return self.value
