"""`Simulation`: RoPE step by step in float64, with some steps replaced by mistakes.

With no mistakes it is the spec. The budget is the spec's too, taken around the mistaken values.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import starmap
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from sympy import Expr, Symbol, cos, sin

from ropespec.conformance.diagnosis.context import CallContext
from ropespec.conformance.diagnosis.estimate import Estimate, Estimated, Table
from ropespec.conformance.diagnosis.mistake import Mistake, Turn
from ropespec.oracle.angles import per_pair
from ropespec.oracle.evaluate.arrays import CHANNELS, KEYS, Arrays, Floats
from ropespec.oracle.references.attention import Attended
from ropespec.oracle.references.attention_sample import is_sampled
from ropespec.oracle.references.permutation import Permuted
from ropespec.oracle.references.rotation import TABLE_ENTRIES, Gradient, Rotated, Tabulated
from ropespec.oracle.scopes import rules_for
from ropespec.oracle.scopes.steps import Steps
from ropespec.spec import xpos
from ropespec.spec.budget.angle import GIVEN_ANGLE, eps_angle, kappa
from ropespec.spec.budget.rounding import GIVEN_TABLE
from ropespec.spec.budget.shift import SHIFT_BUDGET
from ropespec.spec.clause import Clause
from ropespec.spec.precision import ACCURATE_LIBRARY, FLOAT32, Precision
from ropespec.spec.rope import Rope
from ropespec.spec.rotation import (
    ANGLE_GIVEN,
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

Formulas = tuple[tuple[Symbol, Expr | float], ...]


class Crash(Exception):
    """The mistaken kernel would raise: its shapes do not fit, or an index is out of range."""


@contextmanager
def as_a_kernel() -> Iterator[None]:
    """Mistakes overflow in silence, and raise on shapes, indices and widths that do not fit."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (ValueError, IndexError) as error:
        raise Crash from error


@dataclass(frozen=True)
class Simulation(Steps[Estimate]):
    mistakes: Sequence[Mistake]
    context: CallContext
    precision: Precision | None = None  # None leaves the budgets out
    # -1 or 1 puts the frequencies at one end of what float32 may make of them.
    lean: int = 0

    def results(self) -> list[Estimate]:
        signature = self.context.signature
        with as_a_kernel():
            return [rules_for(signature).result(name, self) for name in signature.results]

    def gradients(self, upstream: Sequence[Floats]) -> list[Estimate] | None:
        """None where the forward pass is no rotation, so that the gradient is not one either."""
        if self.context.signature.scope.mixes_tokens or self._changes_the_map:
            return None
        with as_a_kernel():
            pairs = zip(self.context.signature.data, upstream, strict=True)
            return [self._in(name, backward=True)._gradient(name, sent) for name, sent in pairs]

    @property
    def _changes_the_map(self) -> bool:
        return any(mistake.changes_the_map for mistake in self._active)

    def _in(self, name: str, backward: bool = False) -> Self:
        """With the mistakes that are made in this tensor, and this pass."""
        made = [m for m in self.mistakes if m.only in (None, name) and m.backward_only <= backward]
        return self if len(made) == len(self.mistakes) else replace(self, mistakes=made)

    @cached_property
    def _active(self) -> list[Mistake]:
        active = [mistake for mistake in self.mistakes if mistake.occurs_in(self.context)]
        return active + [m.noise for m in active if m.noise and not self.precision]

    def _steps(self, name: str) -> Iterator[Any]:
        return filter(None, (getattr(mistake, name) for mistake in self._active))

    def _through(self, step: str, *arguments: Any) -> Any:
        """The last argument, after each mistake at this step has had its way with it."""
        *others, value = arguments
        for change in self._steps(step):
            value = change(self.context, *others, value)
        return value

    def _wrapped(self, step: str, turn: Turn) -> Turn:
        for change in self._steps(step):
            turn = partial(change, self.context, turn)
        return turn

    @cached_property
    def _rope(self) -> Rope:
        rope = self.context.rope
        for mistake in self._active:
            if mistake.rope and self._still_applies(mistake, rope):
                rope = mistake.rope(self.context, rope)
        return rope

    def _still_applies(self, mistake: Mistake, rope: Rope) -> bool:
        """A mistake in a scaling has nothing to act on once another has dropped that scaling."""
        return rope is self.context.rope or mistake.when(replace(self.context, rope=rope))

    @cached_property
    def _precision(self) -> Precision | None:
        return self.precision and self._through("precision", self.precision)

    @cached_property
    def _formulas(self) -> Formulas:
        formulas: dict[Symbol, Expr | float] = {}
        for mistake in self._active:
            if mistake.formulas and (mistake.rope or self._still_applies(mistake, self._rope)):
                formulas |= mistake.formulas
            if mistake.values:
                formulas |= mistake.values(self.context)
        return tuple(formulas.items())

    def _positions(self, name: str, given_as: str) -> Floats:
        positions = self._through("positions", name, self.context.positions(given_as))
        return self._lined_up(name, per_pair(self._rope, positions))

    def _lined_up(self, name: str, rows: Floats) -> Floats:
        held = next(self._steps("held"), None)
        rows = rows[:, :, held(self.context) if held else self.context.inputs.held]
        spread: Floats = self._through("spread", name, rows)
        shape = self.context.data[name].shape if name in self.context.data else rows.shape
        if any(
            size not in (1, wanted) for size, wanted in zip(spread.shape[:3], shape, strict=False)
        ):
            raise Crash
        return spread if name in self.context.data else np.broadcast_to(spread, rows.shape)

    def table(self, name: str) -> Table:
        signature = self.context.signature
        made = self._handed(name) if signature.scope.given_table else self._computed(name)
        made = replace(made, rope=signature.rope_of(name, made.rope))
        table: Table = self._through("table", made)
        return table

    def _handed(self, name: str) -> Table:
        context = self.context
        if context.signature.whole_cache:
            rows, lookup = self._positions(name, "positions"), next(self._steps("lookup"), None)
            parts = lookup(context, rows) if lookup else context.inputs.entries(rows)
        else:
            parts = [self._lined_up(name, part) for part in context.inputs.entries()]
        if context.signature.takes("angles"):
            return self._from_positions(name, {p: parts[0]}, 0, (ANGLE_GIVEN, GIVEN_ANGLE))
        entries = {t_cos: parts[0], t_sin: parts[1]}
        return Table(
            self._rope, entries, 0, (GIVEN_TABLE,), given=context.table_format, entries=entries
        )

    def _computed(self, name: str) -> Table:
        context = self.context
        given = {p: "k_positions" if name == "k" else "positions"}
        if context.signature.takes("old_positions"):
            given[p_old] = "old_positions"
        length = 0
        if self._rope.scaling.switch_length(self._rope):
            last = max(context.positions(source).max(initial=0) for source in given.values())
            length = self._through("length", name, math.floor(last) + 1)
        tokens = {symbol: self._positions(name, source) for symbol, source in given.items()}
        extra = (SHIFT, SHIFT_BUDGET) if p_old in given else ()
        table = self._from_positions(name, tokens, length, extra)
        # Attention's mask reads these, and still goes by the true positions.
        return replace(table, tokens={p: per_pair(context.rope, context.positions(given[p]))})

    def _from_positions(
        self, name: str, tokens: Mapping[Symbol, Floats], length: int, extra: tuple[Clause, ...]
    ) -> Table:
        formulas = self._formulas
        clauses = (*extra, _clause(formulas))
        known = dict(_spectrum(self._rope, length, extra, formulas))
        if self.lean:
            every = (*self._rope.clauses(), *clauses, ACCURATE_LIBRARY)
            roundoffs = Arrays(every, {**known, eps_angle: FLOAT32.roundoff})(kappa)
            known[omega] = known[omega] * (1 + self.lean * roundoffs * FLOAT32.roundoff)
        known[omega] = self._through("frequencies", known[omega])
        known |= {**tokens, xpos.side: xpos.SIDES["key" if name == "k" else "query"]}
        arrays = Arrays((*self._rope.clauses(), *clauses), known)
        for form in self._steps("angles"):
            angles = partial(form, self.context)
            if p_old in tokens and any(mistake.apart for mistake in self._active):
                turned = angles(tokens[p], known[omega]) - angles(tokens[p_old], known[omega])
            else:
                turned = angles(arrays(tau), known[omega])
            arrays.known[theta] = turned
        angle = arrays(theta)
        arrays.known |= {cos(theta): np.cos(angle), sin(theta): np.sin(angle)}
        entries = {**known, theta: angle, t_cos: arrays(t_cos), t_sin: arrays(t_sin)}
        return Table(self._rope, tokens, length, clauses, entries=entries)

    def _turn(self, data: Floats, table: Table) -> Estimate:
        return Estimate.of(Rotated(table, data, self.context.format), self._precision)

    def _turn_back(self, upstream: Floats, table: Table) -> Estimate:
        forward = Rotated(table, upstream, self.context.format)
        return Estimate.of(Gradient.of(forward, upstream), self._precision)

    def _by_channel(self, sides: Any, step: Callable[["Simulation"], Estimate]) -> Estimate:
        """With a full table, each channel of a pair comes from a rotation of its own."""
        first, second = (
            step(replace(self, context=replace(self.context, inputs=inputs)))
            for inputs in starmap(self.context.inputs.of_sides, next(self._steps("sides"), sides))
        )
        return first.patched(second.channels(1), second)

    def _rotated(self, name: str, table: Table | None = None) -> Estimate:
        if self.context.inputs.by_channel:
            return self._by_channel(((0, 0), (1, 1)), lambda side: side._rotated(name))
        data = self._through("load", name, self.context.data[name])
        turned = self._wrapped("turn", self._turn)(data, table or self.table(name))
        stored: Estimate = self._through("store", name, turned)
        return stored

    def _gradient(self, name: str, upstream: Floats) -> Estimate:
        if self.context.inputs.by_channel:
            return self._by_channel(((0, 1), (1, 0)), lambda side: side._gradient(name, upstream))
        return self._wrapped("backward", self._turn_back)(upstream, self.table(name))

    def rotate(self, name: str) -> Estimate:
        return self._in(name)._rotated(name)

    def tabulate(self, name: str) -> Estimate:
        form = next(self._steps("form"), self.context.signature.table)
        table = Tabulated(self._own_table, TABLE_ENTRIES[name], form, self.context.format)
        stored: Estimate = self._through("store", name, Estimate.of(table, self._precision))
        return stored

    @cached_property
    def _own_table(self) -> Table:
        return self.table("cos")

    def permute(self, name: str) -> Estimate:
        context = self.context

        def convert(rope: Rope) -> Floats:
            return Permuted(rope, context.data[name], context.format).value

        change = next(self._steps("permute"), None)
        return Estimate.exactly(change(context, name, convert) if change else convert(self._rope))

    def attend(self) -> Estimate:
        context = self.context
        if is_sampled(context.data["q"].shape, context.data["k"].shape[2]):
            raise Crash  # its arrays would not fit in memory, so no mistake reproduces it

        def rotated(name: str) -> Estimated:
            simulation = self._in(name)
            table = simulation.table(name)
            estimate = simulation._rotated(name, table)
            return Estimated(table, context.data[name], context.format, estimate=estimate)

        sequence = context.inputs.sequence_of_token
        values = Estimate.exactly(self._in("v")._through("load", "v", context.data["v"]))
        if any(self._steps("turns_values")):
            values = self._turn(values.value, self.table("k"))
        attended = _Attended(rotated("q"), rotated("k"), values.value, context.format, sequence)
        output = Estimate.of(attended, self._precision)
        # An average of the values is no further off than the worst of them.
        inherited = values.budget.max((1, 2), keepdims=True, initial=0)
        return replace(output, budget=output.budget + inherited)


class _Floats(Arrays):
    """A guess need not have the same bits on every machine, and NumPy is many times as quick."""

    rules = MappingProxyType(
        {
            **Arrays.rules,
            "Pow": np.power,
            "log": np.log,
            "exp": np.exp,
            "sum_channels": partial(np.sum, axis=CHANNELS, keepdims=True),
            "sum_keys": partial(np.sum, axis=KEYS, keepdims=True),
        }
    )


class _Attended(Attended):
    evaluator = _Floats


@lru_cache(maxsize=1024)
def _clause(formulas: Formulas) -> Clause:
    return Clause("mistake", "What the kernel defines otherwise.", dict(formulas))


@lru_cache(maxsize=4096)
def _spectrum(
    rope: Rope, length: int, extra: tuple[Clause, ...], formulas: Formulas
) -> dict[Expr, Any]:
    """The parameters, and all that follows from them alone."""
    replaced = dict(formulas)
    known = {**rope.values(), n: length, i: np.arange(rope.rotary_dim // 2)}
    known = {symbol: value for symbol, value in known.items() if symbol not in replaced}
    arrays = _Floats((*rope.clauses(), *extra, _clause(formulas)), known)
    frequencies = arrays(omega) * np.ones(rope.rotary_dim // 2)
    return {**known, omega: frequencies, A: arrays(A)}
