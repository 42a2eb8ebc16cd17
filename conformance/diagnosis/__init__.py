"""Says why a kernel failed, by finding a mistake that reproduces its output."""

import warnings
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
    """One diagnosis for each cause, the named ones first.

    Calls the kernel again on a bounded number of the cases, and never on one that crashed.
    """
    from ropespec.conformance.diagnosis.causes import Inquiry  # a run that passes never needs it

    by_id = {case.id: case for case in cases}
    run = [(by_id[finding.case], finding) for finding in findings if finding.case in by_id]
    try:
        return tuple(Inquiry(kernel, run).diagnoses())
    except Exception as error:  # the verdict does not depend on it, and must not be lost
        warnings.warn(f"the diagnosis failed, which is a bug in ropespec: {error!r}", stacklevel=2)
        return ()
