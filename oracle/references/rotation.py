"""The references of a rotation, of its gradient, and of a table that a kernel returns."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sympy import Symbol

from ropespec.oracle.angles import Angles
from ropespec.oracle.evaluate.arrays import Arrays, Floats, Integers
from ropespec.oracle.evaluate.balls import Ball
from ropespec.oracle.geometry import as_run, pairs_of, sides_of, table_columns
from ropespec.oracle.references import Bounds, Reference
from ropespec.oracle.rounding import Index, round_certified
from ropespec.spec.budget import rounding
from ropespec.spec.budget.angle import rho, y, y_mate
from ropespec.spec.budget.rounding import GRADIENT_BUDGET, UNINFORMATIVE, x, x_mate
from ropespec.spec.clause import Clause
from ropespec.spec.precision import FLOAT32, PROFILES, Format, Precision
from ropespec.spec.rotation import DIRECTIONS, GRADIENT, SHIFT, t_cos, t_sin, u, u_out, v, v_out

TABLE_ENTRIES = {"cos": t_cos, "sin": t_sin}


@dataclass(frozen=True)
class Rotated(Reference):
    angles: Angles
    data: Floats
    format: Format
    extra: tuple[Clause, ...] = ()
    source: Reference | None = None  # the step whose result `data` is, unless the data is exact

    @classmethod
    def after(cls, source: Reference, angles: Angles, format: Format) -> "Rotated":
        """The rotation of an earlier step's result. It inherits that step's budget."""
        if SHIFT in angles.clauses:
            raise NotImplementedError("the budget of a shift is for exact data")
        return cls(angles, source.value, format, (rounding.INHERITED,), source)

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return (*self.angles.clauses, *self.extra)

    @property
    def pairs(self) -> Integers:
        return pairs_of(self.angles.rope).written

    @property
    def _read(self) -> Integers:
        return pairs_of(self.angles.rope).read

    @cached_property
    def _inputs(self) -> Floats:
        return sides_of(self.data, self._read)

    @cached_property
    def _outputs(self) -> Floats:
        first, second = self._inputs
        arrays = Arrays(self.clauses, {**self.angles.known, u: first, v: second})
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
        known = {**self.angles.with_errors(self.format, precision), **channels}
        return Arrays((*self.clauses, *precision.clauses), known)

    def bounds(self, precision: Precision) -> Bounds:
        arrays, passed_on = self._arrays(precision), np.zeros(self.data.shape)
        if self.source:  # a channel outside the window keeps its error, too
            passed_on += self.source.bounds(precision).budget
            errors = sides_of(passed_on, self._read)
            arrays.known |= {rounding.x_inherited: errors, rounding.mate_inherited: errors[::-1]}
        arrays.known[rounding.E_mate] = arrays(rounding.E)[::-1]
        budget, norm = arrays(rounding.budget), arrays(rho)
        return Bounds(
            self._scatter(budget, passed_on),
            self._scatter(
                (budget > UNINFORMATIVE * norm) & (norm > 0), np.zeros(self.data.shape, bool)
            ),
            arrays(rounding.norm_budget)[0],
        )

    def rounded(self) -> Floats:
        if self.source:
            raise NotImplementedError("only a rotation of exact data is rounded with certainty")

        def enclose(index: Index) -> Ball:
            side, row, head, token, pair = index
            first, second = self._inputs[:, row, head, token, pair].tolist()
            where = (row % self.angles.shape[0], 0, token, pair)
            return self.angles.enclose(where, {u: first, v: second})((u_out, v_out)[side])

        error = self._arrays(PROFILES["storage"])(rounding.E_oracle)
        sides = round_certified(self._outputs, error, self.format, enclose)
        return self._scatter(sides, self.data.copy())


class Gradient(Rotated):
    """`data` is the result's gradient, and the value is the data's."""

    @classmethod
    def of(cls, forward: Rotated, upstream: Floats) -> "Gradient":
        rope = forward.angles.rope
        other_way = next(name for name in DIRECTIONS if name != rope.direction)
        angles = replace(forward.angles, rope=replace(rope, direction=other_way))
        return cls(angles, upstream, forward.format, (*forward.extra, GRADIENT, GRADIENT_BUDGET))

    @property
    def pairs(self) -> Integers:
        return pairs_of(self.angles.rope).read

    @property
    def _read(self) -> Integers:
        return pairs_of(self.angles.rope).written

    def bounds(self, precision: Precision) -> Bounds:
        if FLOAT32.holds(self.format):
            precision = replace(precision, table=None, arithmetic=None)
        return super().bounds(precision)


@dataclass(frozen=True)
class Tabulated(Reference):
    """The cosines or the sines that a table kernel returns."""

    angles: Angles
    entry: Symbol
    form: str
    format: Format

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return (*self.angles.clauses, rounding.TABLE_ONLY)

    @property
    def pair_of_channel(self) -> Integers:
        return table_columns(self.form, self.angles.rope.rotary_dim)

    def _in_form(self, compact: NDArray[Any]) -> NDArray[Any]:
        return compact.take(self.pair_of_channel, -1)

    @cached_property
    def value(self) -> Floats:
        return self._in_form(self.angles.known[self.entry])

    def bounds(self, precision: Precision) -> Bounds:
        known, is_cos = self.angles.known, self.entry == t_cos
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
        return self._in_form(self.angles.table(self.format)[self.entry == t_sin]).astype(np.float64)
