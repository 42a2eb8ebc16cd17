"""The references of a rotation, of its gradient, and of a table that a kernel returns."""

from collections.abc import Iterator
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
from ropespec.spec.precision import FLOAT16, FLOAT32, PROFILES, Format, Precision
from ropespec.spec.rotation import GRADIENT, t_cos, t_sin, u, u_out, v, v_out

TABLE_ENTRIES = {"cos": t_cos, "sin": t_sin}

# The most elements whose budgets are computed at once. Each takes some 300 bytes meanwhile.
_AT_ONCE = 2**17
# For so few, the time goes into the steps of the formulas, and not into the elements.
_FEW = _AT_ONCE // 4


def head_gains(heads: int, format: Format) -> Floats:
    """Signed powers of two, from 1 up, that recur with an odd period and overflow nothing."""
    step = np.arange(heads) % (15 if format == FLOAT16 else 61)
    return np.asarray(np.ldexp(1.0 - 2 * (step % 2), step // 2))


@dataclass(frozen=True)
class Rotated(Reference):
    angles: Angles
    data: Floats
    format: Format
    extra: tuple[Clause, ...] = ()
    source: Reference | None = None  # the step whose result `data` is, unless the data is exact
    repeated: bool = False  # each head is the first one times its entry of `head_gains`

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return (*self.angles.clauses, *self.extra)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def pairs(self) -> Integers:
        return pairs_of(self.angles.rope).written

    @property
    def _read(self) -> Integers:
        return pairs_of(self.angles.rope).read

    def rows_to_judge(self, got: NDArray[Any], precision: Precision) -> Iterator[Integers] | None:
        batch, heads, tokens, channels = self.shape
        if self.source or self.data.size <= (_AT_ONCE // 8 if self.repeated else _AT_ONCE):
            return None
        if self.repeated and heads > 2:
            row, token = np.indices((batch, tokens))
            rows = np.stack([row, self._worst_heads(got, precision), token], -1).reshape(-1, 3)
        else:
            rows = np.indices((batch, heads, tokens)).reshape(3, -1).T
        return iter(np.array_split(rows, -(-len(rows) * channels // _AT_ONCE)))

    @np.errstate(all="ignore")
    def _worst_heads(self, got: NDArray[Any], precision: Precision) -> Integers:
        """For each token, the head that uses the most of its budget.

        A power of two scales a result and its budget alike, so the first head's serve for all.
        """
        gains, own = head_gains(self.shape[1], self.format), got[:, 0].astype(self.data.dtype)
        if all(np.array_equal(got[:, h], own * float(gain)) for h, gain in enumerate(gains)):
            return np.zeros(own.shape[:-1], np.int64)  # as is usual, all use the same share
        first = replace(self, data=self.data[:, :1], repeated=False)
        exact, budget = first.value[:, 0], first.bounds(precision).budget[:, 0]
        weights = 1 / np.maximum(budget, np.finfo(float).tiny)
        used, errors = [], np.empty(exact.shape)
        for head, gain in enumerate(gains):
            errors[...] = got[:, head]
            errors /= gain
            errors -= exact
            errors *= weights
            used.append(np.abs(errors, out=errors).max(-1))
        return np.asarray(np.argmax(used, 0))  # which takes a NaN for the largest

    def select(self, rows: Integers) -> "Rotated":
        row, head, token = rows.T
        data = self.data[row, head, token].astype(np.float64)[None, None]
        return replace(self, angles=self.angles.select(row, token), data=data, repeated=False)

    def followed_by(self, other: Reference) -> "Rotated | None":
        if type(self) not in (Rotated, Gradient) or type(other) is not type(self):
            return None
        assert isinstance(other, Rotated)
        alike = other.angles is self.angles and (other.format, other.extra) == (
            self.format,
            self.extra,
        )
        size = self.data.size + other.data.size
        if not alike or self.source or other.source or self.repeated or size > _FEW:
            return None
        return replace(self, data=np.concatenate([self.data, other.data], 1))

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
        return self._scatter(self._outputs, self.data.astype(np.float64))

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

    def gradient(self, upstream: Floats) -> "Rotated":
        return Gradient.of(self, upstream)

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
        return self._scatter(sides, self.data.astype(np.float64))


class Gradient(Rotated):
    """`data` is the result's gradient, and the value is the data's."""

    @classmethod
    def of(cls, forward: Rotated, upstream: Floats) -> "Gradient":
        extra = (*forward.extra, GRADIENT, GRADIENT_BUDGET)
        return cls(
            forward.angles.reversed, upstream, forward.format, extra, repeated=forward.repeated
        )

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
