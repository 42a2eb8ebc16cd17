"""`Estimate`: what a mistaken kernel would return, and how far rounding may move that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sympy import Expr

from ropespec.oracle.angles import Angles
from ropespec.oracle.evaluate.arrays import Floats, Integers
from ropespec.oracle.geometry import pair_norms, sides_of
from ropespec.oracle.references import Bounds, Reference
from ropespec.oracle.references.rotation import Rotated
from ropespec.spec.precision import Format, Precision
from ropespec.spec.rotation import t_cos, t_sin


@dataclass(frozen=True)
class Table(Angles):
    """Angles whose entries are given, so that the spec's budget is taken around them."""

    entries: Mapping[Expr, Any] = field(default_factory=dict)

    @property
    def known(self) -> Mapping[Expr, Any]:
        return self.entries

    @property
    def cos(self) -> Floats:
        return np.asarray(self.entries[t_cos])

    @property
    def sin(self) -> Floats:
        return np.asarray(self.entries[t_sin])

    def holding(self, cos: Floats, sin: Floats) -> "Table":
        return replace(self, entries={**self.entries, t_cos: cos, t_sin: sin})

    def rearranged(self, columns: Integers) -> "Table":
        """Pair i gets what pair `columns[i]` had."""

        def moved(values: Any) -> Any:
            per_pair = np.shape(values)[-1:] == columns.shape
            return np.take(values, columns, -1) if per_pair else values

        return replace(self, entries={name: moved(v) for name, v in self.entries.items()})


@dataclass(frozen=True)
class Estimate:
    value: Floats
    budget: Floats
    uninformative: NDArray[np.bool_]
    pairs: Integers | None = None  # the channels of each pair, as [2, pairs]
    norm_budget: Floats | None = None  # None once the result is no longer a plain rotation

    @classmethod
    def of(cls, reference: Reference, precision: Precision | None) -> "Estimate":
        """Without a precision the budget is 0, which is quicker."""
        value = reference.value
        if precision is None:
            return cls.exactly(value, reference.pairs)
        bounds = reference.bounds(precision)
        unknown = np.isnan(bounds.budget)  # a mistake can leave the budget's own domain
        budget, vague = np.where(unknown, np.inf, bounds.budget), bounds.uninformative | unknown
        return cls(value, budget, vague, reference.pairs, bounds.norm_budget)

    @classmethod
    def exactly(cls, value: Floats, pairs: Integers | None = None) -> "Estimate":
        return cls(value, np.zeros(value.shape), np.zeros(value.shape, bool), pairs)

    @classmethod
    def between(cls, low: Floats, high: Floats) -> "Estimate":
        """Where just one end is lost, as to an overflow, any result will do."""
        unsure = np.isnan(low) != np.isnan(high)
        value, budget = (np.where(unsure, np.inf, x / 2) for x in (high + low, high - low))
        return cls(value, budget, unsure)

    def channels(self, side: int | slice = slice(None)) -> NDArray[np.bool_]:
        """A mask of the rotated channels, or of one side of every pair."""
        mask = np.full(self.value.shape[-1], self.pairs is None)
        if self.pairs is not None:
            mask[self.pairs[side]] = True
        return mask

    def patched(self, where: NDArray[np.bool_], other: "Estimate | Floats | float") -> "Estimate":
        """With another estimate, or exact values, in some of its places."""
        if not isinstance(other, Estimate):
            other = Estimate.exactly(np.asarray(other, np.float64))
        return Estimate(
            np.where(where, other.value, self.value),
            np.where(where, other.budget, self.budget),
            np.where(where, other.uninformative, self.uninformative),
            self.pairs,
        )

    def reordered(self, order: Integers) -> "Estimate":
        """Channel i gets what channel `order[i]` had."""
        pairs = None if self.pairs is None else np.argsort(order)[self.pairs]
        moved = self.gathered(lambda part: part[..., order])
        return replace(moved, pairs=pairs, norm_budget=self.norm_budget)

    def gathered(self, take: Callable[[NDArray[Any]], NDArray[Any]]) -> "Estimate":
        return Estimate(take(self.value), take(self.budget), take(self.uninformative), self.pairs)

    def scaled(self, factor: float, format: Format) -> "Estimate":
        """The factor and the product are each rounded, and a table may round in another binade."""
        value = self.value * factor
        rounding = 2 * format.roundoff * (np.abs(value) + format.smallest_normal)
        budget = 2 * abs(factor) * self.budget + rounding
        return replace(self, value=value, budget=budget, norm_budget=None)

    def inheriting(self, first: "Estimate", table: Table) -> "Estimate":
        """The second of two rotations, which carries the first one's error along."""
        assert first.pairs is not None and self.pairs is not None
        error = np.hypot(*(first.budget.take(side, -1) for side in first.pairs))
        budget = self.budget.copy()
        for side in self.pairs:
            budget[..., side] += error * np.hypot(table.cos, table.sin)
        vague = self.uninformative | first.uninformative
        return replace(self, budget=budget, uninformative=vague, norm_budget=None)

    def holds(self, got: Floats) -> NDArray[np.bool_]:
        """Whether each element of a result is one that this estimate allows."""
        with np.errstate(all="ignore"):
            lost = ~np.isfinite(got) & ~np.isfinite(self.value)
            held: NDArray[np.bool_] = lost | (np.abs(got - self.value) <= self.budget)
            if self.pairs is not None and self.norm_budget is not None:
                mine, theirs = (pair_norms(sides_of(v, self.pairs)) for v in (self.value, got))
                for side in self.pairs:
                    held[..., side] &= ~(np.abs(mine - theirs) > self.norm_budget)
        return held


@dataclass(frozen=True)
class Carried(Reference):
    """An estimate as the source of a later stage, which inherits its budget."""

    estimate: Estimate
    format: Format

    @property
    def value(self) -> Floats:
        return self.estimate.value

    def bounds(self, precision: Precision) -> Bounds:
        return Bounds(self.estimate.budget, self.estimate.uninformative)


@dataclass(frozen=True)
class Estimated(Rotated):
    """An estimate in the place of the rotated queries or keys that attention starts from."""

    estimate: Estimate = field(kw_only=True)

    @property
    def value(self) -> Floats:
        return self.estimate.value

    def bounds(self, precision: Precision) -> Bounds:
        return Bounds(self.estimate.budget, self.estimate.uninformative)
