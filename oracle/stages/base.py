"""`StageRules`: what a stage means for the suite. By default it changes nothing."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from ropespec.oracle.arguments import Inputs
from ropespec.oracle.cases import draws
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.limits import Limits
from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.oracle.references import Output
from ropespec.oracle.rounding import round_to
from ropespec.spec.call.signature import Signature
from ropespec.spec.call.stages.base import Stage

OwnStage = TypeVar("OwnStage", bound=Stage)


@dataclass(frozen=True)
class Feature:
    """Something about a stage's call that a probe may choose. Its name is part of case ids."""

    name: str
    purpose: str  # the mistake that its values hunt
    values: tuple[Any, ...]  # each meets every value of each other feature
    rare: tuple[Any, ...] = ()  # these get only a probe of their own
    varies: bool = False  # unless a probe chooses, the case's id does; otherwise it is the first
    one_dtype: bool = True

    def of(self, case: Case) -> Any:
        if (chosen := dict(case.probe.choices).get(self.name)) is not None:
            return chosen
        count = len(self.values) if self.varies else 1
        return self.values[int(draws.below(f"{case.id}/{self.name}", (), count))]


@dataclass(frozen=True)
class StageRules(Generic[OwnStage]):
    stage: OwnStage
    signature: Signature

    kind: ClassVar[type[Stage]]
    under_autocast: ClassVar[bool] = True

    def features(self) -> Sequence[Feature]:
        return ()

    def probes(self, plain: Probe, limits: Limits, gradients: bool) -> Iterator[Probe]:
        """One for each value that other probes may leave out."""
        for feature in self.features():
            for value in (*feature.values[not feature.varies :], *feature.rare):
                yield replace(
                    plain,
                    name=f"{feature.name}-{value}",
                    purpose=feature.purpose,
                    choices=((feature.name, value),),
                    one_dtype=feature.one_dtype,
                )

    def fitted(self, probe: Probe) -> Probe | None:
        """The nearest probe that makes sense with this stage. Fitting it again changes nothing."""
        return probe

    def prepared(self, case: Case) -> Case:
        """The case whose positions, table and data the scope draws."""
        return case

    def draw(self, case: Case, inputs: Inputs) -> Inputs:
        """With twins, `inputs` has only the first two heads so far."""
        return inputs

    def outputs(self, inputs: Inputs, outputs: dict[str, Output]) -> dict[str, Output]:
        """By name, from those of the stage before. The first stage gets each tensor of data."""
        return outputs

    def claims(self) -> Iterable[str]:
        """What a pass needs a judged case for."""
        return ()

    def claims_of(self, case: Case) -> Iterable[str]:
        return ()

    def untested(self) -> Iterable[str]:
        return ()


def with_staged(inputs: Inputs, **values: Any) -> Inputs:
    return replace(inputs, staged={**inputs.staged, **values})


def with_gains(inputs: Inputs, name: str, gains: Floats | float) -> Inputs:
    """With one tensor of data multiplied, and still exact in its dtype."""
    scaled = round_to(inputs.data[name] * gains, inputs.format) + 0.0
    return replace(inputs, data={**inputs.data, name: scaled})


def powers_of_two(seed: str, shape: tuple[int, ...], low: int, high: int) -> Floats:
    return np.asarray(np.ldexp(1.0, draws.below(seed, shape, high - low + 1) + low))


def some_heads(shape: tuple[int, ...]) -> Any:
    """A mask with all of every third token, and some heads of the next."""
    row, head, token = np.indices(shape[:3], sparse=True)
    turn = (row + token) % 3
    return ((turn == 1) | ((turn == 0) & (head % 2 == 1)))[..., None]
