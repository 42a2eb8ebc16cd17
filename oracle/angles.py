"""`Angles`: the angle by which each pair of each token turns, and the table that says so."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sympy import Expr, Symbol, cos, sin

from ropespec.oracle.evaluate.arrays import Arrays, Floats, Integers
from ropespec.oracle.evaluate.balls import Balls, high_precision
from ropespec.oracle.geometry import pairs_of
from ropespec.oracle.rounding import Index, numpy_dtype, round_certified
from ropespec.oracle.threads import in_threads
from ropespec.oracle.trig import Rates, cos_sin
from ropespec.spec import xpos
from ropespec.spec.budget.angle import GIVEN_ANGLE, D, eps_angle, kappa
from ropespec.spec.budget.rounding import (
    GIVEN_TABLE,
    E_oracle,
    cos_err,
    cos_max,
    sin_err,
    sin_max,
    x,
    x_mate,
)
from ropespec.spec.budget.shift import SHIFT_BUDGET
from ropespec.spec.clause import Clause, merge, unfold
from ropespec.spec.precision import ACCURATE_LIBRARY, FLOAT32, FLOAT64, Format, Precision
from ropespec.spec.rope import Rope
from ropespec.spec.rotation import (
    ANGLE_GIVEN,
    DIRECTIONS,
    REVERSE,
    SHIFT,
    A,
    i,
    omega,
    p,
    p_old,
    t_cos,
    t_sin,
    tau,
    theta,
)
from ropespec.spec.scalings.base import n

# Arrays of about this many elements keep a chain of NumPy operations inside the cache.
CHUNK = 65_536

# glibc hands freed memory back to the system until it has seen a block this large freed. Faulting
# it in again for every chunk would take four times as long as the arithmetic.
np.empty(24 * 2**20, np.uint8)

_WITHOUT_DATA = (D, cos_max, sin_max, cos_err, sin_err)


@dataclass(frozen=True)
class Spectrum:
    rates: Rates
    omega: Floats
    amplitude: float


def spectrum(rope: Rope, length: int, extra: tuple[Clause, ...] = ()) -> Spectrum:
    """The certified frequencies for a call of this length."""
    # Ropes that differ only in what no frequency depends on share one.
    clauses = tuple(clause for clause in (*rope.clauses(), *extra) if clause is not REVERSE)
    return _spectrum(clauses, (*rope.values().items(), (n, length)), rope.rotary_dim // 2)


@lru_cache(maxsize=256)
def _spectrum(clauses: tuple[Clause, ...], items: tuple[Any, ...], pairs: int) -> Spectrum:
    with high_precision():
        rates, omegas, amplitudes = Balls.of_pairs(
            clauses, dict(items), pairs, _rate(clauses), omega, A
        )
        return Spectrum(Rates.of(rates), np.array(list(map(float, omegas))), float(amplitudes[0]))


@lru_cache(maxsize=256)
def _rate(clauses: tuple[Clause, ...]) -> Expr:
    rate = unfold(theta, merge(clauses), keep=[tau, omega]) / tau
    if rate.has(tau):
        raise NotImplementedError("the oracle needs an angle that is proportional to tau")
    return rate


@lru_cache(maxsize=256)
def _kappa(rope: Rope, length: int, extra: tuple[Clause, ...], precision: Precision) -> Floats:
    """It is the same for every token and dtype, and takes Arb's logarithms."""
    certified = spectrum(rope, length, extra)
    known = {**rope.values(), n: length, i: np.arange(rope.rotary_dim // 2)}
    known |= {omega: certified.omega, eps_angle: precision.angle.roundoff}
    error: Floats = Arrays((*rope.clauses(), *extra, *precision.clauses), known)(kappa)
    return error


@dataclass(frozen=True)
class Angles:
    """`tokens` holds arrays with the axes batch, 1, token, and pair or 1."""

    rope: Rope
    tokens: Mapping[Symbol, Floats]
    length: int = 0  # of the call, where the frequencies depend on it
    extra: tuple[Clause, ...] = ()
    role: str = "query"
    given: Format | None = None  # the format of a table that the kernel is handed

    @classmethod
    def at(cls, rope: Rope, positions: Floats, length: int | None = None) -> "Angles":
        """`positions` has the shape [batch, token], after a leading axis if the rope has axes."""
        if rope.scaling.switch_length(rope) is None:
            length = 0
        elif length is None:
            length = math.floor(positions.max(initial=0)) + 1
        return cls(rope, {p: per_pair(rope, positions)}, length)

    @classmethod
    def between(cls, rope: Rope, old: Floats, new: Floats) -> "Angles":
        tokens = {p_old: per_pair(rope, old), p: per_pair(rope, new)}
        length = cls.at(rope, np.maximum(old, new)).length
        return cls(rope, tokens, length, (SHIFT, SHIFT_BUDGET))

    @classmethod
    def by_table(cls, rope: Rope, cosines: Floats, sines: Floats, format: Format) -> "Angles":
        return cls(rope, {t_cos: cosines, t_sin: sines}, extra=(GIVEN_TABLE,), given=format)

    @classmethod
    def by_angles(cls, rope: Rope, radians: Floats) -> "Angles":
        # The kernel's own cosine and sine of these angles are float32 at best.
        return cls(rope, {p: radians}, extra=(ANGLE_GIVEN, GIVEN_ANGLE))

    @cached_property
    def clauses(self) -> tuple[Clause, ...]:
        return (*self.rope.clauses(), *self.extra)

    @cached_property
    def reversed(self) -> "Angles":
        other_way = next(name for name in DIRECTIONS if name != self.rope.direction)
        return replace(self, rope=replace(self.rope, direction=other_way))

    @property
    def shape(self) -> tuple[int, ...]:
        pairs = (self.rope.rotary_dim // 2,)
        return np.broadcast_shapes(pairs, *(values.shape for values in self.tokens.values()))

    @property
    def _parameters(self) -> dict[Expr, Any]:
        return {**self.rope.values(), n: self.length, xpos.side: xpos.SIDES[self.role]}

    @cached_property
    def known(self) -> Mapping[Expr, Any]:
        """Everything that is known before the data is: the table among it."""
        return self._find_known()

    def _find_known(self) -> Mapping[Expr, Any]:
        known = {**self._parameters, i: np.arange(self.rope.rotary_dim // 2), **self.tokens}
        if self.given:
            return known
        certified = spectrum(self.rope, self.length, self.extra)
        arrays = Arrays(self.clauses, {**known, omega: certified.omega, A: certified.amplitude})
        arrays.known[cos(theta)], arrays.known[sin(theta)] = cos_sin(arrays(tau), certified.rates)
        arrays(t_cos), arrays(t_sin)
        return {symbol: arrays.known[symbol] for symbol in (*known, omega, A, t_cos, t_sin)}

    def with_errors(self, format: Format, precision: Precision) -> Mapping[Expr, Any]:
        """`known`, with a profile's constants and the part of its budget that needs no data."""
        if (key := (format, precision)) not in self._errors:
            known = {**self.known, **precision.values(format, self.given)}
            arrays = Arrays((*self.clauses, *precision.clauses), known)
            if not self.given:
                arrays.known[kappa] = _kappa(self.rope, self.length, self.extra, precision)
            self._errors[key] = {symbol: arrays(symbol) for symbol in (*known, *_WITHOUT_DATA)}
        return self._errors[key]

    @cached_property
    def _errors(self) -> dict[tuple[Format, Precision], Mapping[Expr, Any]]:
        return {}

    def enclose(self, index: Index, data: Mapping[Expr, float] | None = None) -> Balls:
        """An exact interpreter for the pair at [batch, 0, token, pair]."""
        token = {s: float(np.broadcast_to(v, self.shape)[index]) for s, v in self.tokens.items()}
        return Balls(self.clauses, {**self._parameters, **token, **(data or {})}, index[-1])

    def part(self, rows: slice, tokens: slice | Integers) -> "Angles":
        """Some of the tokens, still as part of the whole call."""
        sliced = {
            symbol: values[rows if len(values) > 1 else slice(None), :, tokens]
            for symbol, values in self.tokens.items()
        }
        return replace(self, tokens=sliced)

    def select(self, rows: Integers, tokens: Integers) -> "Angles":
        """These tokens of these batch rows, as one row that is still part of the whole call."""
        chosen = {
            symbol: values[rows % len(values), 0, tokens][None, None]
            for symbol, values in self.tokens.items()
        }
        return replace(self, tokens=chosen)

    def table(self, format: Format | None = None) -> tuple[NDArray[Any], NDArray[Any]]:
        """Cosines and sines: as the oracle has them, or correctly rounded to a format."""
        dtype = numpy_dtype((format or FLOAT64).name)
        tables = np.empty(self.shape, dtype), np.empty(self.shape, dtype)

        def fill(chunk: tuple[slice, slice]) -> None:
            (rows, tokens), part = chunk, self.part(*chunk)
            # Python 3.11 lets one thread at a time into a cached property.
            known = part.known if format else part._find_known()
            for whole, entry in zip(tables, (t_cos, t_sin), strict=True):
                whole[rows, :, tokens] = part._rounded(entry, format) if format else known[entry]

        parts = list(chunks(self.shape))
        if format:  # rounding may need Arb in any part, and threads cannot share that
            for each in parts:
                fill(each)
        else:
            in_threads(fill, parts)
        return tables

    def _rounded(self, entry: Symbol, format: Format) -> Floats:
        arrays = Arrays((*self.clauses, ACCURATE_LIBRARY), {**self.known, x: 1, x_mate: 0})
        values, error = arrays(entry), arrays(E_oracle)
        if entry == t_sin and not values.all():  # spares Arb the entries that do not turn
            error = np.where(values == 0, error * (arrays(theta) != 0), error)
        return round_certified(values, error, format, lambda index: self.enclose(index)(entry))

    def radians(self) -> Floats:
        """The angles, correctly rounded to float32."""
        radians = Arrays(self.clauses, self.known)(theta)
        error = np.abs(radians) * 2.0**-51  # the frequency and the product are each rounded
        return round_certified(radians, error, FLOAT32, lambda index: self.enclose(index)(theta))


def per_pair(rope: Rope, positions: Floats) -> Floats:
    """Each pair's own position, with the axes of a `Angles`."""
    axis = pairs_of(rope).axis if rope.axes else None
    chosen = positions[..., None] if axis is None else np.moveaxis(positions[axis], 0, -1)
    return chosen[:, None].astype(np.float64)


def blocks(shape: tuple[int, ...]) -> Iterator[tuple[slice, slice, list[slice]]]:
    """As `chunks`, for a table that is worth sharing: rows, tokens, and the heads in groups."""
    batch, heads, tokens, channels = shape
    step = max(1, CHUNK // max(1, batch * tokens * channels))
    groups = [slice(head, head + step) for head in range(0, heads, step)]
    for rows, run in chunks((batch, 1, tokens, channels)):
        yield rows, run, groups


def chunks(shape: tuple[int, ...]) -> Iterator[tuple[slice, slice]]:
    """Batch rows and tokens that cover a canonical shape, about CHUNK elements at a time."""
    batch, heads, tokens, channels = shape
    step = max(1, CHUNK // max(1, heads * channels))
    rows = max(1, step // max(1, tokens))
    for row in range(0, batch, rows):
        for token in range(0, tokens, step):
            yield slice(row, row + rows), slice(token, token + step)
