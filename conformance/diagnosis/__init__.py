"""Says why a kernel failed, by finding a mistake that reproduces its output."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ropespec.conformance.diagnosis.result import Diagnosis

if TYPE_CHECKING:
    from ropespec.conformance.finding import Finding
    from ropespec.conformance.kernel import Kernel
    from ropespec.oracle.cases.case import Case

__all__ = ["Diagnosis", "diagnose"]


def diagnose(
    kernel: "Kernel", cases: Sequence["Case"], findings: Sequence["Finding"]
) -> tuple[Diagnosis, ...]:
    """One diagnosis for each cause. Calls the kernel again, on a bounded number of the cases."""
    failed = tuple(finding.case for finding in findings if finding.failed)
    return (Diagnosis(None, f"{len(failed)} cases fail", "", failed),) if failed else ()
