"""The reference result of attention over rotated queries and keys."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sympy import Expr

from ropespec.oracle.evaluate.arrays import KEYS, Arrays, Floats, Integers
from ropespec.oracle.evaluate.balls import Balls
from ropespec.oracle.geometry import exact_integer
from ropespec.oracle.reference import Bounds, Reference, Rotated
from ropespec.oracle.rounding import round_to
from ropespec.spec import attention
from ropespec.spec.budget.attention import ATTENTION_BUDGET, key_err, query_err, value_max
from ropespec.spec.budget.rounding import UNINFORMATIVE, budget
from ropespec.spec.clause import Clause
from ropespec.spec.layout import H, head
from ropespec.spec.precision import Format, Precision
from ropespec.spec.rotation import d, p


@dataclass(frozen=True)
class Attended(Reference):
    """Evaluates over the axes batch, head, query, key, channel."""

    queries: Rotated
    keys: Rotated
    values: Floats
    format: Format
    sequence: Integers | None = None  # of each packed token

    @property
    def clauses(self) -> tuple[Clause, ...]:
        # The rope's own clauses come after the score's, which ALiBi overrides.
        score, softmax = ATTENTION_BUDGET
        return (*attention.ATTENTION, score, *self.queries.clauses, softmax)

    @cached_property
    def _key_heads(self) -> list[int]:
        heads = self.queries.data.shape[1]
        counts = {H: heads, attention.H_kv: self.values.shape[1]}
        each = (Balls([attention.GROUPS], {**counts, head: index}) for index in range(heads))
        return [exact_integer(balls, attention.kv_head) for balls in each]

    def _per_key(self, tensor: Floats) -> Floats:
        return tensor[:, self._key_heads, None]

    @cached_property
    def _known(self) -> dict[Expr, Any]:
        _, heads, _, width = self.queries.data.shape
        packed = self.sequence
        return {
            d: width,
            H: heads,
            head: np.arange(heads)[:, None, None, None],
            attention.query: self.queries.value[..., None, :],
            attention.key: self._per_key(self.keys.value),
            attention.value: self._per_key(self.values),
            attention.p_q: self.queries.turning.tokens[p][..., None, :],
            attention.p_k: self.keys.turning.tokens[p][:, :, None],
            attention.seq_q: 0 if packed is None else packed[:, None, None],
            attention.seq_k: 0 if packed is None else packed[:, None],
        }

    @cached_property
    def value(self) -> Floats:
        attended: Floats = Arrays(self.clauses, self._known)(attention.attended).squeeze(KEYS)
        return attended

    def bounds(self, precision: Precision) -> Bounds:
        errors = {
            query_err: self.queries.bounds(precision).budget[..., None, :],
            key_err: self._per_key(self.keys.bounds(precision).budget),
        }
        known = {**self._known, **precision.values(self.format), **errors}
        arrays = Arrays((*self.clauses, *precision.clauses), known)
        allowed = arrays(budget).squeeze(KEYS)
        return Bounds(allowed, allowed > UNINFORMATIVE * arrays(value_max).squeeze(KEYS))

    def rounded(self) -> Floats:
        return round_to(self.value, self.format)
