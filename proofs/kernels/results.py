"""What came of a proof. These cross between processes, so torch is not imported here."""

from collections.abc import Mapping
from dataclasses import dataclass

from ropespec.proofs.kernels.evidence import Evidence, Suspect
from ropespec.proofs.prove import Verdict


@dataclass(frozen=True)
class Counterexample:
    suspect: Suspect
    replay: str  # what went wrong in the real call
    safe: Mapping[str, int] | None = None  # limits within which the whole kernel is proved


@dataclass(frozen=True)
class ObligationResult:
    """What became of one obligation. Counterexamples are the smallest for each memory layout."""

    name: str
    verdict: Verdict
    reason: str = ""
    counterexamples: tuple[Counterexample, ...] = ()


@dataclass(frozen=True)
class Proof:
    method: str  # eager, triton, cuda or none
    obligations: tuple[ObligationResult, ...]
    evidence: Evidence
    limits: Mapping[str, int]
    sources: Mapping[str, str]  # each file that ran or was compiled, and its SHA-256
    tools: str = ""  # the solver and the libraries, with their versions

    @property
    def verdict(self) -> Verdict:
        verdicts = {result.verdict for result in self.obligations}
        if "refuted" in verdicts:
            return "refuted"
        return "proved" if verdicts == {"proved"} else "unknown"


def not_attempted(reason: str) -> Proof:
    return Proof("none", (ObligationResult("values", "unknown", reason),), Evidence(), {}, {})


@dataclass(frozen=True)
class KernelLabel:
    """A kernel, as far as a report needs it."""

    name: str
    command: str  # that verifies it
    limits: Mapping[str, object]  # that it declares, by option
    check_on: str | None  # the device for its check, if this machine lacks the one it declares


@dataclass(frozen=True)
class Tested:
    """What a default `check` found. It is a test, and no part of the proof."""

    verdict: str  # pass, fail or undecided
    summary: str
    command: str
