"""A vector file's answers, in the form that the judge takes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from ropespec.conformance.finding import Finding
from ropespec.oracle.evaluate.arrays import Floats, Integers
from ropespec.oracle.geometry import table_columns, to_canonical
from ropespec.oracle.golden.answers import Answers
from ropespec.oracle.golden.contents import Tensors, inputs_in, tensor_name
from ropespec.oracle.golden.entry import ManifestEntry
from ropespec.oracle.references import Bounds, Output, Reference
from ropespec.spec.catalogue import all_clauses
from ropespec.spec.channels import WEIGHTS
from ropespec.spec.clause import Clause
from ropespec.spec.precision import FLOAT8, FORMATS, Format, Precision

_JUDGED_BY = ("expected", "budget", "uninformative", "norm_budget", "pairs")


@dataclass(frozen=True)
class Recorded(Reference):
    """It has the budgets of one profile only, so a finding's grade must go through `graded`."""

    expected: Floats
    limits: Bounds
    format: Format
    clause_ids: tuple[str, ...]
    pair_channels: Integers | None
    table_pairs: Integers | None  # the pair of each column, for a table

    @property
    def value(self) -> Floats:
        return self.expected

    @property
    def pairs(self) -> Integers | None:
        return self.pair_channels

    @property
    def pair_of_channel(self) -> Integers:
        return super().pair_of_channel if self.table_pairs is None else self.table_pairs

    @property
    def clauses(self) -> tuple[Clause, ...]:
        """A later release may not have them all, so those that it lacks keep only their ids."""
        return tuple(all_clauses().get(name, Clause(name, "")) for name in self.clause_ids)

    @property
    def rule(self) -> Clause:
        return WEIGHTS if WEIGHTS.id in self.clause_ids else super().rule

    def bounds(self, precision: Precision) -> Bounds:
        return self.limits

    def rounds_alike(self, one: Precision, other: Precision) -> bool:
        return True

    def select(self, rows: Integers) -> "Recorded":
        return self.moved(lambda tensor: tensor[tuple(rows.T)][None, None])

    def moved(self, move: Callable[[NDArray[Any]], NDArray[Any]]) -> "Recorded":
        """With its batch rows, heads or tokens rearranged."""
        norms = None if self.limits.norm_budget is None else move(self.limits.norm_budget)
        limits = Bounds(move(self.limits.budget), move(self.limits.uninformative), norms)
        return replace(self, expected=move(self.expected), limits=limits)

    def narrowed(self, channels: Integers) -> "Recorded":
        """With these channels only. Where it has pairs, they are a run that holds them all."""
        budget, vague = self.limits.budget[..., channels], self.limits.uninformative[..., channels]
        return replace(
            self,
            expected=self.expected[..., channels],
            limits=replace(self.limits, budget=budget, uninformative=vague),
            pair_channels=None if self.pair_channels is None else self.pair_channels - channels[0],
            table_pairs=None if self.table_pairs is None else self.table_pairs[channels],
        )


def answers_in(tensors: Tensors, result: str) -> Answers:
    names = {part: tensor_name(result, part) for part in _JUDGED_BY}
    return {part: tensors[name] for part, name in names.items() if name in tensors}


def recorded_from(entry: ManifestEntry, answers: Answers, axes: str, dtype: str) -> Recorded:
    case = entry.case
    parts = {part: to_canonical(each, axes) for part, each in answers.items() if part != "pairs"}
    form = case.signature.table if case.signature.scope.returns_table else None
    return Recorded(
        parts["expected"],
        Bounds(parts["budget"], parts["uninformative"].astype(bool), parts.get("norm_budget")),
        (FORMATS | FLOAT8)[dtype],
        tuple(name for name in entry.clauses if not name.startswith("library.")),  # a profile's
        answers.get("pairs"),
        table_columns(form, case.rope.rotary_dim) if form else None,
    )


def recorded(entry: ManifestEntry, tensors: Tensors, result: str) -> Recorded:
    axes = entry.case.signature.axes_of(result)
    return recorded_from(entry, answers_in(tensors, result), axes, entry.dtype)


def stored_outputs(entry: ManifestEntry, tensors: Tensors) -> list[Output]:
    signature = entry.case.signature
    positions = inputs_in(entry.case, tensors).positions.get("positions")
    return [
        Output(name, signature.axes_of(name), recorded(entry, tensors, name), positions)
        for name in entry.outputs
    ]


def graded(finding: Finding, entry: ManifestEntry, precision: Precision) -> Finding:
    """Under the stored id, and claiming no profile but the one whose budgets were applied."""
    grade = precision.name if finding.status == "pass" else None
    return replace(finding, case=entry.id, grade=grade)
