"""Holds arrays against their references: shape and dtype, each element, and each pair's norm."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.conformance.finding import (
    PAIR_BANDS,
    Element,
    Finding,
    Heat,
    Violation,
    WrongDtype,
    WrongShape,
    hottest,
    loosest,
)
from ropespec.oracle.evaluate.arrays import Floats, Integers
from ropespec.oracle.geometry import index_in, pair_norms, sides_of, to_canonical
from ropespec.oracle.references import Bounds, Output
from ropespec.spec.budget.rounding import GIVEN_TABLE, NORM
from ropespec.spec.channels import WINDOWS
from ropespec.spec.precision import FORMATS, PROFILES, TIGHTEST, Precision
from ropespec.spec.rotation import RESULT

_MAKE_THE_TABLE = ("ladder", "angle", "table", "scaling.", "axes.")
# The most elements whose budgets are computed at once. A row of scales stands for a whole head.
_AT_ONCE, _USUAL_WIDTH = 2**17, 16

Result = tuple[Output, NDArray[Any]]


def judge(
    label: str,
    outputs: Sequence[Output],
    results: Sequence[NDArray[Any]],
    precision: Precision,
    tightest: str = TIGHTEST,
    any_dtype: bool = False,
) -> Finding:
    """The one judge of cases, stored results and replays. No grade is tried beyond `tightest`."""
    for output, result in zip(outputs, results, strict=False):
        if wrong := misfit(output, result, any_dtype):
            return Finding.failure(label, wrong)
    if len(results) < len(outputs):
        return Finding.failure(label, Violation(RESULT.id, "a result is missing"))
    start = Finding(label, "pass", grade=tightest, heat=hottest(()))
    apart = list(zip(outputs, results, strict=False))
    together = _as_more_heads(apart)
    finding = _compared(start, together, precision)
    # A failure is placed in the kernel's own result.
    return (
        _compared(start, apart, precision) if finding.failed and together is not apart else finding
    )


def _as_more_heads(results: list[Result]) -> list[Result]:
    """Small results that turn alike, as q and k do, take half the time when judged as one."""
    joined = results[:1]
    for output, result in results[1:]:
        last, earlier = joined[-1]
        if both := last.followed_by(output):
            parts = to_canonical(earlier, last.axes), to_canonical(result, output.axes)
            joined[-1] = both, np.concatenate(parts, 1)
        else:
            joined.append((output, result))
    return joined if len(joined) < len(results) else results


def _compared(finding: Finding, results: Sequence[Result], precision: Precision) -> Finding:
    by_name = {output.name: result for output, result in results}
    for output, result in results:
        if output.scaled_by:
            scales = to_canonical(by_name[output.scaled_by], output.axes)
            output = replace(output, reference=output.reference.with_scale(scales))
        judged = uninformative = 0
        for comparison in _comparisons(output, result, precision):
            finding = _joined(finding, comparison)
            judged += comparison.result.size
            uninformative += int(np.count_nonzero(comparison.bounds.uninformative))
        elements = result.size if output.reference.rows_decide else judged
        if output.live is not None:
            elements = elements * int(output.live.sum()) // output.live.size
        finding = replace(
            finding,
            elements=finding.elements + elements,
            uninformative=finding.uninformative + uninformative * elements // max(judged, 1),
        )
    return finding


def _comparisons(
    output: Output, result: NDArray[Any], precision: Precision
) -> Iterator["Comparison"]:
    got = to_canonical(result, output.axes)
    if output.live is None and output.twins is None:
        groups = output.reference.rows_to_judge(got, precision)
    else:
        groups = _distinct_rows(output, got)
    if groups is None:
        return iter([Comparison(output, result, precision)])
    return (Comparison.of_rows(output, result, precision, rows) for rows in groups)


def _distinct_rows(output: Output, got: NDArray[Any]) -> Iterator[Integers]:
    """Those of live tokens, but for heads that have the very bits of their twins."""
    wanted, bits = np.ones(got.shape[:3], bool), got.view(f"u{got.itemsize}")
    for head, twin in enumerate(() if output.twins is None else output.twins):
        if head != twin:
            wanted[:, head] = (bits[:, head] != bits[:, twin]).any(-1)
    if output.live is not None:
        wanted &= output.live[:, None]
    rows = np.argwhere(wanted.swapaxes(1, 2))[:, [0, 2, 1]]  # a token's heads stay together
    # A norm or a scale may read all of a token's heads to give one of them.
    spared = got.shape[1] // 4 if output.twins is not None else 1
    step = max(_AT_ONCE // (max(got.shape[-1], _USUAL_WIDTH) * max(spared, 1)), 1)
    return (rows[start : start + step] for start in range(0, len(rows), step))


def _joined(finding: Finding, comparison: "Comparison") -> Finding:
    """With the worse of the two violations, and the looser of the two grades."""
    grade = finding.grade and comparison.grade(finding.grade)
    heat = hottest([finding.heat, comparison.heat()])
    if comparison.ratio > finding.ratio and (violation := comparison.violation()):
        finding = replace(finding, status="fail", message=violation.message, violation=violation)
    ratio = max(finding.ratio, comparison.ratio)
    return replace(finding, grade=loosest([finding.grade, grade]), heat=heat, ratio=ratio)


def misfit(output: Output, got: NDArray[Any], any_dtype: bool = False) -> Violation | None:
    """What is wrong with the result's shape or dtype, if anything."""
    shape = index_in(output.axes, output.reference.shape)
    if got.shape != shape:
        message = f"{output.name} has shape {list(got.shape)}, not {list(shape)}"
        return Violation(RESULT.id, message, detail=WrongShape(got.shape, shape))
    dtype = output.reference.format.name
    if got.dtype.name not in (FORMATS if any_dtype else [dtype]):
        message = f"{output.name} is {got.dtype.name}, not {dtype}"
        return Violation(RESULT.id, message, detail=WrongDtype(got.dtype.name, dtype))
    return None


@dataclass(frozen=True)
class Comparison:
    """A result of the right shape, beside its reference under one profile."""

    output: Output
    result: NDArray[Any]  # in the kernel's own layout
    precision: Precision
    # For some rows of a result: the whole one's axes, and the [batch, head, token] of each row.
    origin: tuple[str, Integers] | None = None

    @classmethod
    def of_rows(
        cls, output: Output, result: NDArray[Any], precision: Precision, rows: Integers
    ) -> "Comparison":
        (row, head, token), positions = rows.T, output.positions
        if positions is not None:
            positions = positions[..., row % positions.shape[-2], token][..., None, :]
        slots = None if output.slots is None else output.slots[row, token][None]
        chosen = Output(output.name, "td", output.reference.select(rows), positions, slots=slots)
        got = to_canonical(result, output.axes)[row, head, token]
        return cls(chosen, got, precision, (output.axes, rows))

    @cached_property
    def got(self) -> Floats:
        return to_canonical(self.result, self.output.axes).astype(np.float64)

    @cached_property
    def bounds(self) -> Bounds:
        return self.output.reference.bounds(self.precision)

    @cached_property
    def budget(self) -> Floats:
        return self.bounds.budget_for(self.got)

    @cached_property
    def element_ratios(self) -> Floats:
        return _over_budget(self.got, self.output.reference.value, self.budget)

    @cached_property
    def _norms(self) -> tuple[Floats, Floats]:
        pairs = self.output.reference.pairs
        assert pairs is not None
        exact = self.output.reference.value
        return pair_norms(sides_of(self.got, pairs)), pair_norms(sides_of(exact, pairs))

    @cached_property
    def norm_ratios(self) -> Floats:
        budget = self.bounds.norm_budget
        return np.zeros(0) if budget is None else _over_budget(*self._norms, budget)

    @cached_property
    def ratio(self) -> float:
        return float(max(self.element_ratios.max(initial=0), self.norm_ratios.max(initial=0)))

    @property
    def conforms(self) -> bool:
        return self.ratio <= 1

    def violation(self) -> Violation | None:
        """The worst element; or, if every element is within its budget, the worst pair."""
        if self.conforms:
            return None
        reference, pairs = self.output.reference, self.output.reference.pairs
        clauses = [clause.id for clause in reference.clauses]
        follows = tuple(name for name in clauses if not name.startswith("budget."))
        if GIVEN_TABLE.id in clauses:  # how the table was made plays no part
            follows = tuple(name for name in follows if not name.startswith(_MAKE_THE_TABLE))
        if self.element_ratios.max() <= 1:
            assert pairs is not None and self.bounds.norm_budget is not None
            *token, pair = at = _largest(self.norm_ratios)
            values = *self._norms, self.bounds.norm_budget, self.norm_ratios
            element = self._element((*token, int(pairs[0, pair])), [array[at] for array in values])
            return Violation(NORM.id, "a pair's norm is wrong", element, follows)

        at = _largest(self.element_ratios)
        values = self.got, reference.value, self.budget, self.element_ratios
        element = self._element(at, [array[at] for array in values])
        if pairs is not None and element.pair is None and not element.budget:
            window = next(c.id for c in WINDOWS.values() if c.id in clauses)
            # It may have been changed, or never written.
            message = "a channel outside the rotated window was not passed through"
            return Violation(window, message, element)
        message = (
            "an element is outside its budget" if element.budget else "an exact result is wrong"
        )
        return Violation(reference.rule.id, message, element, follows)

    def _element(self, at: tuple[int, ...], numbers: list[float]) -> Element:
        row, _, token, channel = at
        pair = int(self.output.reference.pair_of_channel[channel])
        positions = self.output.positions
        position: Any = (
            () if positions is None else positions[..., row % positions.shape[-2], token]
        )
        got, expected, budget, ratio = map(float, numbers)
        index = index_in(self.output.axes, at)
        if self.origin:
            axes, rows = self.origin
            index = index_in(axes, (*rows[token].tolist(), channel))
        return Element(
            self.output.name,
            index,
            tuple(np.atleast_1d(position).tolist()),
            None if pair < 0 else pair,
            got,
            expected,
            budget,
            ratio,
            None if self.output.slots is None else int(self.output.slots[row, token]),
        )

    def heat(self) -> Heat:
        pair, heat = self.output.reference.pair_of_channel, hottest(())
        rotated = np.flatnonzero(pair >= 0)
        positions = self.output.positions
        if not self.got.size or not rotated.size or positions is None:
            return heat
        ratios = self.element_ratios.max(1).take(rotated, -1)
        farthest = np.abs(positions).reshape(-1, *positions.shape[-2:]).max(0)
        octave = np.broadcast_to(np.frexp(np.floor(farthest))[1], ratios.shape[:2])
        band = pair[rotated] * PAIR_BANDS // (pair.max() + 1)
        np.maximum.at(heat.ravel(), (octave[..., None] * PAIR_BANDS + band).ravel(), ratios.ravel())
        return heat

    def grade(self, tightest: str) -> str | None:
        """The first profile that is met, from `tightest` on."""
        names = list(PROFILES)
        start = names.index(tightest) if self.conforms else names.index(self.precision.name) + 1
        return next(filter(self._meets, names[start:]), None)

    def _meets(self, name: str) -> bool:
        other, reference = PROFILES[name], self.output.reference
        if reference.rounds_alike(other, self.precision):
            return self.conforms
        return Comparison(self.output, self.result, other).conforms


def _over_budget(got: Floats, expected: Floats, budget: Floats) -> Floats:
    """Infinite for a NaN, and for any error where the budget is 0."""
    with np.errstate(all="ignore"):
        error = np.abs(got - expected)
        ratios = error / budget
    if (undefined := np.isnan(ratios)).any():
        ratios[undefined] = np.inf
        ratios[error == 0] = 0
    return ratios


def _largest(ratios: Floats) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(ratios.argmax(), ratios.shape)))
