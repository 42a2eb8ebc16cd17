"""What a kernel returned for one case, and whether some mistakes would have returned the same."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ropespec.conformance.diagnosis.context import CallContext, Earlier, Process, context_of
from ropespec.conformance.diagnosis.estimate import Estimate
from ropespec.conformance.diagnosis.fused import FusedSimulation, first_stray_slot
from ropespec.conformance.diagnosis.mistake import Clues, Mistake, Trial
from ropespec.conformance.diagnosis.simulation import Crash, Simulation, as_a_kernel
from ropespec.conformance.finding import StrayWrite
from ropespec.conformance.harness.caller import Caller
from ropespec.conformance.judge import misfit
from ropespec.conformance.kernel import Kernel
from ropespec.oracle.cases.case import Case
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.oracle.geometry import to_canonical
from ropespec.oracle.references import Output
from ropespec.oracle.stages.cache import cached
from ropespec.oracle.vector import vector_of
from ropespec.spec.budget.rounding import UNINFORMATIVE
from ropespec.spec.precision import FORMATS, Precision
from ropespec.spec.rope import Rope

Explanation = tuple[Mistake, ...]  # mistakes that are made together
Masks = list[NDArray[np.bool_]]

# An element tells two models apart when they differ by this many budgets.
_DECISIVE = 3


def data_of(output: str) -> str:
    """The tensor that an output is of: `cached k_scale` and `k.grad` are both of `k`."""
    return output.removeprefix(cached("")).removesuffix(".grad").removesuffix("_scale")


@dataclass(eq=False)
class Observed:
    """One call. `got` holds its results, and then its gradients or its first stray slot."""

    context: CallContext
    precision: Precision
    outputs: Sequence[Output]
    got: list[Floats]
    upstream: list[Floats]
    _held: dict[Explanation, Masks | None] = field(default_factory=dict)

    def estimates(
        self, explanation: Explanation, budgets: bool = True, lean: int = 0
    ) -> list[Estimate] | None:
        """None where the model would crash, or return another shape."""
        try:
            estimates = self._simulated(explanation, budgets, lean)
        except Crash:
            return None
        for at, output in enumerate(self.outputs):
            if output.live is not None:  # a padded token's results may be anything
                estimates[at] = estimates[at].patched(~output.live[:, None, :, None], self.got[at])
        return estimates

    def _simulated(self, explanation: Explanation, budgets: bool, lean: int = 0) -> list[Estimate]:
        for mistake in explanation:
            if mistake.refitted and mistake.occurs_in(self.context):
                rest = tuple(other for other in explanation if other is not mistake)
                with as_a_kernel():
                    further = self._further(rest, budgets, lean)
                    return mistake.refitted(Trial(self.context, self.got, further))
        simulation = self.simulation(explanation, budgets, lean)
        estimates = simulation.results()
        if self.upstream:
            estimates += simulation.gradients(self.upstream) or []
        if any(e.value.shape != got.shape for e, got in zip(estimates, self.got, strict=False)):
            raise Crash
        return estimates

    def _further(
        self, explanation: Explanation, budgets: bool, lean: int = 0
    ) -> Callable[..., list[Estimate]]:
        return lambda *more: self._simulated((*explanation, *more), budgets, lean)

    def simulation(self, explanation: Explanation, budgets: bool, lean: int = 0) -> Simulation:
        precision = self.precision if budgets else None
        if not self.context.signature.stages:
            return Simulation(explanation, self.context, precision, lean)
        return FusedSimulation(explanation, self.context, precision, lean, self.by_name)

    @cached_property
    def by_name(self) -> dict[str, Floats]:
        return {output.name: got for output, got in zip(self.outputs, self.got, strict=False)}

    def _relevant(self, explanation: Explanation) -> Explanation:
        return tuple(mistake for mistake in explanation if mistake.occurs_in(self.context))

    def held(self, explanation: Explanation) -> Masks | None:
        """For each result, the elements that the model reproduces."""
        explanation = self._relevant(explanation)
        if explanation not in self._held:
            self._held[explanation] = self._within_budget(explanation)
        return self._held[explanation]

    def _within_budget(self, explanation: Explanation) -> Masks | None:
        masks: Masks = [np.zeros(got.shape, bool) for got in self.got]
        for lean in (0, -1, 1) if any(mistake.coarse for mistake in explanation) else (0,):
            estimates = self.estimates(explanation, lean=lean)
            if estimates is None:
                return None
            masks = [
                m | e.holds(got) for m, e, got in zip(masks, estimates, self.got, strict=False)
            ]
            if all(mask.all() for mask in masks):
                break
        return masks

    def reproduced_by(self, explanation: Explanation) -> bool:
        masks = self.held(explanation)
        return masks is not None and all(mask.all() for mask in masks)

    def distance(self, explanation: Explanation, over: Masks | None = None) -> float:
        """Squared, and over some of the elements. A lost element counts as the largest one."""
        estimates = self.estimates(explanation, budgets=False)
        if estimates is None:
            return np.inf
        total = 0.0
        for index, (estimate, got) in enumerate(zip(estimates, self.got, strict=False)):
            with np.errstate(all="ignore"):
                squares = np.square((estimate.value - got) / self._scale)
            lost = np.isfinite(estimate.value) != np.isfinite(got)
            squares = np.where(np.isfinite(squares), squares, lost)
            total += float(
                squares[over[index]].sum() if over and index < len(over) else squares.sum()
            )
        return total

    @cached_property
    def _scale(self) -> float:
        return (
            max((np.abs(data).max(initial=0) for data in self.context.data.values()), default=1)
            or 1
        )

    def differs(self, explanation: Explanation, other: Explanation) -> bool:
        """Whether the two models give other values at all."""
        if self._relevant(explanation) == self._relevant(other):
            return False
        mine, theirs = (
            self.estimates(explanation, budgets=False),
            self.estimates(other, budgets=False),
        )
        if mine is None or theirs is None:
            return mine is not theirs
        pairs = zip(mine, theirs, strict=False)
        return not all(np.array_equal(a.value, b.value, equal_nan=True) for a, b in pairs)

    def tells_apart(self, explanation: Explanation, other: Explanation) -> bool:
        """Whether an informative element of the first model is far from the second's."""
        mine, theirs = self.estimates(explanation), self.estimates(other, budgets=False)
        if mine is None or theirs is None:
            return mine is not theirs
        with np.errstate(all="ignore"):
            for a, b in zip(mine, theirs, strict=False):
                # Any budget is wide beside a result of 0, and may still be narrow beside the other.
                vague = a.uninformative & ~(a.budget < UNINFORMATIVE * np.abs(b.value) / _DECISIVE)
                far = (np.abs(a.value - b.value) > _DECISIVE * a.budget) & ~vague
                if far.any() or (np.isfinite(a.value) != np.isfinite(b.value)).any():
                    return True
        return False

    def clues(self, explanation: Explanation) -> Clues | None:
        masks = self.held(explanation)
        if masks is None:
            return None
        wrong = {output.name: ~mask for output, mask in zip(self.outputs, masks, strict=False)}
        return Clues(
            self.context,
            self.got,
            self._further(explanation, budgets=True),
            self.outputs[0].reference.pair_of_channel,
            wrong,
            lambda mistake: self.distance((*explanation, mistake)),
        )


@dataclass(eq=False)
class Observation:
    """One case, which is run again when it is first looked at."""

    kernel: Kernel
    case: Case
    process: Process

    @cached_property
    def calls(self) -> tuple[Observed, ...]:
        """Empty if the kernel did not return results that can be compared, this time."""
        try:
            return tuple(self._calls())
        except _Unusable:
            return ()

    def _calls(self) -> Iterator[Observed]:
        caller, earlier = Caller(self.kernel), list[Earlier]()
        for step in (*self.case.before, self.case):
            vector = vector_of(step)
            try:
                call = caller(vector)
            except (Exception, SystemExit) as error:
                raise _Unusable from error
            outputs, results = (*vector.outputs, *vector.gradients), call.results
            pairs = list(zip(outputs, results, strict=False))
            # A result of another dtype still has values to compare. Codes must be the declared.
            if len(results) < len(outputs) or any(
                misfit(o, r, any_dtype=o.reference.format.name in FORMATS) for o, r in pairs
            ):
                raise _Unusable
            got = [to_canonical(result, output.axes).astype(np.float64) for output, result in pairs]
            if step.signature.cached:
                details = (violation.detail for violation in call.violations)
                slots = (detail.slot for detail in details if isinstance(detail, StrayWrite))
                got.append(first_stray_slot(next(slots, None)))
            yield Observed(
                context_of(vector, tuple(earlier), self.process),
                self.kernel.precision,
                outputs,
                got,
                [sent.astype(np.float64) for sent in vector.upstream.values()],
            )
            if (positions := vector.inputs.positions.get("positions")) is not None:
                earlier.append(Earlier(step.rope, positions, step.format))

    def reproduced_by(self, explanation: Explanation) -> bool:
        return bool(self.calls) and all(call.reproduced_by(explanation) for call in self.calls)

    def under(self, rope: Rope) -> "Observation":
        """The same case, with other parameters."""
        return Observation(self.kernel, replace(self.case, rope=rope), self.process)

    def first_miss(self, explanation: Explanation) -> Observed | None:
        return next((call for call in self.calls if not call.reproduced_by(explanation)), None)

    def differs(self, explanation: Explanation, other: Explanation) -> bool:
        return any(call.differs(explanation, other) for call in self.calls)

    def tells_apart(self, explanation: Explanation, other: Explanation) -> bool:
        return any(call.tells_apart(explanation, other) for call in self.calls)


class _Unusable(Exception):
    pass
