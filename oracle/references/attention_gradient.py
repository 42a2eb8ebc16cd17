"""The references of attention's gradients: those of q, k and v."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sympy import Symbol

from ropespec.oracle.evaluate.arrays import QUERIES, Arrays, Floats, Integers
from ropespec.oracle.references import Bounds, Reference
from ropespec.oracle.references.attention import Attended
from ropespec.oracle.references.attention_sample import (
    block_edges,
    first_and_last,
    rows_at,
    scan_rows,
    work_of,
)
from ropespec.oracle.references.rotation import Gradient, Rotated
from ropespec.spec.attention import BACKWARD, d_key, d_query, d_value, upstream
from ropespec.spec.budget.attention_gradient import (
    BACKWARD_BUDGET,
    d_key_err,
    d_query_err,
    d_value_err,
    n_sharing,
)
from ropespec.spec.budget.rounding import INHERITED, UNINFORMATIVE
from ropespec.spec.clause import Clause
from ropespec.spec.precision import FLOAT32, Format, Precision

_BUDGETS = {d_query: d_query_err, d_key: d_key_err, d_value: d_value_err}

# The most products of queries, keys and channels that one key's gradient is worth.
_MOST_WORK = 2**20


def gradients_of(forward: Attended, sent: Floats) -> list[Reference]:
    """Those of q, k and v, when `sent` is the output's."""
    back = _BackwardPass(forward, sent)
    if forward.sample is None:
        return [back.of_queries(), _turned_back(back.step(d_key), forward.keys), back.step(d_value)]
    return [_SampledQueries(back), _SampledKeys(back, d_key), _SampledKeys(back, d_value)]


def _loosened(precision: Precision, format: Format) -> Precision:
    return replace(precision, table=None, arithmetic=None) if FLOAT32.holds(format) else precision


@dataclass(frozen=True)
class _BackwardPass:
    """The work that the three gradients share."""

    forward: Attended
    sent: Floats

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return (*self.forward.clauses, BACKWARD, *BACKWARD_BUDGET)

    @cached_property
    def exact(self) -> Arrays:
        forward, excerpt = self.forward, self.forward.excerpt
        sharing = len(set(excerpt.query_heads)) if excerpt else forward.served.shape[1]
        given = {upstream: forward.per_query(self.sent), n_sharing: sharing}
        return Arrays(self.clauses, {**forward.exact.known, **given})

    def with_errors(self, precision: Precision) -> Arrays:
        precision = _loosened(precision, self.forward.format)
        if (formats := precision.formats(self.forward.format)) not in self._errors:
            known = {**self.exact.known, **self.forward.with_errors(precision).known}
            self._errors[formats] = Arrays((*self.clauses, *precision.clauses), known)
        return self._errors[formats]

    @cached_property
    def _errors(self) -> dict[object, Arrays]:
        return {}

    def step(self, symbol: Symbol) -> "_Step":
        """A gradient before any rotation."""

        def laid_out(tensor: Floats) -> Floats:
            return self.forward.by_head(tensor) if symbol == d_query else tensor.squeeze(QUERIES)

        return _Step(
            laid_out(self.exact(symbol)),
            lambda precision: laid_out(self.with_errors(precision)(_BUDGETS[symbol])),
            self.forward.format,
            self.clauses,
        )

    def of_queries(self) -> Reference:
        return _turned_back(self.step(d_query), self.forward.queries)

    def select(self, rows: Integers) -> "_BackwardPass":
        """What these queries alone send back."""
        if (name := rows.tobytes()) not in self._parts:
            sent = self.sent[tuple(rows.T)].astype(np.float64)[None, None]
            self._parts[name] = _BackwardPass(self.forward.select(rows), sent)
        return self._parts[name]

    @cached_property
    def _parts(self) -> dict[bytes, "_BackwardPass"]:
        return {}

    @cached_property
    def sending(self) -> NDArray[np.bool_]:
        """[batch, head, token]: the queries that send anything back."""
        return ~scan_rows(self.sent)[1]


@dataclass(frozen=True)
class _Step(Reference):
    """A value that is already computed, and a way to its budget."""

    exact: Floats
    budget: Callable[[Precision], Floats]
    format: Format
    follows: tuple[Clause, ...]

    @property
    def value(self) -> Floats:
        return self.exact

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return self.follows

    def bounds(self, precision: Precision) -> Bounds:
        budget, largest = self.budget(precision), np.abs(self.exact).max(-1, keepdims=True)
        return Bounds(budget, (budget > UNINFORMATIVE * largest) & (budget > self._negligible))

    @property
    def _negligible(self) -> float:
        """A budget for underflow alone still shows that a gradient is 0."""
        return self.format.smallest_normal


def _turned_back(source: Reference, forward: Rotated) -> Reference:
    gradient = Gradient.of(forward, source.value)
    return replace(gradient, extra=(*gradient.extra, BACKWARD, INHERITED), source=source)


@dataclass(frozen=True)
class _Sampled(Reference):
    """A gradient of a large call, of which only `select` gives values."""

    back: _BackwardPass

    rows_decide: ClassVar[bool] = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "format", self.back.forward.format)

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return self.back.clauses

    def rows_to_judge(self, got: NDArray[Any], precision: Precision) -> Iterator[Integers]:
        finite, zero = scan_rows(got)
        stray = ~zero & ~self._reached()
        return iter([*self._sample(), *first_and_last(~finite), *first_and_last(stray)])

    def _sample(self) -> list[Integers]:
        raise NotImplementedError

    def _reached(self) -> NDArray[np.bool_]:
        """Outside these rows the gradient is 0."""
        raise NotImplementedError


class _SampledQueries(_Sampled):
    @property
    def shape(self) -> tuple[int, ...]:
        return self.back.forward.shape

    def _sample(self) -> list[Integers]:
        return self.back.forward.sample or []

    def _reached(self) -> NDArray[np.bool_]:
        return self.back.sending

    def select(self, rows: Integers) -> Reference:
        return self.back.select(rows).of_queries()


@dataclass(frozen=True)
class _SampledKeys(_Sampled):
    symbol: Symbol  # d_key or d_value

    @property
    def shape(self) -> tuple[int, ...]:
        return self.back.forward.values.shape

    def _sample(self) -> list[Integers]:
        forward, groups = self.back.forward, []
        for rows in forward.sample or []:
            row, key_head = rows[0, 0], forward.key_heads[rows[0, 1]]
            seen = np.flatnonzero(forward.sees(rows, np.arange(self.shape[2])).any(0))
            # A key that nearly every query sees is dear, unless few of them send anything back.
            cheap = self._affords(self._senders(row, key_head))
            groups.append(rows_at(row, key_head, seen[block_edges(len(seen) - 1) if cheap else -1]))
        return groups

    def _reached(self) -> NDArray[np.bool_]:
        sending = self.back.sending[:, self.back.forward.served]
        return np.asarray(sending.any((2, 3)))[..., None]

    def _senders(self, row: int, key_head: int) -> Integers:
        """In the order of the forward sample, whose work can then be used again."""
        served = self.back.forward.served[key_head]
        heads, tokens = np.nonzero(self.back.sending[row, served])
        return rows_at(row, served[heads], tokens)[::-1]

    def _affords(self, senders: Integers) -> bool:
        forward, last = self.back.forward, int(senders[:, 2].max(initial=0))
        each = work_of(last, forward.shape, self.shape[2], forward.queries.angles.rope.causal)
        return len(senders) * each <= _MOST_WORK

    def select(self, rows: Integers) -> Reference:
        """The rows must share a batch row and a head."""
        forward, (row, key_head, _), tokens = self.back.forward, rows[0], rows[:, 2]
        senders, shape = self._senders(row, key_head), (1, 1, len(rows), self.shape[3])
        if not self._affords(senders):
            senders = senders[forward.sees(senders, tokens).any(1)]
        if not len(senders) or not self._affords(senders):  # it is 0, or need only be finite
            budget = np.full(shape, self.format.largest if len(senders) else 0.0)
            return _Step(np.zeros(shape), lambda _: budget, self.format, self.clauses)

        part = self.back.select(senders)
        assert part.forward.excerpt
        seen, whole = part.forward.excerpt.key_tokens, part.step(self.symbol)
        places = np.searchsorted(seen, tokens).clip(max=len(seen) - 1)

        def chosen(tensor: Floats) -> Floats:
            return np.where((seen[places] == tokens)[:, None], tensor[:, :, places], 0)

        step = replace(whole, exact=chosen(whole.exact), budget=lambda p: chosen(whole.budget(p)))
        return _turned_back(step, forward.keys.select(rows)) if self.symbol == d_key else step
