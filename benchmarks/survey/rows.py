"""What the survey found for one function or module."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ropespec.conformance.finding import Finding
from ropespec.oracle.cases.case import Case
from survey.sources import Source


@dataclass(frozen=True)
class Result:
    case: Case
    finding: Finding
    run_afresh: Callable[[Case], Finding]
    # A failure that goes away if the module is built anew for each call lies in its state.
    passes_afresh: bool = False
    rescaled: bool = False  # under a scaling that the model's default config does not have

    def passes_with(self, **keys: object) -> bool:
        """Whether the same code passes, if it is held to a scaling with these other values."""

        def held(case: Case) -> Case:
            rope = replace(case.rope, scaling=replace(case.rope.scaling, **keys))
            return replace(case, rope=rope, before=tuple(map(held, case.before)))

        return self.run_afresh(held(self.case)).status == "pass"


@dataclass(frozen=True)
class Row:
    source: Source
    origin: str = ""  # of the convention: "config" or "detected"
    convention: str = ""
    results: tuple[Result, ...] = ()
    remark: str = ""

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.finding.failed]

    @property
    def passes_as_built(self) -> bool:
        """With its default config, and with no cast."""
        altered = (r.rescaled or r.case.probe.conditions.mode == "cast" for r in self.failures)
        return self.verdict != "undecided" and all(altered)

    @property
    def verdict(self) -> str:
        passed = any(r.finding.status == "pass" and r.finding.elements for r in self.results)
        return "fail" if self.failures else "pass" if passed else "undecided"
