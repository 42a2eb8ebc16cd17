"""Reference results: an exact value, and how far from it each precision profile may be."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ropespec.oracle.evaluate.arrays import Floats, Integers
from ropespec.spec.budget import rounding
from ropespec.spec.clause import Clause
from ropespec.spec.precision import Format, Precision


@dataclass(frozen=True)
class Bounds:
    budget: Floats  # for each element; 0 where a channel passes through
    uninformative: NDArray[np.bool_]  # elements whose budget is too wide to be evidence
    norm_budget: Floats | None = None  # for each pair

    def budget_for(self, got: Floats) -> Floats:
        """The budget that holds for this result, where one side has less room than the other."""
        return self.budget


class Reference:
    """One output of a kernel. Arrays have the axes batch, head, token, channel."""

    format: Format
    # Whether a result right in `rows_to_judge` is right everywhere, or they are a sample.
    rows_decide: ClassVar[bool] = True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def value(self) -> Floats:
        raise NotImplementedError

    @property
    def pairs(self) -> Integers | None:
        """The channels of each pair of the output, as [2, pairs], where the norm rule applies."""
        return None

    @property
    def pair_of_channel(self) -> Integers:
        """The pair that each channel of the output belongs to, or -1."""
        pair = np.full(self.shape[-1], -1)
        if self.pairs is not None:
            pair[self.pairs] = np.arange(self.pairs.shape[1])
        return pair

    @property
    def clauses(self) -> tuple[Clause, ...]:
        """Those that the value and its bounds are computed from."""
        raise NotImplementedError

    @property
    def rule(self) -> Clause:
        """The clause that an element outside its budget breaks."""
        return rounding.EXACT if rounding.EXACT in self.clauses else rounding.ELEMENT

    def bounds(self, precision: Precision) -> Bounds:
        raise NotImplementedError

    def rounded(self) -> Floats:
        """The true value, correctly rounded to `format`."""
        raise NotImplementedError

    def rows_to_judge(self, got: NDArray[Any], precision: Precision) -> Iterator[Integers] | None:
        """For a result that is too large to judge at once: groups of [batch, head, token]."""
        return None

    def select(self, rows: Integers) -> "Reference":
        """Each [batch, head, token] becomes one token of a call with one batch row and one head."""
        raise NotImplementedError

    def with_scale(self, stored: NDArray[Any]) -> "Reference":
        """For codes: as they are held to the scales that the kernel has stored."""
        raise NotImplementedError

    def followed_by(self, other: "Reference") -> "Reference | None":
        """The heads of both as one reference, if they are sure to keep their bounds there."""
        return None

    def rounds_alike(self, one: Precision, other: Precision) -> bool:
        """Whether two profiles are sure to give the same bounds, so that one can be spared."""
        return one.formats(self.format) == other.formats(self.format)


@dataclass(frozen=True)
class Output:
    """One result of a call: all that the judge needs in order to hold an array to it."""

    name: str
    axes: str  # a layout, or a table's axes
    reference: Reference
    # [batch, token] after any leading axis, for saying where a failure is. Weights have none.
    positions: Floats | None = None
    live: NDArray[np.bool_] | None = None  # the [batch, token] that are judged, if some are padding
    twins: Integers | None = None  # for each head, the first whose result must be the same
    scaled_by: str | None = None  # for codes: the output that holds the kernel's own scales
    slots: Integers | None = None  # [batch, token], for an output that is read from a cache

    def followed_by(self, other: "Output") -> "Output | None":
        """The heads of both as one output with the oracle's axes, if they can be judged so."""
        plain = all(each.live is None and each.twins is None for each in (self, other))
        both = plain and self.positions is other.positions
        reference = self.reference.followed_by(other.reference) if both else None
        return Output(self.name, "bhsd", reference, self.positions) if reference else None
