"""Says what a kernel did in a call that no mistake reproduces, from its results alone."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ropespec.conformance.diagnosis.estimate import Estimate
from ropespec.conformance.diagnosis.observation import Explanation, Observation, Observed, data_of
from ropespec.conformance.diagnosis.phrases import extent, joined
from ropespec.conformance.diagnosis.turns import Ladder, Mask, Turns
from ropespec.oracle.angles import Angles, per_pair, spectrum
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.oracle.geometry import first_columns, sides_of, to_canonical
from ropespec.oracle.stages.results import cached_parts, read_caches
from ropespec.spec.call.parameters import TABLES

# The most cases that are measured.
_MEASURED = 12
# Fewer elements than this may match other values by chance.
_ENOUGH = 8


def measured(observations: Sequence[Observation], explanation: Explanation) -> str | None:
    """What is true of the most cases, with the first of them. The most precise dtype goes first."""
    found: list[tuple[bool, str, str]] = []
    for seen in sorted(observations, key=_telling)[:_MEASURED]:
        call = seen.first_miss(explanation)
        if call and (said := _describe(call, explanation)):
            found.append((*said, seen.case.id))
    if not found:
        return None
    shared = Counter(sentence for _, sentence, _ in found)
    _, sentence, case = max(found, key=lambda each: (each[0], shared[each[1]]))
    others = f" and {shared[sentence] - 1} more" * (shared[sentence] > 1)
    return f"{sentence} (measured in {case}{others})"


def _telling(seen: Observation) -> tuple[object, ...]:
    case = seen.case
    return (
        case.probe.mixed,
        case.probe.data != "random",
        -case.format.digits,
        case.rope.rotary_dim < 16,
    )


@np.errstate(all="ignore")
def _describe(call: Observed, explanation: Explanation) -> tuple[bool, str] | None:
    """Whether it says more than how large the error is, and the sentence."""
    estimates, held = call.estimates(explanation), call.held(explanation)
    if not estimates or not held:
        return None
    right = {output.name: each for output, each in zip(call.outputs, estimates, strict=False)}
    wrong = {name: ~mask for name, mask in zip(right, held, strict=False)}
    results = _Results(call, explanation, right, wrong)
    said: dict[str, list[str]] = {}
    for name in filter(lambda name: wrong[name].any(), wrong):
        if sentence := results.copied(name) or results.turned(name) or results.scaled(name):
            said.setdefault(sentence, []).append(name)
    if said:
        return True, "; ".join(
            f"in {joined(names)}, {sentence}" for sentence, names in said.items()
        )
    first = next((name for name in wrong if wrong[name].any()), None)
    return (False, f"in {first}, {results.size_of_error(first)}") if first else None


@dataclass(frozen=True)
class _Results:
    """One call's, by name. `right` allows for the mistakes that have been named."""

    call: Observed
    explanation: Explanation
    right: dict[str, Estimate]
    wrong: dict[str, Mask]

    def copied(self, name: str) -> str | None:
        got, right = self.call.by_name[name], self.right[name]
        # A pair of the wrong length counts as wrong in both its channels, though one may be right.
        if not (wrong := ~replace(right, norm_budget=None).holds(got)).any():
            return None
        if not np.isfinite(got[wrong]).any():
            return "the wrong elements are NaN or infinite, which fresh memory also reads as"
        if not got[wrong].any():
            return "the wrong elements are 0"
        for what, other, where in self._sources(name):
            if (wrong & where).sum() >= _ENOUGH and other.holds(got)[wrong & where].all():
                return f"the wrong elements {what}"
        return None

    def _sources(self, name: str) -> Iterator[tuple[str, Estimate, Mask]]:
        """What the elements may hold in place of their own values, and which of them may."""
        context, right, everywhere = self.call.context, self.right[name], np.array(True)
        shape, given = right.value.shape, context.data.get(data_of(name))
        if name in self._cached_before:
            yield "were never written", Estimate.exactly(self._cached_before[name]), everywhere
        is_result = given is not None and given.shape == shape and not name.endswith(".grad")
        # Its angles would say more: which pairs, or which tokens.
        if given is not None and is_result and not self.turned(name):
            yield "are the input, unchanged", Estimate.exactly(given), everywhere
        for axis, noun in ((1, "head"), (2, "token"), (0, "batch row")):
            for step, which in ((1, "previous"), (-1, "next")):
                index = (np.arange(shape[axis]) - step) % shape[axis]
                moved = right.gathered(lambda part, at=(index, axis): part.take(*at))  # type: ignore[misc]
                yield f"hold the {which} {noun}'s results", moved, everywhere
            first = right.gathered(lambda part, axis=axis: part.take([0] * shape[axis], axis))  # type: ignore[misc]
            yield f"hold the first {noun}'s results", first, everywhere
        for other, theirs in self.right.items():
            heads, alike = theirs.value.shape[1], theirs.value.shape[2:] == shape[2:]
            if data_of(other) != data_of(name) and alike and len(theirs.value) == shape[0]:
                index = np.arange(shape[1])
                moved = theirs.gathered(lambda part, at=index % heads: part.take(at, 1))  # type: ignore[misc]
                some = f", in the heads that {other} has" * (heads < shape[1])
                yield f"hold {other}'s results{some}", moved, (index < heads)[:, None, None]

    @cached_property
    def _cached_before(self) -> dict[str, Floats]:
        inputs = self.call.context.inputs
        parts = read_caches(inputs, inputs.staged) if inputs.signature.cached else ()
        return {
            part.name: to_canonical(before, inputs.signature.layout).astype(np.float64)
            for part, before in zip(cached_parts(inputs), parts, strict=True)
        }

    def turned(self, name: str) -> str | None:
        turns = self._turns(name)
        return turns.describe() if turns else None

    def _turns(self, name: str) -> Turns | None:
        context = self.call.context
        # With a full table, a pair need not turn by any one angle.
        if context.inputs.by_channel or not (sides := self._sides(name)):
            return None
        got, right, budget, wrong = sides
        reverse = context.rope.direction == "reverse" and name not in TABLES
        sign = -1 if reverse != name.endswith(".grad") else 1  # a gradient turns back
        expected = right[0] + 1j * sign * right[1]
        ratio = (got[0] + 1j * sign * got[1]) / expected
        # Once for the rounding of the right pair, and as much again for that of the wrong one.
        slack = 2 * np.hypot(*budget) / np.abs(expected)
        table = self.call.simulation(self.explanation, budgets=False).table(data_of(name))
        return Turns(ratio, slack, wrong.max(0) > 0, np.arctan2(table.sin, table.cos), self._ladder)

    def _sides(self, name: str) -> list[Floats] | None:
        """The results, the right ones, their budgets and where they differ: each [2, ..., pair]."""

        def arrays(name: str) -> tuple[Floats, Floats, Floats, Mask]:
            right = self.right[name]
            return self.call.by_name[name], right.value, right.budget, self.wrong[name]

        context, pairs = self.call.context, self.right[name].pairs
        if context.signature.scope.returns_table:
            columns = first_columns(context.signature.table, context.rope.rotary_dim)
            both = zip(arrays("cos"), arrays("sin"), strict=True)
            sides = [np.stack(each)[..., columns] for each in both]
            return sides if sides[-1].any() else None
        if (
            pairs is None
            or data_of(name) == "v"
            or self.wrong[name][..., ~self.right[name].channels()].any()
        ):
            return None
        return [sides_of(each, pairs) for each in arrays(name)]

    @cached_property
    def _ladder(self) -> Ladder | None:
        """None where another mistake may have moved the angles, or no position decides them."""
        context, rope = self.call.context, self.call.context.rope
        mistaken = any(mistake.occurs_in(context) for mistake in self.explanation)
        if mistaken or not context.has_positions or context.signature.takes("old_positions"):
            return None
        frequencies = spectrum(rope, Angles.at(rope, context.positions()).length).omega
        plain = rope.scaling.rope_type == "default" and not rope.axes
        positions = per_pair(rope, context.held_positions)
        return Ladder(positions, frequencies, rope.base if plain else None)

    def scaled(self, name: str) -> str | None:
        """A norm or a scale that is off leaves one factor in a tensor, a head or a channel."""
        right, wrong = self.right[name], self.wrong[name]
        factors, slack = (
            self.call.by_name[name] / right.value,
            2 * right.budget / np.abs(right.value),
        )
        slack = slack * np.maximum(np.abs(factors), 1)
        known = np.isfinite(factors) & np.isfinite(slack)
        if 2 * (wrong & known).sum() <= wrong.sum():
            return None
        for axes, noun in (((0, 1, 2, 3), ""), ((3,), "head"), ((0, 1, 2), "channel")):
            low = np.where(known, factors - slack, -np.inf).max(axes)
            high = np.where(known, factors + slack, np.inf).min(axes)
            at = (wrong & known).any(axes)
            if known.sum(axes).max() >= _ENOUGH and (low <= high)[at].all():
                which = f"each wrong {noun} is" if noun else "all is"
                return f"{which} right but for one factor ({extent(((low + high) / 2)[at])})"
        return None

    def size_of_error(self, name: str) -> str:
        right, wrong = self.right[name], self.wrong[name]
        got = self.call.by_name[name][wrong]
        errors = np.abs(got - right.value[wrong])
        count = f"{wrong.sum():,} of {wrong.size:,} elements are wrong"
        if lost := int((~np.isfinite(got)).sum()):
            return f"{count}, of which {lost:,} are NaN or infinite"
        if not np.isfinite(errors).all():  # a named mistake has left no value to compare with
            return count
        largest = np.abs(right.value).max()
        return f"{count}, by up to {errors.max():.2g} beside values up to {largest:.2g}"
