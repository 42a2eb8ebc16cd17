"""What a kernel returned for one case, and whether some mistakes would have returned the same."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from ropespec.conformance.buffers import lay_out
from ropespec.conformance.calling import Caller
from ropespec.conformance.judge import misfit
from ropespec.conformance.kernel import Kernel
from ropespec.conformance.mistakes.estimate import Estimate
from ropespec.conformance.mistakes.faulty import Crash, Faulty
from ropespec.conformance.mistakes.mistake import Clues, Mistake
from ropespec.conformance.mistakes.scene import Earlier, Scene
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.vector import Vector, vector_of
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.oracle.geometry import to_canonical
from ropespec.spec.precision import Precision

Model = tuple[Mistake, ...]  # mistakes that are made together
Masks = list[NDArray[np.bool_]]
Process = Callable[[], Sequence[Earlier]]

# An element tells two models apart when they differ by this many budgets.
_DECISIVE = 3


def scene_of(vector: Vector, sequence: Sequence[Earlier] = (), process: Process = tuple) -> Scene:
    case, manner = vector.case, vector.case.probe.manner
    buffers = lay_out(vector.inputs, case.call.layout, manner.memory, torch.device("cpu"))
    tensors = {name: view for buffer in buffers for name, view in buffer.views.items()}
    return Scene(case.call, case.rope, case.format, tensors, manner.mode, sequence, process)


@dataclass(eq=False)
class Observed:
    """One call. `got` holds its results and then its gradients."""

    scene: Scene
    precision: Precision
    names: list[str]
    got: list[Floats]
    upstream: list[Floats]
    _held: dict[Model, Masks | None] = field(default_factory=dict)

    def estimates(self, model: Model, budgets: bool = True, lean: int = 0) -> list[Estimate] | None:
        """None where the model would crash, or return another shape."""
        faulty = Faulty(model, self.scene, self.precision if budgets else None, lean)
        try:
            estimates = faulty.results()
            if self.upstream:
                estimates += faulty.gradients(self.upstream) or []
        except Crash:
            return None
        fit = all(e.value.shape == got.shape for e, got in zip(estimates, self.got, strict=False))
        return estimates if fit else None

    def _relevant(self, model: Model) -> Model:
        return tuple(mistake for mistake in model if mistake.occurs_in(self.scene))

    def held(self, model: Model) -> Masks | None:
        """For each result, the elements that the model reproduces."""
        model = self._relevant(model)
        if model not in self._held:
            self._held[model] = self._within_budget(model)
        return self._held[model]

    def _within_budget(self, model: Model) -> Masks | None:
        masks: Masks = [np.zeros(got.shape, bool) for got in self.got]
        for lean in (0, -1, 1) if any(mistake.coarse for mistake in model) else (0,):
            estimates = self.estimates(model, lean=lean)
            if estimates is None:
                return None
            masks = [
                m | e.holds(got) for m, e, got in zip(masks, estimates, self.got, strict=False)
            ]
            if all(mask.all() for mask in masks):
                break
        return masks

    def reproduced_by(self, model: Model) -> bool:
        masks = self.held(model)
        return masks is not None and all(mask.all() for mask in masks)

    def distance(self, model: Model, over: Masks | None = None) -> float:
        """Squared, and over some of the elements. A lost element counts as the largest one."""
        estimates = self.estimates(model, budgets=False)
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
            max((np.abs(data).max(initial=0) for data in self.scene.data.values()), default=1) or 1
        )

    def differs(self, model: Model, other: Model) -> bool:
        """Whether the two models give other values at all."""
        if self._relevant(model) == self._relevant(other):
            return False
        mine, theirs = self.estimates(model, budgets=False), self.estimates(other, budgets=False)
        if mine is None or theirs is None:
            return mine is not theirs
        pairs = zip(mine, theirs, strict=False)
        return not all(np.array_equal(a.value, b.value, equal_nan=True) for a, b in pairs)

    def tells_apart(self, model: Model, other: Model) -> bool:
        """Whether an informative element of the first model is far from the second's."""
        mine, theirs = self.estimates(model), self.estimates(other, budgets=False)
        if mine is None or theirs is None:
            return mine is not theirs
        with np.errstate(all="ignore"):
            for a, b in zip(mine, theirs, strict=False):
                far = (np.abs(a.value - b.value) > _DECISIVE * a.budget) & ~a.uninformative
                if far.any() or (np.isfinite(a.value) != np.isfinite(b.value)).any():
                    return True
        return False

    def clues(self, model: Model) -> Clues | None:
        masks = self.held(model)
        if masks is None:
            return None
        wrong = {name: ~mask for name, mask in zip(self.names, masks, strict=False)}
        return Clues(self.scene, wrong, lambda mistake: self.distance((*model, mistake)))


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
                results = caller(vector).results
            except (Exception, SystemExit) as error:
                raise _Unusable from error
            outputs = (*vector.outputs, *vector.gradients)
            pairs = list(zip(outputs, results, strict=False))
            if len(results) < len(outputs) or any(misfit(o, r, any_dtype=True) for o, r in pairs):
                raise _Unusable
            yield Observed(
                scene_of(vector, tuple(earlier), self.process),
                self.kernel.precision,
                [output.name for output in outputs],
                [to_canonical(result, output.axes).astype(np.float64) for output, result in pairs],
                [
                    to_canonical(sent, step.call.layout).astype(np.float64)
                    for sent in vector.upstream
                ],
            )
            earlier.append(Earlier(step.rope, vector.positions, step.format))

    def reproduced_by(self, model: Model) -> bool:
        return bool(self.calls) and all(call.reproduced_by(model) for call in self.calls)

    def first_miss(self, model: Model) -> Observed | None:
        return next((call for call in self.calls if not call.reproduced_by(model)), None)

    def differs(self, model: Model, other: Model) -> bool:
        return any(call.differs(model, other) for call in self.calls)

    def tells_apart(self, model: Model, other: Model) -> bool:
        return any(call.tells_apart(model, other) for call in self.calls)


class _Unusable(Exception):
    pass
