"""The reference result of attention over rotated queries and keys."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np
from flint import fmpq
from numpy.typing import NDArray
from sympy import Expr

from ropespec.oracle.evaluate.arrays import CHANNELS, KEYS, Arrays, Floats, Integers
from ropespec.oracle.evaluate.balls import Ball, Balls, exactly
from ropespec.oracle.geometry import exact_integer, pairs_of
from ropespec.oracle.references import Bounds, Reference
from ropespec.oracle.references.attention_sample import (
    first_and_last,
    is_sampled,
    rows_at,
    sample_rows,
    scan_rows,
)
from ropespec.oracle.references.rotation import Rotated
from ropespec.oracle.rounding import round_certified
from ropespec.spec import attention
from ropespec.spec.budget.attention import ATTENTION_BUDGET, key_err, query_err, value_max
from ropespec.spec.budget.rounding import UNINFORMATIVE, budget
from ropespec.spec.clause import Clause
from ropespec.spec.precision import FLOAT64, Format, Precision
from ropespec.spec.rotation import p, u, u_out, v, v_out
from ropespec.spec.storage.layout import H, head

_ORACLE = Precision("oracle", Format("fixed point", 128, -1022), FLOAT64, FLOAT64)


@dataclass(frozen=True)
class Excerpt:
    """Where the queries and keys of part of a call came from."""

    heads: int  # how many query heads the whole call has
    query_heads: Integers
    query_sequences: Integers
    key_tokens: Integers


@dataclass(frozen=True)
class Attended(Reference):
    """Evaluates over the axes batch, key head, query, key, channel.

    The query axis runs through every head that the key head serves. Those arrays cannot hold a
    large call, so it is judged on a sample of its rows, and its `value` is never asked for.
    """

    queries: Rotated
    keys: Rotated
    values: Floats
    format: Format
    sequence: Integers | None = None  # of each packed token
    excerpt: Excerpt | None = None

    rows_decide: ClassVar[bool] = False
    evaluator: ClassVar[type[Arrays]] = Arrays

    @property
    def clauses(self) -> tuple[Clause, ...]:
        # The rope's own clauses come after the score's, which ALiBi overrides.
        score, softmax = ATTENTION_BUDGET
        return (*attention.ATTENTION, score, *self.queries.clauses, softmax)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.queries.shape

    @cached_property
    def key_heads(self) -> Integers:
        """The key head of each query head."""
        heads = self.shape[1]
        counts = {H: heads, attention.H_kv: self.values.shape[1]}
        each = (Balls([attention.GROUPS], {**counts, head: index}) for index in range(heads))
        return np.array([exact_integer(balls(attention.kv_head)) for balls in each])

    @cached_property
    def served(self) -> Integers:
        """The query heads of each key head."""
        return np.stack([np.flatnonzero(self.key_heads == g) for g in range(self.values.shape[1])])

    def per_query(self, tensor: NDArray[Any]) -> NDArray[Any]:
        """From the axes batch, head, token, channel, of which any may have size 1."""
        width = tensor.shape[-1]
        grouped = np.broadcast_to(tensor, (*self.shape[:3], width))[:, self.served]
        return grouped.reshape(*grouped.shape[:2], -1, 1, width)

    def by_head(self, tensor: NDArray[Any]) -> NDArray[Any]:
        """The inverse of `per_query`."""
        return tensor.reshape(*self.shape[:3], -1)[:, np.argsort(self.served, axis=None)]

    @property
    def _sequences(self) -> Integers:
        """Of each key."""
        unpacked = np.zeros(self.values.shape[2], np.int64)
        return unpacked if self.sequence is None else self.sequence

    @cached_property
    def _known(self) -> dict[Expr, Any]:
        if excerpt := self.excerpt:
            count, heads = excerpt.heads, excerpt.query_heads[:, None]
            sequences = excerpt.query_sequences
        else:
            count, heads = self.shape[1], np.arange(self.shape[1])[:, None, None]
            sequences = self._sequences[: self.shape[2]]  # a packed call has no cached keys
        return {
            **self.queries.angles.rope.values(),
            H: count,
            head: self.per_query(heads),
            attention.query: self.per_query(self.queries.value),
            attention.key: self.keys.value[:, :, None],
            attention.value: self.values[:, :, None],
            attention.p_q: self.per_query(self.queries.angles.tokens[p]),
            attention.p_k: self.keys.angles.tokens[p][:, :, None],
            attention.seq_q: self.per_query(sequences[:, None]),
            attention.seq_k: self._sequences[:, None],
        }

    @cached_property
    def exact(self) -> Arrays:
        """All that does not depend on a profile, which is computed once."""
        arrays = self.evaluator(self.clauses, self._known)
        arrays(attention.attended)
        return arrays

    @cached_property
    def value(self) -> Floats:
        return self.by_head(self.exact(attention.attended))

    def with_errors(self, precision: Precision) -> Arrays:
        """The budget under one profile. The gradients' budgets go on from it."""
        if (formats := precision.formats(self.format)) not in self._errors:
            errors = {
                query_err: self.per_query(self.queries.bounds(precision).budget),
                key_err: self.keys.bounds(precision).budget[:, :, None],
            }
            known = {**self.exact.known, **precision.values(self.format), **errors}
            self._errors[formats] = self.evaluator((*self.clauses, *precision.clauses), known)
        return self._errors[formats]

    @cached_property
    def _errors(self) -> dict[object, Arrays]:
        return {}

    def bounds(self, precision: Precision) -> Bounds:
        arrays = self.with_errors(precision)
        allowed = self.by_head(arrays(budget))
        return Bounds(allowed, allowed > UNINFORMATIVE * self.by_head(arrays(value_max)))

    @cached_property
    def sample(self) -> list[Integers] | None:
        """The rows that stand for a large call, in groups that `select` takes."""
        keys = self.values.shape[2]
        if not is_sampled(self.shape, keys):
            return None
        return sample_rows(self.shape, self.served, keys, self.queries.angles.rope.causal)

    def rows_to_judge(self, got: NDArray[Any], precision: Precision) -> Iterator[Integers] | None:
        if self.sample is None:
            return None
        finite, zero = scan_rows(got)
        return iter([*self.sample, *first_and_last(~finite), *first_and_last(zero)])

    def sees(self, rows: Integers, key_tokens: Integers) -> NDArray[np.bool_]:
        """[query, key]: whether each of these queries, all of one batch row, sees each key."""
        row, tokens = rows[0, 0], rows[:, 2:]
        p_q, p_k = (side.angles.tokens[p] for side in (self.queries, self.keys))
        known = {
            attention.p_q: p_q[row % len(p_q), 0, tokens, 0],
            attention.p_k: p_k[row % len(p_k), 0, key_tokens, 0],
            attention.seq_q: self._sequences[tokens],
            attention.seq_k: self._sequences[key_tokens],
        }
        return np.asarray(Arrays(self.clauses, known)(attention.visible) == 1)

    def select(self, rows: Integers) -> "Attended":
        """The rows must share a batch row and a key head. Only the keys that they see are kept."""
        if (name := rows.tobytes()) not in self._parts:
            (row, key_head), *others = {(row, self.key_heads[h]) for row, h, _ in rows}
            if others:
                raise ValueError("these queries do not share their keys")
            seen = np.flatnonzero(self.sees(rows, np.arange(self.values.shape[2])).any(0))
            self._parts[name] = Attended(
                self.queries.select(rows),
                self.keys.select(rows_at(row, key_head, seen)),
                self.values[row, key_head, seen].astype(np.float64)[None, None],
                self.format,
                self._sequences[seen],
                Excerpt(self.shape[1], rows[:, 1], self._sequences[rows[:, 2]], seen),
            )
        return self._parts[name]

    @cached_property
    def _parts(self) -> dict[bytes, "Attended"]:
        return {}

    def rounded(self) -> Floats:
        # The oracle is itself a float64 kernel with exact angles, so the budget bounds its error.
        queries, keys = (replace(side, format=FLOAT64) for side in (self.queries, self.keys))
        error = replace(self, queries=queries, keys=keys, format=FLOAT64).bounds(_ORACLE).budget
        row_of = cache(self._enclose)
        return round_certified(self.value, error, self.format, lambda at: row_of(*at[:3])[at[3]])

    def _enclose(self, row: int, query_head: int, token: int) -> Any:
        """Balls for every channel of one query's output, from the keys that it sees."""
        key_head, scores = self.key_heads[query_head], self.exact(attention.weight).shape

        def at_query(symbol: Expr) -> Any:
            return self.by_head(np.broadcast_to(self.exact(symbol), scores))[row, query_head, token]

        seen = np.flatnonzero(at_query(attention.visible)).tolist()
        parameters = {**self.queries.angles.rope.values(), H: self.shape[1], head: query_head}
        balls = _BallArrays(self.clauses, parameters)
        balls.known |= {
            attention.visible: fmpq(1),
            attention.query: _rotated_balls(self.queries, row, query_head, token),
            attention.key: np.stack([_rotated_balls(self.keys, row, key_head, k) for k in seen]),
            attention.value: _exactly(self.values[row, key_head, seen]),
            attention.p_q: _exactly(at_query(attention.p_q)[seen, None]),
            attention.p_k: _exactly(at_query(attention.p_k)[seen, None]),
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
