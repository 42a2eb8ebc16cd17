"""What the survey found for one function or module."""

from dataclasses import dataclass

from ropespec.conformance.finding import Finding
from ropespec.oracle.cases.case import Case
from survey.sources import Source


@dataclass(frozen=True)
class Result:
    case: Case
    finding: Finding
    # A failure that goes away if the module is built anew for each call lies in its state.
    passes_afresh: bool = False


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
    def verdict(self) -> str:
        passed = any(r.finding.status == "pass" and r.finding.elements for r in self.results)
        return "fail" if self.failures else "pass" if passed else "undecided"
