"""Reference results: an exact value, and how far from it each precision profile may be."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sympy import Symbol

from ropespec.oracle.evaluate.arrays import Arrays, Floats, Integers
from ropespec.oracle.evaluate.balls import Ball
from ropespec.oracle.geometry import as_run, pairs_of, sides_of, table_columns
from ropespec.oracle.rounding import Index, round_certified
from ropespec.oracle.turning import Turning
from ropespec.spec.budget import rounding
from ropespec.spec.budget.angle import rho, y, y_mate
from ropespec.spec.budget.rounding import GRADIENT_BUDGET, UNINFORMATIVE, x, x_mate
from ropespec.spec.clause import Clause
from ropespec.spec.precision import FLOAT32, PROFILES, Format, Precision
from ropespec.spec.rotation import DIRECTIONS, GRADIENT, t_cos, t_sin, u, u_out, v, v_out


@dataclass(frozen=True)
class Bounds:
    budget: Floats  # for each element; 0 where a channel passes through
    uninformative: NDArray[np.bool_]  # elements whose budget is too wide to be evidence
    norm_budget: Floats | None = None  # for each pair


class Reference:
    """One output of a kernel. Arrays have the axes batch, head, token, channel."""

    format: Format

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
        pair = np.full(self.value.shape[-1], -1)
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

    def rounds_alike(self, one: Precision, other: Precision) -> bool:
        """Whether two profiles are sure to give the same bounds, so that one can be spared."""
        return one.formats(self.format) == other.formats(self.format)


@dataclass(frozen=True)
class Rotated(Reference):
    turning: Turning
    data: Floats
    format: Format
    extra: tuple[Clause, ...] = ()

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return (*self.turning.clauses, *self.extra)

    @property
    def pairs(self) -> Integers:
        return pairs_of(self.turning.rope).written

    @property
    def _read(self) -> Integers:
        return pairs_of(self.turning.rope).read

    @cached_property
    def _inputs(self) -> Floats:
        return sides_of(self.data, self._read)

    @cached_property
    def _outputs(self) -> Floats:
        first, second = self._inputs
        arrays = Arrays(self.clauses, {**self.turning.known, u: first, v: second})
        return np.stack([arrays(u_out), arrays(v_out)])

    @cached_property
    def value(self) -> Floats:
        return self._scatter(self._outputs, self.data.copy())

    def _scatter(self, sides: NDArray[Any], elsewhere: NDArray[Any]) -> NDArray[Any]:
        both = sides if sides.ndim == self._outputs.ndim else (sides, sides)
        for channels, side in zip(self.pairs, both, strict=True):
            elsewhere[..., as_run(channels)] = side
        return elsewhere

    def _arrays(self, precision: Precision) -> Arrays:
        inputs, outputs = self._inputs, self._outputs
        channels = {x: inputs, x_mate: inputs[::-1], y: outputs, y_mate: outputs[::-1]}
        known = {**self.turning.with_errors(self.format, precision), **channels}
        return Arrays((*self.clauses, *precision.clauses), known)

    def bounds(self, precision: Precision) -> Bounds:
        arrays = self._arrays(precision)
        arrays.known[rounding.E_mate] = arrays(rounding.E)[::-1]
        budget, norm = arrays(rounding.budget), arrays(rho)
        return Bounds(
            self._scatter(budget, np.zeros(self.data.shape)),
            self._scatter(
                (budget > UNINFORMATIVE * norm) & (norm > 0), np.zeros(self.data.shape, bool)
            ),
            arrays(rounding.norm_budget)[0],
        )

    def rounded(self) -> Floats:
        def enclose(index: Index) -> Ball:
            side, row, head, token, pair = index
            first, second = self._inputs[:, row, head, token, pair].tolist()
            where = (row % self.turning.shape[0], 0, token, pair)
            return self.turning.enclose(where, {u: first, v: second})((u_out, v_out)[side])

        error = self._arrays(PROFILES["storage"])(rounding.E_oracle)
        sides = round_certified(self._outputs, error, self.format, enclose)
        return self._scatter(sides, self.data.copy())


class Gradient(Rotated):
    """`data` is the result's gradient, and the value is the data's."""

    @classmethod
    def of(cls, forward: Rotated, upstream: Floats) -> "Gradient":
        rope = forward.turning.rope
        other_way = next(name for name in DIRECTIONS if name != rope.direction)
        turning = replace(forward.turning, rope=replace(rope, direction=other_way))
        return cls(turning, upstream, forward.format, (*forward.extra, GRADIENT, GRADIENT_BUDGET))

    @property
    def pairs(self) -> Integers:
        return pairs_of(self.turning.rope).read

    @property
    def _read(self) -> Integers:
        return pairs_of(self.turning.rope).written

    def bounds(self, precision: Precision) -> Bounds:
        if FLOAT32.holds(self.format):
            precision = replace(precision, table=None, arithmetic=None)
        return super().bounds(precision)


@dataclass(frozen=True)
class Tabulated(Reference):
    """The cosines or the sines that a table kernel returns."""

    turning: Turning
    entry: Symbol
    form: str
    format: Format

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return (*self.turning.clauses, rounding.TABLE_ONLY)

    @property
    def pair_of_channel(self) -> Integers:
        return table_columns(self.form, self.turning.rope.rotary_dim)

    def _in_form(self, compact: NDArray[Any]) -> NDArray[Any]:
        return compact.take(self.pair_of_channel, -1)

    @cached_property
    def value(self) -> Floats:
        return self._in_form(self.turning.known[self.entry])

    def bounds(self, precision: Precision) -> Bounds:
        known, is_cos = self.turning.known, self.entry == t_cos
        channels = {
            x: float(is_cos),
            x_mate: float(not is_cos),
            y: known[self.entry],
            y_mate: known[t_sin if is_cos else t_cos],
        }
        # The only arithmetic, an amplitude, is done on the table itself.
        constants = replace(precision, arithmetic=precision.table).values(self.format)
        arrays = Arrays((*self.clauses, *precision.clauses), {**known, **constants, **channels})
        budget = arrays(rounding.budget)
        return Bounds(self._in_form(budget), self._in_form(budget > UNINFORMATIVE * arrays(rho)))

    def rounded(self) -> Floats:
        return self._in_form(self.turning.table(self.format)[self.entry == t_sin]).astype(
            np.float64
        )
