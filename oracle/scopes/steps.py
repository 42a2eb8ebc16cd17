"""The steps that results are made by. A scope says which it takes, and not how each is done."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Protocol, TypeVar

from ropespec.oracle.angles import Angles
from ropespec.oracle.arguments import Inputs
from ropespec.oracle.references import Reference
from ropespec.oracle.references.attention import Attended
from ropespec.oracle.references.full_table import ByChannel
from ropespec.oracle.references.permutation import Permuted
from ropespec.oracle.references.rotation import TABLE_ENTRIES, Rotated, Tabulated
from ropespec.spec.call.parameters import PROJECTIONS
from ropespec.spec.channels import CHANNEL_WEIGHTS, WEIGHTS
from ropespec.spec.clause import Clause

Result = TypeVar("Result", covariant=True)


class Steps(Protocol[Result]):
    """The oracle takes them exactly. Diagnosis takes them with mistakes."""

    def rotate(self, name: str) -> Result: ...
    def tabulate(self, name: str) -> Result: ...
    def permute(self, name: str) -> Result: ...
    def attend(self) -> Result: ...


@dataclass(frozen=True)
class ExactSteps(Steps[Reference]):
    inputs: Inputs
    extra: tuple[Clause, ...] = ()  # laid over those of each rotation

    @cached_property
    def _angles(self) -> Angles:
        """Those of the tokens that the data holds."""
        return self._all_angles.part(slice(None), self.inputs.held)

    @property
    def _all_angles(self) -> Angles:
        inputs, rope = self.inputs, self.inputs.rope
        if inputs.signature.takes("angles"):
            return Angles.by_angles(rope, *inputs.entries())
        if inputs.table:
            cosines, sines = inputs.entries()
            format = inputs.signature.table_format(inputs.format.name)
            return Angles.by_table(rope, cosines, sines, format)
        positions = inputs.positions
        if "old_positions" in positions:
            return Angles.between(rope, positions["old_positions"], positions["positions"])
        return Angles.at(rope, positions["positions"])

    def rotate(self, name: str) -> Rotated:
        if self.inputs.by_channel:
            first, second = (
                replace(self, inputs=self.inputs.of_sides(s, s)).rotate(name) for s in (0, 1)
            )
            return ByChannel(
                **{f.name: getattr(first, f.name) for f in fields(first)}, second=second.angles
            )
        inputs, angles = self.inputs, self._angles
        if name == "k":  # it shares the query's table unless something sets it apart
            if "k_positions" in inputs.positions:
                angles = Angles.at(inputs.rope, inputs.positions_of(name))
            if inputs.rope.xpos or inputs.signature.shared_key:
                rope = inputs.signature.rope_of(name, inputs.rope)
                angles = replace(angles, role="key", rope=rope)
        return Rotated(angles, inputs.data[name], inputs.format, self.extra, None, inputs.repeated)

    def tabulate(self, name: str) -> Tabulated:
        form = self.inputs.signature.table
        return Tabulated(self._angles, TABLE_ENTRIES[name], form, self.inputs.format)

    def permute(self, name: str) -> Permuted:
        inputs, clause = self.inputs, WEIGHTS if name in PROJECTIONS else CHANNEL_WEIGHTS
        return Permuted(inputs.rope, inputs.data[name], inputs.format, clause)

    def attend(self) -> Attended:
        inputs, queries, keys = self.inputs, self.rotate("q"), self.rotate("k")
        return Attended(queries, keys, inputs.data["v"], inputs.format, inputs.sequence_of_token)
