"""`KernelResult`: one kernel's findings, and what follows from them."""

import shlex
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from ropespec.conformance.diagnosis.result import Diagnosis
from ropespec.conformance.finding import Finding, loosest


@dataclass(frozen=True)
class LayerResult:
    """One layer of an audited model."""

    number: int
    layer_type: str | None
    rotates: bool | None  # by the config; None if it has no attention
    verdict: str


@dataclass(frozen=True, repr=False)
class KernelResult:
    """True only if the kernel passed, so `assert ropespec.check(mine)` does what it says."""

    name: str
    scope: str
    precision: str
    command: str  # checks this kernel again
    findings: tuple[Finding, ...]
    notes: tuple[str, ...] = ()
    not_tested: tuple[str, ...] = ()
    diagnoses: tuple[Diagnosis, ...] = ()
    stale: tuple[str, ...] = ()  # entries of the known-failure file that no longer hold
    unplanned: tuple[str, ...] = ()  # claims that no case can test
    limits: Mapping[str, object] = field(default_factory=dict)  # that are declared, by option
    advice: str | None = None  # the limit to declare, if the failures all lie past one
    stages: tuple[str, ...] = ()  # of a fused kernel
    # Of an audit: the model's class and dtype, and its layers.
    subject: str | None = None
    layers: tuple[LayerResult, ...] = ()

    @property
    def counts(self) -> Counter[str]:
        return Counter(finding.status for finding in self.findings)

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.failed]

    @property
    def verdict(self) -> str:
        if self.failures:
            return "fail"
        # A result with no elements is right whatever the kernel computes.
        passed = any(finding.status == "pass" and finding.elements for finding in self.findings)
        return "pass" if passed and not self.doubts else "undecided"

    @property
    def doubts(self) -> list[str]:
        """Why the kernel has not passed, even if no case failed."""
        wanted = [*self.unplanned, *(claim for f in self.findings for claim in f.claims)]
        judged = {claim for finding in self.findings if finding.judged for claim in finding.claims}
        found = list(dict.fromkeys(filter(None, (finding.doubt for finding in self.findings))))
        if untested := [claim for claim in dict.fromkeys(wanted) if claim not in judged]:
            found.append(f"no case was judged for what it claims: {', '.join(untested)}")
        return found

    @property
    def grade(self) -> str | None:
        """The tightest profile that every judged case meets, if there is one."""
        return loosest(finding.grade for finding in self.findings if finding.judged)

    @property
    def ran_on(self) -> str:
        """A kernel that launches on another backend in any case has not run on the CPU alone."""
        places = Counter(finding.ran_on for finding in self.findings if finding.ran_on)
        return max(places, key=lambda place: (place != "cpu", places[place]), default="nothing")

    def rerun(self, finding: Finding) -> str:
        if self.subject:  # an audit is run whole
            return self.command
        return f"{self.command} -k {shlex.quote(finding.stands_for or finding.case)}"

    def __bool__(self) -> bool:
        return self.verdict == "pass"
