"""References that follow one another, as the stages of a fused kernel do.

A stage takes the exact value of the one before it, and inherits its budget as an input's error.
Nothing is computed until it is asked for, so a large call can be judged some rows at a time.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.oracle.evaluate.arrays import Floats, Integers
from ropespec.oracle.references import Bounds, Reference
from ropespec.oracle.references.rotation import Rotated
from ropespec.oracle.rounding import round_to
from ropespec.spec.budget.rounding import EXACT, INHERITED
from ropespec.spec.clause import Clause
from ropespec.spec.precision import Format, Precision
from ropespec.spec.rotation import SHIFT

# The most elements whose budgets are computed at once.
_AT_ONCE = 2**17


def with_budgets(
    clauses: Iterable[Clause], budgets: Mapping[Clause, tuple[Clause, ...]]
) -> tuple[Clause, ...]:
    return tuple(each for clause in clauses for each in (clause, *budgets.get(clause, ())))


def whole_tokens(shape: tuple[int, ...], width: int) -> Iterator[Integers] | None:
    """Every [batch, head, token] of a large result, in groups of whole tokens."""
    batch, heads, tokens, _ = shape
    groups = min(batch * tokens, -(-batch * heads * tokens * width // _AT_ONCE))
    if groups <= 1:
        return None
    row, token, head = np.indices((batch, tokens, heads)).reshape(3, -1, heads)
    return (
        part.reshape(-1, 3) for part in np.array_split(np.stack([row, head, token], -1), groups)
    )


@dataclass(frozen=True)
class Given(Reference):
    """Data as the kernel was handed it: the start of a chain, or a result that is only copied."""

    data: NDArray[Any]
    format: Format
    copied_by: Clause = EXACT

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @cached_property
    def value(self) -> Floats:
        return np.asarray(self.data, np.float64)

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return () if self.copied_by is EXACT else (self.copied_by,)

    @property
    def rule(self) -> Clause:
        return self.copied_by

    def bounds(self, precision: Precision) -> Bounds:
        return Bounds(np.zeros(self.shape), np.zeros(self.shape, bool))

    def rounded(self) -> Floats:
        return self.value

    def rows_to_judge(self, got: NDArray[Any], precision: Precision) -> Iterator[Integers] | None:
        return whole_tokens(self.shape, self.shape[-1])

    def select(self, rows: Integers) -> "Given":
        return replace(self, data=self.data[tuple(rows.T)][None, None])

    def rounds_alike(self, one: Precision, other: Precision) -> bool:
        return True


@dataclass(frozen=True)
class Chained(Reference):
    """A stage whose input is the result of `source`."""

    source: Reference

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    @property
    def pair_of_channel(self) -> Integers:
        return super().pair_of_channel if self.pairs is not None else self.source.pair_of_channel

    @property
    def own_clauses(self) -> tuple[Clause, ...]:
        """Those of this stage alone."""
        return ()

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return tuple(dict.fromkeys((*self.source.clauses, *self.own_clauses)))

    def rounded(self) -> Floats:
        """The float64 value, rounded once. It is within budget, but Arb has not certified it."""
        return round_to(self.value, self.format) + 0.0

    def rows_to_judge(self, got: NDArray[Any], precision: Precision) -> Iterator[Integers] | None:
        return whole_tokens(self.shape, self.source.shape[-1])

    def rounds_alike(self, one: Precision, other: Precision) -> bool:
        data = self.source.format
        return self.source.rounds_alike(one, other) and one.formats(data) == other.formats(data)


def inherited(source: Reference, precision: Precision) -> tuple[Any, Any]:
    """Its budget and its uninformative elements. Scalars, for exact data, spare many terms."""
    if isinstance(source, Given):
        return np.float64(0), np.False_
    bounds = source.bounds(precision)
    return bounds.budget, bounds.uninformative


@dataclass(frozen=True)
class RotatedAfter(Chained):
    """The rotation `turn`, or its gradient, of an earlier stage's result in place of its data."""

    turn: Rotated

    def __post_init__(self) -> None:
        if SHIFT in self.turn.angles.extra:
            raise NotImplementedError("the budget of a shift is for exact data")

    @property
    def format(self) -> Format:  # type: ignore[override]
        return self.turn.format

    @property
    def pairs(self) -> Integers:
        return self.turn.pairs

    @property
    def own_clauses(self) -> tuple[Clause, ...]:
        return (*self.turn.clauses, INHERITED)

    @cached_property
    def _rotated(self) -> Rotated:
        extra = (*self.turn.extra, INHERITED)
        data = self.source.value
        return replace(self.turn, data=data, extra=extra, source=self.source, repeated=False)

    @property
    def value(self) -> Floats:
        return self._rotated.value

    def bounds(self, precision: Precision) -> Bounds:
        return self._rotated.bounds(precision)

    def select(self, rows: Integers) -> "RotatedAfter":
        return RotatedAfter(self.source.select(rows), self.turn.select(rows))


@dataclass(frozen=True)
class Rearranged(Chained):
    """The rows of `source` in another order. `move` keeps the last axis as it is."""

    move: Callable[[NDArray[Any]], NDArray[Any]]

    @property
    def format(self) -> Format:  # type: ignore[override]
        return self.source.format

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @cached_property
    def value(self) -> Floats:
        return self.move(self.source.value)

    @property
    def rule(self) -> Clause:
        return self.source.rule

    def bounds(self, precision: Precision) -> Bounds:
        bounds = self.source.bounds(precision)
        arrays = {name: each for name, each in vars(bounds).items() if isinstance(each, np.ndarray)}
        moved: dict[str, Any] = {name: self.move(each) for name, each in arrays.items()}
        return replace(bounds, **moved)

    def select(self, rows: Integers) -> "Rearranged":
        return Rearranged(self, lambda array: array[tuple(rows.T)][None, None])

    def rounds_alike(self, one: Precision, other: Precision) -> bool:
        return self.source.rounds_alike(one, other)


@dataclass(frozen=True)
class AllHeads:
    """Selects rows from a stage that reads every head of a token to give one of them."""

    rows: Integers
    heads: int

    @cached_property
    def _tokens(self) -> tuple[Integers, Integers]:
        row, _, token = self.rows.T
        _, first, inverse = np.unique(row << 32 | token, return_index=True, return_inverse=True)
        return self.rows[first], inverse

    def gather(self, source: Reference) -> Reference:
        """The tokens that the rows belong to, as one batch row with all its heads."""
        every = np.tile(self._tokens[0], (self.heads, 1, 1))
        every[..., 1] = np.arange(self.heads)[:, None]
        shape = (1, *every.shape[:2], -1)
        return Rearranged(source.select(every.reshape(-1, 3)), lambda array: array.reshape(shape))

    def pick(self, stage: Reference) -> Reference:
        """The rows themselves, from the stage's result for those tokens."""
        head, token = self.rows[:, 1], self._tokens[1]
        return Rearranged(stage, lambda array: array[:, head, token][None])


def joined(array: NDArray[Any], all_heads: bool) -> NDArray[Any]:
    """As [batch, 1, token, heads * channels] if `all_heads`. A scalar stays as it is."""
    if not all_heads or not array.ndim:
        return array
    batch, heads, tokens, channels = array.shape
    return array.swapaxes(1, 2).reshape(batch, 1, tokens, heads * channels)


def parted(array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Undoes `joined`, for a tensor of this shape."""
    batch, heads, tokens, channels = shape
    if array.shape == shape:
        return array
    return array.reshape(batch, tokens, heads, channels).swapaxes(1, 2)
