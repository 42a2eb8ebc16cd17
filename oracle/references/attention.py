"""The reference result of attention over rotated queries and keys."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
from flint import fmpq
from sympy import Expr

from ropespec.oracle.evaluate.arrays import CHANNELS, KEYS, Arrays, Floats, Integers
from ropespec.oracle.evaluate.balls import Ball, Balls, exactly
from ropespec.oracle.geometry import exact_integer, pairs_of
from ropespec.oracle.references import Bounds, Reference
from ropespec.oracle.references.rotation import Rotated
from ropespec.oracle.rounding import round_certified
from ropespec.spec import attention
from ropespec.spec.budget.attention import ATTENTION_BUDGET, key_err, query_err, value_max
from ropespec.spec.budget.rounding import UNINFORMATIVE, budget
from ropespec.spec.clause import Clause
from ropespec.spec.precision import FLOAT64, Format, Precision
from ropespec.spec.rotation import d, p, u, u_out, v, v_out
from ropespec.spec.storage.layout import H, head

_ORACLE = Precision("oracle", Format("fixed point", 128, -1022), FLOAT64, FLOAT64)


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
            attention.p_q: self.queries.angles.tokens[p][..., None, :],
            attention.p_k: self.keys.angles.tokens[p][:, :, None],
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
        # The oracle is itself a float64 kernel with exact angles, so the budget bounds its error.
        queries, keys = (replace(side, format=FLOAT64) for side in (self.queries, self.keys))
        error = replace(self, queries=queries, keys=keys, format=FLOAT64).bounds(_ORACLE).budget
        row_of = cache(self._enclose)
        return round_certified(self.value, error, self.format, lambda at: row_of(*at[:3])[at[3]])

    def _enclose(self, row: int, query_head: int, token: int) -> Any:
        """Balls for every channel of one query's output, from the keys that it sees."""
        arrays, key_head = Arrays(self.clauses, self._known), self._key_heads[query_head]
        scores = (*self.value.shape[:3], self.values.shape[2], 1)

        def at_query(symbol: Expr) -> Any:
            return np.broadcast_to(arrays(symbol), scores)[row, query_head, token]

        seen = np.flatnonzero(at_query(attention.visible)).tolist()
        _, heads, _, width = self.queries.data.shape
        balls = _BallArrays(self.clauses, {d: width, H: heads, head: query_head})
        balls.known |= {
            attention.visible: fmpq(1),
            attention.query: _rotated_balls(self.queries, row, query_head, token),
            attention.key: np.stack([_rotated_balls(self.keys, row, key_head, k) for k in seen]),
            attention.value: _exactly(self.values[row, key_head, seen]),
            attention.p_q: _exactly(at_query(attention.p_q)[seen]),
            attention.p_k: _exactly(at_query(attention.p_k)[seen]),
        }
        return balls(attention.attended)[0]


def _each(rule: Callable[..., Ball]) -> Callable[..., Any]:
    return lambda *operands: np.frompyfunc(rule, len(operands), 1)(*operands)


def _along(name: str, axis: int) -> Callable[[Any], Any]:
    return lambda terms: np.frompyfunc(Balls.rules[name], 2, 1).reduce(terms, axis, keepdims=True)


class _BallArrays(Balls):
    """`Balls` over arrays of objects, with the axes key and channel. Conditions stay scalar."""

    rules = MappingProxyType(
        {name: _each(rule) for name, rule in Balls.rules.items()}
        | {
            "sum_channels": _along("Add", CHANNELS),
            "sum_keys": _along("Add", KEYS),
            "max_keys": _along("Max", KEYS),
        }
    )


_exactly = _each(exactly)


def _rotated_balls(rotated: Rotated, row: int, head: int, token: int) -> Any:
    channels, angles = rotated.data[row, head, token], rotated.angles
    balls, pairs = _exactly(channels), pairs_of(angles.rope)
    for pair, (first, second) in enumerate(channels[pairs.read].T.tolist()):
        enclosed = angles.enclose((row % angles.shape[0], 0, token, pair), {u: first, v: second})
        balls[pairs.written[:, pair]] = enclosed(u_out), enclosed(v_out)
    return balls
